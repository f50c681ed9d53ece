"""Parses a person's YAML within bounds. With aliases, a few lines can stand for a vast or an endless value."""

from typing import Any, NamedTuple

import yaml

from tiltyard.errors import PermanentError
from tiltyard_process.json_limits import MAX_DEPTH, nested_too_deeply

MAX_VALUES = 5000


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text, so that the revision 0123456 and the name `no` stay what they are."""


for _tag in ("bool", "int", "float", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


class _OpenCollection(NamedTuple):
    anchor: str | None
    values_before: int


def parse_yaml(text: str, what: str) -> Any:
    try:
        _require_bounded(text, what)
        return yaml.load(text, _TextLoader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # PyYAML lets Python's errors on numbers through.
        raise PermanentError(f"{what} is not valid YAML: {' '.join(str(error).split())}") from error


def _require_bounded(text: str, what: str) -> None:
    """Count the values from the parser's events, before any is built. An alias counts as all that it stands for."""
    count = 0
    sizes: dict[str | None, int] = {}
    enclosing: list[_OpenCollection] = []
    for event in yaml.parse(text, _TextLoader):
        match event:
            case yaml.CollectionStartEvent():
                enclosing.append(_OpenCollection(event.anchor, count))
                count += 1
            case yaml.CollectionEndEvent():
                collection = enclosing.pop()
                sizes[collection.anchor] = count - collection.values_before
            case yaml.AliasEvent():
                if any(collection.anchor == event.anchor for collection in enclosing):
                    raise PermanentError(f"{what} has an alias inside the value that it names. Write the value out.")
                count += sizes.get(event.anchor, 1)
            case yaml.ScalarEvent():
                count += 1
        if len(enclosing) > MAX_DEPTH:
            raise nested_too_deeply(what)
        if count > MAX_VALUES:
            raise PermanentError(f"{what} has more than {MAX_VALUES:,} values, with its aliases expanded. Write fewer.")
