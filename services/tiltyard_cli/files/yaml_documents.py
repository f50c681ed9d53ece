"""Parses a person's YAML within bounds. With aliases, a few lines can stand for a vast or an endless value."""

from typing import Any

import yaml

from tiltyard.errors import PermanentError
from tiltyard_process.json_limits import nested_too_deeply

MAX_VALUES = 5000


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text, so that the revision 0123456 and the name `no` stay what they are."""


for _tag in ("bool", "int", "float", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def parse_yaml(text: str, what: str) -> Any:
    try:
        _require_bounded(yaml.compose(text, _TextLoader), what)
        return yaml.load(text, _TextLoader)
    except RecursionError:
        raise nested_too_deeply(what) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # PyYAML lets Python's errors on numbers through.
        raise PermanentError(f"{what} is not valid YAML: {' '.join(str(error).split())}") from error


def _require_bounded(root: yaml.Node | None, what: str) -> None:
    """Count the values before any is built. An alias counts as all that it stands for."""
    nodes = [root]
    for node in nodes:  # The list grows as it is walked.
        if isinstance(node, yaml.SequenceNode):
            nodes += node.value
        elif isinstance(node, yaml.MappingNode):
            nodes += [part for pair in node.value for part in pair]
        if len(nodes) > MAX_VALUES:
            raise PermanentError(f"{what} has more than {MAX_VALUES:,} values, with its aliases expanded. Write fewer.")
