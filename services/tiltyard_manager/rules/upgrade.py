"""What happens to live records at the event from which a later version of the rules applies."""

from tiltyard.arenas import MAIN
from tiltyard.events import Configured
from tiltyard.records import Status
from tiltyard_manager.rules import title
from tiltyard_manager.rules.step import Step

_FLOOR_REASON = "Retired by the family-friendly floor"


def upgrade(step: Step, earlier: Configured | None) -> None:
    """`earlier` is the configuration that was in force, of which a new installation has none."""
    old_rules = earlier.rules if earlier else 1
    if old_rules < 2 <= step.rules:
        _upgrade_to_second(step)
    if old_rules < 3 <= step.rules:
        _upgrade_to_third(step)
        has_history = earlier is not None or any(
            record.status is not Status.PENDING for record in step.records.values()
        )
        if has_history:  # An upgrade must not retire models that the earlier rule had kept.
            step.arenas[MAIN].change_settings(margin=0)
            step.arenas[MAIN].epoch += 1  # Housekeeping may already have decided by the default margin.


def _upgrade_to_third(step: Step) -> None:
    for record in step.records.values():
        if record.champion:
            title.note_reign(step, record, None, "It held the title when this list began.")


def _upgrade_to_second(step: Step) -> None:
    now = step.time
    for record in step.records.values():
        # Teardown and yielding are timed from these, so one in the future would put them off for good.
        record.status_since = min(record.status_since, now)
        if record.waiting:
            record.waiting.since = min(record.waiting.since, now)
        if record.status is Status.INACTIVE and (record.status_reason or "").startswith(_FLOOR_REASON):
            record.under_floor = True
