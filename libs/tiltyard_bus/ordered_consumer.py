"""Reads a stream in order from a position that the reader keeps itself. No message is skipped: on a gap it raises."""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy

from tiltyard.errors import TransientError
from tiltyard_bus.connection import Bus, nats_errors
from tiltyard_bus.messages import StoredMessage

BATCH = 256


class StreamTruncated(TransientError):
    """The stream is not the one that its reader has read, or has lost its end."""


class OrderedConsumer:
    def __init__(self, subscription: JetStreamContext.PullSubscription, backlog: int, last: int = 0) -> None:
        self.last = last
        """The stream's last sequence when the reading began."""
        self.backlog = backlog
        self._subscription = subscription
        self._delivered = 0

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
                self.backlog = info.num_pending or 0
                return []
        for message in messages:
            self._delivered += 1
            if message.metadata.sequence.consumer != self._delivered:
                raise TransientError("NATS lost a message on its way here")
            self.backlog = message.metadata.num_pending
        return [StoredMessage.of(message) for message in messages]

    async def count_backlog(self) -> None:
        with nats_errors():
            self.backlog = (await self._subscription.consumer_info()).num_pending or 0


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
    )
    bus.require_connection()
    with nats_errors():
        last = (await bus.jetstream.stream_info(stream)).state.last_seq
        if last < after:
            raise StreamTruncated(
                f"The stream {stream} ends at message {last}, but {after} have been read from it. "
                "Restore the NATS data that belongs with this database."
            )
        info = await bus.jetstream.add_consumer(stream, config)
        subscription = await bus.jetstream.pull_subscribe_bind(info.name, stream)
    try:
        yield OrderedConsumer(subscription, info.num_pending or 0, last)
    finally:
        with suppress(TransientError), nats_errors():
            await subscription.unsubscribe()
            await bus.nats.publish(f"$JS.API.CONSUMER.DELETE.{stream}.{info.name}", reply=bus.nats.new_inbox())
