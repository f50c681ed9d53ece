"""Gives the title back to an earlier champion, with the artifact that it served then."""

from tiltyard.actions import RollBack
from tiltyard.errors import PermanentError
from tiltyard.states import Status
from tiltyard_db.arenas import ArenaState, Reign, Rollback
from tiltyard_manager.rules import shadows, statuses, title
from tiltyard_manager.rules.admission import require_redeployable
from tiltyard_manager.rules.step import Step, printable


def roll_back(step: Step, arena: ArenaState, request: RollBack) -> str:
    """Returns the id of the model that takes the title. The champion answers until that one is up."""
    reign = _target(arena, request.submission_id, is_vacant=step.champion_of(arena.name) is None)
    record = step.records[reign.submission_id]
    name = record.submission_id
    if arena.rollback and arena.rollback.to == name:
        return name
    if record.under_floor:
        raise PermanentError(
            f"The safety floor retired {name}, so it cannot have the title back. "
            "Name an earlier champion with `--to`, or promote another model."
        )
    title.require_safe(step, record)
    served_then = reign.model.artifacts if reign.model else None
    served_now = record.model_facts.artifacts if record.model_facts else None
    is_up = record.serving and not record.failing_since and served_now == served_then
    if record.members or not is_up:
        require_redeployable(step, record, by_developer=False)
    displaced = arena.former_champions[0]
    for member in record.members:
        if member == displaced or step.records[member].shadow:
            raise PermanentError(f"The blend {name} answers with {member}, which would be a shadow. Promote another.")

    title.cancel_rollback(step, record)
    reason = printable(f"Rolled back by {request.requested_by}. {request.reason or ''}").strip()
    if not is_up:
        statuses.redeploy(step, record, request.request_id, reason, from_store=reign.model, urgent=True)
        step.log(record, "It takes the title as soon as it is up.")
    elif record.status is Status.INACTIVE:
        statuses.bring_back(step, record)
    arena.change_settings(promotion="manual")
    arena.epoch += 1
    arena.rollback = Rollback(to=name, displaced=None if displaced == name else displaced, reason=reason)
    finish_if_up(step, arena)
    return name


def _target(arena: ArenaState, chosen: str | None, *, is_vacant: bool) -> Reign:
    if chosen:
        earlier = arena.line if is_vacant else arena.line[:-1]
        reign = next((reign for reign in earlier if reign.submission_id == chosen), None)
        if reign is None:
            raise PermanentError(
                f"{chosen} is not an earlier champion of the arena {arena.name}. `tiltyard promote` takes any model."
            )
        return reign
    previous = arena.rollback_target(is_vacant=is_vacant)
    if previous is None:
        raise PermanentError(
            f"The arena {arena.name} has no earlier champion to go back to. `tiltyard promote` takes any model."
        )
    return previous


def finish_if_up(step: Step, arena: ArenaState) -> None:
    rollback = arena.rollback
    if rollback is None:
        return
    record = step.records[rollback.to]
    if record.status is not Status.DEPLOYED or step.is_held(record):
        return
    arena.rollback = None
    # The champions that it goes back past leave the line, so that the next rollback goes further back.
    earlier = arena.champions_before(rollback.to)
    record.shadow = False
    title.pass_title(step, record, rollback.reason)
    arena.line = [*earlier, arena.line[-1]]
    if rollback.displaced in step.records:
        shadows.withdraw(step, step.records[rollback.displaced], f"The title was rolled back to {rollback.to}.")
