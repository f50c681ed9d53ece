"""Takes up a model that an earlier run stored, without its source."""

from tiltyard.events import SubmissionAccepted
from tiltyard.states import ModelFacts
from tiltyard_artifacts.store import Artifacts
from tiltyard_artifacts.trained_rewards import require_trained_reward
from tiltyard_artifacts.usage import UsageRegistry


async def claim_stored_model(
    accepted: SubmissionAccepted, artifacts: Artifacts, registry: UsageRegistry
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
    return model.model_copy(update={"size_bytes": manifest.size, "profile": profile})
