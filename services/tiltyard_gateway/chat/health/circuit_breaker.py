"""One gateway's verdict on one run, from how its chats went. It does no I/O, and is given the time."""

import math
from collections import deque
from typing import NamedTuple

from tiltyard_protocols.gateway_health import RunView, Verdict

WINDOW = 30
"""The verdict rests on this many of the latest outcomes, however old they are."""
FEWEST_FAILURES = 5
"""So many in a row make a model failing, and so do so many in the window if they are also FAILING_SHARE of it."""
FAILING_SHARE = 0.3
HEALTHY_STREAK = 12
"""Replies in a row that make a model healthy. One that fails half of its chats manages that once in 4,096 tries."""
RECENT_CHATS = 100
RECENT_SECONDS = 900


class _Chat(NamedTuple):
    time: float
    reply_seconds: float | None
    """None if it failed."""


class CircuitBreaker:
    def __init__(self) -> None:
        self.verdict: Verdict = "unknown"
        self.reason = ""
        self.hung = False
        self.last_reply = -math.inf
        self.last_failure = -math.inf
        self._failed: deque[bool] = deque(maxlen=WINDOW)
        self._streak = 0
        self._streak_needed = HEALTHY_STREAK
        self._chats: deque[_Chat] = deque(maxlen=RECENT_CHATS)

    def record_reply(self, now: float) -> None:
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
