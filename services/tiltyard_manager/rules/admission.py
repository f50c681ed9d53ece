"""Whether a submission is accepted. A refusal is a PermanentError, raised before any change."""

from tiltyard.errors import PermanentError
from tiltyard.events import SubmissionRequested
from tiltyard.records import Record, Status
from tiltyard.submissions import BlendSubmission, FunctionSubmission, Submission
from tiltyard_auth.function_hosts import require_allowed
from tiltyard_manager.rules import ratings, statuses
from tiltyard_manager.rules.step import Step


def admit(step: Step, request: SubmissionRequested, submission_id: str) -> None:
    require_deployable(step, request.submission)
    require_within_max_live(step, request.developer_uid, request.max_live, request.replaces)
    if request.replaces:
        require_record(step, request.replaces)
    record = step.records[submission_id] = Record(
        submission_id=submission_id,
        submission=request.submission,
        developer_uid=request.developer_uid,
        is_internal_developer=request.is_internal_developer,
        replaces=request.replaces,
        access=request.access,
        timestamp=step.time,
        status_since=step.time,
    )
    ratings.update_eligibility(step, record)
    source = record.model_repo or f"the {record.submission_type}"
    step.log(record, f"Accepted {source} as {submission_id}.")
    statuses.start_run(step, record, request.request_id)


def require_within_max_live(step: Step, owner: str, most: int | None, replaces: str | None) -> None:
    if not most:
        return
    active = (record for record in step.records.values() if record.status in (Status.PENDING, Status.DEPLOYED))
    own = [record for record in active if record.developer_uid == owner]
    staying = own
    # Only one submission can take the place of the one that it replaces.
    if all(record.replaces != replaces for record in own):
        staying = [record for record in own if record.submission_id != replaces]
    if len(staying) >= most:
        raise PermanentError(
            f"This key's limit is {most} live submissions, and {owner} has {len(own)}. Deactivate one first."
        )


def require_deployable(step: Step, submission: Submission) -> None:
    if isinstance(submission, BlendSubmission):
        for member in (require_record(step, name) for name in submission.submissions):
            if member.members:
                raise PermanentError(f"{member.submission_id} is itself a blend. Name its members instead.")
            if not member.serving:
                fix = "Wait until it is deployed" if member.status is Status.PENDING else "Redeploy it first"
                raise PermanentError(f"A blend's members must be serving, and {member.submission_id} is not. {fix}.")
        return
    step.settings.check_ceilings(submission.generation_params)
    if isinstance(submission, FunctionSubmission):
        require_allowed(step.settings, submission.url)


def require_record(step: Step, submission_id: str | None) -> Record:
    if submission_id not in step.records:
        raise PermanentError(f"There is no submission {submission_id}. `tiltyard list` shows the ids.")
    return step.records[submission_id]
