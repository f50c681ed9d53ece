"""What a handler is, and what it is given. Handlers never see an acknowledgement."""

import hashlib
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from tiltyard.events import Event, EventData, RunEvent, StageProgress
from tiltyard.states import Level, Stage
from tiltyard_bus.buckets import Bucket
from tiltyard_bus.connection import Bus
from tiltyard_bus.messages import StoredMessage
from tiltyard_bus.streams import REDO

Data = TypeVar("Data", bound=RunEvent)


class JobLost(Exception):
    """Another worker has the job. This one must stop, and neither report, clean up nor settle the message."""


@dataclass(frozen=True)
class Reaction(Generic[Data]):
    """One row of a service's table of who reacts to what."""

    to: type[Data]
    stage: Stage
    handler: Callable[[Data, "Job"], Coroutine[Any, Any, None]]
    slots: int = 1
    when: Callable[[Data], bool] = lambda _: True
    abandon: Callable[[Data], Awaitable[None]] | None = None
    """Cleans up when the work will never be finished: its run ended, or it failed for good."""
    starts_stage: bool = True
    """False for a later part of a stage that another reaction has started, or if the handler starts it itself."""


class LedgerEntry(BaseModel):
    """A job's state across deliveries. JetStream's own count would not do: a clean hand-back uses one up."""

    sequence: int
    """Of the message that owns the job. It is stored, so its form cannot change: see `ledger_sequence`."""
    run: tuple[str, int]
    """A submission's id and a run's number. The entry is pruned some time after that run has ended."""
    owner: str | None = None
    """The attempt that claimed the job last. No other may write this entry, or publish for the job."""
    delivery: int = 0
    """Which delivery of the message the owner has, counted from 1."""
    running: bool = False
    done: bool = False
    failures: int = 0
    touched: float = 0.0
    """When a worker last wrote this entry."""
    saved: dict[str, Any] = {}


def ledger_sequence(message: StoredMessage) -> int:
    """What the ledger knows a message by. Redos have a stream of their own, whose sequences are negated to differ."""
    return -message.sequence if message.stream == REDO.name else message.sequence


def job_key(service: str, event_id: str) -> str:
    return f"{service}.{hashlib.sha256(event_id.encode()).hexdigest()[:32]}"


class Job:
    """One attempt at one event."""

    def __init__(self, bus: Bus, ledger: Bucket[LedgerEntry], event: Event[RunEvent], stage: Stage) -> None:
        self.event = event
        self.stage = stage
        self.key = job_key(bus.service, event.redoof or event.id)
        self.entry = LedgerEntry(sequence=0, run=(event.data.submission_id, event.data.run))
        self._owner = uuid.uuid4().hex
        self._bus = bus
        self._ledger = ledger
        self._emitted: Counter[str] = Counter()

    @property
    def saved(self) -> dict[str, Any]:
        """What earlier attempts at this event passed to `save`."""
        return self.entry.saved

    async def save(self, **values: Any) -> None:
        await self.record(saved=self.saved | values)

    async def emit(self, data: EventData) -> None:
        await self.require_ownership()
        await self._bus.emit(data, cause=self.event.id, ordinal=f"{self.stage}:{self._emitted[data.TYPE]}")
        self._emitted[data.TYPE] += 1

    async def log(self, message: str, level: Level = "INFO", **facts: Any) -> None:
        """Add a line to the submission's log. A line that an earlier attempt wrote is not written again."""
        line = StageProgress(**self.event.data.same_run(), stage=self.stage, message=message, level=level, **facts)
        await self.require_ownership()
        await self._bus.emit(line, cause=self.event.id, ordinal=f"{self.stage}:{message}")

    async def claim(self, sequence: int, delivery: int = 1) -> bool:
        """Become the job's owner, if the message at `sequence` is the one to work on.

        Of two copies of an event, the first is. A redo takes the work over, unless someone has touched it since the
        redo was sent. Raises JobLost if a later delivery of the same message is being worked on.
        """
        sent = self.event.time.timestamp()
        is_redo = bool(self.event.redoof)
        # The sender's clock may be ahead of ours, and the same redo must not take over twice.
        now = max(time.time(), sent) if is_redo else time.time()

        def take(entry: LedgerEntry | None) -> LedgerEntry:
            if entry is None:
                entry = LedgerEntry(sequence=sequence, run=self.entry.run, touched=now)
            elif is_redo and entry.sequence != sequence and entry.touched < sent:
                entry = LedgerEntry(sequence=sequence, run=entry.run, touched=now, saved=entry.saved)
            elif entry.sequence != sequence or entry.done:
                return entry
            elif entry.running and entry.delivery > delivery:
                raise JobLost  # This delivery lay in a socket while the worker was paused.
            return entry.model_copy(update={"owner": self._owner, "delivery": delivery})

        self.entry = await self._ledger.change(self.key, take)
        return self.entry.owner == self._owner

    async def record(self, **changes: Any) -> None:
        """Change the ledger's entry by compare-and-set, or raise JobLost."""

        def apply_changes(stored: LedgerEntry | None) -> LedgerEntry:
            return self._owned(stored).model_copy(update=changes | {"touched": time.time()})

        self.entry = await self._ledger.change(self.key, apply_changes)

    async def require_ownership(self) -> None:
        """Raise JobLost if the job has gone to another worker. Call it before a step that could undo its work."""
        self._owned(await self._ledger.get(self.key))

    def _owned(self, stored: LedgerEntry | None) -> LedgerEntry:
        if stored is None or stored.owner != self._owner:
            raise JobLost
        return stored
