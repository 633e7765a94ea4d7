"""What the optimisers share. Each is a function from a search and one evaluation to the next search.

So a pass can serve many searches, and a checkpoint can hold them. The objective is a summed log loss plus
Σ l1 |x| + ½ Σ l2 x², which makes √(ΔᵀHΔ) a distance in standard errors.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from streamlin.storage import storable

_SUFFICIENT_DECREASE = 1e-4
_ROUNDING = 1e-13
_SHORTEST_STEP = 1e-12

Status = Literal["running", "converged", "separated", "stalled"]


@dataclass(frozen=True)
class Evaluation:
    """Of the loss alone."""

    loss: float
    gradient: np.ndarray
    hessian: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True)
class Problem:
    l1: np.ndarray
    l2: np.ndarray
    tolerance: float
    swing: Callable[[np.ndarray], float]  # bounds how much a move changes any row's log-odds
    is_offset: np.ndarray  # which coordinates are log-odds themselves: intercepts and indicators

    @property
    def penalised(self) -> bool:
        return bool(self.l1.any() or self.l2.any())

    def value(self, point: np.ndarray, loss: float) -> float:
        return float(loss + self.l1 @ np.abs(point) + self.l2 @ point**2 / 2)


@storable("search")
@dataclass(frozen=True, eq=False)
class Search:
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
    radius: float = 8.0  # no offset moves further in one step
    strikes: int = 0  # successive signs that the search is over
    history: tuple[tuple[np.ndarray, np.ndarray], ...] = ()  # moves, each with its change of gradient
    hessian: np.ndarray | None = None  # kept at an unpenalised optimum

    def accepts(self, value: float) -> bool:
        slack = _SUFFICIENT_DECREASE * self.step * self.slope + _ROUNDING * abs(self.value)
        return self.point is None or value <= self.value + slack

    def answer(self) -> np.ndarray:
        """The trial, unless it follows one that failed."""
        return self.point if self.point is not None and self.distance == np.inf else self.trial


def stepped(search: Search, problem: Problem, step: float = 1.0) -> Search:
    """The trial along the direction. Where a rare level has next to no curvature, a full step would be wild."""
    assert search.point is not None and search.direction is not None
    largest, radius = step * np.abs(search.direction[problem.is_offset]).max(initial=0), search.radius
    if largest > radius:
        step, radius = step * radius / largest, 2 * radius
    return replace(search, trial=search.point + step * search.direction, step=step, radius=radius)


def backtracked(search: Search, value: float) -> Search:
    """After a failed trial: a shorter step, to the low point of a parabola through what is known."""
    assert search.point is not None and search.direction is not None
    expected = -search.slope * search.step
    share = expected / (2 * (value - search.value + expected)) if np.isfinite(value) else 0.0
    step = search.step * min(max(share, 0.1), 0.5)
    status: Status = "running" if step > _SHORTEST_STEP else "stalled"
    return replace(search, trial=search.point + step * search.direction, step=step, status=status, distance=np.inf)
