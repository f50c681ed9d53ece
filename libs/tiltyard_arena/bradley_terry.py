"""Bradley-Terry ratings on the Elo scale, from pair counts. A tie is half a win for each side.

A weak prior keeps an undefeated model's rating finite. Each group of models that have met has a weighted mean of 1000,
in which a newcomer hardly counts: its rating is mostly luck, and would otherwise move all the others.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from tiltyard.ratings import Difference
from tiltyard_arena.solvers import Floats, Indexes, PairScores, solve_dense, solve_sparse

MEAN = 1000.0
ELO = 400 / math.log(10)
PRIOR_SPREAD = 1000.0
ESTABLISHED_BATTLES = 100
"""From this many battles on, a model has its full weight in its group's mean."""
MAX_DENSE_MODELS = 500
MAX_TIE_SHARE = 0.9
Z_95 = 1.959964

_PRIOR_PRECISION = (ELO / PRIOR_SPREAD) ** 2

Sides = tuple[str, str]
Outcomes = tuple[float, float, float]
"""The first side's wins, its losses, and the ties."""
Counts = Mapping[Sides, Outcomes]


class Estimate(NamedTuple):
    """A rating with its 95% interval. It compares only with the ratings of the same group."""

    rating: float
    low: float
    high: float
    group: str


def fit(counts: Counts, battles: Mapping[str, int] | None = None) -> dict[str, Estimate]:
    return Fit(list(counts), list(counts.values())).estimates(battles) if counts else {}


def anchor_weights(battles: Floats) -> Floats:
    return np.minimum(1, battles / ESTABLISHED_BATTLES) ** 2


class Fit:
    """The strengths that explain some outcomes best. With a `feature` for each, its effect is taken out of them."""

    def __init__(
        self, sides: Sequence[Sides], outcomes: Sequence[Outcomes], feature: Sequence[float] | None = None
    ) -> None:
        named = list(chain.from_iterable(sides))
        self._names = sorted(set(named))
        self._index = {name: number for number, name in enumerate(self._names)}
        models = len(self._names)
        first, second = np.fromiter(map(self._index.__getitem__, named), np.intp).reshape(-1, 2).T
        wins, losses, ties = np.fromiter(chain.from_iterable(outcomes), float).reshape(-1, 3).T
        pairs = PairScores(first, second, wins + ties / 2, losses + ties / 2, np.array(feature) if feature else None)

        solve = solve_sparse if feature or models > MAX_DENSE_MODELS else solve_dense
        self._solution = solve(models, pairs, _PRIOR_PRECISION)
        self._groups = _groups(models, pairs)
        games = wins + losses + ties
        self._battles = np.bincount(first, games, models) + np.bincount(second, games, models)
        # The 2 keeps a handful of ties from claiming certainty.
        self._tie_share = min(float(ties.sum()) / 4 / (self._solution.result_variance + 2), MAX_TIE_SHARE)

    def estimates(self, battles: Mapping[str, int] | None = None) -> dict[str, Estimate]:
        """`battles` are each model's, if they are more than its outcomes, as after the cap on voters."""
        names, solution = self._names, self._solution
        models = len(names)
        counted = np.array([battles[name] for name in names], float) if battles else self._battles
        weights = anchor_weights(np.maximum(counted, 1))
        weights /= self._sum_by_group(weights)
        strengths = solution.strengths[:models]
        ratings = MEAN + ELO * (strengths - self._sum_by_group(weights * strengths))
        half_widths = self._half_widths(*self._spreads_about_mean(weights))
        rows = zip(names, ratings.tolist(), half_widths.tolist(), self._groups.tolist(), strict=True)
        return {
            name: Estimate(rating, rating - half, rating + half, names[group]) for name, rating, half, group in rows
        }

    def differences(self, names: Sequence[str], reference: str) -> dict[str, Difference]:
        """Each one's rating less that of `reference`. Those that no chain of battles joins to it are left out."""
        base = self._index.get(reference)
        if base is None:
            return {}
        joined = [
            name for name in names if name in self._index and self._groups[self._index[name]] == self._groups[base]
        ]
        if not joined:
            return {}
        contrasts = np.zeros((len(self._solution.strengths), len(joined)))
        contrasts[[self._index[name] for name in joined], np.arange(len(joined))] = 1
        contrasts[base] -= 1
        gaps = ELO * self._solution.strengths @ contrasts
        spread = self._solution.covariance_times(contrasts)
        half_widths = self._half_widths((contrasts * spread).sum(0), (spread**2).sum(0))
        return {
            name: Difference(difference=gap, low=gap - half, high=gap + half)
            for name, gap, half in zip(joined, gaps.tolist(), half_widths.tolist(), strict=True)
        }

    def _spreads_about_mean(self, weights: Floats) -> tuple[Floats, Floats]:
        """x'Cx and x'CCx for each model, where x takes its group's mean from its strength, and C is the covariance."""
        solution, models = self._solution, len(self._names)

        def about_mean(diagonal: Floats, times_weights: Floats) -> Floats:
            own = times_weights[:models]
            return diagonal[:models] - 2 * own + self._sum_by_group(weights * own)

        # No battle joins two groups, so one product serves them all. A feature does join them, but very weakly.
        padded = np.zeros_like(solution.strengths)
        padded[:models] = weights
        once = solution.covariance_times(padded)
        diagonal, squares = solution.covariance_sums()
        return about_mean(diagonal, once), about_mean(squares, solution.covariance_times(once))

    def _half_widths(self, by_covariance: Floats, by_its_square: Floats) -> Floats:
        """A tie varies less than a win or a loss, which narrows the votes' part of an interval, but not the prior's."""
        variances = (1 - self._tie_share) * by_covariance + self._tie_share * _PRIOR_PRECISION * by_its_square
        half_widths: Floats = Z_95 * ELO * np.sqrt(np.maximum(variances, 0))
        return half_widths

    def _sum_by_group(self, values: Floats) -> Floats:
        """For each model, the sum over its group."""
        return np.asarray(np.bincount(self._groups, values)[self._groups], float)


def _groups(models: int, pairs: PairScores) -> Indexes:
    """Give each model the lowest index among the models that a chain of battles joins it to."""
    games = pairs.won + pairs.lost
    met = games > 0
    graph = csr_array((games[met], (pairs.first[met], pairs.second[met])), shape=(models, models))
    _, labels = connected_components(graph, directed=False)
    _, lowest_indexes = np.unique(labels, return_index=True)
    return np.asarray(lowest_indexes[labels], np.intp)
