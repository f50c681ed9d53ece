"""Brings the key-value buckets up to date."""

from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from functools import partial

from nats.js.errors import NotFoundError
from pydantic import BaseModel

from tiltyard.events import RunEvent, SubmissionFailed, SubmissionTorndown
from tiltyard_bus import Bus
from tiltyard_bus.buckets import Bucket
from tiltyard_bus.connection import nats_errors
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_bus.history import read_batches
from tiltyard_bus.jobs import job_key
from tiltyard_bus.messages import StoredMessage, readable
from tiltyard_bus.streams import BUCKET_PREFIX, LIFE_CYCLE


class _LedgerEntry(BaseModel, extra="allow"):
    run: tuple[str, int] | None = None


class _Checkpoint(BaseModel):
    """Version 0.2.0 pruned the marks of the runs that had ended before `horizon`."""

    horizon: datetime
    live: list[tuple[str, int]]


async def upgrade_buckets(bus: Bus) -> None:
    await _name_runs_in_ledger(bus)
    await _restore_pruned_marks(bus)


async def _name_runs_in_ledger(bus: Bus) -> None:
    """Version 0.1.0's entries name no run. One whose event is lost can never be needed again."""
    ledger = await Bucket.open(bus, "jobs", _LedgerEntry)
    unnamed = {key: entry for key, entry in (await ledger.read_all()).items() if entry.run is None}
    services = {key.rpartition(".")[0] for key in unnamed}
    if not unnamed:
        return
    async for _, event_id, run in _run_events(bus):
        for key in unnamed.keys() & {job_key(service, event_id) for service in services}:
            await ledger.change(key, partial(_with_run, run, unnamed.pop(key)))
    for key in unnamed:
        await ledger.delete(key)


def _with_run(run: RunEvent, as_read: _LedgerEntry, entry: _LedgerEntry | None) -> _LedgerEntry:
    """A process that was quicker may have pruned the entry meanwhile, and will do so again."""
    return (entry or as_read).model_copy(update={"run": (run.submission_id, run.run)})


async def _restore_pruned_marks(bus: Bus) -> None:
    checkpoint = None
    with nats_errors(), suppress(NotFoundError):  # `Bucket.open` would create the bucket.
        entry = await (await bus.jetstream.key_value(f"{BUCKET_PREFIX}run_checkpoint")).get("latest")
        checkpoint = _Checkpoint.model_validate_json(entry.value or b"")
    if checkpoint is None:
        return
    ended_runs = await EndedRuns.open(bus)
    async for message, _, end in _run_events(bus):
        if not isinstance(end, SubmissionFailed | SubmissionTorndown) or message.time >= checkpoint.horizon:
            continue
        # An end that the manager did not mark ends nothing.
        if not any(name == end.submission_id and run <= end.run for name, run in checkpoint.live):
            await ended_runs.mark(end.submission_id, end.run)


async def _run_events(bus: Bus) -> AsyncIterator[tuple[StoredMessage, str, RunEvent]]:
    async for messages in read_batches(bus, LIFE_CYCLE):
        for message in messages:
            if (event := readable(message)) and isinstance(event.data, RunEvent):
                yield message, event.id, event.data
