"""The thresholds that the operator has fitted, kept in the home. Each belongs to one judge's fingerprint."""

import json
from pathlib import Path

from pydantic import FiniteFloat, RootModel

from tiltyard.errors import PermanentError
from tiltyard.validation import parse_json, validate
from tiltyard_ff_scorer.judges.interface import SafetyJudge
from tiltyard_process.progress import LogCallback
from tiltyard_process.settings import Settings

_Thresholds = RootModel[dict[str, FiniteFloat]]


async def threshold_for(judge: SafetyJudge, settings: Settings, log: LogCallback) -> float:
    if settings.ff_threshold is not None:
        return settings.ff_threshold
    saved = saved_thresholds(settings)
    if judge.fingerprint not in saved and any(other.startswith(f"{judge.name} ") for other in saved):
        await log(
            f"The threshold that was saved for {judge.name} no longer applies, since it was fitted for other "
            "categories or prompts. Fit it again, with `tiltyard judge FILE --save`."
        )
    return saved.get(judge.fingerprint, 0.0)


def saved_thresholds(settings: Settings) -> dict[str, float]:
    file = _thresholds_file(settings)
    if not file.exists():
        return {}
    try:
        return validate(_Thresholds, parse_json(file.read_bytes(), "it")).root
    except PermanentError as error:
        raise PermanentError(f"Cannot read {file}: {error}. Delete it, and fit the threshold again.") from error


def save_threshold(settings: Settings, fingerprint: str, threshold: float) -> Path:
    settings.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    file = _thresholds_file(settings)
    thresholds = saved_thresholds(settings) | {fingerprint: threshold}
    temporary = file.with_suffix(".part")
    temporary.write_text(json.dumps(thresholds, indent=2) + "\n")
    return temporary.replace(file)


def _thresholds_file(settings: Settings) -> Path:
    return settings.home / "thresholds.json"
