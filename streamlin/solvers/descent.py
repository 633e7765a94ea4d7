"""Preconditioned L-BFGS and gradient descent, which need a gradient from each pass and no more.

Under an L1 penalty they move within an orthant (as OWL-QN does): a coefficient that would cross zero stops there.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamlin.solvers.lasso import pseudo_gradient
from streamlin.solvers.preconditioners import Preconditioner
from streamlin.solvers.search import Evaluation, Problem, Search, backtracked, stepped

# The distance is an estimate, so it must be small this many times in a row.
_END_SIGNS = 2
# Moves this short in standard errors that still change some log-odds this much are on their way to infinity.
_FAINT = 1e-4
_LARGE_CHANGE = 0.25
# Once the log of a coordinate's step scale has changed this much, the history describes another curvature.
_STALE = 0.4
_SLOWEST_RATE = 0.95
# One step may by chance be this many times shorter than its neighbours.
_LULL = 3.0

Pair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Descent:
    preconditioner: Preconditioner
    # How many moves it remembers. With one it is gradient descent, with the step length of Barzilai and Borwein.
    memory: int
    learning_rate: float = 1.0

    def advance(self, search: Search, problem: Problem, found: Evaluation) -> Search:
        point = search.trial
        value = problem.value(point, found.loss)
        if not search.accepts(value):
            return _within_orthant(backtracked(search, problem, found), problem)
        gradient, history = found.gradient + problem.ridge.times(point), search.history
        if search.point is not None:
            history = (*history, (point - search.point, gradient - search.gradient))
            history = history[-self.memory :]
        subgradient = pseudo_gradient(point, gradient, problem.l1) if problem.l1.any() else gradient
        step_scale = self._step_scale(problem, found)
        if search.step_scale is not None and step_scale is not None:
            if np.abs(np.log(step_scale / search.step_scale)).max(initial=0) < _STALE:
                step_scale = search.step_scale
            else:
                history = ()
        search = replace(search, step_scale=step_scale)
        direction, plain_slope = self._direction(
            point, subgradient, history, problem.l1, 1.0 if step_scale is None else step_scale
        )
        slope = float(subgradient @ direction)
        distance = max(float(np.sqrt(max(-slope, -plain_slope, 0))), problem.hidden_distance(subgradient))
        end_signs = search.end_signs + 1 if distance <= problem.tolerance else 0
        remaining = _remaining(distance, history)
        search = replace(
            search, point=point, value=value, gradient=gradient, direction=direction, slope=slope, history=history
        )
        search = replace(
            stepped(search, problem, self.learning_rate), decrement=distance, distance=remaining, end_signs=end_signs
        )
        if end_signs < _END_SIGNS or remaining > problem.tolerance:
            return _within_orthant(search, problem)
        if found.log_odds_change is None:
            change = max((problem.bound_log_odds_change(move) for move, _ in history[-_END_SIGNS:]), default=0.0)
        else:
            change = found.log_odds_change
        drifting = not problem.penalised and distance < _FAINT and change > _LARGE_CHANGE
        return replace(search, trial=point, status="separated" if drifting else "converged", history=())

    def _step_scale(self, problem: Problem, found: Evaluation) -> np.ndarray | None:
        """Return how much longer each coordinate's steps must be than the preconditioner makes them."""
        if found.curvature_share is None:
            return None
        assumed = self.preconditioner.diagonal.ravel()
        return np.sqrt(assumed / (found.curvature_share * np.maximum(assumed - problem.l2, 0) + problem.l2))

    def _direction(
        self,
        point: np.ndarray,
        subgradient: np.ndarray,
        history: Sequence[Pair],
        l1: np.ndarray,
        step_scale: np.ndarray | float,
    ) -> tuple[np.ndarray, float]:
        """Return the direction, and the slope along the one that gradient descent would take."""
        shape, free = self.preconditioner.diagonal.shape, None
        if l1.any():
            # One about to reach zero goes straight there; coupled to the others it would jam the line search.
            leaving = (l1 > 0) & (point * subgradient > 0)
            leaving &= np.abs(point) * self.preconditioner.diagonal.ravel() <= np.abs(subgradient) * step_scale**2
            free = ((point != 0) | (subgradient != 0) | (l1 == 0)) & ~leaving
            history, subgradient = [(move * free, change * free) for move, change in history], subgradient * free
        history = [(move, change) for move, change in history if move @ change > 0]

        def guess(vector: np.ndarray) -> np.ndarray:
            mask = None if free is None else free.reshape(shape)
            return step_scale * self.preconditioner.solve((step_scale * vector).reshape(shape), mask).ravel()

        size = 1.0
        if history:
            move, change = history[-1]
            size = (move @ change) / (change @ guess(change))
        plain = -size * guess(subgradient)
        direction = -_two_loops(subgradient, history, lambda v: size * guess(v)) if self.memory > 1 else plain
        if free is not None:
            direction[(point == 0) & (l1 > 0) & (direction * subgradient >= 0)] = 0
            direction[leaving] = -point[leaving]
        return direction, float(subgradient @ plain)


def _remaining(decrement: float, history: Sequence[Pair]) -> float:
    """Estimate the distance to the optimum, of which the next step covers only a part.

    Its square is the sum of the squares of all the steps to come, which are taken to shrink as the latest have.
    """
    squares = [max(float(move @ change), 0.0) for move, change in history]
    half = len(squares) // 2
    earlier = sum(squares[-2 * half : -half])
    if not earlier:
        return decrement
    rate = min((sum(squares[-half:]) / earlier) ** (1 / half), _SLOWEST_RATE)
    return float(np.sqrt(max(decrement**2, min(rate * squares[-1], (_LULL * decrement) ** 2)) / (1 - rate)))


def _two_loops(vector: np.ndarray, history: Sequence[Pair], guess: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Multiply the vector by the inverse Hessian that the history implies."""
    vector, curvatures, shares = vector.copy(), [move @ change for move, change in history], []
    for (move, change), curvature in zip(reversed(history), reversed(curvatures), strict=True):
        shares.append(move @ vector / curvature)
        vector -= shares[-1] * change
    vector = guess(vector)
    for (move, change), curvature in zip(history, curvatures, strict=True):
        vector += (shares.pop() - change @ vector / curvature) * move
    return vector


def _within_orthant(search: Search, problem: Problem) -> Search:
    if not problem.l1.any():
        return search
    return replace(search, trial=np.where((problem.l1 > 0) & (search.trial * search.point < 0), 0.0, search.trial))
