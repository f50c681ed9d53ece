"""Reads the settings, and refuses by name any that is unknown or invalid."""

import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource, SettingsError

from tiltyard.errors import PermanentError
from tiltyard.validation import describe_invalid, describe_unknown
from tiltyard_process.secrecy import keep_secret
from tiltyard_process.settings.model import Settings
from tiltyard_process.textfiles import read_text

PREFIX = "TILTYARD_"


def load_settings(**flags: Any) -> Settings:
    """Read the settings. A command's `flags` that are not None win over the variables, and those over the file."""
    flags = {name: value for name, value in flags.items() if value is not None}
    variables = _read_variables()
    home = (variables | flags).get("home", Settings.model_fields["home"].default)
    file = Path(home).expanduser() / "tiltyard.toml"
    from_file = _read_file(file)
    try:
        settings = Settings(**from_file | variables | flags)
    except ValidationError as error:
        places = {name: f"{name} in {file}" for name in from_file.keys() - variables} | {name: name for name in flags}
        findings = []
        for finding in error.errors():
            name = str(finding["loc"][0])
            findings.append({**finding, "loc": [places.get(name, PREFIX + name.upper())]})
        raise PermanentError(f"Invalid setting {describe_invalid(findings)}") from error
    keep_secret(settings.secrets())
    return settings


def _read_variables() -> dict[str, Any]:
    known = [PREFIX + name.upper() for name in Settings.model_fields]
    for variable in map(str.upper, os.environ):
        if variable.startswith(PREFIX) and variable not in known:  # pydantic-settings would ignore it.
            raise PermanentError(f"The environment has an {describe_unknown('setting', variable, known)}")
    try:
        return EnvSettingsSource(Settings)()
    except (SettingsError, RecursionError) as error:  # Only this setting's variable is read as JSON.
        raise PermanentError(f"Invalid setting {PREFIX}GPU_TABLE: should be a JSON list of objects") from error


def _read_file(file: Path) -> dict[str, Any]:
    """pydantic-settings' own source for TOML refuses a byte order mark, and any encoding but UTF-8."""
    if not file.exists():
        return {}
    try:
        values = {name.lower(): value for name, value in tomllib.loads(read_text(file)).items()}
    except (ValueError, RecursionError) as error:
        raise PermanentError(f"{file} is not valid TOML: {error}") from error
    for name in values:
        if name == "home":
            raise PermanentError(f"{file} cannot move the home that it lies in: set {PREFIX}HOME instead")
        if name not in Settings.model_fields:
            raise PermanentError(f"{file} has an {describe_unknown('setting', name, Settings.model_fields)}")
    return values
