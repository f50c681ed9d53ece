"""Takes up a model that an earlier run stored, without its source."""

from tiltyard.events import ModelFacts, SubmissionAccepted
from tiltyard_artifacts.store import Artifacts
from tiltyard_artifacts.trained_rewards import require_trained_reward
from tiltyard_artifacts.usage import UsageRegistry
from tiltyard_settings import Settings


async def claim_stored_model(
    accepted: SubmissionAccepted, artifacts: Artifacts, registry: UsageRegistry, settings: Settings
) -> ModelFacts | None:
    """Keeps the run's stored artifact from removal, and returns how to serve it. None if there is none any more."""
    model = accepted.stored
    if model is None:
        return None
    for key in model.needed_artifacts:
        await registry.claim(key, accepted)
    manifest = await artifacts.manifest(model.artifact)
    if manifest is None or (model.adapter and await artifacts.manifest(model.adapter.artifact) is None):
        return None
    if model.reward_artifact:
        await require_trained_reward(model.reward_artifact, artifacts)
    reward_repo = model.reward_repo
    if reward_repo is None and model.reward_commit:  # Version 0.1.0 recorded only the default reward model's commit.
        reward_repo = settings.default_reward_repo
    return model.model_copy(update={"size_bytes": manifest.size, "reward_repo": reward_repo})
