"""New submissions and actions. A refusal is a PermanentError, raised before any change."""

from collections.abc import Iterable

from tiltyard.errors import PermanentError
from tiltyard.events import ActionRequested, SubmissionRequested
from tiltyard.records import Action, Record, Status
from tiltyard.submissions import BlendSubmission, FunctionSubmission, Submission
from tiltyard_manager import arena, statuses
from tiltyard_manager.step import Step
from tiltyard_settings.functions import require_allowed


def admit(step: Step, request: SubmissionRequested, submission_id: str) -> None:
    _check(step, request.submission)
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
    arena.note_eligibility(step, record)
    step.log(record, f"Accepted {record.model_repo or f'the {record.submission_type}'} as {submission_id}.")
    statuses.start_run(step, record, request.request_id)


def act(step: Step, request: ActionRequested) -> None:
    """An action that has nothing left to do, such as a second teardown, succeeds and changes nothing."""
    if request.action in ("pause_retirement", "resume_retirement"):
        step.paused = request.action == "pause_retirement"
        return
    record = _find(step, request.submission_id)
    if request.run not in (None, record.run):
        raise PermanentError(f"{record.submission_id} has been redeployed since run {request.run}")
    reason = request.reason or f"Asked for by {request.requested_by}."
    match request.action:
        case Action.DEACTIVATE if request.retirement:
            arena.retire(step, record, request.retirement, reason)
        case Action.DEACTIVATE:
            statuses.deactivate(step, record, reason)
        case Action.TEARDOWN:
            if record.serving and (blends := blends_needing(record, step.records.values())):
                raise PermanentError(f"The blend {blends[0]} needs {record.submission_id}. Tear the blend down first.")
            statuses.tear_down(step, record, reason)
        case Action.REDEPLOY:
            _check(step, record.submission)
            statuses.redeploy(step, record, request.request_id, f"Redeploying. {reason}")
        case Action.PIN | Action.UNPIN:
            arena.pin(step, record, request.action is Action.PIN, reason)
        case Action.EVALUATE:
            arena.evaluate(step, record, request.conversations, reason)
        case "crown":
            arena.crown(step, record, reason)


def blends_needing(member: Record, records: Iterable[Record]) -> list[str]:
    return [blend.submission_id for blend in records if member.submission_id in blend.members and not blend.run_ended]


def _check(step: Step, submission: Submission) -> None:
    if isinstance(submission, BlendSubmission):
        for member in (_find(step, name) for name in submission.submissions):
            if member.members:
                raise PermanentError(f"{member.submission_id} is itself a blend. Name its members instead.")
            if not member.serving:
                fix = "Wait until it is deployed" if member.status is Status.PENDING else "Redeploy it first"
                raise PermanentError(f"A blend's members must be serving, and {member.submission_id} is not. {fix}.")
        return
    step.settings.check_ceilings(submission.generation_params)
    if isinstance(submission, FunctionSubmission):
        require_allowed(step.settings, submission.url)


def _find(step: Step, submission_id: str | None) -> Record:
    if submission_id not in step.records:
        raise PermanentError(f"There is no submission {submission_id}. `tiltyard list` shows the ids.")
    return step.records[submission_id]
