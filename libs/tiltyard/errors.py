"""The errors that Tiltyard shows to people. Each message names the cause and, where there is one, the fix."""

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


def one_line(error: BaseException, limit: int = 300) -> str:
    """Describe any exception in one line: ours by its message, a dependency's with its type."""
    if isinstance(error, TiltyardError):
        return redacted(str(error))
    text = " ".join(redacted(str(error)).split())[:limit]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
