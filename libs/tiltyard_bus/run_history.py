"""What the life-cycle stream says of each run: when it was accepted, and when its end was announced."""

import asyncio
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from tiltyard.errors import PermanentError
from tiltyard.events import RunEvent, SubmissionAccepted, SubmissionFailed, SubmissionTorndown
from tiltyard_bus.connection import Bus
from tiltyard_bus.history import last_sequence, read_batches
from tiltyard_bus.messages import StoredMessage, decode
from tiltyard_bus.streams import LIFE_CYCLE

_SUBJECTS = {SubmissionAccepted.TYPE, SubmissionFailed.TYPE, SubmissionTorndown.TYPE}


class RunId(NamedTuple):
    submission_id: str
    run: int

    @classmethod
    def of(cls, event: RunEvent) -> "RunId":
        return cls(event.submission_id, event.run)


class _End(NamedTuple):
    """The end of a run, and so of all its submission's earlier ones."""

    through_run: int
    time: datetime


class RunHistory:
    """Reads the stream from the sequence `after` on. It knows nothing until `catch_up` has been called."""

    def __init__(self, bus: Bus, after: int = 0) -> None:
        self.position = after
        self.accepted: dict[RunId, datetime] = {}
        self._ends: dict[str, list[_End]] = {}
        self._bus = bus
        self._reading = asyncio.Lock()

    async def catch_up(self) -> None:
        async with self._reading:
            end = await last_sequence(self._bus, LIFE_CYCLE)
            if end > self.position:
                batches = read_batches(self._bus, LIFE_CYCLE, after=self.position, through=end, subject="submission.*")
                async for messages in batches:
                    for message in messages:
                        self._note(message)
            self.position = end

    def has_ended(self, run: RunId, before: datetime | None = None) -> bool:
        ends = self._ends.get(run.submission_id, [])
        return any(end.through_run >= run.run and (before is None or end.time < before) for end in ends)

    def _note(self, message: StoredMessage) -> None:
        if message.subject not in _SUBJECTS:
            return
        with suppress(PermanentError):
            event = decode(message)
            if isinstance(event.data, SubmissionAccepted):
                # A copy that was published late keeps the event's time, and an event's time may lie in the future.
                self.accepted.setdefault(RunId.of(event.data), min(event.time, message.time))
            elif isinstance(event.data, RunEvent):
                self._ends.setdefault(event.data.submission_id, []).append(_End(event.data.run, message.time))
