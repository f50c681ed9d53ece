"""Trained reward models in the artifact store. Each is stored with its provenance, which a submission must repeat."""

from pathlib import Path

from tiltyard.errors import PermanentError
from tiltyard.submissions import TrainedReward
from tiltyard.validation import LENIENT
from tiltyard_artifacts.store import Artifacts

PROVENANCE_FILE = "provenance.json"


async def store_trained_reward(trained: TrainedReward, folder: Path, artifacts: Artifacts) -> None:
    (folder / PROVENANCE_FILE).write_text(trained.model_dump_json(indent=2))
    await artifacts.store(trained.artifact, folder)


async def require_trained_reward(key: str, artifacts: Artifacts) -> TrainedReward:
    content = await artifacts.backend.get_bytes(f"{key}/{PROVENANCE_FILE}")
    if content is None or await artifacts.manifest(key) is None:
        raise PermanentError(
            f"The trained reward model {key} is not stored, and cannot be built again. "
            "Resubmit with `--set trained_reward=null`, and run `tiltyard reward retrain`."
        )
    return TrainedReward.model_validate_json(content, context=LENIENT)
