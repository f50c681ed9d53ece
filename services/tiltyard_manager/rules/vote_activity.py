"""Notices which arenas are getting people's votes. Records keep counts and no times, so it watches them change."""

from collections.abc import Iterable
from datetime import datetime

from tiltyard.states import SubmissionState

SHORTEST_LULL = 60.0
"""Seconds without a vote after which an arena can count as quiet."""


class VoteActivity:
    def __init__(self) -> None:
        self._battles: dict[str, int] = {}
        self._last_vote: dict[str, datetime] = {}

    def voting_arenas(self, records: Iterable[SubmissionState], now: datetime, lull: float) -> set[str]:
        """Those with a vote in the last `lull` seconds. After a restart, any that has ever had one starts as such."""
        for record in records:
            if record.num_battles != self._battles.get(record.submission_id, 0):
                self._battles[record.submission_id] = record.num_battles
                self._last_vote[record.arena] = now
        limit = max(lull, SHORTEST_LULL)
        return {arena for arena, time in self._last_vote.items() if (now - time).total_seconds() < limit}
