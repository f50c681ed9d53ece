"""What a blend means for its members. It keeps them serving, but shields none from the safety floor or from limits."""

from collections.abc import Iterable

from tiltyard.states import SubmissionState
from tiltyard_manager.rules import statuses
from tiltyard_manager.rules.step import Step


def blends_needing(member: SubmissionState, records: Iterable[SubmissionState]) -> list[SubmissionState]:
    if member.under_floor:
        return []
    return [blend for blend in records if member.submission_id in blend.members and not blend.run_ended]


def bar_from_blends(step: Step, member: SubmissionState, reason: str) -> None:
    """For a model that the floor has retired."""
    blends = blends_needing(member, step.records.values())
    member.under_floor = True
    for blend in blends:
        lose_member(step, blend, member, reason, f"The safety floor retired its last member, {member.submission_id}.")


def lose_member(step: Step, blend: SubmissionState, member: SubmissionState, reason: str, if_last: str) -> None:
    """A blend that has no other member to answer with is deactivated."""
    step.log(blend, f"It no longer answers with {member.submission_id}. {reason}", "WARNING")
    if not any(step.records[name].may_answer_in(blend) for name in blend.members if name in step.records):
        blend.stands_in_until = None
        statuses.deactivate(step, blend, if_last)
