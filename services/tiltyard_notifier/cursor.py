"""How far one webhook has got in the life-cycle stream. It is kept in a bucket, so that a restart loses nothing."""

import hashlib
from collections.abc import Callable
from typing import Self

from pydantic import BaseModel

from tiltyard_bus.buckets import Bucket
from tiltyard_bus.history import last_sequence
from tiltyard_bus.streams import LIFE_CYCLE


class StoredCursor(BaseModel, frozen=True):
    sequence: int = 0
    """Each event up to this one has been delivered, has expired, or is set aside."""
    set_aside: frozenset[int] = frozenset()
    """The sequences of events that the receiver keeps refusing."""


class Cursor:
    def __init__(self, bucket: Bucket[StoredCursor], url: str) -> None:
        self._bucket = bucket
        self._key = hashlib.sha256(url.encode()).hexdigest()  # The URL is a secret.

    @classmethod
    async def open(cls, bucket: Bucket[StoredCursor], url: str) -> Self:
        """A URL that is new begins at the stream's end."""
        cursor = cls(bucket, url)
        end = await last_sequence(bucket.bus, LIFE_CYCLE)
        await bucket.change(cursor._key, lambda stored: stored or StoredCursor(sequence=end))
        return cursor

    async def read(self) -> StoredCursor:
        return await self._bucket.get(self._key) or StoredCursor()

    async def advance(self, sequence: int, *, set_aside: bool = False) -> None:
        """It never goes back, although a second notifier may be ahead of this one."""

        def advanced(stored: StoredCursor) -> StoredCursor:
            aside = stored.set_aside | {sequence} if set_aside else stored.set_aside
            return StoredCursor(sequence=max(stored.sequence, sequence), set_aside=aside)

        await self._change(advanced)

    async def settle(self, sequence: int) -> None:
        """Forget an event that was set aside."""
        await self._change(lambda stored: stored.model_copy(update={"set_aside": stored.set_aside - {sequence}}))

    async def rewind(self) -> None:
        await self._bucket.put(self._key, StoredCursor())

    async def _change(self, update: Callable[[StoredCursor], StoredCursor]) -> None:
        await self._bucket.change(self._key, lambda stored: update(stored or StoredCursor()))
