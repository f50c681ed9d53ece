"""Counts the replies that stand-ins give, since most apps never read a reply's notices."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence

from tiltyard_bus.protocols.gateway_health import ArenaView
from tiltyard_gateway.chat.health.circuit_breaker import RECENT_CHATS, RECENT_SECONDS
from tiltyard_process.metrics import STAND_IN_REPLIES


class StandInCounter:
    def __init__(self) -> None:
        self._chats: dict[str, deque[tuple[float, str | None]]] = defaultdict(lambda: deque(maxlen=RECENT_CHATS))
        """For each arena, when a chat was answered and by which stand-in."""

    def note_chat(self, arena: str, stand_in: str | None) -> None:
        """Takes each answered chat with `champion` or `arena`."""
        self._chats[arena].append((time.monotonic(), stand_in))
        if stand_in:
            STAND_IN_REPLIES.inc()

    def views(self) -> dict[str, ArenaView]:
        now = time.monotonic()
        views = {}
        for arena, chats in self._chats.items():
            recent = [stand_in for answered, stand_in in chats if now - answered < RECENT_SECONDS]
            views[arena] = ArenaView(replies=len(recent), by_stand_in=Counter(filter(None, recent)))
        return views


def shares_in(views: Sequence[ArenaView]) -> dict[str, float]:
    replies = sum(view.replies for view in views)
    by_stand_in = sum((Counter(view.by_stand_in) for view in views), Counter[str]())
    return {name: count / replies for name, count in by_stand_in.items()}
