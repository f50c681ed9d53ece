"""Finds why a completions server failed. vLLM logs the cause in its engine's process, and far more after it."""

import re
from collections.abc import Iterable

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PREFIX = re.compile(r"(\(\w[^)]* pid=\d+\) )*((?P<level>[A-Z]+) [\d-]+ [\d:]+ \[[^\]]*\] ?)?(\[rank\d+\]: ?)?")
_EXCEPTION = re.compile(r"([\w.]+\.)?(?P<text>\w*(Error|Exception|Unsupported|Failed)(: .*)?)")
_ARGUMENT_ERROR = re.compile(r"[\w .-]+: error: (?P<text>.+)")
_SUCCESS = re.compile(r'Application startup complete|"POST .*" 200 OK')
"""Not the answer to a probe, which it still gives for a moment after its engine has died."""
_CONSEQUENCES = ("See root cause above", "See stack trace", "EngineDeadError", "initialization failed due to")
_HARMLESS_LEVELS = ("DEBUG", "INFO", "WARNING")
MAX_CAUSE_LENGTH = 700


def find_cause(lines: Iterable[str]) -> str | None:
    """The exception with which the latest trouble in a server's output began."""
    cause = None
    is_unfinished = was_handled = False
    for coloured in lines:
        line = _COLOUR.sub("", coloured)
        prefix = _PREFIX.match(line)
        assert prefix
        text = line[prefix.end() :].rstrip()
        if _SUCCESS.search(text):
            cause = None  # It has outlived whatever went wrong before.
        elif is_unfinished and cause and text.startswith(" "):
            cause = f"{cause} {text.strip()}"[:MAX_CAUSE_LENGTH]
        elif is_unfinished and text.startswith("During handling of the above exception"):
            was_handled = True
            is_unfinished = False
        elif (cause is None or was_handled) and prefix["level"] not in _HARMLESS_LEVELS:
            if exception := _exception_in(text):
                cause = exception
                is_unfinished = True
                was_handled = False
        elif text:
            is_unfinished = False
    return cause


def _exception_in(text: str) -> str | None:
    match = _EXCEPTION.fullmatch(text) or _ARGUMENT_ERROR.fullmatch(text)
    if match is None or any(words in text for words in _CONSEQUENCES):
        return None
    return match["text"][:MAX_CAUSE_LENGTH]


def with_cause(how_it_ended: str, server_lines: Iterable[str]) -> str:
    cause = find_cause(server_lines)
    return f"{how_it_ended} ({cause.rstrip('.')})" if cause else how_it_ended
