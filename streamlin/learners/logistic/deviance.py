"""The deviance of an exact logistic fit, and that of the model with only an intercept."""

from dataclasses import replace
from functools import partial

import numpy as np

from streamlin.encoding.encoder import Encoder
from streamlin.learners.job import Job
from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.learners.logistic.minimiser import Minimiser
from streamlin.model.fitted import Deviance, Fitted
from streamlin.solvers.search import Search
from streamlin.states.offsets import OffsetHistogram


def with_deviance(fitted: Fitted, minimiser: Minimiser, search: Search, job: Job) -> Fitted:
    """A search that was cut short has not evaluated its answer, so it gives none."""
    likelihood = minimiser.likelihood
    if search.point is None or (search.status in ("running", "stalled") and not fitted.report.converged):
        return fitted
    point = search.trial if search.status == "converged" else search.point
    problem = minimiser.problem(0, search)
    loss = max(search.value - problem.value(point, 0.0), 0.0) / likelihood.scale
    null_loss = _null_loss(likelihood, job, fitted.report.passes)
    if not problem.penalised:
        parameters: float | None = float(len(point))
    elif fitted.term_fits:
        parameters = sum(fit.df for fit in fitted.term_fits) + job.options.intercept * likelihood.basis.shape[1]
    else:
        # Non-zero coefficients count a lasso's degrees of freedom. A ridge's take the curvature.
        parameters = float(np.count_nonzero(point)) if job.options.l1_ratio == 1 else None
    null = None if null_loss is None else 2 * null_loss
    return replace(fitted, deviance=Deviance(2 * loss, null, parameters, likelihood.summary.weight))


def _null_loss(likelihood: Likelihood, job: Job, passes: int) -> float | None:
    """With offsets it takes a scan of those and the labels, and of the features only if their nulls drop rows."""
    if job.design.offset is None:
        return float(-likelihood.summary.class_sums[0] @ np.log(likelihood.shares))
    if job.options.passes is not None and passes >= job.options.passes:
        return None
    design = job.design if job.design.nulls == "drop" else replace(job.design, terms=(), hash_bits=0)
    encoder = replace(Encoder.for_training(design), class_weights=job.encoder.class_weights)
    start = partial(OffsetHistogram.empty, likelihood.layout.classes[1], likelihood.typical_offset)
    return job.checkpoint.once(
        "null loss", lambda: float(job.scan("Summing offsets", start, encoder).state.least_loss())
    )
