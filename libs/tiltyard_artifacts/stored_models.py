"""Takes up a model that an earlier run stored, without its source."""

from tiltyard.events import SubmissionAccepted
from tiltyard.states import ModelFacts
from tiltyard_artifacts.store import Artifacts
from tiltyard_artifacts.stored_head import claim_with_right_head
from tiltyard_artifacts.trained_rewards import require_trained_reward
from tiltyard_artifacts.usage import UsageRegistry
from tiltyard_process.settings import Settings


async def claim_stored_model(
    accepted: SubmissionAccepted, artifacts: Artifacts, registry: UsageRegistry, settings: Settings
) -> ModelFacts | None:
    """Keeps the run's stored artifact from removal, and returns how to serve it. None if there is none any more."""
    model = accepted.stored
    if model is None:
        return None
    for key in model.needed_artifacts:
        await registry.claim(key, accepted)
    if model.reward_artifact and not model.reward_repo:
        await require_trained_reward(model.reward_artifact, artifacts)
    manifest, *others = [await artifacts.manifest(key) for key in model.needed_artifacts]
    if manifest is None or None in others:
        return None
    # A record has the profile that was asked for, and the quantizer may have had to leave the weights as they are.
    is_quantized = "quantization_config" in await artifacts.config(model.artifact)
    profile = model.profile if is_quantized else "none"
    reward_repo = reward_repo_of(model, settings)
    artifact = await claim_with_right_head(model.artifact, accepted, artifacts, registry)
    changes = {"artifact": artifact, "size_bytes": manifest.size, "profile": profile, "reward_repo": reward_repo}
    return model.model_copy(update=changes)


def reward_repo_of(model: ModelFacts, settings: Settings) -> str | None:
    if model.reward_repo is None and model.reward_commit:  # Version 0.1.0 recorded only the default one's commit.
        return settings.default_reward_repo
    return model.reward_repo
