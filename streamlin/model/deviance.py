"""How well a model fits its training rows: its deviance, that of the null model, AIC and BIC."""

import math

import numpy as np

from streamlin.model.fitted import Deviance, Fitted


def deviance_figures(fitted: Fitted) -> dict[str, float | None]:
    """Return nothing for a model without a likelihood, and None for a figure that the fit could not tell."""
    is_linear = fitted.design.numeric_target
    found = fitted.deviance or (_from_moments(fitted) if is_linear else _from_objective(fitted))
    if found is None:
        return {}
    aic = bic = None
    if found.parameters is not None and (found.residual > 0 or not is_linear):
        weight = found.weight
        misfit = weight * (math.log(2 * math.pi * found.residual / weight) + 1) if is_linear else found.residual
        aic, bic = misfit + 2 * found.parameters, misfit + math.log(weight) * found.parameters
    return {"deviance": found.residual, "null_deviance": found.null, "aic": aic, "bic": bic}


def _from_moments(fitted: Fitted) -> Deviance | None:
    """The deviance of a linear regression is its residual sum of squares."""
    moments = fitted.moments
    if moments is None or moments.target is None:
        return None
    target, theta = moments.target, fitted.theta[:, 0].copy()
    theta[0] -= target.centre
    residual = target.squares + 2 * theta @ (moments.half @ theta - target.products)
    if fitted.term_fits:
        parameters: float | None = sum(fit.df for fit in fitted.term_fits) + fitted.options.intercept
    else:
        parameters = None if fitted.report.alpha else _count_of_estimates(fitted)
    return Deviance(max(float(residual), 0.0), target.squares, parameters, moments.weight)


def _from_objective(fitted: Fitted) -> Deviance | None:
    """A logistic model from 1.0.0 has its mean loss if it had no penalty, and its total weight if it had no weights."""
    options, report = fitted.options, fitted.report
    if not (options.method.fits_log_loss and report.converged and report.alpha == 0 and report.objective):
        return None
    if options.weight or options.class_weight:
        return None
    null = -2 * report.rows * float(fitted.class_shares @ np.log(fitted.class_shares))
    return Deviance(2 * report.rows * report.objective, null, _count_of_estimates(fitted), report.rows)


def _count_of_estimates(fitted: Fitted) -> float:
    return float(np.count_nonzero(fitted.raw_theta() if fitted.std_error is None else np.isfinite(fitted.std_error)))
