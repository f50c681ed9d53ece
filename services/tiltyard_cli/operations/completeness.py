"""Checks that a history has all its events, before anything is rebuilt from it."""

from collections import Counter

from tiltyard.errors import PermanentError
from tiltyard.events import HistoryLost, VoteHistoryLost
from tiltyard_bus.messages import StoredMessage


class CompletenessCheck:
    """Is shown every batch in order, and refuses a history with a part missing."""

    def __init__(self, advice: str) -> None:
        self._advice = advice
        self._seen = Counter[str]()

    def check(self, messages: list[StoredMessage]) -> None:
        for message in messages:
            expected = self._seen[message.stream] + 1
            self._seen[message.stream] = expected
            if message.sequence != expected:
                self._refuse(f"{message.stream} has message {message.sequence} in place of {expected}")
            if message.subject in (HistoryLost.TYPE, VoteHistoryLost.TYPE):
                self._refuse(f"{message.stream} was lost before {message.time:%Y-%m-%d %H:%M} UTC")

    def finish(self, expected_total: int | None) -> None:
        total = self._seen.total()
        if total != expected_total:
            self._refuse(f"it has {total:,} of {expected_total or 'its'} events")

    def _refuse(self, gap: str) -> None:
        raise PermanentError(f"The history is truncated: {gap}. {self._advice}")
