"""Robust and clustered standard errors of a linear regression, which the moments alone cannot give."""

import numpy as np

from streamlin.learners.covariance import with_covariance
from streamlin.learners.job import Job
from streamlin.learners.moments.least_squares import NEEDS_ROWS, NormalEquations
from streamlin.learners.sandwich import Groups, Optimum, sandwich
from streamlin.model.fitted import Fitted
from streamlin.penalty import Penalty
from streamlin.states.derivatives import Coefficients


def with_sandwich(fitted: Fitted, job: Job, groups: Groups | None) -> Fitted:
    """Read the rows again, if that is all that the model's errors lack."""
    moments = fitted.moments
    if moments is None or moments.target is None or fitted.report.no_inference != NEEDS_ROWS:
        return fitted
    equations = NormalEquations.of(moments, fitted.options, penalised=False)
    minimum = equations.solve(Penalty(0.0))
    assert minimum.factored is not None
    # The bound is Cauchy and Schwarz's. Where the fit is all but perfect, rounding may outweigh its residuals.
    rounding = 1e-9 * equations.squares + moments.weight * (1e-14 * moments.target.centre) ** 2
    error, parametrization = equations.squared_error(minimum.coefficients), equations.parametrization
    optimum = Optimum(
        at=Coefficients(fitted.layout, fitted.centre, fitted.theta),
        parametrization=parametrization,
        root=minimum.factored.root,
        weight=moments.weight,
        bounds=np.sqrt(error + rounding) * np.sqrt(moments.squares),
        dispersion=error / moments.weight,
    )
    fitted, root = sandwich(fitted, optimum, job, groups)
    return fitted if root is None else with_covariance(fitted, parametrization, root)
