"""Bradley-Terry ratings on the Elo scale, from pair counts. A tie is half a win for each side.

A weak prior keeps an undefeated model's rating finite. Each group of models that have met has a mean of 1000.
"""

import math
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dposv
from scipy.special import log_expit

MEAN = 1000.0
ELO = 400 / math.log(10)
PRIOR_SPREAD = 1000.0
MOST_DENSE = 500
Z_95 = 1.959964

_PRECISION = (ELO / PRIOR_SPREAD) ** 2

Counts = Mapping[tuple[str, str], tuple[float, float, float]]
"""For each pair: the first one's wins, its losses, and the ties."""
Floats = NDArray[np.float64]


class Estimate(NamedTuple):
    rating: float
    low: float
    high: float
    group: str


def fit(counts: Counts) -> dict[str, Estimate]:
    if not counts:
        return {}
    named = list(chain.from_iterable(counts))
    names = sorted(set(named))
    index = {name: number for number, name in enumerate(names)}
    first, second = np.fromiter(map(index.__getitem__, named), np.intp).reshape(-1, 2).T
    wins, losses, ties = np.fromiter(chain.from_iterable(counts.values()), float).reshape(-1, 3).T
    if len(names) > MOST_DENSE:
        from tiltyard_rater.solvers import SparseFit

        large = SparseFit(len(names), first, second, wins + ties / 2, losses + ties / 2, _PRECISION)
        strengths, groups, spread, sums = large.strengths, large.groups(), large.spread, large.covariance_sums()
    else:
        scores = np.zeros((len(names), len(names)))  # scores[i, j] is what i won from j.
        scores[first, second] = wins + ties / 2
        scores[second, first] += losses + ties / 2
        (strengths, curvature), groups = _maximize(scores), _groups(scores + scores.T > 0)
        covariance = dposv(curvature, np.eye(len(curvature)))[1]
        spread, sums = (
            (np.trace(curvature) - _PRECISION * len(curvature)) / 2,
            (np.diag(covariance), (covariance**2).sum(1)),
        )
    half_widths = Z_95 * ELO * np.sqrt(_variances(*sums, spread, float(ties.sum()), np.bincount(groups)[groups]))
    rows = zip(names, (MEAN + ELO * strengths).tolist(), half_widths.tolist(), groups.tolist(), strict=True)
    return {name: Estimate(rating, rating - half, rating + half, names[group]) for name, rating, half, group in rows}


def _maximize(scores: Floats) -> tuple[Floats, Floats]:
    """Newton's method on the log posterior. Returns the strengths, and the negative Hessian there."""
    games, won = scores + scores.T, scores.sum(1)

    def posterior(at: Floats) -> float:
        return float((scores * log_expit(at[:, None] - at)).sum() - _PRECISION * at @ at / 2)

    strengths = np.zeros(len(scores))
    for iteration in range(200):
        odds = np.exp(strengths.clip(-300, 300))[:, None]
        chances = odds / (odds + odds.T)
        expected = games * chances
        curvature = -expected * chances.T
        np.fill_diagonal(curvature, _PRECISION - curvature.sum(1))
        step = dposv(curvature, won - expected.sum(1) - _PRECISION * strengths)[1]  # By Cholesky.
        # Only a long step can overshoot, and never the first: the curvature is greatest at zero.
        while iteration and np.ptp(step) > 1 and posterior(strengths + step) < posterior(strengths):
            step /= 2
        strengths = strengths + step
        if np.abs(step).max() < 1e-3:  # The error that remains is about the square of this.
            break
    return strengths, curvature


def _variances(diagonal: Floats, squares: Floats, spread: float, ties: float, group_sizes: NDArray[np.intp]) -> Floats:
    """Of each strength less its group's mean. A tie varies less than a win or a loss, which narrows the intervals.

    `diagonal` and `squares` are the covariance's, and `spread` is the results' variance, were there no ties.
    """
    tied = min(ties / 4 / (spread + 2), 0.9)  # The 2 keeps a handful of ties from claiming certainty.
    variances: Floats = (1 - tied) * diagonal + tied * _PRECISION * squares
    return np.maximum(variances - 1 / _PRECISION / group_sizes, 0)


def _groups(met: NDArray[np.bool_]) -> NDArray[np.intp]:
    """For each model, the lowest index among those that a chain of battles joins it to."""
    groups = np.arange(len(met))
    while True:
        joined = np.where(met, groups, groups[:, None]).min(1, initial=len(met))
        joined = np.minimum(groups, joined[joined])
        if (joined == groups).all():
            return groups
        groups = joined
