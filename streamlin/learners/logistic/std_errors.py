"""The standard errors of an unpenalised logistic fit: from the model's own Hessian, or from the sandwich."""

from dataclasses import replace

import numpy as np

from streamlin.learners.covariance import with_covariance
from streamlin.learners.job import Job
from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.learners.logistic.minimiser import FitProgress
from streamlin.learners.logistic.separation import limit_of
from streamlin.learners.sandwich import Groups, Optimum, sandwich
from streamlin.model.fitted import Fitted
from streamlin.model.inference import penalty_biases
from streamlin.solvers.cholesky import factor
from streamlin.solvers.optimisers import OPTIMISERS

# How far the gradient of a column with far values may exceed the size that its curvature suggests.
_HEADROOM = 4096.0
_CLASS_WEIGHTS_AS_COUNTS = (
    "--std-errors model counts the weights of --class-weight as rows, so its errors are too small. Leave it out."
)


def with_std_errors(
    fitted: Fitted, progress: FitProgress, likelihood: Likelihood, job: Job, groups: Groups | None
) -> Fitted:
    """Return the model with its errors, or with the reason why it has none. The sandwich takes one more pass."""
    (search,) = progress.searches
    if likelihood.penalised:
        return fitted.without_errors(penalty_biases(job.options))
    # Each kind of error is given by rows R, for which RᵀR is the covariance of the free coefficients.
    if search.hessian is not None and fitted.report.converged:
        hessian, unbounded = search.hessian / likelihood.scale, None
        root: np.ndarray | None = factor(hessian, np.inf).root
    elif limit := limit_of(search, likelihood):
        hessian, root, unbounded = limit
    else:
        return fitted.without_errors(_why_no_inference(progress.solver))
    assert root is not None
    if job.options.error_kind != "model":
        free = likelihood.parametrization.free
        optimum = Optimum(
            at=likelihood.coefficients(search.answer()),
            parametrization=likelihood.parametrization,
            root=root,
            weight=likelihood.summary.weight,
            bounds=_gradient_bounds(likelihood, hessian),
            unbounded=unbounded is not None and unbounded[free, : likelihood.basis.shape[1]].T.ravel(),
        )
        fitted, root = sandwich(fitted, optimum, job, groups)
    elif job.options.class_weight:
        warnings = (*fitted.report.warnings, _CLASS_WEIGHTS_AS_COUNTS)
        fitted = replace(fitted, report=replace(fitted.report, warnings=warnings))
    return fitted if root is None else with_covariance(fitted, likelihood.parametrization, root, unbounded)


def _why_no_inference(solver: str) -> str:
    if OPTIMISERS[solver].uses_hessian:
        return "The fit did not converge."
    return "They need the Hessian; fit with --solver newton."


def _gradient_bounds(likelihood: Likelihood, hessian: np.ndarray) -> np.ndarray:
    """No residual exceeds 1. A far value would make that bound uselessly wide, if the model is certain of its row."""
    summary, free = likelihood.summary, likelihood.parametrization.free
    curvatures = np.full(summary.layout.width, np.inf)
    curvatures[free] = hessian.diagonal().reshape(-1, len(free)).sum(axis=0)
    sizes = np.sqrt(summary.squares)
    nearer = np.minimum(sizes, _HEADROOM * np.sqrt(curvatures))
    return np.sqrt(summary.weight) * np.where(likelihood.extremes.far, nearer, sizes)
