"""Least squares from the moments: min mean ½‖Wᵀx − y‖² + penalty, for a one-hot or a numeric y."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from streamlin.errors import DataError
from streamlin.learners.alpha_path import LEAST_SQUARES_CANDIDATES, Path, alphas_below, best_of
from streamlin.learners.moments.solution import Solution
from streamlin.learners.parametrization import Parametrization
from streamlin.learners.term_fits import band_of, term_fits_under_one_alpha
from streamlin.model.inference import penalty_biases
from streamlin.options import FitOptions
from streamlin.penalty import Penalty
from streamlin.solvers import lasso
from streamlin.solvers.cholesky import Factor, factor
from streamlin.states.moments import Moments

NEEDS_ROWS = (
    "Robust and clustered ones take a second pass over all the rows, which a merge, a Trainer, --init, --half-life and "
    "--passes 1 do not allow. Fit all the rows at once, or give --std-errors model."
)


@dataclass(frozen=True)
class Minimum:
    coefficients: np.ndarray
    factored: Factor | None  # under L1 there is none


class NormalEquations:
    """XᵀX, XᵀY and tr YᵀY for a parametrization's columns. With an intercept, a numeric y is taken about its centre."""

    def __init__(self, moments: Moments, parametrization: Parametrization, target_centre: float | None = None) -> None:
        """`target_centre` is that of other rows, whose coefficients are to be tried on these."""
        self.parametrization = parametrization
        self.weight = moments.weight
        self.target_centre = 0.0
        if moments.target is None:
            products, self.squares = moments.class_sums, moments.weight
        else:
            if parametrization.intercept_row is None:
                self.target_centre = moments.target.centre if target_centre is None else target_centre
            target = moments.target.about(self.target_centre, moments.sums)
            products, self.squares = target.products[:, None], target.squares
        self.gram = parametrization.gram(moments.gram())
        self.right = parametrization.free_sums(products)

    @classmethod
    def of(cls, moments: Moments, options: FitOptions, penalised: bool) -> "NormalEquations":
        return cls(moments, Parametrization.of(moments, options, penalised))

    def solve(self, penalty: Penalty, start: np.ndarray | None = None) -> Minimum:
        strength, sizes = self.weight * penalty.alpha, self.parametrization.sizes
        matrix = self.gram.copy()
        matrix[np.diag_indices(len(matrix))] += strength * (1 - penalty.l1_ratio) * sizes**2
        if not strength * penalty.l1_ratio:
            factored = factor(matrix)
            return Minimum(factored.solve(self.right), factored)
        start = np.zeros_like(self.right) if start is None else start
        columns = zip((matrix @ start - self.right).T, start.T, strict=True)
        solved = [
            lasso.minimise(matrix, gradient, first, strength * penalty.l1_ratio * sizes) for gradient, first in columns
        ]
        return Minimum(np.column_stack(solved), None)

    def squared_error(self, coefficients: np.ndarray) -> float:
        return max(self.squares + float((coefficients * (self.gram @ coefficients - 2 * self.right)).sum()), 0.0)

    def objective(self, coefficients: np.ndarray, penalty: Penalty) -> float:
        measured = coefficients * self.parametrization.sizes[:, None]
        cost = penalty.l1 * np.abs(measured).sum() + penalty.l2 * (measured**2).sum() / 2
        return self.squared_error(coefficients) / (2 * self.weight) + float(cost)

    def theta(self, coefficients: np.ndarray) -> np.ndarray:
        return _theta(self.parametrization, coefficients, self.target_centre)

    def path(self, alphas: Sequence[float], l1_ratio: float) -> list[np.ndarray]:
        solved: list[np.ndarray] = []
        for alpha in alphas:
            solved.append(self.solve(Penalty(alpha, l1_ratio), solved[-1] if solved else None).coefficients)
        return solved

    def null_gradient(self) -> np.ndarray:
        """Return the gradient of the mean loss where only the intercept is fitted."""
        fitted = (
            0 if self.parametrization.intercept_row is not None else np.outer(self.gram[0], self.right[0] / self.weight)
        )
        return (fitted - self.right) / self.weight


def _theta(parametrization: Parametrization, coefficients: np.ndarray, target_centre: float) -> np.ndarray:
    theta = parametrization.theta(coefficients)
    theta[0] += target_centre
    return theta[:, 1:] - theta[:, :1] if theta.shape[1] == 2 else theta


def solve(moments: Moments, options: FitOptions, folds: Sequence[Moments]) -> Solution:
    if options.penalty.is_per_term:
        return _solve_per_term(moments, options)
    path: Path = ()
    if options.penalty.by_validation:
        alpha, path = cross_validate(folds, moments, options)
        penalty = Penalty(alpha, options.l1_ratio)
    else:
        penalty = options.penalty.at(moments.weight)
    equations = NormalEquations.of(moments, options, penalised=penalty.alpha > 0)
    minimum = equations.solve(penalty)
    warnings = equations.parametrization.warnings(minimum.factored)
    if moments.target is None:
        warnings += equations.parametrization.leak_warnings(moments.squares, moments.class_sums)
    errors, why_none = _std_errors(moments, equations, minimum, penalty, options)
    return Solution(
        theta=equations.theta(minimum.coefficients),
        spread=equations.parametrization.spread,
        model_fields=errors | _by_term(moments, equations, minimum, penalty),
        report_fields={
            "alpha": penalty.alpha,
            "l1_ratio": penalty.l1_ratio,
            "objective": equations.objective(minimum.coefficients, penalty),
            "path": path,
            "warnings": tuple(warnings),
            "no_inference": why_none,
        },
    )


