"""Reads a stream in order from a position that the reader keeps itself. No message is skipped: on a gap it raises."""

import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy
from nats.js.errors import NotFoundError

from tiltyard.errors import TransientError
from tiltyard_bus.connection import Bus, nats_errors
from tiltyard_bus.messages import StoredMessage

BATCH = 256


class StreamTruncated(TransientError):
    """The stream is not the one that its reader has read, or has lost its end."""


@dataclass
class OrderedConsumer:
    last: int
    """The stream's last sequence when the reading began."""
    _subscription: JetStreamContext.PullSubscription
    _upcast: Callable[[StoredMessage], StoredMessage]
    _after: int
    _pending: int
    _due: int
    """The sequence of the last message that is known to be there for this reader, until it has come. Then 0."""
    _delivered: int = 0

    @property
    def backlog(self) -> int:
        """A cluster may put the consumer on a node that has just come back, where the stream seems to end early."""
        return max(self._pending, 1) if self._due else self._pending

    async def next_batch(self, wait: float = 2.0, most: int = BATCH) -> list[StoredMessage]:
        """What has arrived, as soon as there is anything; nothing after `wait` seconds of silence."""
        with nats_errors():
            try:
                # Asking for more than is known to be there would make the server wait to fill the batch.
                count = min(max(self.backlog, 1), most)
                messages: list[Msg] = await self._subscription.fetch(count, timeout=wait)
            except TimeoutError:
                info = await self._subscription.consumer_info()  # Raises if a restart has dropped the consumer.
                sent = info.delivered.consumer_seq if info.delivered else 0
                if sent > self._delivered + self._subscription.pending_msgs:
                    raise TransientError("NATS lost a message on its way here") from None
                if self._due and not info.num_pending:
                    raise TransientError("This node of NATS is behind the others") from None
                self._pending = info.num_pending or 0
                return []
        for message in messages:
            self._delivered += 1
            if message.metadata.sequence.consumer != self._delivered:
                raise TransientError("NATS lost a message on its way here")
            self._pending = message.metadata.num_pending
            if message.metadata.sequence.stream >= self._due:
                self._due = 0
        # A node that is behind starts the consumer at its own end, which may be before the reader's position.
        stored = map(StoredMessage.of, messages)
        return [self._upcast(message) for message in stored if message.sequence > self._after]

    async def count_backlog(self) -> None:
        with nats_errors():
            self._pending = (await self._subscription.consumer_info()).num_pending or 0


@asynccontextmanager
async def open_ordered_consumer(
    bus: Bus, stream: str, *, after: int, subject: str | None = None
) -> AsyncIterator[OrderedConsumer]:
    config = ConsumerConfig(
        name=f"{bus.service}-{uuid.uuid4().hex}",
        deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
        opt_start_seq=after + 1,
        filter_subject=subject,
        ack_policy=AckPolicy.NONE,
        inactive_threshold=60,
        mem_storage=True,
        num_replicas=1,  # If its node dies, the reader opens another.
    )
    with bus.connected():
        stream_info = await bus.jetstream.stream_info(stream)
        last = stream_info.state.last_seq
        if last < after:
            raise StreamTruncated(
                f"The stream {stream} ends at message {last}, but {after} have been read from it. "
                "Restore the NATS data that belongs with this database."
            )
        newest = await _newest_sequence(bus, stream, subject) if (stream_info.config.num_replicas or 1) > 1 else 0
        info = await bus.jetstream.add_consumer(stream, config)
        subscription = await bus.jetstream.pull_subscribe_bind(info.name, stream)
    try:
        due = newest if newest > after else 0
        yield OrderedConsumer(last, subscription, bus.upcast, after, info.num_pending or 0, due)
    finally:
        with suppress(TransientError), nats_errors():
            await subscription.unsubscribe()
            await bus.nats.publish(f"$JS.API.CONSUMER.DELETE.{stream}.{info.name}", reply=bus.nats.new_inbox())


async def _newest_sequence(bus: Bus, stream: str, subject: str | None) -> int:
    """As the stream's leader has it."""
    with suppress(NotFoundError):
        return (await bus.jetstream.get_last_msg(stream, subject or ">")).seq or 0
    return 0
