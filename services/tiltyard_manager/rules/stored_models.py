"""Which artifact a record's ratings speak of. A folder can change between runs, while the ratings span them all."""

from tiltyard.records import ModelFacts, Record, Stage
from tiltyard.submissions import ModelSubmission
from tiltyard_manager.rules.step import Step


def rated_model(record: Record) -> ModelFacts | None:
    """The model that most of its battles were played by. Without any, that of the latest run that was deployed."""
    stress_check = record.stages.get(Stage.STRESS)
    was_deployed = stress_check is not None and stress_check.state == "done"
    ratings = record.ratings.values()
    in_this_run = sum(rating.run_battles for rating in ratings if rating.run == record.run)
    is_rated = 2 * in_this_run > sum(rating.battles for rating in ratings)
    if record.rated_model is None or is_rated or (was_deployed and not record.ratings):
        return record.model_facts
    return record.rated_model


def adopt(step: Step, record: Record, model: ModelFacts) -> None:
    """Writes into the record what its run will serve."""
    record.commit = model.commit
    record.reward_commit = model.reward_commit
    record.base_commit = model.base_commit
    record.damage = model.damage
    record.artifact = model.artifact
    record.adapter = model.adapter
    record.chat_template = model.chat_template
    record.model_architecture = model.architecture
    record.model_num_parameters = model.num_parameters
    if step.rules >= 3 and isinstance(record.submission, ModelSubmission) and not record.submission.reward_repo:
        record.default_reward_repo = model.reward_repo


def warn_if_changed(step: Step, record: Record, model: ModelFacts) -> None:
    earlier = record.rated_model
    if earlier and earlier.artifacts != model.artifacts:
        step.log(
            record,
            f"Its weights have changed: it now serves the artifact {model.artifacts[-1]}, while its ratings and "
            f"scores are those of {earlier.artifacts[-1]}. `tiltyard redeploy --stored` goes back to that one, and "
            "`tiltyard resubmit` gives the new weights a record of their own.",
            "WARNING",
        )
