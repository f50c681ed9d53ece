"""What the gateways' reports of health do to a record, and when a model that keeps failing finally fails.

The clock alone fails nobody. A gateway must have seen the model fail after its time was up, and called it `overdue`.
"""

from collections.abc import Collection
from datetime import datetime, timedelta

from tiltyard.events import HealthChanged
from tiltyard.policy import Policy
from tiltyard.states import Health, Status, SubmissionState
from tiltyard_arena.contenders import is_held
from tiltyard_manager.rules.step import Step, printable

GRACE_SHARE = 0.2
"""The share of TILTYARD_FAILING_TIMEOUT that a model has to recover in, after a restart or a shared outage."""
_NEXT_STATES = {"healthy": {"failing"}, "failing": {"healthy", "overdue"}, "overdue": {"healthy"}}


def record_change(step: Step, record: SubmissionState, report: HealthChanged) -> None:
    """A report that is late, repeated or about another run changes nothing."""
    old = record.health or Health(state="healthy", since=step.time, reason="", changes=0)
    is_next = report.change == old.changes + 1 and report.state in _NEXT_STATES[old.state]
    if not (is_next and report.run == record.run and record.serving):
        return
    reason = printable(report.reason)
    since = old.since if report.state == "overdue" else step.time
    record.health = Health(state=report.state, since=since, reason=reason, changes=report.change)
    match report.state:
        case "healthy":
            step.log(record, f"It is healthy again. {reason}")
        case "failing":
            step.log(
                record, f"It is failing, so other models answer in its place until it recovers. {reason}", "WARNING"
            )
        case "overdue":
            step.log(record, f"It is still failing after TILTYARD_FAILING_TIMEOUT. {reason}", "WARNING")


def grace(policy: Policy) -> timedelta:
    return timedelta(seconds=policy.failing_timeout * GRACE_SHARE)


def is_steady(record: SubmissionState, now: datetime, policy: Policy) -> bool:
    """Whether it is healthy, and not merely the first to recover from an outage."""
    return record.health is None or (not record.failing_since and now - record.health.since >= grace(policy))


def must_fail(record: SubmissionState, records: Collection[SubmissionState], now: datetime, policy: Policy) -> bool:
    """The last model is spared, and so are all if all are failing: the cause is then hardly theirs.

    The records and the settings are those of its arena.
    """
    overdue = record.health is not None and record.health.state == "overdue"
    if not overdue or record.status is not Status.DEPLOYED or record.pinned:
        return False
    return any(_can_stand_in(other, record, policy) and is_steady(other, now, policy) for other in records)


def _can_stand_in(other: SubmissionState, failing: SubmissionState, policy: Policy) -> bool:
    if other.status is not Status.DEPLOYED or other.shadow or is_held(other, policy.held_under):
        return False
    return failing.submission_id not in other.members


def reason_for_failing(step: Step, record: SubmissionState) -> str:
    assert record.health
    seconds = step.seconds_since(record.health.since)
    return f"It kept failing for {seconds:.0f} s. {record.health.reason} Mend the cause, then redeploy it."
