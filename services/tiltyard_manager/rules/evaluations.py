"""When a submission is sent to the referee, against whom, and what its results say to a gate."""

from scipy.special import bdtr

from tiltyard.actions import Evaluate
from tiltyard.arenas import CHAMPION
from tiltyard.errors import PermanentError
from tiltyard.events import EvaluationFinished, EvaluationRequested
from tiltyard.states import FEWEST_DECIDED, GateResult, MatchResult, RequestedEvaluation, Stage, Status, SubmissionState
from tiltyard_manager.rules.step import Step


def enter_arena(step: Step, record: SubmissionState) -> None:
    """For a model that has just been deployed, or was held and has just been scored."""
    if step.is_held(record):
        floor = step.policy_of(record.arena).held_under
        step.log(record, f"It is held out of battles until its family-friendly score is at least {floor:g}.", "WARNING")
    elif step.installation.evaluate_on_deploy and (rivals := _usual_rivals(step, record)):
        _send_to_referee(step, record, EvaluationRequested(**record.this_run(), rivals=rivals))


def evaluate(step: Step, record: SubmissionState, request: Evaluate, reason: str) -> None:
    _require_ready(step, record)
    rivals = [_chosen_rival(step, record, request)] if request.against else _usual_rivals(step, record)
    if not rivals:
        raise PermanentError(f"{record.submission_id} is the only deployed model. Submit another for it to battle.")
    record.stages.pop(Stage.EVALUATE, None)
    step.log(record, f"An evaluation is queued. {reason}")
    evaluation = EvaluationRequested(
        **record.this_run(), rivals=rivals, conversations=request.conversations, gate_only=request.gate_only
    )
    _send_to_referee(step, record, evaluation)


def _require_ready(step: Step, record: SubmissionState) -> None:
    if record.status is not Status.DEPLOYED:
        raise PermanentError(f"Only a deployed model can be evaluated, and {record.submission_id} is {record.status}.")
    if step.is_held(record):
        raise PermanentError(f"{record.submission_id} is held out of battles until its score has cleared the floor.")


def _usual_rivals(step: Step, record: SubmissionState) -> list[str]:
    policy = step.policy_of(record.arena)
    best_first = step.standings(record.arena, "judge").best_first()
    rivals = [rival.name for rival in best_first if rival.name != record.submission_id]
    return rivals[: max(policy.evaluation_rivals, policy.keep_best)]


def _chosen_rival(step: Step, record: SubmissionState, request: Evaluate) -> str:
    if request.against == CHAMPION:
        rival = step.champion_of(record.arena)
    else:
        rival = step.records_in(record.arena).get(request.against or "")
    if rival is None:
        raise PermanentError(f"The arena {record.arena} has no {request.against}. `tiltyard list` shows its models.")
    if rival is record:
        raise PermanentError(f"{record.submission_id} cannot battle itself. Name another rival.")
    if rival.shadow and request.by_admin is False and rival.developer_uid != record.developer_uid:
        raise PermanentError(f"{rival.submission_id} is another developer's shadow. Name a model that has entered.")
    _require_ready(step, rival)
    return rival.submission_id


def _send_to_referee(step: Step, record: SubmissionState, evaluation: EvaluationRequested) -> None:
    event_id = step.announce(evaluation)
    record.evaluation = RequestedEvaluation(
        event_id=event_id,
        rivals=evaluation.rivals,
        conversations=evaluation.conversations,
        gate_only=evaluation.gate_only,
    )
    record.stages.pop(Stage.EVALUATE, None)
    record.reissues.pop(Stage.EVALUATE, None)
    if Stage.EVALUATE not in record.expected_stages:
        record.expected_stages.append(Stage.EVALUATE)


def record_results(step: Step, record: SubmissionState, finished: EvaluationFinished) -> None:
    """Only the latest evaluation's are kept. An earlier one may finish after that was asked for."""
    asked = record.evaluation
    if asked and finished.request in (None, asked.event_id):
        results = [gate_result(match, step.installation.error_rate) for match in finished.matches]
        update = {"judge": finished.judge, "qualified": finished.qualified, "results": results}
        record.evaluation = asked.model_copy(update=update)


def gate_result(match: MatchResult, error_rate: float) -> GateResult:
    """A one-sided sign test. The conversations are fixed beforehand, so it needs no allowance for stopping early."""
    decided = match.wins + match.losses
    if decided < FEWEST_DECIDED:
        return GateResult(**dict(match), verdict="too_few")
    if bdtr(match.wins, decided, 0.5) <= error_rate:
        return GateResult(**dict(match), verdict="worse")
    # A model must not pass by answering only the conversations that suit it.
    passes_if_unplayed_are_lost = bdtr(match.wins, decided + match.unplayed, 0.5) > error_rate
    return GateResult(**dict(match), verdict="not_worse" if passes_if_unplayed_are_lost else "too_few")
