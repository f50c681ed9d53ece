"""Adapts a request to an endpoint that refuses one of its parameters."""

import re
from typing import Any

_NOT_TAKEN = "unsupported|not support|unknown|unrecognized|not permitted|not allowed|deprecated|instead"
MENTIONS = {
    "seed": r"\bseed\b",
    "presence_penalty": r"presence_?penalty|\bpenalty\b",
    "frequency_penalty": r"frequency_?penalty|\bpenalty\b",
    "top_p": r"\btop_?p\b",
    "temperature": r"\btemperature\b",
    # A limit that is too high must not be renamed, since a server that does not know the new name would ignore it.
    "max_tokens": rf"(?:use|send) \W?max_completion_tokens|^(?=.*\bmax_?tokens\b).*(?:{_NOT_TAKEN})",
}
"""How errors name each parameter. Of several that one error names, the first is given up."""


def parameter_named_in(message: str, request: dict[str, Any]) -> str | None:
    named = (name for name, pattern in MENTIONS.items() if re.search(pattern, message, re.IGNORECASE))
    return next((name for name in named if name in request), None)


def adapted(request: dict[str, Any], refused: list[str]) -> dict[str, Any]:
    """The token limit takes its newer name, and any other parameter is left to the endpoint."""
    kept = {name: value for name, value in request.items() if name not in refused}
    return kept | {"max_completion_tokens": request["max_tokens"]} if "max_tokens" in refused else kept


def describe_adaptation(refused: list[str]) -> list[str]:
    dropped = [name for name in refused if name != "max_tokens"]
    return [f"The endpoint refuses {name}, so its own default applies." for name in dropped]
