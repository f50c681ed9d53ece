"""Reads the settings, and refuses by name any that is unknown or invalid."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import SettingsError

from tiltyard.errors import PermanentError
from tiltyard.secrecy import keep_secret
from tiltyard.validation import describe_invalid, describe_unknown
from tiltyard_process.json_limits import MAX_DEPTH, nested_too_deeply, require_shallow
from tiltyard_process.settings.model import Settings
from tiltyard_process.textfiles import read_text

PREFIX = "TILTYARD_"
MAX_FILE_BYTES = 2**17
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{MAX_DEPTH}}}")
"""A dotted key such as `a.b.c`, with too many parts. tomllib's memory grows with the square of their number."""


def load_settings(**overrides: Any) -> Settings:
    """Read the settings. `overrides` are a command's flags: those that are not None win over everything else."""
    overrides = {name: value for name, value in overrides.items() if value is not None}
    in_environment = _names_in_environment()
    home = overrides.get("home") or os.environ.get(f"{PREFIX}HOME") or Settings.model_fields["home"].default
    file = Path(home).expanduser() / "tiltyard.toml"
    from_file = {name: value for name, value in _read_file(file).items() if name not in in_environment}
    try:
        settings = Settings(**(from_file | overrides))
    except ValidationError as error:
        findings = []
        for finding in error.errors():
            name = str(finding["loc"][0])
            if name in overrides:
                source = name
            elif name in from_file:
                source = f"{name} in {file}"
            else:
                source = PREFIX + name.upper()
            findings.append({**finding, "loc": (source,)})
        raise PermanentError(f"Invalid setting {describe_invalid(findings)}") from error
    except (SettingsError, RecursionError) as error:  # Only this setting's variable is read as JSON.
        raise PermanentError(f"Invalid setting {PREFIX}GPU_TABLE: should be a JSON list of objects") from error
    keep_secret(settings.secrets())
    return settings


def _names_in_environment() -> set[str]:
    """Find the settings that the environment sets, and refuse a variable that is no setting."""
    variables = {name.upper(): value for name, value in os.environ.items() if name.upper().startswith(PREFIX)}
    known = [PREFIX + name.upper() for name in Settings.model_fields]
    for variable in variables:
        if variable not in known:
            raise PermanentError(f"The environment has an {describe_unknown('setting', variable, known)}")
    return {variable.removeprefix(PREFIX).lower() for variable, value in variables.items() if value}


def _read_file(file: Path) -> dict[str, Any]:
    if not file.exists():
        return {}
    values = {name.lower(): value for name, value in _parse_toml(file).items()}
    for name in values:
        if name == "home":
            raise PermanentError(f"{file} cannot move the home that it lies in: set {PREFIX}HOME instead")
        if name not in Settings.model_fields:
            raise PermanentError(f"{file} has an {describe_unknown('setting', name, Settings.model_fields)}")
    return values


def _parse_toml(file: Path) -> dict[str, Any]:
    text = read_text(file, max_bytes=MAX_FILE_BYTES)
    if _DEEP_KEY.search(text):
        raise nested_too_deeply(str(file))
    try:
        values = tomllib.loads(text)
        require_shallow(values, str(file))
        repr(values)  # A hexadecimal number of any length parses, and would fail wherever it is printed.
    except tomllib.TOMLDecodeError as error:
        raise PermanentError(f"{file} is not valid TOML: {error}") from error
    except RecursionError:
        raise nested_too_deeply(str(file)) from None
    except ValueError as error:
        raise PermanentError(f"{file} has a number with too many digits. Shorten it.") from error
    return values
