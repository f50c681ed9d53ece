"""When a submission is sent to the referee, and against whom."""

from tiltyard.errors import PermanentError
from tiltyard.events import EvaluationRequested
from tiltyard.records import Record, RequestedEvaluation, Stage, Status
from tiltyard_arena.standings import is_held, standings_of
from tiltyard_manager.rules.step import Step


def evaluation_of(step: Step, record: Record, conversations: str | None = None) -> EvaluationRequested | None:
    """The request for the referee, or None when there is nobody to battle."""
    standings = standings_of(step.records.values(), "judge", step.settings.error_rate, step.settings.held_under)
    rivals = [rival.name for rival in standings.best_first() if rival.name != record.submission_id]
    most = max(step.settings.evaluation_rivals, step.settings.keep_best)
    if not rivals:
        return None
    return EvaluationRequested(**record.this_run(), rivals=rivals[:most], conversations=conversations)


def enter_arena(step: Step, record: Record) -> None:
    """For a model that has just been deployed, or was held and has just been scored."""
    floor = step.settings.held_under
    if is_held(record, floor):
        step.log(record, f"It is held out of battles until its family-friendly score is at least {floor:g}.", "WARNING")
    elif step.settings.evaluate_on_deploy:
        evaluation = evaluation_of(step, record)
        if evaluation:
            _send_to_referee(step, record, evaluation)


def evaluate(step: Step, record: Record, conversations: str | None, reason: str) -> None:
    if record.status is not Status.DEPLOYED:
        raise PermanentError(f"Only a deployed model can be evaluated, and {record.submission_id} is {record.status}.")
    if is_held(record, step.settings.held_under):
        raise PermanentError(f"{record.submission_id} is held out of battles until its score has cleared the floor.")
    evaluation = evaluation_of(step, record, conversations)
    if evaluation is None:
        raise PermanentError(f"{record.submission_id} is the only deployed model. Submit another for it to battle.")
    record.stages.pop(Stage.EVALUATE, None)
    step.log(record, f"An evaluation is queued. {reason}")
    _send_to_referee(step, record, evaluation)


def _send_to_referee(step: Step, record: Record, evaluation: EvaluationRequested) -> None:
    event_id = step.announce(evaluation)
    if step.rules < 2:
        return
    record.evaluation = RequestedEvaluation(
        event_id=event_id, rivals=evaluation.rivals, conversations=evaluation.conversations
    )
    record.stages.pop(Stage.EVALUATE, None)
    record.reissues.pop(Stage.EVALUATE, None)
    if Stage.EVALUATE not in record.expected_stages:
        record.expected_stages.append(Stage.EVALUATE)
