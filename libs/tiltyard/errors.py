"""The errors that Tiltyard shows to people. Each message names the cause and, where there is one, the fix."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tiltyard.secrecy import redacted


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
