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

Draft = dict[str, Any]


def draft_of(source: str) -> Draft:
    path = Path(source.strip()).expanduser()
    if path.is_dir() or not (path.exists() or path.suffix.lower() in (".json", ".yaml", ".yml")):
        return {"model_repo": _located(source, Path.cwd())}
    draft = _read(path)
    for field in ("model_repo", "reward_repo"):
        if isinstance(draft.get(field), str):
            draft[field] = _located(draft[field], path.parent)
    return draft


def with_changes(draft: Draft, changes: Sequence[str]) -> Draft:
    """Each change is `name=value`. A generation parameter or a template needs no prefix."""
    for change in changes:
        name, equals, text = change.partition("=")
        if not equals:
            raise PermanentError(f"--set takes NAME=VALUE, as in temperature=0.8, not {change!r}")
        *groups, field = name.strip().lower().replace("-", "_").split(".", 1)
        if not groups:
            nested = {"generation_params": GenerationParams.model_fields, "formatter": Formatter.model_fields}
            groups = [group for group, fields in nested.items() if field in fields]
        value = _located(text, Path.cwd()) if field.endswith("_repo") and text != "null" else _value(field, text)
        if groups:
            group = draft.get(groups[0])
            field, value = groups[0], (group if isinstance(group, dict) else {}) | {field: value}
        draft = draft | {field: value}
    return draft


def _value(field: str, text: str) -> Any:
    """JSON where it is a list, an object, a quoted string or null. Validation reads numbers from text."""
    try:
        if text == "null" or text.startswith(("[", "{", '"')):
            return json.loads(text)
    except ValueError:
        pass
    return text.replace("\\n", "\n") if field.endswith("_template") else text


def _located(repo: str, base: Path) -> str:
    """The server needs a folder's absolute path."""
    folder = base / Path(repo.strip()).expanduser()
    is_path = repo.strip().startswith((".", "~")) or (bool(repo.strip()) and folder.is_dir())
    return str(folder.resolve()) if is_path else repo


def _read(path: Path) -> Draft:
    text = read_text(path)
    try:
        is_json = path.suffix.lower() == ".json"
        draft = parse_json(text, str(path)) if is_json else yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise PermanentError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(draft, dict):
        raise PermanentError(f'{path} should hold a submission, such as {{"model_repo": "owner/model"}}')
    return dict(with_plain_keys(draft))


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text, so that the revision 0123456 and the name `no` stay what they are."""


for _tag in ("bool", "int", "float", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)
