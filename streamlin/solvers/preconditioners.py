"""Guesses at the Hessian of the form (class curvature ⊗ ZᵀZ) + ridge, which is exact at the null model.

They act on a row of coefficients for each output. `free` marks those that may move; it is given only under an L1
penalty, and then the class curvature must be diagonal.
"""

from typing import Protocol

import numpy as np

from streamlin.solvers.cholesky import Factor, factor
from streamlin.solvers.posterior import Posterior

# A share of the diagonal that keeps dependent columns, which only the penalty tells apart, from dominating.
_L1_DAMPING, _DAMPING = 1e-4, 1e-12


class Preconditioner(Protocol):
    diagonal: np.ndarray

    def solve(self, rows: np.ndarray, free: np.ndarray | None) -> np.ndarray: ...


class PosteriorPreconditioner:
    """Takes its curvature from near the optimum, and not from the null model. It serves no L1 penalty."""

    def __init__(self, posterior: Posterior, shape: tuple[int, int]) -> None:
        self._posterior = posterior
        self.diagonal = np.broadcast_to(1.0, shape)

    def solve(self, rows: np.ndarray, free: np.ndarray | None) -> np.ndarray:
        return self._posterior.solve(rows.ravel()).reshape(rows.shape)


class FullPreconditioner:
    def __init__(self, curvature: np.ndarray, gram: np.ndarray, ridge: np.ndarray) -> None:
        self._curvature, self._gram, self._ridge = curvature, gram, ridge
        self.diagonal = np.outer(curvature.diagonal(), gram.diagonal()) + ridge
        self._factors: dict[int | None, tuple[bytes, Factor]] = {}
        self._inverse = np.linalg.inv(curvature)

    def solve(self, rows: np.ndarray, free: np.ndarray | None) -> np.ndarray:
        if free is None:
            # One factor serves every output, with the ridge weighed against their mean curvature.
            shared = self._factor(None, np.ones(len(self._gram), bool), self._curvature.diagonal().mean(), _DAMPING)
            return self._inverse @ shared.apply(rows.T).T
        solved = np.zeros_like(rows)
        for output, (row, mask) in enumerate(zip(rows, free, strict=True)):
            curvature = self._curvature[output, output]
            solved[output, mask] = self._factor(output, mask, curvature, _L1_DAMPING).apply(row[mask]) / curvature
        return solved

    def _factor(self, output: int | None, mask: np.ndarray, curvature: float, damping: float) -> Factor:
        if self._factors.get(output, (None,))[0] != mask.tobytes():
            added = self._ridge / curvature + damping * self._gram.diagonal()
            matrix = self._gram[np.ix_(mask, mask)] + np.diag(added[mask])
            self._factors[output] = mask.tobytes(), factor(matrix, np.inf)
        return self._factors[output][1]


class DiagonalPreconditioner:
    """Takes the columns as uncorrelated once their `means` are removed, which the first, the intercept, absorbs."""

    def __init__(self, curvature: np.ndarray, scatter: np.ndarray, means: np.ndarray, ridge: np.ndarray) -> None:
        is_diagonal = np.count_nonzero(curvature) == len(curvature)
        strengths, axes = (curvature.diagonal(), None) if is_diagonal else np.linalg.eigh(curvature)
        self._axes: np.ndarray | None = axes
        self.diagonal, self._means = np.outer(strengths, scatter) + ridge, means

    def solve(self, rows: np.ndarray, free: np.ndarray | None) -> np.ndarray:
        rows = rows if self._axes is None else self._axes.T @ rows
        solved = (rows - rows[:, :1] * self._means) / self.diagonal
        if free is not None:
            solved *= free
        solved[:, 0] -= solved @ self._means
        return solved if self._axes is None else self._axes @ solved
