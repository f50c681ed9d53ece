"""Ratings with the effect of reply length taken out. The feature is (a - b) / (a + b), in characters.

Votes are kept as cells: for each pair, outcome and bucket of the feature, their number and the feature's sum. A fit on
the cells' means is within a fraction of an Elo of the fit on every vote, and its cost does not grow with the votes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tiltyard_arena.bradley_terry import Fit, Outcomes
from tiltyard_arena.pair_counts import Outcome

BUCKETS = 10
FEATURE_UNIT = 1_000_000
"""Features are whole millionths, so that their sum is exact in any order."""


@dataclass
class CellCount:
    votes: int = 0
    feature_sum: int = 0

    def add(self, first_length: int, second_length: int, amount: int = 1) -> None:
        total = first_length + second_length
        self.votes += amount
        if total:
            self.feature_sum += amount * round(FEATURE_UNIT * (first_length - second_length) / total)


class LengthCell(NamedTuple):
    first: str
    second: str
    outcome: Outcome
    tally: CellCount
    weight: float = 1.0
    """Of each of its votes."""


def bucket_of(first_length: int, second_length: int) -> int:
    total = first_length + second_length
    return min(BUCKETS * first_length // total, BUCKETS - 1) if total else BUCKETS // 2


def fit_with_length(cells: Iterable[LengthCell]) -> Fit | None:
    """None if there are no votes."""
    filled = [cell for cell in cells if cell.tally.votes > 0]
    if not filled:
        return None
    means = [cell.tally.feature_sum / FEATURE_UNIT / cell.tally.votes for cell in filled]
    return Fit([(cell.first, cell.second) for cell in filled], [_outcomes(cell) for cell in filled], means)


def _outcomes(cell: LengthCell) -> Outcomes:
    total = cell.weight * cell.tally.votes
    return {"win": (total, 0.0, 0.0), "loss": (0.0, total, 0.0), "tie": (0.0, 0.0, total)}[cell.outcome]
