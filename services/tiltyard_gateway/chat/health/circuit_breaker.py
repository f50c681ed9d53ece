"""One gateway's verdict on one run, from how its chats went. It does no I/O, and is given the time."""

import math
from collections import deque
from typing import Literal, NamedTuple

from tiltyard_bus.protocols.gateway_health import RunView, Verdict

WINDOW = 30
"""The verdict rests on this many of the latest outcomes, however old they are."""
FEWEST_FAILURES = 5
"""So many in a row make a model failing, and so do so many in the window if they are also FAILING_SHARE of it."""
FAILING_SHARE = 0.3
HEALTHY_STREAK = 12
"""Replies in a row that make a model healthy. One that fails half of its chats manages that once in 4,096 tries."""
LONG_RUN = 10
"""So many misses with no reply between them call for a trial, since each alone may be the caller's doing."""
RECENT_CHATS = 100
RECENT_SECONDS = 900


class _Chat(NamedTuple):
    time: float
    reply_seconds: float | None
    """None if it failed."""


class Miss(NamedTuple):
    """A chat that got no reply, though the model may be well."""

    kind: Literal["refused", "rate_limited", "empty", "abandoned", "timed_out"]
    seconds: float = 0.0
    """How long a 429 says to wait, or how long the caller waited before it gave up."""


class CircuitBreaker:
    def __init__(self) -> None:
        self.verdict: Verdict = "unknown"
        self.reason = ""
        self.hung = False
        self.last_reply = -math.inf
        self.last_progress = -math.inf
        """When it was last seen at work on a reply, which only our own models show."""
        self.last_failure = -math.inf
        self._fell_silent = False
        self._failed: deque[bool] = deque(maxlen=WINDOW)
        self._streak = 0
        self._streak_needed = HEALTHY_STREAK
        self._chats: deque[_Chat] = deque(maxlen=RECENT_CHATS)
        self._misses: deque[Miss] = deque(maxlen=LONG_RUN)

    @property
    def is_suspect(self) -> bool:
        return self._fell_silent or len(self._misses) == LONG_RUN

    @property
    def asked_wait(self) -> float:
        """The seconds for which the latest misses' 429s ask to be left alone."""
        return max((miss.seconds for miss in self._misses if miss.kind == "rate_limited"), default=0)

    @property
    def callers_patience(self) -> float | None:
        """Where callers give up, twice as long as any of them waited or a reply has taken."""
        waits = [miss.seconds for miss in self._misses if miss.kind == "abandoned"]
        replies = [chat.reply_seconds for chat in self._chats if chat.reply_seconds]
        return 2 * max(waits + replies) if waits else None

    def is_silent_since(self, time: float) -> bool:
        return max(self.last_reply, self.last_progress) < time

    def record_miss(self, miss: Miss, started: float) -> None:
        """One timeout in silence calls for a trial, since ten would cost their callers too long a wait."""
        self._misses.append(miss)
        if miss.kind == "timed_out" and self.is_silent_since(started):
            self._fell_silent = True

    def record_failed_trial(self, now: float, cause: str) -> None:
        """A built-in chat is nobody's bad request, so it shows that the misses were the model's own."""
        self.last_failure = now
        self._streak = 0
        self._streak_needed = HEALTHY_STREAK
        self.verdict = "failing"
        self.reason = f"It gives no replies, not even to a built-in chat. {cause}."

    def record_reply(self, now: float) -> None:
        self._misses.clear()
        self._fell_silent = False
        self.last_reply = now
        self.hung = False
        self._failed.append(False)
        self._streak += 1
        if self.verdict == "healthy" or self._streak < self._streak_needed:
            return
        if self.verdict == "failing":
            self._failed.clear()  # Or the next stray failure would mark it again.
        self.verdict = "healthy"
        self.reason = "It answered a chat." if self._streak == 1 else f"It answered {self._streak} chats in a row."

    def record_failure(self, now: float, cause: str) -> None:
        self.last_failure = now
        self.hung = False
        self._failed.append(True)
        self._streak = 0
        if self._fails_too_often():
            self.verdict = "failing"
            self.reason = f"{sum(self._failed)} of its last {len(self._failed)} chats failed. The latest: {cause}."
            self._streak_needed = HEALTHY_STREAK

    def record_hang(self, now: float, cause: str) -> None:
        """One hang is enough, since each costs a caller a long wait. If that was all, one reply ends it."""
        if self.verdict != "failing":
            self._streak_needed = 1
        self.last_failure = now
        self.hung = True
        self._streak = 0
        self.verdict = "failing"
        self.reason = f"{cause}."

    def count_chat(self, now: float, reply_seconds: float | None) -> None:
        """Adds a caller's chat to the figures. Trials move the verdict, but are not counted here."""
        self._chats.append(_Chat(now, reply_seconds))

    def view(self, now: float) -> RunView:
        recent = [chat for chat in self._chats if now - chat.time < RECENT_SECONDS]
        seconds = [chat.reply_seconds for chat in recent if chat.reply_seconds is not None]
        failures = len(recent) - len(seconds)
        return RunView(verdict=self.verdict, replies=len(seconds), failures=failures, reply_seconds=sum(seconds))

    def _fails_too_often(self) -> bool:
        failures = sum(self._failed)
        if failures < FEWEST_FAILURES:
            return False
        latest = list(self._failed)[-FEWEST_FAILURES:]
        return all(latest) or failures >= FAILING_SHARE * len(self._failed)
