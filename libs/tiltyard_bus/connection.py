"""A service's connection. It reconnects for ever, and a publish returns only once the stream has stored the event."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import nats.errors
import structlog
from faststream.nats import NatsBroker
from nats.js.errors import APIError, NotFoundError
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from tiltyard.errors import PermanentError, TransientError
from tiltyard.events import EventData, new_event
from tiltyard_bus.messages import StoredMessage
from tiltyard_bus.replicas import NOT_CLUSTERED, raise_replicas
from tiltyard_bus.security import security_for, server_urls, without_credentials
from tiltyard_bus.streams import LIFE_CYCLE, STREAMS, TIMEOUT, stream_of
from tiltyard_process.failures import one_line
from tiltyard_process.secrecy import redacted
from tiltyard_process.settings import Settings
from tiltyard_process.tasks import honouring_cancellation

log = structlog.get_logger()

HEADER_ROOM = 512
PING_SECONDS = 5
"""A node whose machine dies closes no connection. By default it would be missed only after four minutes."""


@contextmanager
def nats_errors() -> Iterator[None]:
    try:
        with honouring_cancellation():
            yield
    except (nats.errors.Error, TimeoutError, ConnectionError) as error:
        raise TransientError(f"NATS is not answering ({one_line(error)})") from error


@contextmanager
def _too_few_nodes_refused(replicas: int) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        if error.err_code == NOT_CLUSTERED or "peers" in (error.description or ""):
            raise PermanentError(
                f"NATS cannot keep {replicas} replicas ({error.description}). "
                f"Start {replicas} nodes of a JetStream cluster, or lower TILTYARD_NATS_REPLICAS."
            ) from error
        raise


class Bus:
    def __init__(self, broker: NatsBroker, service: str, replicas: int) -> None:
        self.broker = broker
        self.replicas = replicas
        self.service = service
        self.nats = broker.connection
        self.jetstream = self.nats.jetstream(timeout=TIMEOUT)
        self.upcast: Callable[[StoredMessage], StoredMessage] = lambda message: message
        """Whoever reads a stream in order gets each message through this. By default history is read as it is."""

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, url: str, service: str, settings: Settings | None = None, *, patience: float = 30.0, raising: bool = True
    ) -> AsyncIterator["Bus"]:
        """Connect to any of the comma-separated servers, waiting up to `patience` seconds for them to start.

        The default is longer than a cluster takes to elect its leaders. A service is `raising`: it brings the streams
        up to the replicas that are set. A command is not.
        """
        settings = settings or Settings()
        urls = server_urls(url)
        addresses = without_credentials(urls)
        last_error = "no answer"

        async def on_error(error: Exception) -> None:
            nonlocal last_error
            if last_error != one_line(error):
                log.warning("NATS connection trouble", error=one_line(error))
            last_error = one_line(error)

        broker = NatsBroker(
            addresses,
            security=security_for(urls, settings),
            name=f"tiltyard-{service}",
            max_reconnect_attempts=-1,
            reconnect_time_wait=1,
            ping_interval=PING_SECONDS,
            error_cb=on_error,
            logger=None,
        )
        try:
            async with asyncio.timeout(patience):
                with honouring_cancellation():
                    await broker.start()
        except (TimeoutError, OSError, nats.errors.Error) as error:
            raise TransientError(
                f"Cannot connect to NATS at {', '.join(addresses)} ({last_error}). "
                "Check TILTYARD_NATS_URL and its token, or the files that the other TILTYARD_NATS_* settings name."
            ) from error
        bus = cls(broker, service, settings.nats_replicas)
        try:
            # A cluster answers nothing while it elects its leaders.
            outages = retry_if_exception_type(TransientError)
            patiently = retry(retry=outages, wait=wait_fixed(0.5), stop=stop_after_delay(patience), reraise=True)
            await patiently(bus._declare_streams)(raising)
            yield bus
        finally:
            await bus._close()

    async def emit(self, data: EventData, *, cause: str | None = None, ordinal: int | str = 0) -> None:
        event = new_event(data, self.service, cause=cause, ordinal=ordinal)
        await self.publish_raw(event.type, event.encode(), event.id)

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

    @contextmanager
    def connected(self) -> Iterator[None]:
        """For calls to nats-py. In an outage, the block raises TransientError."""
        self.require_connection()
        with nats_errors():
            yield

    async def check(self) -> None:
        with self.connected():
            await self.jetstream.stream_info(LIFE_CYCLE.name)

    async def _declare_streams(self, raising: bool) -> None:
        """An existing stream keeps the operator's limits, and can only gain replicas."""
        with nats_errors(), _too_few_nodes_refused(self.replicas):
            for stream in STREAMS:
                try:
                    await self.jetstream.stream_info(stream.name)
                except NotFoundError:
                    await self.jetstream.add_stream(
                        name=stream.name,
                        subjects=[f"{prefix}.*" for prefix in stream.prefixes],
                        max_age=stream.max_age,
                        max_bytes=stream.max_bytes,
                        num_replicas=self.replicas,
                    )
            if raising and self.replicas > 1:
                await raise_replicas(self.nats, self.replicas)

    async def _close(self) -> None:
        with suppress(TransientError), self.connected():
            await self.nats.flush(2)
        with suppress(TransientError), nats_errors():
            await self.nats.close()
