"""The Gaussian that approximates the posterior near a point. Its precision is the loss's Hessian plus the ridge."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from streamlin.solvers.cholesky import factor
from streamlin.solvers.ridge import Ridge

# Dependent columns have been removed or penalised, so the Hessian loses rank only as probabilities reach 0 and 1.
VANISHED = 1e15


class Posterior(Protocol):
    """A point has a run of coefficients for each output, and a basis turns outputs into the scores of the classes."""

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """Multiply a vector, in the shape of a point, by the covariance."""

    def freedoms(self) -> np.ndarray:
        """Return each coefficient's effective degrees of freedom, summed over the outputs."""

    def variances(self) -> np.ndarray:
        """Return the variance of each coefficient, with a row for each score."""

    def covariances(self, mix: np.ndarray) -> np.ndarray:
        """Return each coefficient's covariance with a linear combination of those of the same score."""


class Curvature(Protocol):
    """The Hessian of the loss, or an approximation to it."""

    @property
    def side(self) -> int:
        """The side of a matrix that takes as long to factor."""

    def posterior(self, ridge: Ridge, basis: np.ndarray) -> Posterior: ...


@dataclass(frozen=True, eq=False)
class WholeHessian:
    matrix: np.ndarray

    @property
    def side(self) -> int:
        return len(self.matrix)

    def posterior(self, ridge: Ridge, basis: np.ndarray) -> Posterior:
        return _WholePosterior(self.matrix, ridge, basis)


class _WholePosterior:
    def __init__(self, hessian: np.ndarray, ridge: Ridge, basis: np.ndarray) -> None:
        self._ridge = ridge
        self._basis = basis
        self._root = factor(ridge.added_to(hessian), VANISHED).root

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return self._root.T @ (self._root @ vector)

    def freedoms(self) -> np.ndarray:
        shrinkage = np.einsum("ij,ij->j", self._root, self._ridge.times(self._root))
        return (self._root.diagonal() != 0).reshape(self._shape).sum(axis=0) - shrinkage.reshape(self._shape).sum(0)

    def variances(self) -> np.ndarray:
        return np.einsum("isj,isj->sj", self._roots_by_score, self._roots_by_score)

    def covariances(self, mix: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(mix)
        return np.einsum("is,isj->sj", self._roots_by_score[:, :, used] @ mix[used], self._roots_by_score)

    @property
    def _shape(self) -> tuple[int, int]:
        return self._basis.shape[1], len(self._ridge.diagonal)

    @cached_property
    def _roots_by_score(self) -> np.ndarray:
        return self._basis @ self._root.reshape(len(self._root), *self._shape)
