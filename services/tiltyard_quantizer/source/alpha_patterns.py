"""Finds each adapted module's LoRA alpha. An adapter's patterns are regular expressions, so they run in a sandbox."""

from typing import Any

from tiltyard.errors import PermanentError
from tiltyard_process.sandbox import LimitExceeded, Sandbox
from tiltyard_quantizer.source.pattern_matching import InvalidPattern, first_matches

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
        with Sandbox(first_matches, memory=MEMORY) as sandbox:
            result = sandbox.call(min(seconds, MAX_SECONDS), patterns, modules)
    except LimitExceeded as error:
        raise PermanentError(
            f"Matching the adapter's alpha_pattern {error}. Write plain module names in adapter_config.json."
        ) from error
    if isinstance(result, InvalidPattern):
        raise PermanentError(
            f"{result.pattern[:80]!r} in alpha_pattern is not a regular expression ({result.problem}). "
            "Mend adapter_config.json."
        )
    return result
