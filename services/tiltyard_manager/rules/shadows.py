"""A shadow is scored, judged and open to its owner's chats, but no person meets it until it enters."""

from tiltyard.errors import PermanentError
from tiltyard.states import SubmissionState
from tiltyard_manager.rules import blends
from tiltyard_manager.rules.step import Step


def enter(step: Step, record: SubmissionState, reason: str, *, by_admin: bool) -> None:
    name = record.submission_id
    if not record.shadow:
        return
    if not record.is_active:
        raise PermanentError(f"{name} is {record.status}, so it cannot enter. Redeploy it first.")
    if record.rolled_back and not by_admin:
        raise PermanentError(f"An admin rolled {name} back, so only an admin may let it enter.")
    require_entered(step, record.members)
    record.shadow = False
    record.rolled_back = False
    record.stopped_by_admin = False
    step.log(record, f"It has entered, so people may meet it. {reason}")


def require_entered(step: Step, members: list[str]) -> None:
    """For a blend that people will meet."""
    for name in members:
        if name in step.records and step.records[name].shadow:
            raise PermanentError(f"The member {name} is a shadow. Let it enter first, or keep the blend a shadow too.")


def withdraw(step: Step, record: SubmissionState, reason: str) -> None:
    """Makes a displaced champion a shadow."""
    name = record.submission_id
    record.shadow = True
    record.rolled_back = True
    record.stopped_by_admin = True
    step.log(record, f"It is now a shadow, which no person meets. {reason}")
    for blend in step.records_in(record.arena).values():
        if name in blend.members and not (blend.shadow or blend.run_ended):
            blends.lose_member(step, blend, record, reason, f"Its last member, {name}, has become a shadow.")
