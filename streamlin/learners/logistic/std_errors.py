"""The standard errors of an unpenalised logistic fit: from the model's own Hessian, or from the sandwich."""

from dataclasses import replace
from functools import partial

import numpy as np

from streamlin.errors import DataError
from streamlin.learners.job import Job
from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.learners.logistic.minimiser import FitProgress
from streamlin.model.fitted import Fitted
from streamlin.solvers.cholesky import factor
from streamlin.solvers.optimisers import OPTIMISERS
from streamlin.states.derivatives import ScoreProducts


def with_std_errors(fitted: Fitted, progress: FitProgress, likelihood: Likelihood, job: Job) -> Fitted:
    """Return the model with its errors, or with the reason why it has none. The sandwich takes one more pass."""
    (search,) = progress.searches
    report = fitted.report
    if search.hessian is None or not report.converged:
        return _without(fitted, _why_no_inference(likelihood.penalised, progress.solver))
    # Each kind of error is given by rows R, for which RᵀR is the covariance of the free coefficients.
    root = factor(search.hessian / likelihood.scale, np.inf).root
    if likelihood.error_kind == "robust":
        if job.options.passes is not None and report.passes >= job.options.passes:
            return _without(fitted, "Under --class-weight they take one more pass; raise --passes.")
        report = replace(report, passes=report.passes + 1)
        root = _sandwich_root(root, _score_products(progress, likelihood, job, report.passes))
    report = replace(report, std_errors=likelihood.error_kind)
    return replace(fitted, report=report, std_error=likelihood.std_error(root))


def _without(fitted: Fitted, reason: str) -> Fitted:
    return replace(fitted, report=replace(fitted.report, no_inference=reason))


def _why_no_inference(penalised: bool, solver: str) -> str:
    if penalised:
        return "A penalty biases the coefficients; fit with --alpha 0."
    if OPTIMISERS[solver].uses_hessian:
        return "The fit did not converge."
    return "They need the Hessian; fit with --solver newton."


def _score_products(progress: FitProgress, likelihood: Likelihood, job: Job, number: int) -> np.ndarray:
    """Return Σ ssᵀ over independent units, which are the rows, for the gradient s of a unit's loss at the optimum."""
    start = partial(ScoreProducts.empty, likelihood.coefficients(progress.searches[0].answer()))
    encoder = replace(job.encoder, layout=likelihood.layout)
    scanned = job.checkpoint.once("score products", lambda: job.scan(f"Pass {number}", start, encoder))
    if scanned.tally != progress.tally:
        raise DataError("The data changed between passes. Fit a copy that stays as it is.")
    return likelihood.matrix(scanned.state.half_grams)


def _sandwich_root(root: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Return a root of H⁻¹ products H⁻¹, from one of H⁻¹. Whitened by that, the products are well conditioned."""
    variances, axes = np.linalg.eigh(root @ products @ root.T)
    return (axes * np.sqrt(np.maximum(variances, 0))).T @ root
