"""Which artifact a record's ratings speak of."""

from tiltyard.states import ModelFacts, Stage, SubmissionState
from tiltyard.submissions import ModelSubmission
from tiltyard_manager.rules.step import Step


def rated_model(record: SubmissionState) -> ModelFacts | None:
    """The model that most of its battles were played by. Without any, that of the latest run that was deployed.

    There is none until a run has been deployed, so that a redeploy can mend a submission that has only ever failed.
    """
    stress_check = record.stages.get(Stage.STRESS)
    was_deployed = stress_check is not None and stress_check.state == "done"
    # The trainer's submission starts with its champion's weights, and is there to try a reward model on those.
    if not (was_deployed or record.rated_model or record.ratings or record.entered_by_trainer):
        return None
    ratings = record.ratings.values()
    in_this_run = sum(rating.run_battles for rating in ratings if rating.run == record.run)
    is_rated = 2 * in_this_run > sum(rating.battles for rating in ratings)
    if record.rated_model is None or is_rated or (was_deployed and not record.ratings):
        return record.model_facts
    return record.rated_model


def adopt(record: SubmissionState, model: ModelFacts) -> None:
    """Writes into the record what its run will serve."""
    record.commit = model.commit
    record.reward_commit = model.reward_commit
    record.reward_copy = model.reward_artifact if model.reward_repo else None
    record.reward_is_public = model.reward_is_public
    if record.reward_copy and record.rated_model:  # Its first runs may be from before such folders were copied.
        record.rated_model = record.rated_model.model_copy(update={"reward_artifact": record.reward_copy})
    record.base_commit = model.base_commit
    record.damage = model.damage
    record.artifact = model.artifact
    record.adapter = model.adapter
    record.chat_template = model.chat_template
    record.model_architecture = model.architecture
    record.model_num_parameters = model.num_parameters
    if isinstance(record.submission, ModelSubmission) and not record.submission.reward_repo:
        record.default_reward_repo = model.reward_repo


def warn_if_changed(step: Step, record: SubmissionState, model: ModelFacts) -> None:
    """The same weights in a later format are no change."""
    earlier = record.rated_model
    if earlier and _source_digest(earlier) != _source_digest(model):
        step.log(
            record,
            f"Its weights have changed: it now serves the artifact {model.artifacts[-1]}, while its ratings and "
            f"scores are those of {earlier.artifacts[-1]}. `tiltyard redeploy --stored` goes back to that one, and "
            "`tiltyard resubmit` gives the new weights a record of their own.",
            "WARNING",
        )


def _source_digest(model: ModelFacts) -> str:
    digest, _, _ = model.artifacts[-1].partition("-")
    return digest
