"""Who yields its place to a submission that waits. Pure functions of the records."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from tiltyard.records import Record, Stage, Status
from tiltyard_db.arenas import Arenas
from tiltyard_manager.rules.blends import blends_needing
from tiltyard_settings import Settings

SHORTEST_WAIT = 10
"""Seconds that a submission waits before it fails, even where challengers are given no time."""


class Eviction(NamedTuple):
    waiting: Record
    yielding: Record | None
    """None when nothing ever will, so that the waiting one fails."""
    reason: str


def may_yield(record: Record, records: Iterable[Record], *, retiring: bool) -> bool:
    """A member yields only if each of its blends could, since they go with it."""
    if not (record.serving and record.submission_type == "basic") or record.waiting:
        return False
    return all(_may_go(one, retiring) for one in (record, *blends_needing(record, records)))


def _may_go(record: Record, retiring: bool) -> bool:
    if record.status is Status.INACTIVE:
        return True
    return record.status is Status.DEPLOYED and retiring and not (record.champion or record.pinned)


def _is_competing(record: Record, records: Iterable[Record]) -> bool:
    """Whether it still battles, by itself or in a blend."""
    return any(one.status is Status.DEPLOYED for one in (record, *blends_needing(record, records)))


def plan_eviction(records: Collection[Record], arenas: Arenas, now: datetime, settings: Settings) -> Eviction | None:
    """What to do for the first submission in the deployer's queue, or None if it should go on waiting."""
    first = next((record for record in records if record.waiting and record.waiting.needs_room), None)
    if first is None:
        return None
    retiring = {name for name, arena in arenas.items() if not (arena.paused or settings.retirement_dry_run)}
    candidates = [record for record in records if may_yield(record, records, retiring=record.arena in retiring)]
    inactive = [record for record in candidates if not _is_competing(record, records)]
    if inactive:
        reason = f"{first.submission_id} needs its place, and it is the oldest inactive model."
        return Eviction(first, _oldest(inactive), reason)
    # While an arena has no champion, one of its challengers is about to be crowned.
    crowned = {record.arena for record in records if record.champion}
    holder = arenas[first.arena].former_champions[:1]
    if arenas[first.arena].is_manual and holder == [first.submission_id]:
        crowned.add(first.arena)  # Its title is kept for the one that waits.
    if challengers := [record for record in candidates if record.arena in crowned or record.shadow]:
        rollback = arenas[first.arena].rollback
        if rollback and rollback.to == first.submission_id:
            reason = f"Retired to make room for {first.submission_id}, which a rollback cannot wait for."
            return Eviction(first, _oldest(challengers), reason)
        return _evict_challenger(first, _oldest(challengers), now, settings.challenger_timeout)
    if any(record.stage in (Stage.DEPLOY, Stage.STRESS) and not record.waiting for record in records):
        return None  # That one is about to become a challenger, which may yield later.
    return _give_up(first, now, max(settings.challenger_timeout, SHORTEST_WAIT), retiring == arenas.keys())


def _oldest(records: list[Record]) -> Record:
    """One that awaits an admin's promotion comes last."""
    return min(records, key=lambda record: (record.proposed, record.status_since))


def _evict_challenger(first: Record, challenger: Record, now: datetime, limit: float) -> Eviction | None:
    if (now - challenger.status_since).total_seconds() < limit:
        return None
    battles = sum(rating.run_battles for rating in challenger.ratings.values() if rating.run == challenger.run)
    reason = f"it was still undecided after the time limit of {limit:g} s and {battles:,} battles"
    return Eviction(first, challenger, f"Retired to make room for {first.submission_id}: {reason}.")


def _give_up(first: Record, now: datetime, limit: float, retiring: bool) -> Eviction | None:
    assert first.waiting
    if (now - first.waiting.since).total_seconds() < limit:
        return None
    holders = "the champion, pinned models or their members"
    if not retiring:
        holders += ", or by challengers while retirement is off"
    reason = (
        f"No place came free in {limit:g} s. All are held by {holders}. Deactivate one, or have the operator "
        "raise TILTYARD_MAX_SERVED or the memory, then redeploy."
    )
    return Eviction(first, None, reason)
