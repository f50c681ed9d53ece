"""Words a failure for a log, a record or an answer."""

from collections.abc import Iterator
from contextlib import contextmanager

from tiltyard.errors import PermanentError, TiltyardError
from tiltyard_process.secrecy import redacted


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
