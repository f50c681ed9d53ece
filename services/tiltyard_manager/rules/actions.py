"""New submissions and actions. A refusal is a PermanentError, raised before any change."""

from tiltyard.errors import PermanentError
from tiltyard.events import ActionRequested, SubmissionRequested
from tiltyard.records import Action, Record, Status
from tiltyard.submissions import BlendSubmission, FunctionSubmission, Submission
from tiltyard_auth.function_hosts import require_allowed
from tiltyard_manager.rules import evaluations as arena
from tiltyard_manager.rules import stalls, statuses
from tiltyard_manager.rules.capacity import blends_needing, may_yield
from tiltyard_manager.rules.step import Step


def admit(step: Step, request: SubmissionRequested, submission_id: str) -> None:
    _check(step, request.submission)
    _require_allowance(step, request.developer_uid, request.max_live, request.replaces)
    if request.replaces:
        _find(step, request.replaces)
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
        case Action.TEARDOWN if request.room_for:
            _yield_place(step, record, step.records.get(request.room_for), reason)
        case Action.TEARDOWN:
            if record.serving and (blends := blends_needing(record, step.records.values())):
                raise PermanentError(f"The blend {blends[0]} needs {record.submission_id}. Tear the blend down first.")
            statuses.tear_down(step, record, reason)
        case Action.REDEPLOY:
            _check(step, record.submission)
            if record.status not in (Status.PENDING, Status.DEPLOYED):
                _require_allowance(step, record.developer_uid, request.max_live, None)
            statuses.redeploy(step, record, request.request_id, f"Redeploying. {reason}")
        case Action.PIN | Action.UNPIN:
            arena.pin(step, record, request.action is Action.PIN, reason)
        case Action.EVALUATE:
            arena.evaluate(step, record, request.conversations, reason)
        case "crown":
            arena.crown(step, record, reason)
        case "reissue":
            stalls.reissue(step, record, request.stage, reason)
        case "give_up":
            stalls.give_up(step, record, request.stage, reason)


def _yield_place(step: Step, record: Record, waiting: Record | None, reason: str) -> None:
    """The sweep decided on a view that may be a moment old, so its grounds are checked again here."""
    needed = waiting and waiting.waiting
    if waiting and needed and needed.needs_room and may_yield(record, step.records.values(), retiring=not step.paused):
        needed.needs_room = False  # The deployer asks again if this is not enough.
        step.log(waiting, f"{record.submission_id} is torn down to make room.")
        statuses.deactivate(step, record, reason)
        statuses.tear_down(step, record, reason)


def _require_allowance(step: Step, owner: str, most: int | None, leaving: str | None) -> None:
    active = (record for record in step.records.values() if record.status in (Status.PENDING, Status.DEPLOYED))
    own = [record for record in active if record.developer_uid == owner] if most else []
    # Only one submission can take the place of the one that it replaces.
    replacing = leaving and any(r.submission_id == leaving for r in own) and all(r.replaces != leaving for r in own)
    if most and len(own) - bool(replacing) >= most:
        raise PermanentError(
            f"This key's limit is {most} live submissions, and {owner} has {len(own)}. Deactivate one first."
        )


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
