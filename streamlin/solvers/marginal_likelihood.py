"""Choosing each term's penalty by marginal likelihood, with MacKay's fixed-point update.

The objective is a summed loss plus ½ Σ βᵀSβ / v over the priors, each with a precision S and a variance v. At a
maximum of the (Laplace) marginal likelihood, v = βᵀSβ / df, where df is the prior's effective degrees of freedom.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamlin.solvers.posterior import Curvature
from streamlin.solvers.ridge import Ridge

FIRST_VARIANCE = 0.1
_LEAST, _MOST = 1e-6, 1e3
_LARGEST_RATIO = 10.0
# One coefficient says too little of its own variance, so it borrows this many degrees of freedom from its pool.
_POOLING = 2.0
# A step costs the cube of the matrix's side, so up to this side there are many for each Hessian, and beyond it few.
NARROW, _MANY_STEPS, _FEW_STEPS = 300, 30, 4
# MacKay's steps fall short, so one that goes the way of the last is lengthened, up to this many times.
_LONGEST_STEP = 4.0
# A quadratic holds only nearby, so one Hessian changes the log of a variance by no more than this.
_FIRST_REACH = 3.5
_MOST_UPDATES = 15
# However many coefficients share a variance, a change of one per cent in it changes no prediction.
_LEAST_GAIN_A_FREEDOM = 5e-5


@dataclass(frozen=True, eq=False)
class Prior:
    """Groups of coefficients that share a variance. Within a group, (coefficient × unit) has precision S / v."""

    term: str
    positions: np.ndarray  # a row for each group
    precision: np.ndarray  # S, of full rank
    units: np.ndarray | float = 1.0  # one number, or in the shape of `positions` if a group has one member
    pool: str | None = None
    is_main: bool = True  # and not the term's indicator of missing values

    @property
    def key(self) -> tuple[str, bool]:
        return self.term, self.is_main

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


@dataclass(frozen=True, eq=False)
class Tuning:
    """The state of the search for the variances, where the Hessian changes with them."""

    variances: np.ndarray
    is_held: bool = False
    updates: int = 0
    change: np.ndarray | float = 0.0  # of the log of each variance, in the last update
    reach: np.ndarray | float = _FIRST_REACH  # the most that the next may change it
    freedom: float = np.inf  # the degrees of freedom of all the priors, at the last update


def ridge_of(priors: Sequence[Prior], variances: np.ndarray, size: int) -> Ridge:
    diagonal = np.zeros(size)
    blocks = []
    for prior, variance in zip(priors, variances, strict=True):
        diagonal[prior.positions] = prior.units**2 * prior.precision.diagonal() / variance
        if len(prior.precision) > 1:
            blocks.append((prior.positions, prior.units**2 * prior.precision / variance))
    return Ridge(diagonal, tuple(blocks))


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


def tuned(
    tuning: Tuning,
    priors: Sequence[Prior],
    curvature: Curvature,
    basis: np.ndarray,
    point: np.ndarray,
    gradient: np.ndarray,
    scale: float,
    least_gain: float,
) -> Tuning:
    """Update the variances on the quadratic that has this gradient and curvature at the point, or else hold them.

    The quadratic is `scale` times the negative log likelihood. The variances are held once the point is near the
    optimum and the update would gain less than `least_gain`.
    """
    outputs = basis.shape[1]
    most_steps = _MANY_STEPS if curvature.side <= NARROW else _FEW_STEPS
    first = np.log(tuning.variances)
    variances = tuning.variances
    lengths, last_step = np.ones(len(priors)), np.zeros(len(priors))
    for number in range(most_steps):
        ridge = ridge_of(priors, variances / scale, len(point) // outputs)
        posterior = curvature.posterior(ridge, basis)
        pull = gradient + ridge.times(point)
        move = posterior.solve(pull)
        optimum = (point - move).reshape(outputs, -1).T
        by_coefficient = posterior.freedoms()
        freedoms = np.array([by_coefficient[prior.positions].sum() for prior in priors])
        squares = np.array([prior.square(optimum) for prior in priors])
        proposed, gain = updated_variances(priors, variances, squares, freedoms)
        # Within the sampling error of the optimum, the curvature is much the same as there.
        is_near = pull @ move / scale <= 1 + freedoms.sum()
        negligible = least_gain + _LEAST_GAIN_A_FREEDOM * freedoms.sum()
        if number == 0 and is_near and gain < negligible:
            return replace(tuning, is_held=True)
        step = np.log(proposed / variances)
        lengths = np.where(step * last_step > 0, np.minimum(2 * lengths, _LONGEST_STEP), 1.0)
        last_step = step
        change = np.clip(np.log(variances) + lengths * step - first, -tuning.reach, tuning.reach)
        earlier, variances = variances, np.exp(first + change).clip(_LEAST, _MOST)
        if gain < negligible / 4 or np.allclose(earlier, variances, rtol=1e-3, atol=0):
            break
    change = np.log(variances) - first
    # A variance that turns back has overshot, as on a rare class, whose curvature falls as its coefficients grow.
    reach = np.where(change * tuning.change < 0, np.maximum(np.abs(change), tuning.reach / 2) / 2, tuning.reach)
    updates = tuning.updates + 1
    return Tuning(variances, updates >= _MOST_UPDATES, updates, change, reach, float(freedoms.sum()))
