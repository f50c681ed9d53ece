"""What each action does to a submission. A refusal is a PermanentError, raised before any change."""

from tiltyard.errors import PermanentError
from tiltyard.events import ActionRequested
from tiltyard.records import Action, Record, Status
from tiltyard_manager.rules import champion, evaluations, retirement, stalls, statuses
from tiltyard_manager.rules.admission import require_deployable, require_record, require_within_max_live
from tiltyard_manager.rules.capacity import blends_needing, may_yield
from tiltyard_manager.rules.step import Step


def act(step: Step, request: ActionRequested) -> None:
    """An action that has nothing left to do, such as a second teardown, succeeds and changes nothing."""
    if request.action in ("pause_retirement", "resume_retirement"):
        step.paused = request.action == "pause_retirement"
        return
    record = require_record(step, request.submission_id)
    if request.run not in (None, record.run):
        raise PermanentError(f"{record.submission_id} has been redeployed since run {request.run}")
    reason = request.reason or f"Asked for by {request.requested_by}."
    match request.action:
        case Action.DEACTIVATE if request.retirement:
            retirement.retire(step, record, request.retirement, reason)
        case Action.DEACTIVATE:
            statuses.deactivate(step, record, reason)
        case Action.TEARDOWN if request.room_for:
            _evict(step, record, step.records.get(request.room_for), reason)
        case Action.TEARDOWN:
            blends = blends_needing(record, step.records.values())
            if record.serving and blends:
                raise PermanentError(f"The blend {blends[0]} needs {record.submission_id}. Tear the blend down first.")
            statuses.tear_down(step, record, reason)
        case Action.REDEPLOY:
            require_deployable(step, record.submission)
            if record.status not in (Status.PENDING, Status.DEPLOYED):
                require_within_max_live(step, record.developer_uid, request.max_live, None)
            statuses.redeploy(step, record, request.request_id, f"Redeploying. {reason}")
        case Action.PIN | Action.UNPIN:
            retirement.pin(step, record, request.action is Action.PIN, reason)
        case Action.EVALUATE:
            evaluations.evaluate(step, record, request.conversations, reason)
        case "crown":
            champion.crown(step, record, reason)
        case "reissue":
            stalls.reissue(step, record, request.stage, reason)
        case "give_up":
            stalls.give_up(step, record, request.stage, reason)


def _evict(step: Step, record: Record, queued: Record | None, reason: str) -> None:
    """The sweep decided on a view that may be a moment old, so its grounds are checked again here."""
    if not (queued and queued.waiting and queued.waiting.needs_room):
        return
    if may_yield(record, step.records.values(), retiring=not step.paused):
        queued.waiting.needs_room = False  # The deployer asks again if this is not enough.
        step.log(queued, f"{record.submission_id} is torn down to make room.")
        statuses.deactivate(step, record, reason)
        statuses.tear_down(step, record, reason)
