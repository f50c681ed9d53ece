"""The order of the leaderboard. Groups that never met are ranked apart."""

from collections import Counter
from collections.abc import Iterable

from tiltyard.ratings import VoteKind
from tiltyard.records import Record


def ranked(records: Iterable[Record], kind: VoteKind, rank_after: int) -> list[Record]:
    """The largest group first. In each, the ranked by rating, then those with too few battles. Last, the unrated."""
    shown = [record for record in records if record.ratings or record.serving]
    rated = [(record, record.ratings[kind]) for record in shown if kind in record.ratings]
    sizes = Counter(rating.group for _, rating in rated)
    rated.sort(key=lambda row: (-sizes[row[1].group], row[1].group, row[1].battles < rank_after, -row[1].rating))
    places: Counter[str] = Counter()
    for record, rating in rated:
        if rating.battles >= rank_after:
            places[rating.group] += 1
            record.rank = places[rating.group]
    return [record for record, _ in rated] + [record for record in shown if kind not in record.ratings]
