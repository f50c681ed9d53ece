"""The same fit for thousands of models. Each has met only those of its own time, so the matrices are nearly empty."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu
from scipy.special import expit, log_expit

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]

COLUMNS_AT_ONCE = 64


class SparseFit:
    def __init__(
        self, count: int, first: Indexes, second: Indexes, won: Floats, lost: Floats, precision: float
    ) -> None:
        pairs = np.arange(len(first))
        entries = np.repeat([1.0, -1.0], len(pairs)), (np.tile(pairs, 2), np.concatenate([first, second]))
        self._sides = sides = sparse.csr_array(entries, shape=(len(pairs), count))  # Strengths to pairs' gaps.
        self._met = won + lost > 0

        def posterior(at: Floats) -> float:
            return float(won @ log_expit(sides @ at) + lost @ log_expit(-(sides @ at)) - precision * at @ at / 2)

        self.strengths: Floats = np.zeros(count)
        for _ in range(200):
            chances = expit(sides @ self.strengths)
            weights = (won + lost) * chances * (1 - chances)
            curvature = sides.T @ sparse.diags_array(weights) @ sides + precision * sparse.eye_array(count)
            self._factors: Any = splu(
                curvature.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
            )
            step = self._factors.solve(sides.T @ (won - (won + lost) * chances) - precision * self.strengths)
            while np.ptp(step) > 1 and posterior(self.strengths + step) < posterior(self.strengths):
                step /= 2
            self.strengths = self.strengths + step
            if np.abs(step).max() < 1e-3:
                break
        self.spread = float(weights.sum())

    def covariance_sums(self) -> tuple[Floats, Floats]:
        """The covariance's diagonal, and the sum of the squares in each of its rows."""
        count, diagonal, squares = len(self.strengths), [], []
        for start in range(0, count, COLUMNS_AT_ONCE):
            columns = self._factors.solve(np.eye(count, min(COLUMNS_AT_ONCE, count - start), -start))
            diagonal.append(columns.diagonal(-start).copy())
            squares.append(np.einsum("ij,ij->j", columns, columns))
        return np.concatenate(diagonal), np.concatenate(squares)

    def groups(self) -> Indexes:
        sides = self._sides[self._met]
        labels = connected_components(sides.T @ sides, directed=False)[1]
        return np.asarray(np.unique(labels, return_index=True)[1][labels], np.intp)
