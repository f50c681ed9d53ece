"""Which runs have ended. The manager marks a run in a bucket before it announces the end.

Old marks are pruned (see `pruning.py`), but the announcement is kept for ever. So a run without a mark is looked up in
the stream, unless it is known to be live.
"""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Self

from pydantic import BaseModel

from tiltyard.events import RunEvent
from tiltyard_bus.buckets import Bucket, Mirror
from tiltyard_bus.connection import Bus
from tiltyard_bus.run_history import RunHistory, RunId

CHECKPOINT_KEY = "latest"


class Ended(BaseModel, frozen=True):
    through_run: int

    def covers(self, run: RunId) -> bool:
        return self.through_run >= run.run


class Checkpoint(BaseModel, frozen=True):
    """Written before anything is pruned. It spares live runs the search through the whole stream."""

    horizon: datetime
    """Only runs that had ended by this time have been pruned."""
    position: int
    live: frozenset[RunId]
    """The runs that were live at that position of the life-cycle stream."""

    def knows_to_be_live(self, run: RunId, history: RunHistory) -> bool:
        """Whether the lack of a mark can be trusted for this run."""
        accepted = history.accepted.get(run)
        return run in self.live or (accepted is not None and accepted >= self.horizon)


class EndedRuns:
    def __init__(self, marks: Bucket[Ended], checkpoints: Bucket[Checkpoint], on_change: Callable[[], None]) -> None:
        self.marks = marks
        self.checkpoints = checkpoints
        self.mirror = Mirror(marks, on_change)
        self._whole_history = RunHistory(marks.bus)

    @classmethod
    async def open(cls, bus: Bus, on_change: Callable[[], None] = lambda: None) -> Self:
        marks = await Bucket.open(bus, "ended_runs", Ended)
        return cls(marks, await Bucket.open(bus, "run_checkpoint", Checkpoint), on_change)

    async def mark(self, submission_id: str, run: int) -> None:
        def extend(old: Ended | None) -> Ended:
            return old if old and old.through_run >= run else Ended(through_run=run)

        await self.marks.change(submission_id, extend)

    async def has_ended(self, run: RunEvent) -> bool:
        """Asks the server, so the answer is never behind an event that has been published."""
        return await self._is_marked(run) or await self._was_pruned(run)

    async def is_long_past(self, run: RunEvent, stored: datetime) -> bool:
        """Whether a message of the run, `stored` at that time, is so old that the ledger may have forgotten its job."""
        checkpoint = await self.checkpoints.get(CHECKPOINT_KEY)
        if checkpoint is None or stored >= checkpoint.horizon or RunId.of(run) in checkpoint.live:
            return False
        return await self.has_ended(run)

    async def restore_marks(self, runs: Iterable[RunEvent]) -> None:
        """Mark again those of the runs whose marks were pruned, so that mirrors see them to have ended."""
        for run in runs:
            if not await self._is_marked(run) and await self._was_pruned(run):
                await self.mark(run.submission_id, run.run)

    def seen_to_end(self, run: RunEvent) -> bool:
        """Asks the mirror, which must be running. It knows nothing of marks that were pruned."""
        return _covers(self.mirror.values.get(run.submission_id), run)

    async def wait_for_end(self, run: RunEvent) -> None:
        await self.mirror.wait_for(lambda: self.seen_to_end(run))

    async def _is_marked(self, run: RunEvent) -> bool:
        return _covers(await self.marks.get(run.submission_id), run)

    async def _was_pruned(self, event: RunEvent) -> bool:
        """Ask after looking for the mark: a mark that was missing then was pruned under this checkpoint or before."""
        run = RunId.of(event)
        checkpoint = await self.checkpoints.get(CHECKPOINT_KEY)
        if checkpoint is None or run in checkpoint.live:
            return False
        since_checkpoint = RunHistory(self.marks.bus, after=checkpoint.position)
        await since_checkpoint.catch_up()
        if checkpoint.knows_to_be_live(run, since_checkpoint):
            return False
        await self._whole_history.catch_up()
        return self._whole_history.has_ended(run)


def _covers(ended: Ended | None, run: RunEvent) -> bool:
    return ended is not None and ended.covers(RunId.of(run))