def _solve_per_term(moments: Moments, options: FitOptions) -> Solution:
    from streamlin.learners.moments.per_term import regress_per_term

    fit = regress_per_term(moments, options)
    parametrization = fit.parametrization
    warnings = parametrization.warnings()
    model_fields: dict[str, Any] = {"term_fits": fit.term_fits}
    target_centre, why_none = 0.0, penalty_biases(options)
    if moments.target is None:
        warnings += parametrization.leak_warnings(moments.squares, moments.class_sums)
    else:
        model_fields["band"] = _band(moments, fit.residual_variance * fit.covariance)
        target_centre = moments.target.centre if options.intercept else 0.0
    return Solution(
        theta=_theta(parametrization, fit.coefficients, target_centre),
        spread=parametrization.spread,
        model_fields=model_fields,
        report_fields={"objective": fit.objective, "warnings": tuple(warnings), "no_inference": why_none},
    )


def _band(moments: Moments, covariance: np.ndarray) -> np.ndarray:
    return band_of(moments.layout, moments.sums / moments.weight, covariance)[:, None]


def _by_term(moments: Moments, equations: NormalEquations, minimum: Minimum, penalty: Penalty) -> dict[str, Any]:
    """Return the model's fields about its terms. A lasso's degrees of freedom are its non-zero coefficients."""
    parametrization, factored = equations.parametrization, minimum.factored
    responses = max(len(moments.layout.classes) - 1, 1)
    freedoms = np.zeros(moments.layout.width)
    if factored is None:
        freedoms[parametrization.free] = np.minimum(np.count_nonzero(minimum.coefficients, axis=1), responses)
    else:
        variances = np.einsum("ij,ij->j", factored.root, factored.root)
        shrunk = moments.weight * penalty.l2 * parametrization.sizes**2 * variances
        freedoms[parametrization.free] = responses * np.where(factored.dependent, 0, 1 - shrunk)
    fields: dict[str, Any] = {"term_fits": term_fits_under_one_alpha(moments.layout, freedoms, penalty.alpha)}
    left = moments.weight - freedoms.sum()
    if factored is not None and moments.target is not None and moments.layout.keys and left > 0:
        root = np.zeros((len(factored.root), moments.layout.width))
        root[:, parametrization.free] = factored.root
        fields["band"] = _band(moments, equations.squared_error(minimum.coefficients) / left * (root.T @ root))
    return fields


def _std_errors(
    moments: Moments, equations: NormalEquations, minimum: Minimum, penalty: Penalty, options: FitOptions
) -> tuple[dict[str, Any], str | None]:
    """Return the model's fields for its standard errors, or the reason why it has none."""
    if moments.target is None:
        reason = "Class indicators do not have the constant variance that they assume; use --model logistic --alpha 0."
        return {}, reason
    if penalty.alpha or minimum.factored is None:
        return {}, penalty_biases(options)
    freedom = moments.weight - np.count_nonzero(~minimum.factored.dependent)
    if freedom <= 0:
        return {}, "There are no more rows than coefficients."
    if options.error_kind != "model":
        return {}, NEEDS_ROWS
    deviation = np.sqrt(equations.squared_error(minimum.coefficients) / freedom)
    errors = deviation * equations.parametrization.std_error(minimum.factored.root, moments.centre)
    return {"std_error": errors[:, None], "degrees_of_freedom": float(freedom)}, None


def cross_validate(folds: Sequence[Moments], whole: Moments, options: FitOptions) -> tuple[float, Path]:
    """Return the best alpha and the path. Each fold is scored by a fit that took even its scales from the others."""
    folds = [fold for fold in folds if fold.weight]
    if len(folds) < 2:
        raise DataError("There are too few rows to choose --alpha by cross-validation. Give a number.")
    equations = NormalEquations.of(whole, options, penalised=True)
    parametrization = equations.parametrization
    # A ridge shrinks by the same factor whatever the units of y, so its path follows the features alone.
    gradient = equations.null_gradient() if options.l1_ratio else parametrization.spread[parametrization.free, None]
    alphas = alphas_below(gradient, parametrization, options.l1_ratio, whole.weight, LEAST_SQUARES_CANDIDATES)
    errors = np.zeros(len(alphas))
    for held in folds:
        rest = reduce(Moments.merge, [fold for fold in folds if fold is not held]).settled()
        training = NormalEquations.of(rest.about(rest.centre, whole.layout), options, penalised=True)
        testing = NormalEquations(
            held.about(rest.centre, whole.layout), training.parametrization, training.target_centre
        )
        errors += [testing.squared_error(solved) for solved in training.path(alphas, options.l1_ratio)]
    thetas = map(equations.theta, equations.path(alphas, options.l1_ratio))
    return best_of(alphas, errors / (2 * whole.weight), thetas)
