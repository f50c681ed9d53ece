"""Keeps the parameters that a submission does not state in step with what they depend on."""

from tiltyard.states import SubmissionState
from tiltyard.submissions import Submission, as_stated, with_defaults
from tiltyard_manager.rules.step import Step


def up_to_date(step: Step, record: SubmissionState) -> Submission:
    """Its submission under the present ceilings, and with the reward model that its run was given."""
    if not record.unstated:
        return record.submission
    stated = as_stated(record.submission, record.unstated)
    has_reward = record.default_reward_repo is not None
    return with_defaults(stated, step.installation, has_default_reward=has_reward)


def follow(step: Step, record: SubmissionState) -> None:
    before = record.generation_params
    record.submission = up_to_date(step, record)
    if before is None:
        return
    for name, value in record.generation_params or ():
        if value != getattr(before, name):
            step.log(record, f"It states no {name}, which is now {value:,} in place of {getattr(before, name):,}.")
