"""Notices a loop that cannot get on, so that it shows in readiness and the metrics."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from tiltyard.errors import TransientError
from tiltyard_process.failures import one_line

STUCK_AFTER = 20.0
"""Seconds. A restart of NATS or the database is over sooner."""


class Blockage:
    """How long it has been since a loop began a step that has not succeeded yet, through all its retries."""

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._since: float | None = None
        self._last_error: str | None = None

    @contextmanager
    def step(self) -> Iterator[None]:
        if self._since is None:
            self._since = time.monotonic()
        try:
            yield
        except Exception as error:
            self._last_error = one_line(error)
            raise
        self.clear()

    def clear(self) -> None:
        self._since = None
        self._last_error = None

    def seconds(self) -> float:
        return 0.0 if self._since is None else time.monotonic() - self._since

    async def check(self) -> None:
        if self.seconds() > STUCK_AFTER:
            cause = self._last_error or "the step has not returned"
            raise TransientError(f"Unable to {self._doing} for {self.seconds():.0f} s ({cause})")
