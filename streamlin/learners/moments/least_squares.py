"""Least squares from the moments: min mean ½‖Wᵀx − y‖² + penalty, for a one-hot or a numeric y."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from streamlin.errors import DataError
from streamlin.learners.alpha_path import Path, alphas_below, best_of
from streamlin.learners.parametrization import Frame
from streamlin.options import FitOptions
from streamlin.solvers import lasso
from streamlin.solvers.cholesky import Factor, factor
from streamlin.states.moments import Moments

FOLDS = 5
_CANDIDATES = 30


@dataclass(frozen=True)
class Solution:
    coefficients: np.ndarray
    factored: Factor | None  # under L1 there is none


class NormalEquations:
    """XᵀX, XᵀY and tr YᵀY for a frame's columns. With an intercept, a numeric y is taken about its centre."""

    def __init__(self, moments: Moments, frame: Frame, target_centre: float | None = None) -> None:
        """`target_centre` is that of other rows, whose coefficients are to be tried on these."""
        self.frame, self.weight, self.target_centre = frame, moments.weight, 0.0
        if moments.target is None:
            products, self.squares = moments.class_sums, moments.weight
        else:
            if frame.through is None:
                self.target_centre = moments.target.centre if target_centre is None else target_centre
            target = moments.target.about(self.target_centre, moments.sums)
            products, self.squares = target.products[:, None], target.squares
        self.gram, self.right = frame.gram(moments.gram()), frame.pull(products)

    @classmethod
    def of(cls, moments: Moments, options: FitOptions, penalised: bool) -> "NormalEquations":
        return cls(moments, Frame.of(moments.layout, moments.centre, moments.sums, moments.squares, options, penalised))

    def solve(self, alpha: float, l1_ratio: float, start: np.ndarray | None = None) -> Solution:
        strength, sizes = self.weight * alpha, self.frame.sizes
        matrix = self.gram.copy()
        matrix[np.diag_indices(len(matrix))] += strength * (1 - l1_ratio) * sizes**2
        if not strength * l1_ratio:
            factored = factor(matrix)
            return Solution(factored.solve(self.right), factored)
        start = np.zeros_like(self.right) if start is None else start
        columns = zip((matrix @ start - self.right).T, start.T, strict=True)
        solved = [lasso.minimise(matrix, gradient, first, strength * l1_ratio * sizes) for gradient, first in columns]
        return Solution(np.column_stack(solved), None)

    def squared_error(self, coefficients: np.ndarray) -> float:
        return max(self.squares + float((coefficients * (self.gram @ coefficients - 2 * self.right)).sum()), 0.0)

    def objective(self, coefficients: np.ndarray, alpha: float, l1_ratio: float) -> float:
        measured = coefficients * self.frame.sizes[:, None]
        penalty = l1_ratio * np.abs(measured).sum() + (1 - l1_ratio) * (measured**2).sum() / 2
        return self.squared_error(coefficients) / (2 * self.weight) + float(alpha * penalty)

    def theta(self, coefficients: np.ndarray) -> np.ndarray:
        theta = self.frame.theta(coefficients)
        theta[0] += self.target_centre
        return theta[:, 1:] - theta[:, :1] if theta.shape[1] == 2 else theta

    def path(self, alphas: Sequence[float], l1_ratio: float) -> list[np.ndarray]:
        solved: list[np.ndarray] = []
        for alpha in alphas:
            solved.append(self.solve(alpha, l1_ratio, solved[-1] if solved else None).coefficients)
        return solved

    def null_gradient(self) -> np.ndarray:
        """Of the mean loss, where only the intercept is fitted."""
        fitted = 0 if self.frame.through is not None else np.outer(self.gram[0], self.right[0] / self.weight)
        return (fitted - self.right) / self.weight


def cross_validate(folds: Sequence[Moments], whole: Moments, options: FitOptions) -> tuple[float, Path]:
    """The best alpha, and the path. Each fold is scored by a fit that took even its scales from the others."""
    folds = [fold for fold in folds if fold.weight]
    if len(folds) < 2:
        raise DataError("There are too few rows to choose --alpha by cross-validation. Give a number.")
    equations = NormalEquations.of(whole, options, penalised=True)
    frame = equations.frame
    # A ridge shrinks by the same factor whatever the units of y, so its path follows the features alone.
    gradient = equations.null_gradient() if options.l1_ratio else frame.spread[frame.free, None]
    alphas = alphas_below(gradient, frame, options.l1_ratio, whole.weight, _CANDIDATES)
    errors = np.zeros(len(alphas))
    for held in folds:
        rest = reduce(Moments.merge, [fold for fold in folds if fold is not held]).settled()
        training = NormalEquations.of(rest.about(rest.centre, whole.layout), options, penalised=True)
        testing = NormalEquations(held.about(rest.centre, whole.layout), training.frame, training.target_centre)
        errors += [testing.squared_error(solved) for solved in training.path(alphas, options.l1_ratio)]
    thetas = map(equations.theta, equations.path(alphas, options.l1_ratio))
    return best_of(alphas, errors / (2 * whole.weight), thetas)
