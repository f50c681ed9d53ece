"""The errors that Tiltyard shows to people. Each message names the cause and, where there is one, the fix."""

import json
from collections.abc import Sequence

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


def some_of(names: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
