"""Damped Newton steps, proximal ones under an L1 penalty.

Log loss is self-concordant in this sense: if a step changes no row's log-odds by more than m, it changes the
Hessian by at most a factor e^m. So for small m a full step of length d ends within about d·m/2 of the optimum.
That bound is the evidence for convergence, and it needs no further pass.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamlin.solvers import lasso
from streamlin.solvers.cholesky import factor
from streamlin.solvers.search import Evaluation, Problem, Search, backtracked, stepped

_SMALL_SWING = 0.5
# Below this length, a step that no longer shrinks is made of rounding errors.
_NOISE = 1e-6
_NEGLIGIBLE = 1e-10
# The caller has removed dependent columns, so the Hessian loses rank only as probabilities reach 0 and 1.
_VANISHED = 1e15
# On separated data the steps grow short in standard errors, yet each still moves some row's log-odds by 1.
_FAINT = (1e-5, 1e-2)
_STRIKES = 3

Remainder = Callable[[np.ndarray, np.ndarray], np.ndarray]


def advance(search: Search, problem: Problem, found: Evaluation, remainder: Remainder | None = None) -> Search:
    """`remainder(point, move)` estimates the part of the gradient after a move that the Hessian does not predict."""
    assert found.hessian is not None
    point, value = search.trial, problem.value(search.trial, found.loss)
    if not search.accepts(value):
        return backtracked(search, value)
    hessian, gradient = found.hessian + np.diag(problem.l2), found.gradient + problem.l2 * point
    factored = None if problem.l1.any() else factor(hessian, _VANISHED)

    def direction_for(gradient: np.ndarray) -> np.ndarray:
        return -factored.solve(gradient) if factored else lasso.minimise(hessian, gradient, point, problem.l1) - point

    def length(move: np.ndarray) -> float:
        return float(np.sqrt(max(move @ hessian @ move, 0)))

    direction = direction_for(gradient)
    decrement, swing = length(direction), problem.swing(direction)
    distance = decrement * min(swing, 2) / 2
    at_floor = search.decrement / 2 < decrement < _NOISE
    arrived = swing < _SMALL_SWING and (distance <= problem.tolerance or at_floor)
    arrived = arrived or (problem.penalised and decrement < _NEGLIGIBLE)
    if remainder is not None and not arrived:
        corrected = direction_for(gradient + remainder(point, direction))
        direction = corrected if length(corrected - direction) < decrement / 2 else direction
    slope = float(gradient @ direction + problem.l1 @ (np.abs(point + direction) - np.abs(point)))
    faint = not problem.penalised and decrement < np.clip(problem.tolerance, *_FAINT)
    search = replace(
        search,
        point=point,
        value=value,
        direction=direction,
        slope=slope,
        decrement=decrement,
        distance=distance,
        strikes=search.strikes + 1 if faint else 0,
    )
    if not arrived:
        return replace(stepped(search, problem), status="running" if search.strikes < _STRIKES else "separated")
    search = replace(search, trial=point + direction, value=value + slope + decrement**2 / 2)
    if problem.penalised:
        return replace(search, status="converged")
    assert factored is not None
    return replace(search, status="separated" if factored.dependent.any() else "converged", hessian=hessian)
