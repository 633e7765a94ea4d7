"""A penalty for each term, chosen from the moments by the marginal likelihood of a regression on the features.

The prior variances are in units of the residual variance, so the units of the target do not matter.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamlin.learners.parametrization import Parametrization, chosen_references
from streamlin.learners.priors import priors_of
from streamlin.learners.term_fits import term_fits_under_priors
from streamlin.model.fitted import TermFit
from streamlin.options import FitOptions
from streamlin.solvers.cholesky import factor
from streamlin.solvers.marginal_likelihood import FIRST_VARIANCE, Prior, add_penalty, updated_variances
from streamlin.states.moments import Moments

# An update costs the cube of the width, so a wide model stops once it foresees a gain of half a unit of log likelihood.
_NARROW = 300
_LIMITS = {True: (1e-5, 500), False: (0.5, 20)}


@dataclass(frozen=True)
class PenalisedRegression:
    """Its arrays have a row for every coordinate: a knot without rows still gets a value from its neighbours."""

    parametrization: Parametrization
    priors: list[Prior]
    variances: np.ndarray
    coefficients: np.ndarray
    covariance: np.ndarray  # of one output, in units of the residual variance
    residual_variance: float
    objective: float
    term_fits: tuple[TermFit, ...]

    def penalty(self) -> np.ndarray:
        """Return the matrix that the penalty adds to XᵀX."""
        matrix = np.zeros_like(self.covariance)
        add_penalty(matrix, self.priors, self.variances)
        return matrix


def regress_per_term(moments: Moments, options: FitOptions) -> PenalisedRegression:
    """Regress the class indicators, or the numeric target about its centre if there is an intercept."""
    parametrization = _all_free(moments, options)
    gram, right, squares = _normal_equations(moments, parametrization)
    # The indicators of K classes add up to 1, so they amount to K − 1 responses.
    responses = max(len(moments.layout.classes) - 1, 1)
    priors = priors_of(moments.layout, moments.sums / moments.weight, parametrization.spread, options.standardize)
    variances = np.full(len(priors), FIRST_VARIANCE)
    tolerance, most_updates = _LIMITS[len(gram) <= _NARROW]
    for update in range(most_updates + 1):
        matrix = gram.copy()
        add_penalty(matrix, priors, variances)
        factored = factor(matrix, np.inf)
        coefficients, covariance = factored.solve(right), factored.root.T @ factored.root
        error = max(squares + float(np.vdot(coefficients, gram @ coefficients - 2 * right)), 1e-15 * squares, 1e-300)
        freedoms = responses * np.array(
            [p.degrees_of_freedom(covariance, v) for p, v in zip(priors, variances, strict=True)]
        )
        penalties = np.array([prior.square(coefficients) for prior in priors])
        left = responses * (moments.weight - options.intercept) - freedoms.sum()
        residual_variance = error / max(left, 1.0)
        proposed, gain = updated_variances(priors, variances, penalties / residual_variance, freedoms)
        if gain < tolerance or update == most_updates:
            break
        variances = proposed
    held = chosen_references(moments.layout)
    covariance[held, held] = 0
    return PenalisedRegression(
        parametrization=parametrization,
        priors=priors,
        variances=variances,
        coefficients=coefficients,
        covariance=covariance,
        residual_variance=residual_variance,
        objective=float(error + penalties @ (1 / variances)) / (2 * moments.weight),
        term_fits=term_fits_under_priors(priors, variances, freedoms, moments.weight),
    )


def _all_free(moments: Moments, options: FitOptions) -> Parametrization:
    layout, usual = moments.layout, Parametrization.of(moments, options, penalised=True)
    centres = np.zeros(layout.width)
    centres[1 : 1 + layout.dense] = moments.centre
    return replace(
        usual,
        free=np.arange(layout.width),
        sizes=np.ones(layout.width),
        intercept_row=None if options.intercept else centres,
        constants=usual.constants[usual.constants <= layout.dense],
    )


def _normal_equations(moments: Moments, parametrization: Parametrization) -> tuple[np.ndarray, np.ndarray, float]:
    """Return XᵀX, XᵀY and tr YᵀY. A coordinate that must stay 0 has the equation β = 0."""
    has_intercept = parametrization.intercept_row is None
    if moments.target is None:
        products, squares = moments.class_sums, moments.weight
    else:
        target = moments.target if has_intercept else moments.target.about(0.0, moments.sums)
        products, squares = target.products[:, None], target.squares
    gram, right = parametrization.gram(moments.gram()), parametrization.free_sums(products)
    held = chosen_references(moments.layout)
    gram[held], gram[:, held], right[held] = 0, 0, 0
    if not has_intercept:
        gram[0], gram[:, 0], right[0] = 0, 0, 0
        gram[0, 0] = 1
    return gram, right, squares
