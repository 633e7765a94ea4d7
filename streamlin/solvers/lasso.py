"""A quadratic with an L1 penalty, solved exactly: coordinate descent finds the signs, linear algebra the rest."""

import numpy as np

_MOST_ROUNDS = 2000
# Keeps a singular active set solvable. It pulls towards the current point, so it adds no bias.
_PROXIMAL = 1e-10
_ROUNDING = 1e-14


def pseudo_gradient(point: np.ndarray, gradient: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """Return the subgradient nearest to zero, which vanishes at the optimum and only there."""
    return np.where(point != 0, gradient + l1 * np.sign(point), np.sign(gradient) * np.maximum(abs(gradient) - l1, 0))


def minimise(hessian: np.ndarray, gradient: np.ndarray, start: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """Return the x that minimises gradientᵀd + ½ dᵀ hessian d + Σ l1 |x|, where d = x − start."""
    scale = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1))
    hessian, gradient, start, l1 = (hessian / scale / scale[:, None], gradient / scale, start * scale, l1 / scale)
    point = start.copy()
    for _ in range(_MOST_ROUNDS):
        slope = gradient + hessian @ (point - start)
        noise = _ROUNDING * (np.abs(gradient).max(initial=0) + np.abs(point).sum())
        violation = np.abs(pseudo_gradient(point, slope, l1))
        if not (violation > noise).any():
            break
        before = point.copy()
        _sweep(hessian, slope, point, l1, np.argsort(-violation)[: np.count_nonzero(violation > noise)])
        for _ in range(len(point)):
            if _step_on_face(hessian, slope, point, l1):
                break
        if np.abs(point - before).max() <= noise:
            break
    return point / scale


def _sweep(hessian: np.ndarray, slope: np.ndarray, point: np.ndarray, l1: np.ndarray, order: np.ndarray) -> None:
    for index in order.tolist():
        free = point[index] - slope[index]
        change = np.sign(free) * max(abs(free) - l1[index], 0.0) - point[index]
        if change:
            point[index] += change
            slope += change * hessian[index]


def _step_on_face(hessian: np.ndarray, slope: np.ndarray, point: np.ndarray, l1: np.ndarray) -> bool:
    """Move towards the optimum with the present signs. True if it was reached, False if a sign was in the way."""
    active = np.flatnonzero((point != 0) | (l1 == 0))
    block, values, costs = hessian[np.ix_(active, active)], point[active], l1[active]
    pull = slope[active] + costs * np.sign(values)
    direction = -np.linalg.solve(block + _PROXIMAL * np.eye(len(active)), pull)
    crossing = (costs > 0) & (values * (values + direction) < 0)
    reached = np.full(len(active), np.inf)
    reached[crossing] = -values[crossing] / direction[crossing]
    # The first crossing is sure to descend. A longer step that zeroes several at once often does better.
    first = min(reached.min(initial=1.0), 1.0)
    moves = [np.where(reached <= step, -values, step * direction) for step in (first, 1, 0.3, 0.1) if step >= first]
    move = min(moves, key=lambda move: move @ (pull + block @ move / 2))
    point[active] += move
    slope += move @ hessian[active]
    return not crossing.any()
