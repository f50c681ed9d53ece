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


class ServerErrors:
    """Reads a server's output line by line, and keeps the exception with which its latest trouble began."""

    def __init__(self) -> None:
        self.cause: str | None = None
        self._is_unfinished = False
        self._was_handled = False

    def read(self, line: str) -> None:
        line = _COLOUR.sub("", line)
        prefix = _PREFIX.match(line)
        assert prefix
        text = line[prefix.end() :].rstrip()
        if _SUCCESS.search(text):
            self.cause = None  # It has outlived whatever went wrong before.
        elif self._is_unfinished and self.cause and text.startswith(" "):
            self.cause = f"{self.cause} {text.strip()}"[:MAX_CAUSE_LENGTH]
        elif self._is_unfinished and text.startswith("During handling of the above exception"):
            self._was_handled = True
            self._is_unfinished = False
        elif (self.cause is None or self._was_handled) and prefix["level"] not in _HARMLESS_LEVELS:
            if exception := _exception_in(text):
                self.cause = exception
                self._is_unfinished = True
                self._was_handled = False
        elif text:
            self._is_unfinished = False


def _exception_in(text: str) -> str | None:
    match = _EXCEPTION.fullmatch(text) or _ARGUMENT_ERROR.fullmatch(text)
    if match is None or any(words in text for words in _CONSEQUENCES):
        return None
    return match["text"][:MAX_CAUSE_LENGTH]


def find_cause(lines: Iterable[str]) -> str | None:
    errors = ServerErrors()
    for line in lines:
        errors.read(line)
    return errors.cause


def with_cause(how_it_ended: str, cause: str | None) -> str:
    return f"{how_it_ended} ({cause.rstrip('.')})" if cause else how_it_ended
