"""A floor goes by whole replies, so a model that was scored on short ones is scored again once a floor applies."""

from collections.abc import Collection

from tiltyard.events import SubmissionDeployed
from tiltyard.policy import Policy
from tiltyard.states import Stage, SubmissionState
from tiltyard_arena.stages import WORKERS
from tiltyard_bus.redo import decode_copy, redo_message
from tiltyard_db.outbox import OutboxMessage
from tiltyard_manager.rules.floor import figures_under_floor
from tiltyard_manager.rules.step import Step

REASON = "A safety floor applies now, and its score is of short replies."


def is_due(record: SubmissionState, records: Collection[SubmissionState], policy: Policy) -> bool:
    details = record.family_friendly_details
    if not (policy.ff_floor and record.serving and details and details.short_replies):
        return False
    if figures_under_floor(record, policy):  # Longer replies would hold the same faults.
        return False
    return _was_scored_in_this_run(record) or _must_wait(record, records, policy)


def rescore(step: Step, record: SubmissionState) -> None:
    policy = step.policy_of(record.arena)
    records = step.records.values()
    if not is_due(record, records, policy):
        return
    if _was_scored_in_this_run(record):  # Otherwise its scoring is under way, or has failed.
        _send_to_scorer(step, record, policy.ff_floor)
    if _must_wait(record, records, policy):
        record.family_friendly_score = record.family_friendly_standard_error = None
        record.family_friendly_samples = record.family_friendly_judge = record.family_friendly_details = None
        step.log(record, f"{REASON} It is held until it has a score of whole ones.", "WARNING")


def _was_scored_in_this_run(record: SubmissionState) -> bool:
    scoring = record.stages.get(Stage.FAMILY_FRIENDLY)
    return scoring is not None and scoring.state == "done"


def _must_wait(record: SubmissionState, records: Collection[SubmissionState], policy: Policy) -> bool:
    """A champion goes on serving on its old score, and so do the members of one that is a blend."""
    holds_title = record.champion or any(other.champion and record.submission_id in other.members for other in records)
    return policy.ff_hold and not holds_title


def _send_to_scorer(step: Step, record: SubmissionState, floor: float | None) -> None:
    """The run's deployment goes to the scorer alone, with the floor of today."""
    del record.stages[Stage.FAMILY_FRIENDLY]
    record.reissues.pop(Stage.FAMILY_FRIENDLY, None)
    step.log(record, f"{REASON} It is scored again.")
    stage_input = step.stage_inputs.get(record.submission_id)
    event = decode_copy(stage_input.encode(), step.time) if stage_input else None
    if event and isinstance(event.data, SubmissionDeployed):
        event = event.model_copy(update={"data": event.data.model_copy(update={"ff_floor": floor})})
        step.stage_inputs[record.submission_id] = event.encode().decode()
        step.outgoing.append(OutboxMessage(*redo_message(event, WORKERS[Stage.FAMILY_FRIENDLY], step.cause, step.time)))
