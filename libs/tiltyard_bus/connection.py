"""A service's connection. It reconnects for ever, and a publish returns only once the stream has stored the event."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from urllib.parse import urlsplit

import nats.errors
import structlog
from faststream.nats import NatsBroker
from nats.js.errors import NotFoundError

from tiltyard.errors import PermanentError, TransientError, one_line
from tiltyard.events import Event, EventData, new_event
from tiltyard.secrecy import redacted
from tiltyard_bus.streams import LIFE_CYCLE, STREAMS, stream_of
from tiltyard_tasks import honouring_cancellation

log = structlog.get_logger()

TIMEOUT = 5.0
HEADER_ROOM = 512


@contextmanager
def nats_errors() -> Iterator[None]:
    try:
        with honouring_cancellation():
            yield
    except (nats.errors.Error, TimeoutError, ConnectionError) as error:
        raise TransientError(f"NATS is not answering ({one_line(error)})") from error


class Bus:
    def __init__(self, broker: NatsBroker, service: str) -> None:
        self.broker = broker
        self.service = service
        self.nats = broker.connection
        self.jetstream = self.nats.jetstream(timeout=TIMEOUT)

    @classmethod
    @asynccontextmanager
    async def connect(cls, url: str, service: str, *, patience: float = 15.0) -> AsyncIterator["Bus"]:
        """Connect, waiting up to `patience` seconds for a server that is still starting."""
        last_error = "no answer"

        async def on_error(error: Exception) -> None:
            nonlocal last_error
            if last_error != one_line(error):
                log.warning("NATS connection trouble", error=one_line(error))
            last_error = one_line(error)

        broker = NatsBroker(
            url,
            name=f"tiltyard-{service}",
            max_reconnect_attempts=-1,  # With a limit, the pull loop spins once the limit is reached.
            reconnect_time_wait=1,
            error_cb=on_error,
            graceful_timeout=None,
            logger=None,
        )
        try:
            async with asyncio.timeout(patience):
                with honouring_cancellation():
                    await broker.start()
        except (TimeoutError, OSError, nats.errors.Error) as error:
            address = urlsplit(url).netloc.rpartition("@")[2]
            raise TransientError(
                f"Cannot connect to NATS at {address} ({last_error}). Check TILTYARD_NATS_URL and its token."
            ) from error
        bus = cls(broker, service)
        try:
            await bus._declare_streams()
            yield bus
        finally:
            await bus._close()

    async def publish(self, event: Event[EventData]) -> None:
        await self.publish_raw(event.type, event.encode(), event.id)

    async def emit(self, data: EventData, *, cause: str | None = None, ordinal: int | str = 0) -> None:
        await self.publish(new_event(data, self.service, cause=cause, ordinal=ordinal))

    async def publish_raw(self, subject: str, body: bytes, message_id: str) -> None:
        """A publish that timed out may still arrive, so the id lets the server drop the repeat."""
        self.require_connection()
        if subject.startswith(("stage.", "dead.")):  # They quote errors and child processes.
            body = redacted(body.decode("latin-1")).encode("latin-1")
        # nats-py leaves the headers out of its own check, and the server hangs up on a message that they tip over.
        limit = self.nats.max_payload - HEADER_ROOM
        if len(body) > limit:
            raise PermanentError(f"The event {subject} has {len(body):,} bytes, and NATS takes {limit:,}. Send less.")
        with nats_errors():
            headers = {"Nats-Msg-Id": message_id, "content-type": "application/cloudevents+json"}
            await self.broker.publish(body, subject, headers=headers, stream=stream_of(subject).name, timeout=TIMEOUT)

    def require_connection(self) -> None:
        """Fail at once, where nats-py would buffer the request and let it time out."""
        if not self.nats.is_connected:
            raise TransientError("NATS is not answering (the connection is lost)")

    async def check(self) -> None:
        self.require_connection()
        with nats_errors():
            await self.jetstream.stream_info(LIFE_CYCLE.name)

    async def _declare_streams(self) -> None:
        """An existing stream is left alone, so that the operator's replicas and limits stay."""
        with nats_errors():
            for stream in STREAMS:
                try:
                    await self.jetstream.stream_info(stream.name)
                except NotFoundError:
                    subjects = [f"{prefix}.*" for prefix in stream.prefixes]
                    await self.jetstream.add_stream(
                        name=stream.name, subjects=subjects, max_age=stream.max_age, max_bytes=stream.max_bytes
                    )

    async def _close(self) -> None:
        with suppress(TransientError), nats_errors():
            self.require_connection()
            await self.nats.flush(2)
        with suppress(TransientError), nats_errors():
            await self.nats.close()
