"""Choosing each term's penalty by marginal likelihood, with MacKay's fixed-point update.

The objective is a summed loss plus ½ Σ βᵀSβ / v over the priors, each with a precision S and a variance v. At a
maximum of the (Laplace) marginal likelihood, v = βᵀSβ / df, where df is the prior's effective degrees of freedom.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

FIRST_VARIANCE = 0.1
_LEAST, _MOST = 1e-6, 1e3
_LARGEST_RATIO = 10.0
# One coefficient says too little of its own variance, so it borrows this many degrees of freedom from its pool.
_POOLING = 2.0


@dataclass(frozen=True, eq=False)
class Prior:
    """Groups of coefficients that share a variance. Within a group, (coefficient × unit) has precision S / v."""

    term: str
    positions: np.ndarray  # a row for each group
    precision: np.ndarray  # S, of full rank
    units: np.ndarray | float = 1.0  # in the shape of `positions`
    pool: str | None = None
    is_main: bool = True  # and not the term's indicator of missing values

    def pull(self, theta: np.ndarray) -> np.ndarray:
        """Return Sβ as [group, member, output], for a theta with a column for each output."""
        units = np.broadcast_to(self.units, self.positions.shape)[..., None]
        return units * (self.precision @ (units * theta[self.positions]))

    def square(self, theta: np.ndarray) -> float:
        return float(np.vdot(theta[self.positions], self.pull(theta)))

    def blocks(self) -> np.ndarray:
        """Return S in the coefficients' own units, as [group, member, member]."""
        units = np.broadcast_to(self.units, self.positions.shape)
        return units[:, :, None] * self.precision * units[:, None, :]

    def degrees_of_freedom(self, covariance: np.ndarray, variance: float) -> float:
        """`covariance` is the inverse of the penalised Hessian of one output."""
        blocks = covariance[self.positions[:, :, None], self.positions[:, None, :]]
        return float(self.positions.size - np.vdot(blocks, self.blocks()) / variance)


def penalty_gradient(priors: Sequence[Prior], variances: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """The penalty itself is half the inner product of this with theta."""
    gradient = np.zeros_like(theta)
    for prior, variance in zip(priors, variances, strict=True):
        gradient[prior.positions] = prior.pull(theta) / variance
    return gradient


def add_penalty(hessian: np.ndarray, priors: Sequence[Prior], variances: np.ndarray) -> None:
    for prior, variance in zip(priors, variances, strict=True):
        hessian[prior.positions[:, :, None], prior.positions[:, None, :]] += prior.blocks() / variance


def updated_variances(
    priors: Sequence[Prior], variances: np.ndarray, squares: np.ndarray, freedoms: np.ndarray
) -> tuple[np.ndarray, float]:
    """Take one step from each prior's βᵀSβ and df. Return the variances, and the gain in log likelihood foreseen."""
    freedoms = np.maximum(freedoms, 1e-12)
    wanted = squares / freedoms
    for pool in {prior.pool for prior in priors} - {None}:
        members = np.array([prior.pool == pool for prior in priors])
        pooled = squares[members].sum() / freedoms[members].sum()
        wanted[members] = (squares[members] + _POOLING * pooled) / (freedoms[members] + _POOLING)
    stepped = np.clip(wanted, variances / _LARGEST_RATIO, variances * _LARGEST_RATIO).clip(_LEAST, _MOST)
    gain = np.abs((squares / variances - freedoms) * np.log(stepped / variances)).sum() / 2
    return stepped, float(gain)
