"""New submissions and actions. A refusal is a PermanentError, raised before any change."""

from tiltyard.errors import PermanentError
from tiltyard.events import ActionRequested, SubmissionRequested
from tiltyard.records import Action, Record
from tiltyard_manager import statuses
from tiltyard_manager.step import Step
from tiltyard_settings import Settings


def admit(step: Step, request: SubmissionRequested, submission_id: str, settings: Settings) -> None:
    settings.check_ceilings(request.submission.generation_params)
    if request.replaces:
        _find(step, request.replaces)
    record = step.records[submission_id] = Record(
        submission_id=submission_id,
        submission=request.submission,
        developer_uid=request.developer_uid,
        is_internal_developer=request.is_internal_developer,
        replaces=request.replaces,
        timestamp=step.time,
        status_since=step.time,
    )
    step.log(record, f"Accepted {record.model_repo} as {submission_id}.")
    statuses.start_run(step, record, request.request_id)


def act(step: Step, request: ActionRequested) -> None:
    """An action that has nothing left to do, such as a second teardown, succeeds and changes nothing."""
    record = _find(step, request.submission_id)
    if request.run not in (None, record.run):
        raise PermanentError(f"{record.submission_id} has been redeployed since run {request.run}")
    reason = request.reason or f"{request.requested_by} asked for it."
    match request.action:
        case Action.DEACTIVATE:
            statuses.deactivate(step, record, reason)
        case Action.TEARDOWN:
            statuses.tear_down(step, record, reason)
        case Action.REDEPLOY:
            statuses.redeploy(step, record, request.request_id, f"Redeploying. {reason}")


def _find(step: Step, submission_id: str) -> Record:
    if submission_id not in step.records:
        raise PermanentError(f"There is no submission {submission_id}")
    return step.records[submission_id]
