"""Prunes the buckets of what is old and over. Any number of processes may do so at once.

Old work cannot run again for it. The marks of ended runs stay, and a worker whose entry is gone has lost its job.
"""

from datetime import UTC, datetime, timedelta

from tiltyard.events import RunEvent
from tiltyard_bus.buckets import Bucket, purge_tombstones
from tiltyard_bus.connection import Bus
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_bus.jobs import LedgerEntry
from tiltyard_bus.leases import Lease, Leases

RETENTION = timedelta(days=7)
PRUNE_EVERY_SECONDS = 6 * 3600


def current_horizon() -> datetime:
    """What was last written before this time may be pruned."""
    return datetime.now(UTC) - RETENTION


async def prune_buckets(bus: Bus) -> None:
    """Prune every bucket's old tombstones, the old jobs of runs that have ended, and old leases."""
    await purge_tombstones(bus, before=current_horizon())
    ended_runs = await EndedRuns.open(bus)

    async def has_ended(key: str, entry: LedgerEntry) -> bool:
        submission_id, run = entry.run
        return await ended_runs.has_ended(RunEvent(submission_id=submission_id, run=run))

    async def has_run_out(key: str, lease: Lease) -> bool:
        return not lease.is_live

    ledger = await Bucket.open(bus, "jobs", LedgerEntry)
    await ledger.prune(has_ended, before=current_horizon())
    await (await Leases.open(bus)).bucket.prune(has_run_out, before=current_horizon())
