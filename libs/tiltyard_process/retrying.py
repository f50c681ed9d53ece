"""How often, and how soon, a transient failure is tried again."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from tiltyard.errors import TransientError

LONGEST_DELAY = 300.0
_MAX_DOUBLINGS = 30
"""It keeps the power from overflowing."""


@dataclass(frozen=True)
class RetryPolicy:
    attempts: int
    first_delay: float

    def delay(self, failures: int, at_least: float = 0.0) -> float:
        doublings = min(failures - 1, _MAX_DOUBLINGS)
        return min(max(self.first_delay * 2.0**doublings, at_least), LONGEST_DELAY)

    def notice(self, cause: str, failures: int, at_least: float = 0.0) -> str:
        delay = self.delay(failures, at_least)
        return f"{cause.rstrip('.')}. Retrying in {delay:g} s (attempt {failures + 1} of {self.attempts})."


def wait_asked_by(error: BaseException | None) -> float:
    return error.retry_after if isinstance(error, TransientError) else 0.0


def requested_wait(headers: Mapping[str, str]) -> float:
    """The seconds that a refusal asks for, or 0: in `Retry-After`, or as the hub says it, in `RateLimit`."""
    retry_after = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", retry_after):
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        return max(round(parsedate_to_datetime(retry_after).timestamp() - time.time()), 0)
    if used_up := re.search(r"\br=0\s*;\s*t=([0-9]{1,9})", headers.get("RateLimit", "")):
        return int(used_up[1]) + 1  # The window's end is given in whole seconds.
    return 0.0
