"""What the arena does to records: ratings, the title, pins, evaluations, and the policy's retirements."""

from collections.abc import Container

from tiltyard.errors import PermanentError
from tiltyard.events import EvaluationRequested, Rated, RatingWithdrawn, Retirement
from tiltyard.ratings import RatingPoint
from tiltyard.records import Record, Stage, Status
from tiltyard_arena.standings import field_of, is_held
from tiltyard_manager.rules import statuses
from tiltyard_manager.rules.step import Step, printable


def take_rating(step: Step, record: Record, rated: Rated, deployed: Container[str]) -> None:
    """Counts against rivals that have left the field are dropped: they can never be evidence again."""
    old = record.ratings.get(rated.kind)
    if old and old.position > rated.rating.position:
        return
    if not old or old.battles != rated.rating.battles:
        point = RatingPoint.model_validate(vars(rated.rating) | {"time": step.time, "kind": rated.kind})
        step.points.append((record.submission_id, point))
    rivals = (old.rivals if old else {}) | rated.rating.rivals
    kept = {rival: pair for rival, pair in rivals.items() if rival in deployed}
    record.ratings[rated.kind] = rated.rating.model_copy(update={"rivals": kept})
    note_eligibility(step, record)


def withdraw_rating(step: Step, record: Record, withdrawn: RatingWithdrawn) -> None:
    if (old := record.ratings.get(withdrawn.kind)) and old.position <= withdrawn.position:
        del record.ratings[withdrawn.kind]
        note_eligibility(step, record)


def note_eligibility(step: Step, record: Record) -> None:
    needed = step.settings.rank_after
    record.ineligible_reason = f"num_battles<{needed}" if record.num_battles < needed else None


def crown(step: Step, record: Record, reason: str) -> None:
    if record.status is not Status.DEPLOYED or record.champion:
        return
    for holder in (other for other in step.records.values() if other.champion):
        holder.champion = False
        step.log(holder, "It is no longer the champion.")
    record.champion = True
    step.log(record, f"It is now the champion. {reason}")


def pin(step: Step, record: Record, pinned: bool, reason: str) -> None:
    if record.pinned != pinned:
        record.pinned = pinned
        step.log(record, f"{'Pinned: votes will not retire it.' if pinned else 'Unpinned.'} {reason}")


def retire(step: Step, record: Record, retirement: Retirement, reason: str) -> None:
    """The policy decided on a view that may be a moment old, so its grounds are checked again here."""
    involved = [record, *(step.records.get(rival) for rival in retirement.rivals)]
    if step.paused or not all(one and one.status is Status.DEPLOYED for one in involved):
        return
    if record.pinned and retirement.rule != "floor":
        return
    if not retirement.dry_run:
        statuses.deactivate(step, record, reason)
    elif record.would_retire is None:
        record.would_retire = printable(reason)
        step.log(record, f"Dry run, so it stays deployed. {reason}", "WARNING")


def evaluation_of(step: Step, record: Record, conversations: str | None = None) -> EvaluationRequested | None:
    """None when there is nobody to battle."""
    field = field_of(step.records.values(), "judge", step.settings.error_rate, step.settings.held_under)
    rivals = [rival.name for rival in field.best_first() if rival.name != record.submission_id]
    most = max(step.settings.evaluation_rivals, step.settings.keep_best)
    return (
        EvaluationRequested(**record.this_run(), rivals=rivals[:most], conversations=conversations) if rivals else None
    )


def enter_field(step: Step, record: Record) -> None:
    """For a model that has just been deployed, or was held and has just been scored."""
    if is_held(record, floor := step.settings.held_under):
        step.log(record, f"It is held out of battles until its family-friendly score is at least {floor:g}.", "WARNING")
    elif step.settings.evaluate_on_deploy and (evaluation := evaluation_of(step, record)):
        step.announce(evaluation)


def evaluate(step: Step, record: Record, conversations: str | None, reason: str) -> None:
    if record.status is not Status.DEPLOYED:
        raise PermanentError(f"Only a deployed model can be evaluated, and {record.submission_id} is {record.status}.")
    if is_held(record, step.settings.held_under):
        raise PermanentError(f"{record.submission_id} is held out of battles until its score has cleared the floor.")
    if (evaluation := evaluation_of(step, record, conversations)) is None:
        raise PermanentError(f"{record.submission_id} is the only deployed model. Submit another for it to battle.")
    record.stages.pop(Stage.EVALUATE, None)
    step.log(record, f"An evaluation is queued. {reason}")
    step.announce(evaluation)
