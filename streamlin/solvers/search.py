"""What the optimisers share. Each is a function from a search and one evaluation to the next search.

So a pass can serve many searches, and a checkpoint can hold them. The objective is a summed log loss plus
Σ l1 |x| + ½ xᵀPx, which makes √(ΔᵀHΔ) a distance in standard errors.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from streamlin.solvers.marginal_likelihood import Tuning
from streamlin.solvers.posterior import Curvature
from streamlin.solvers.ridge import Ridge

_SUFFICIENT_DECREASE = 1e-4
_ROUNDING = 1e-13
_SHORTEST_STEP = 1e-12
# A trial that misses its expected value by this many times the expected gain has probably passed a corner.
_CORNER = 5.0
_SHORT_OF_CORNER, _LEAST_SHARE = 0.99, 1e-4

Status = Literal["running", "converged", "separated", "stalled"]


@dataclass(frozen=True)
class Evaluation:
    """The loss and its derivatives at one point, without the penalty."""

    loss: float
    gradient: np.ndarray
    hessian: np.ndarray | None = None
    approximate_hessian: Curvature | None = None
    least_curvature: float = 1.0  # In every direction, the true Hessian is at least this share of `hessian`.
    # These two are measured only on data with extreme rows, and leave out the rows of which the model is certain.
    log_odds_change: float | None = None  # the largest change in a row's log-odds on the way here from the best point
    curvature_share: np.ndarray | None = None  # each coordinate's curvature, as a share of the null model's


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The penalty on each coordinate, and what an optimiser needs in order to tell that it has converged."""

    l1: np.ndarray
    ridge: Ridge
    tolerance: float
    bound_log_odds_change: Callable[[np.ndarray], float]  # bounds how much a move changes any row's log-odds
    is_log_odds: np.ndarray  # which coordinates are log-odds themselves: intercepts and indicators
    # Extreme rows can make a step look short though the other rows are far from their optimum.
    leverage: float = 1.0  # at most how many times harder one row pulls than ordinary rows do
    usual_curvature: np.ndarray | None = None  # from ordinary rows alone; infinite where there are no others
    usual_tolerance: float = 0.0

    @property
    def l2(self) -> np.ndarray:
        """The diagonal of the ridge, for every output."""
        return np.resize(self.ridge.diagonal, len(self.l1))

    @property
    def penalised(self) -> bool:
        return bool(self.l1.any() or self.ridge.diagonal.any())

    def hidden_distance(self, subgradient: np.ndarray) -> float:
        """Return how far the fit would move if extreme rows gave no curvature, or 0 if that is tolerable."""
        if self.usual_curvature is None:
            return 0.0
        distance = float(np.max(np.abs(subgradient) / np.sqrt(self.usual_curvature + self.l2), initial=0))
        return distance if distance > self.usual_tolerance else 0.0

    def value(self, point: np.ndarray, loss: float) -> float:
        return float(loss + self.l1 @ np.abs(point) + point @ self.ridge.times(point) / 2)


@dataclass(frozen=True, eq=False)
class Search:
    """The whole state of an optimiser between two evaluations."""

    trial: np.ndarray  # to evaluate next; when the search is over, the answer
    status: Status = "running"
    point: np.ndarray | None = None  # the best so far, which the following describe
    value: float = np.inf
    gradient: np.ndarray | None = None
    direction: np.ndarray | None = None
    slope: float = 0.0  # along the direction
    step: float = 1.0
    decrement: float = np.inf  # the length of the direction
    distance: float = np.inf  # of the trial from the optimum, estimated
    radius: float = 8.0  # no intercept or indicator's coefficient moves further in one step
    end_signs: int = 0  # successive signs that the search is over
    history: tuple[tuple[np.ndarray, np.ndarray], ...] = ()  # moves, each with its change of gradient
    hessian: np.ndarray | None = None  # kept at an unpenalised optimum
    step_scale: np.ndarray | None = None  # of each coordinate's steps, where far values mislead the preconditioner
    curvature: Curvature | None = None  # of the loss, at the latest good point where it was gathered
    travelled: float = 0.0  # since then: the sum of the squared lengths of the steps
    tuning: Tuning | None = None  # of a penalty for each term

    def accepts(self, value: float) -> bool:
        slack = _SUFFICIENT_DECREASE * self.step * self.slope + _ROUNDING * abs(self.value)
        return self.point is None or value <= self.value + slack

    def under(self, old: Ridge, new: Ridge) -> "Search":
        """Restate the search for another ridge. Its trial, which was good under the old one, will be accepted."""

        def restated(gradient: np.ndarray, point: np.ndarray) -> np.ndarray:
            return gradient + new.times(point) - old.times(point)

        gradient = None if self.gradient is None or self.point is None else restated(self.gradient, self.point)
        history = tuple((move, restated(change, move)) for move, change in self.history)
        return replace(self, value=np.inf, gradient=gradient, history=history, decrement=np.inf, end_signs=0)

    def answer(self) -> np.ndarray:
        """Return the trial, unless it follows one that failed."""
        return self.point if self.point is not None and self.distance == np.inf else self.trial


def stepped(search: Search, problem: Problem, step: float = 1.0) -> Search:
    """Set the next trial point. Where a rare level has next to no curvature, a full step would be wild."""
    assert search.point is not None and search.direction is not None
    largest, radius = step * np.abs(search.direction[problem.is_log_odds]).max(initial=0), search.radius
    if largest > radius:
        step, radius = step * radius / largest, 2 * radius
    return replace(search, trial=search.point + step * search.direction, step=step, radius=radius)


def backtracked(search: Search, problem: Problem, found: Evaluation) -> Search:
    """After a failed trial, take a shorter step, to the low point of a parabola through what is known.

    An extreme row that changes sides puts a corner in the loss, which no parabola fits. There the step ends just
    short of where the tangents at its two ends meet.
    """
    assert search.point is not None and search.direction is not None
    expected = -search.slope * search.step
    excess = problem.value(search.trial, found.loss) - search.value + expected
    share = max(expected / (2 * excess), 0.1) if np.isfinite(excess) else 0.1
    if problem.leverage > 1 and np.isfinite(excess):
        gradient = found.gradient + problem.ridge.times(search.trial) + problem.l1 * np.sign(search.trial)
        turn = float(gradient @ (search.trial - search.point)) + expected
        if turn > excess > _CORNER * expected:
            share = max(_SHORT_OF_CORNER * (1 - excess / turn), _LEAST_SHARE)
    step = search.step * min(share, 0.5)
    status: Status = "running" if step > _SHORTEST_STEP / problem.leverage else "stalled"
    return replace(search, trial=search.point + step * search.direction, step=step, status=status, distance=np.inf)
