"""Who yields its place to a submission that waits. Pure functions of the records."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from tiltyard.records import Record, Stage, Status
from tiltyard_settings import Settings


class Room(NamedTuple):
    waiting: Record
    yielding: Record | None
    """None when nothing ever will, so that the waiting one fails."""
    reason: str


def blends_needing(member: Record, records: Iterable[Record]) -> list[str]:
    return [blend.submission_id for blend in records if member.submission_id in blend.members and not blend.run_ended]


def may_yield(record: Record, records: Iterable[Record], *, retiring: bool) -> bool:
    if not (record.serving and record.submission_type == "basic") or record.waiting or blends_needing(record, records):
        return False
    return record.status is Status.INACTIVE or (retiring and not (record.champion or record.pinned))


def make_room(records: Collection[Record], paused: bool, now: datetime, settings: Settings) -> Room | None:
    if not (first := next((record for record in records if record.waiting and record.waiting.needs_room), None)):
        return None
    retiring, limit = not (paused or settings.retirement_dry_run), settings.challenger_timeout
    able = [record for record in records if may_yield(record, records, retiring=retiring)]
    if any(record.status is Status.DEPLOYED for record in able) and not any(record.champion for record in records):
        able = [record for record in able if record.status is Status.INACTIVE]  # One of them is about to be crowned.
    if oldest := min(able, key=lambda record: (record.status is Status.DEPLOYED, record.status_since), default=None):
        if oldest.status is Status.INACTIVE:
            return Room(first, oldest, f"{first.submission_id} needs its place, and it is the oldest inactive model.")
        if (now - oldest.status_since).total_seconds() < limit:
            return None
        battles = sum(rating.run_battles for rating in oldest.ratings.values() if rating.run == oldest.run)
        reason = f"it was still undecided after the time limit of {limit:g} s and {battles:,} battles"
        return Room(first, oldest, f"Retired to make room for {first.submission_id}: {reason}.")
    arriving = any(record.stage in (Stage.DEPLOY, Stage.STRESS) and not record.waiting for record in records)
    if arriving or not first.waiting or (now - first.waiting.since).total_seconds() < max(limit, 10):
        return None
    reason = (
        f"No place came free in {max(limit, 10):g} s. All are held by the champion, pinned models or members of blends"
        f"{'' if retiring else ', or by challengers while retirement is off'}. Deactivate one, or have the operator "
        "raise TILTYARD_MAX_SERVED or the memory, then redeploy."
    )
    return Room(first, None, reason)
