"""The errors that Tiltyard shows to people. Each message names the cause and, where there is one, the fix."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tiltyard.secrecy import redacted

_ERROR_FIELDS = ("error", "message", "param", "detail", "loc", "msg")
"""Where an error's words lie. The other fields may repeat the whole request."""


class TiltyardError(Exception):
    """A failure whose message is fit to be shown without a traceback."""


class TransientError(TiltyardError):
    """Trying again may work, so the work is retried a bounded number of times."""

    def __init__(self, *arguments: object, retry_after: float = 0.0) -> None:
        super().__init__(*arguments)
        self.retry_after = retry_after
        """The seconds that the other side has asked us to wait."""


class PermanentError(TiltyardError):
    """Trying again cannot work, so the stage ends at once."""


class ApiError(TiltyardError):
    """The gateway answered with an error."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail


@contextmanager
def blamed_on(culprit: str, *, unless: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Says what a failure is about, where a submission has several repositories. The error keeps its type."""
    try:
        yield
    except unless:
        raise
    except PermanentError as error:
        error.args = (f"{culprit} cannot be used. {error}",)
        raise


def some_of(names: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def shortened(text: str, limit: int) -> str:
    """Makes one line of a text. One that is too long ends with a whole sentence, or else with an ellipsis."""
    line = " ".join(text.split())
    if len(line) <= limit:
        return line
    sentences, found, _ = line[: limit + 1].rpartition(". ")
    return f"{sentences}." if found and len(sentences) > limit // 2 else f"{line[: limit - 1]}…"


def one_line(error: BaseException, limit: int = 300) -> str:
    """Describe any exception in one line: ours by its message, a dependency's with its type."""
    if isinstance(error, TiltyardError):
        return redacted(str(error))
    text = shortened(redacted(str(error)), limit)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def error_text(body: bytes) -> str:
    """The words of any server's error. A body that is not JSON is its own message, unless it is a proxy's page."""
    try:
        return _words_in(json.loads(body))
    except (ValueError, RecursionError):
        return "" if body.lstrip().startswith(b"<") else body.decode(errors="replace")


def _words_in(error: object) -> str:
    if isinstance(error, dict):
        error = [error.get(name) for name in _ERROR_FIELDS]
    if isinstance(error, list):
        return " ".join(filter(None, map(_words_in, error)))
    return error if isinstance(error, str) else ""
