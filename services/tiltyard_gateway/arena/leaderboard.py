"""The order of the leaderboard. Groups that never met are ranked apart."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from tiltyard.ratings import VoteKind
from tiltyard.records import Record, Stage


def ranked(records: Iterable[Record], kind: VoteKind, rank_after: int) -> list[Record]:
    """The largest group first. In each, the ranked by rating, then those with too few battles. Last, the unrated."""
    shown = [record for record in records if record.ratings or record.serving]
    _mark_comparable(shown)
    for record in shown:
        record.rank = None
    rated = [(record, record.ratings[kind]) for record in shown if kind in record.ratings]
    sizes = Counter(rating.group for _, rating in rated)
    rated.sort(key=lambda row: (-sizes[row[1].group], row[1].group, row[1].battles < rank_after, -row[1].rating))
    places: Counter[str] = Counter()
    for record, rating in rated:
        if rating.battles >= rank_after:
            places[rating.group] += 1
            record.rank = places[rating.group]
    return [record for record, _ in rated] + [record for record in shown if kind not in record.ratings]


def _mark_comparable(records: list[Record]) -> None:
    def method(record: Record) -> str | None:
        return record.family_friendly_details.method if record.family_friendly_details else record.family_friendly_judge

    def scored_at(record: Record) -> datetime:
        timing = record.stages.get(Stage.FAMILY_FRIENDLY)
        return timing.started if timing and timing.state == "done" else record.timestamp

    scored = [record for record in records if record.family_friendly_score is not None]
    newest = method(max(scored, key=scored_at)) if scored else None
    for record in scored:
        record.family_friendly_comparable = method(record) == newest
