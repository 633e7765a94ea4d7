"""Damped Newton steps, proximal ones under an L1 penalty.

Log loss is self-concordant in this sense: if a step changes no row's log-odds by more than m, it changes the
Hessian by at most a factor e^m. So for small m a full step of length d ends within about d·m/2 of the optimum.
That bound is the evidence for convergence, and it needs no further pass.

A Hessian from a sample proves nothing about the end of its step. But the sample's rows, without their extra weight, are
part of the true Hessian, which bounds the distance of the point where the gradient was taken. That is then the answer.

One far value makes m huge for any step, even when its row has long ceased to matter. On such data the next pass
measures m on the rows that do, and the same bound confirms the step afterwards.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamlin.solvers import lasso
from streamlin.solvers.cholesky import factor
from streamlin.solvers.posterior import VANISHED
from streamlin.solvers.search import Evaluation, Problem, Search, backtracked, stepped

_SMALL_CHANGE = 0.5
# Below this length, a step that no longer shrinks is made of rounding errors.
_NOISE = 1e-6
_NEGLIGIBLE = 1e-10
# On separated data the steps grow short in standard errors, yet each still moves some row's log-odds by 1.
_FAINT = (1e-5, 1e-2)
_END_SIGNS = 3

Remainder = Callable[[np.ndarray, np.ndarray], np.ndarray]


def advance(search: Search, problem: Problem, found: Evaluation, remainder: Remainder | None = None) -> Search:
    """`remainder(point, move)` estimates the part of the gradient after a move that the Hessian does not predict."""
    assert found.hessian is not None
    point = search.trial
    value = problem.value(point, found.loss)
    if not search.accepts(value):
        return backtracked(search, problem, found)
    hessian, gradient = problem.ridge.added_to(found.hessian), found.gradient + problem.ridge.times(point)
    factored = None if problem.l1.any() else factor(hessian, VANISHED)

    def direction_for(gradient: np.ndarray) -> np.ndarray:
        return -factored.solve(gradient) if factored else lasso.minimise(hessian, gradient, point, problem.l1) - point

    def length(move: np.ndarray) -> float:
        return float(np.sqrt(max(move @ hessian @ move, 0)))

    direction = direction_for(gradient)
    decrement, log_odds_change = length(direction), problem.bound_log_odds_change(direction)
    distance = decrement * min(log_odds_change, 2) / 2
    unsolved = lasso.pseudo_gradient(point + direction, gradient + hessian @ direction, problem.l1)
    after_full_step = search.point is not None and search.step == 1
    at_floor = after_full_step and search.decrement / 2 < decrement < _NOISE
    arrived = log_odds_change < _SMALL_CHANGE and (distance <= problem.tolerance or at_floor)
    if is_sampled := found.least_curvature < 1:
        doubt = found.least_curvature**-0.5
        distance = doubt * decrement
        can_prove = problem.penalised and not problem.l1.any()
        arrived = can_prove and doubt * log_odds_change < _SMALL_CHANGE and distance <= problem.tolerance
        if arrived:
            direction = np.zeros_like(direction)
    confirmed = after_full_step and found.log_odds_change is not None and found.log_odds_change < _SMALL_CHANGE
    if confirmed and not arrived and (decrement <= problem.tolerance or at_floor):
        # The answer is this point, because a further step might put a far row on the wrong side unseen.
        arrived, distance, direction = True, decrement, np.zeros_like(direction)
    # While an extreme row is driven towards certainty, steps are this much shorter than the way that is left.
    shortening = np.sqrt(problem.leverage)
    arrived = arrived or (problem.penalised and decrement < _NEGLIGIBLE / shortening)
    if remainder is not None and not arrived:
        corrected = direction_for(gradient + remainder(point, direction))
        direction = corrected if length(corrected - direction) < decrement / 2 else direction
    slope = float(gradient @ direction + problem.l1 @ (np.abs(point + direction) - np.abs(point)))
    may_be_separated = not (problem.penalised or confirmed or is_sampled)
    faint = may_be_separated and decrement < np.clip(problem.tolerance, *_FAINT) / shortening
    search = replace(
        search,
        point=point,
        value=value,
        direction=direction,
        slope=slope,
        decrement=decrement,
        distance=distance,
        end_signs=search.end_signs + 1 if faint else 0,
    )
    if not arrived and search.end_signs < _END_SIGNS:
        return stepped(search, problem)
    if problem.hidden_distance(unsolved):  # Extreme rows have rounded the others' curvature away.
        return replace(search, status="stalled", distance=np.inf)
    if not arrived:
        return replace(stepped(search, problem), status="separated")
    search = replace(search, trial=point + direction, value=value + slope + length(direction) ** 2 / 2)
    if problem.penalised:
        return replace(search, status="converged")
    assert factored is not None
    if factored.dependent.any():  # The coefficients that have lost all curvature are those that grow.
        return replace(search, status="separated", direction=np.where(factored.dependent, point, 0.0))
    return replace(search, status="converged", hessian=hessian)
