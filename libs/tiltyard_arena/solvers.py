"""Newton's method on the Bradley-Terry log posterior, with dense matrices or with sparse ones. Both find the same."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg.lapack import dposv
from scipy.sparse.linalg import splu
from scipy.special import expit, log_expit

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]

MAX_ITERATIONS = 200
STEP_TOLERANCE = 1e-3
"""The error that remains after a step this short is about the square of it."""
MAX_EXPONENT = 300
"""Strengths are clipped to this before they are exponentiated, so that the odds stay finite."""
COLUMNS_AT_ONCE = 64


class PairScores(NamedTuple):
    """Each array has one element for each pair. `won` and `lost` are from the first model's side."""

    first: Indexes
    second: Indexes
    won: Floats
    lost: Floats
    feature: Floats | None = None
    """Something else that sways a vote, such as length. Its coefficient is fitted too, and follows the strengths."""


class Solution(NamedTuple):
    """The maximum of the posterior, and what the intervals need to know of the covariance there."""

    strengths: Floats
    covariance_times: Callable[[Floats], Floats]
    """Multiplies a vector or a matrix by the covariance."""
    covariance_sums: Callable[[], tuple[Floats, Floats]]
    """The covariance's diagonal, and the sum of the squares in each row. For thousands of models it takes seconds."""
    result_variance: float
    """The variance of all the results together, were there no ties."""


def solve_dense(models: int, pairs: PairScores, prior_precision: float) -> Solution:
    """The faster solver for up to a few hundred models. It takes each pair once, and no feature."""
    scores = np.zeros((models, models))  # scores[i, j] is what i won from j.
    scores[pairs.first, pairs.second] = pairs.won
    scores[pairs.second, pairs.first] += pairs.lost
    games = scores + scores.T
    won = scores.sum(1)

    def posterior(at: Floats) -> float:
        return float((scores * log_expit(at[:, None] - at)).sum() - prior_precision * at @ at / 2)

    strengths = np.zeros(models)
    for iteration in range(MAX_ITERATIONS):
        odds = np.exp(strengths.clip(-MAX_EXPONENT, MAX_EXPONENT))[:, None]
        chances = odds / (odds + odds.T)
        expected = games * chances
        curvature = -expected * chances.T  # The negative Hessian.
        np.fill_diagonal(curvature, prior_precision - curvature.sum(1))
        gradient = won - expected.sum(1) - prior_precision * strengths
        step = _solve_by_cholesky(curvature, gradient)
        # Only a long step can overshoot, and never the first: the curvature is greatest at zero.
        while iteration > 0 and np.ptp(step) > 1 and posterior(strengths + step) < posterior(strengths):
            step /= 2
        strengths = strengths + step
        if np.abs(step).max() < STEP_TOLERANCE:
            break
    covariance = _solve_by_cholesky(curvature, np.eye(models))
    result_variance = (np.trace(curvature) - prior_precision * models) / 2
    return Solution(strengths, covariance.dot, lambda: (np.diag(covariance), (covariance**2).sum(1)), result_variance)


def _solve_by_cholesky(matrix: Floats, right_side: Floats) -> Floats:
    solution: Floats
    _, solution, _ = dposv(matrix, right_side)
    return solution


def solve_sparse(models: int, pairs: PairScores, prior_precision: float) -> Solution:
    """The solver for thousands of models. Each has met only those of its own time, so the matrices are nearly empty."""
    won, lost = pairs.won, pairs.lost
    games = won + lost
    design = _design_matrix(models, pairs)
    unknowns = design.shape[1]

    def posterior(at: Floats) -> float:
        gaps = design @ at
        return float(won @ log_expit(gaps) + lost @ log_expit(-gaps) - prior_precision * at @ at / 2)

    strengths = np.zeros(unknowns)
    for _ in range(MAX_ITERATIONS):
        chances = expit(design @ strengths)
        weights = games * chances * (1 - chances)
        curvature = design.T @ sparse.diags_array(weights) @ design + prior_precision * sparse.eye_array(unknowns)
        factors = splu(curvature.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        gradient = design.T @ (won - games * chances) - prior_precision * strengths
        step = factors.solve(gradient)
        while np.ptp(step) > 1 and posterior(strengths + step) < posterior(strengths):
            step /= 2
        strengths = strengths + step
        if np.abs(step).max() < STEP_TOLERANCE:
            break
    return Solution(strengths, factors.solve, partial(_covariance_sums, unknowns, factors), float(weights.sum()))


def _design_matrix(models: int, pairs: PairScores) -> Any:
    """The (pairs, models) matrix that turns strengths into each pair's gap. A feature is one more column."""
    count = len(pairs.first)
    signs = np.repeat([1.0, -1.0], count)
    rows = np.tile(np.arange(count), 2)
    columns = np.concatenate([pairs.first, pairs.second])
    design = sparse.csr_array((signs, (rows, columns)), shape=(count, models))
    if pairs.feature is None:
        return design
    return sparse.hstack([design, sparse.csr_array(pairs.feature[:, None])], format="csr")


def _covariance_sums(models: int, factors: Any) -> tuple[Floats, Floats]:
    """Compute the covariance's diagonal, and the sum of the squares in each row, without ever holding all of it."""
    diagonal = []
    squares = []
    for start in range(0, models, COLUMNS_AT_ONCE):
        width = min(COLUMNS_AT_ONCE, models - start)
        columns = factors.solve(np.eye(models, width, -start))
        diagonal.append(columns.diagonal(-start).copy())
        squares.append(np.einsum("ij,ij->j", columns, columns))
    return np.concatenate(diagonal), np.concatenate(squares)
