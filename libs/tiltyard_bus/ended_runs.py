"""Which runs have ended. The manager marks a run in a bucket before it announces the end.

A submission has one small mark for all its runs. It is kept for ever, so that no late message can revive a run.
"""

from collections.abc import Callable
from typing import Self

from pydantic import BaseModel

from tiltyard.events import RunEvent
from tiltyard_bus.buckets import Bucket, Mirror
from tiltyard_bus.connection import Bus


class Ended(BaseModel, frozen=True):
    through_run: int


class EndedRuns:
    def __init__(self, marks: Bucket[Ended], on_change: Callable[[], None]) -> None:
        self.marks = marks
        self.mirror = Mirror(marks, on_change)

    @classmethod
    async def open(cls, bus: Bus, on_change: Callable[[], None] = lambda: None) -> Self:
        return cls(await Bucket.open(bus, "ended_runs", Ended), on_change)

    async def mark(self, submission_id: str, run: int) -> None:
        def extend(old: Ended | None) -> Ended:
            return old if old and old.through_run >= run else Ended(through_run=run)

        await self.marks.change(submission_id, extend)

    async def has_ended(self, run: RunEvent) -> bool:
        """Asks the server, so the answer is never behind an event that has been published."""
        return _covers(await self.marks.get(run.submission_id), run)

    def seen_to_end(self, run: RunEvent) -> bool:
        """Asks the mirror, which must be running."""
        return _covers(self.mirror.values.get(run.submission_id), run)


def _covers(ended: Ended | None, run: RunEvent) -> bool:
    return ended is not None and ended.through_run >= run.run
