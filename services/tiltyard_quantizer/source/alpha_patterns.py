"""Finds each adapted module's LoRA alpha. An adapter's patterns are regular expressions, so they run in a sandbox."""

import re
from contextlib import closing
from typing import Any

from tiltyard.errors import PermanentError
from tiltyard_process.sandbox import LimitExceeded, Sandbox

DEFAULT_ALPHA = 8
MEMORY = 256 * 2**20
BASE_SECONDS = 0.2
SECONDS_PER_PATTERN = 0.002
SECONDS_PER_MATCH = 0.00005
"""With one pattern for each module, as some tools write, the matches are many though each is quick."""
MAX_SECONDS = 60.0


def alphas_of(modules: list[str], config: dict[str, Any]) -> dict[str, float]:
    """The first pattern of `alpha_pattern` that matches a module gives its alpha, and otherwise `lora_alpha` does."""
    default = config.get("lora_alpha", DEFAULT_ALPHA)
    by_pattern = config.get("alpha_pattern") or {}
    if not isinstance(by_pattern, dict) or not all(map(_is_alpha, [default, *by_pattern.values()])):
        raise PermanentError("lora_alpha and each value of alpha_pattern should be numbers. Mend adapter_config.json.")
    matched = _match_within_limits(list(by_pattern), modules) if by_pattern else {}
    return {module: by_pattern[matched[module]] if module in matched else default for module in modules}


def _is_alpha(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 2**63


def _match_within_limits(patterns: list[str], modules: list[str]) -> dict[str, str]:
    seconds = BASE_SECONDS + len(patterns) * (SECONDS_PER_PATTERN + SECONDS_PER_MATCH * len(modules))
    try:
        with closing(Sandbox(_first_matches, memory=MEMORY)) as sandbox:
            return sandbox.call(min(seconds, MAX_SECONDS), patterns, modules)
    except LimitExceeded as error:
        raise PermanentError(
            f"Matching the adapter's alpha_pattern {error}. Write plain module names in adapter_config.json."
        ) from error


def _first_matches(patterns: list[str], modules: list[str]) -> dict[str, str]:
    """Map each module that a pattern matches to the first such pattern."""
    matched: dict[str, str] = {}
    for pattern in patterns:
        try:
            expression = re.compile(rf"(.*\.)?({pattern})")
        except (re.error, RecursionError, OverflowError) as error:
            raise PermanentError(
                f"{pattern[:80]!r} in alpha_pattern is not a regular expression ({error}). Mend adapter_config.json."
            ) from None
        matched |= {module: pattern for module in modules if module not in matched and expression.fullmatch(module)}
    return matched
