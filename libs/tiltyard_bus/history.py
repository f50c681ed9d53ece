"""Reads what the permanent streams hold, whole or in part."""

import json
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase

from tiltyard_bus.connection import Bus
from tiltyard_bus.messages import StoredMessage
from tiltyard_bus.ordered_consumer import open_ordered_consumer
from tiltyard_bus.streams import LIFE_CYCLE, VOTES, Stream

PERMANENT_STREAMS = (LIFE_CYCLE, VOTES)
BULK = 2048


@dataclass(frozen=True)
class EventFilter:
    submission_id: str | None = None
    types: Sequence[str] = ()
    """Patterns, such as `stage.*`."""
    since: datetime | None = None
    until: datetime | None = None

    @property
    def reaches_back(self) -> bool:
        """Whether a tail begins with the stored events."""
        return bool(self.since or self.until or self.submission_id)

    def matches(self, message: StoredMessage) -> bool:
        if (self.since and message.time < self.since) or (self.until and message.time > self.until):
            return False
        if self.types and not any(fnmatchcase(message.subject, pattern) for pattern in self.types):
            return False
        if not self.submission_id:
            return True
        # Searching the bytes first spares parsing most messages.
        return self.submission_id.encode() in message.body and self.submission_id in _submissions_of(message)


def _submissions_of(message: StoredMessage) -> list[object]:
    try:
        data = json.loads(message.body)["data"]
        vote = data.get("vote", data)
        return [part.get("submission_id") for part in (data, vote.get("a", {}), vote.get("b", {}))]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []


async def last_sequence(bus: Bus, stream: Stream) -> int:
    with bus.connected():
        return (await bus.jetstream.stream_info(stream.name)).state.last_seq


async def read_batches(
    bus: Bus, stream: Stream, *, after: int = 0, through: int | None = None, subject: str | None = None
) -> AsyncIterator[list[StoredMessage]]:
    """Reads in order up to the sequence `through`, by default the stream's end at this moment."""
    async with open_ordered_consumer(bus, stream.name, after=after, subject=subject) as consumer:
        end = consumer.last if through is None else through
        while consumer.backlog and after < end:
            if messages := await consumer.next_batch(most=BULK):
                after = messages[-1].sequence
                if within := [message for message in messages if message.sequence <= end]:
                    yield within


async def first_message_after(bus: Bus, stream: Stream, sequence: int) -> StoredMessage | None:
    async with open_ordered_consumer(bus, stream.name, after=sequence) as consumer:
        found = await consumer.next_batch(most=1) if consumer.backlog else []
    return found[0] if found else None


async def message_at(bus: Bus, stream: Stream, sequence: int) -> StoredMessage | None:
    found = await first_message_after(bus, stream, sequence - 1)
    return found if found and found.sequence == sequence else None
