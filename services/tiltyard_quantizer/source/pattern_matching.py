"""The part of `alpha_patterns` that runs in the sandbox. It imports nothing of ours, so the sandbox starts quickly."""

import re
from typing import NamedTuple


class InvalidPattern(NamedTuple):
    pattern: str
    problem: str


def first_matches(patterns: list[str], modules: list[str]) -> dict[str, str] | InvalidPattern:
    """Map each module that a pattern matches to the first such pattern."""
    matched: dict[str, str] = {}
    for pattern in patterns:
        try:
            expression = re.compile(rf"(.*\.)?({pattern})")
        except (re.error, RecursionError, OverflowError) as error:
            return InvalidPattern(pattern, str(error))
        matched |= {module: pattern for module in modules if module not in matched and expression.fullmatch(module)}
    return matched
