"""Builds a submission from what was typed: a repository, a folder or a file, and `--set` changes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from tiltyard import Formatter, GenerationParams
from tiltyard.errors import PermanentError
from tiltyard.textfiles import read_text
from tiltyard.validation import parse_json, with_plain_keys

SubmissionFields = dict[str, Any]
"""A submission that has not been validated yet."""

_FILE_SUFFIXES = (".json", ".yaml", ".yml")


def load_submission_fields(source: str) -> SubmissionFields:
    """Read `source` if it is a submission's file, and otherwise take it as the model's repository or folder."""
    path = Path(source.strip()).expanduser()
    is_file = not path.is_dir() and (path.exists() or path.suffix.lower() in _FILE_SUFFIXES)
    if not is_file:
        return {"model_repo": _resolve_folder(source, Path.cwd())}
    fields = _read_file(path)
    for field in ("model_repo", "reward_repo"):
        if isinstance(fields.get(field), str):
            fields[field] = _resolve_folder(fields[field], path.parent)
    return fields


def apply_changes(fields: SubmissionFields, changes: Sequence[str]) -> SubmissionFields:
    """Return the fields with each `name=value` set. A generation parameter or a template needs no prefix."""
    for change in changes:
        name, equals, text = change.partition("=")
        if not equals:
            raise PermanentError(f"--set takes NAME=VALUE, as in temperature=0.8, not {change!r}")
        section, field = _split_name(name)
        value = _parse_value(field, text)
        if section is None:
            fields = fields | {field: value}
        else:
            current = fields.get(section)
            siblings = current if isinstance(current, dict) else {}
            fields = fields | {section: siblings | {field: value}}
    return fields


def _split_name(name: str) -> tuple[str | None, str]:
    """Split a name into the section that the field is nested in, if there is one, and the field."""
    name = name.strip().lower().replace("-", "_")
    if "." in name:
        section, _, field = name.partition(".")
        return section, field
    if name in GenerationParams.model_fields:
        return "generation_params", name
    if name in Formatter.model_fields:
        return "formatter", name
    return None, name


def _parse_value(field: str, text: str) -> Any:
    """Read a list, an object, a quoted string or null as JSON. Numbers stay text, which validation reads."""
    if field.endswith("_repo") and text != "null":
        return _resolve_folder(text, Path.cwd())
    try:
        if text == "null" or text.startswith(("[", "{", '"')):
            return json.loads(text)
    except ValueError:
        pass
    return text.replace("\\n", "\n") if field.endswith("_template") else text


def _resolve_folder(repo: str, base: Path) -> str:
    """Make a folder's path absolute, as the server needs it. A hub repository stays as it is."""
    name = repo.strip()
    folder = base / Path(name).expanduser()
    is_path = name.startswith((".", "~")) or (name != "" and folder.is_dir())
    return str(folder.resolve()) if is_path else repo


def _read_file(path: Path) -> SubmissionFields:
    text = read_text(path)
    try:
        is_json = path.suffix.lower() == ".json"
        fields = parse_json(text, str(path)) if is_json else yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise PermanentError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(fields, dict):
        raise PermanentError(f'{path} should hold a submission, such as {{"model_repo": "owner/model"}}')
    return dict(with_plain_keys(fields))


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text, so that the revision 0123456 and the name `no` stay what they are."""


for _tag in ("bool", "int", "float", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)
