"""The thresholds that the operator has fitted, kept in the home. Each belongs to one judge's fingerprint."""

import json
from pathlib import Path

from pydantic import FiniteFloat, RootModel

from tiltyard.errors import PermanentError
from tiltyard.validation import parse_json, validate
from tiltyard_process.settings import Settings

_Thresholds = RootModel[dict[str, FiniteFloat]]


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
