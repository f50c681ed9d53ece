"""Bradley-Terry ratings on the Elo scale, from pair counts. A tie is half a win for each side.

A weak prior keeps an undefeated model's rating finite. Each group of models that have met has a mean of 1000.
"""

import math
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from tiltyard_rater.solvers import Floats, Indexes, PairScores, Solution, solve_dense, solve_sparse

MEAN = 1000.0
ELO = 400 / math.log(10)
PRIOR_SPREAD = 1000.0
MAX_DENSE_MODELS = 500
MAX_TIE_SHARE = 0.9
Z_95 = 1.959964

_PRIOR_PRECISION = (ELO / PRIOR_SPREAD) ** 2

Counts = Mapping[tuple[str, str], tuple[float, float, float]]
"""For each pair: the first one's wins, its losses, and the ties."""


class Estimate(NamedTuple):
    """A rating with its 95% interval. It compares only with the ratings of the same group."""

    rating: float
    low: float
    high: float
    group: str


def fit(counts: Counts) -> dict[str, Estimate]:
    if not counts:
        return {}
    sides = list(chain.from_iterable(counts))
    names = sorted(set(sides))
    index = {name: number for number, name in enumerate(names)}
    first, second = np.fromiter(map(index.__getitem__, sides), np.intp).reshape(-1, 2).T
    wins, losses, ties = np.fromiter(chain.from_iterable(counts.values()), float).reshape(-1, 3).T
    pairs = PairScores(first, second, won=wins + ties / 2, lost=losses + ties / 2)

    solve = solve_sparse if len(names) > MAX_DENSE_MODELS else solve_dense
    solution = solve(len(names), pairs, _PRIOR_PRECISION)
    groups = _groups(len(names), pairs)
    group_sizes = np.bincount(groups)[groups]

    ratings = MEAN + ELO * solution.strengths
    half_widths = Z_95 * ELO * np.sqrt(_variances(solution, float(ties.sum()), group_sizes))
    rows = zip(names, ratings.tolist(), half_widths.tolist(), groups.tolist(), strict=True)
    return {name: Estimate(rating, rating - half, rating + half, names[group]) for name, rating, half, group in rows}


def _groups(models: int, pairs: PairScores) -> Indexes:
    """Give each model the lowest index among the models that a chain of battles joins it to."""
    games = pairs.won + pairs.lost
    met = games > 0
    graph = csr_array((games[met], (pairs.first[met], pairs.second[met])), shape=(models, models))
    _, labels = connected_components(graph, directed=False)
    _, lowest_indexes = np.unique(labels, return_index=True)
    return np.asarray(lowest_indexes[labels], np.intp)


def _variances(solution: Solution, ties: float, group_sizes: Indexes) -> Floats:
    """Compute the variance of each strength less its group's mean.

    A tie varies less than a win or a loss, which narrows the intervals.
    """
    # The 2 keeps a handful of ties from claiming certainty.
    tie_share = min(ties / 4 / (solution.result_variance + 2), MAX_TIE_SHARE)
    variances: Floats = (1 - tie_share) * solution.covariance_diagonal
    variances += tie_share * _PRIOR_PRECISION * solution.covariance_squares
    return np.maximum(variances - 1 / _PRIOR_PRECISION / group_sizes, 0)
