"""LDA, least squares and linear regression: one scan for the moments, then a solve."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from streamlin.design.design import Design
from streamlin.encoding.tally import Tally
from streamlin.learners.job import Job, check_trainable
from streamlin.learners.moments.discriminant import solve_discriminant
from streamlin.learners.moments.least_squares import FOLDS, NormalEquations, cross_validate
from streamlin.learners.planning import plan_fit
from streamlin.model.fitted import Fitted, Report
from streamlin.options import FitOptions
from streamlin.states.base import Folds, started
from streamlin.states.moments import WAY_OUT, Moments


def moments_start(job: Job) -> Callable[[], Moments]:
    """What makes an empty state for this job, once the memory for it is reserved."""
    plan = plan_fit(job.options, job.encoder.layout, job.source.rows, 0, job.needs(), job.runner.budget)
    job.runner.budget.reserve(plan.needs, WAY_OUT)
    return partial(Moments.empty, job.encoder.layout, plan.side_limit)


def fit(job: Job) -> Fitted:
    validating = job.options.alpha == "auto"
    start = partial(started, Folds, [moments_start(job)] * FOLDS) if validating else moments_start(job)
    encoder = replace(job.encoder, folds=FOLDS * validating)
    scanned = job.checkpoint.once("moments", lambda: job.scan("Pass 1", start, encoder))
    folds = scanned.state.parts if validating else [scanned.state]
    return solve(reduce(Moments.merge, folds), scanned.tally, job.design, job.options, job.source.name, folds)


def solve(
    moments: Moments, tally: Tally, design: Design, options: FitOptions, name: str, folds: Sequence[Moments] = ()
) -> Fitted:
    """`name` is the data's. Only `--alpha auto` needs the folds."""
    check_trainable(name, design, tally, moments.layout.classes)
    moments = moments.settled()
    report = Report(solver="direct", rows=tally.used, skipped_rows=tally.skipped, held_out_rows=tally.other_side)
    parts = (
        _lda(moments, options, report) if options.model == "lda" else _least_squares(moments, folds, options, report)
    )
    shares = moments.class_sums[0] / moments.weight
    return Fitted(
        design=design, layout=moments.layout, options=options, centre=moments.centre, class_shares=shares,
        moments=moments, target_mean=moments.target.centre if moments.target else 0.0, **parts,
    )  # fmt: skip


def _lda(moments: Moments, options: FitOptions, report: Report) -> dict[str, Any]:
    parts = dict(vars(solve_discriminant(moments, options)))
    reason = "LDA estimates class means, not coefficients; use --model logistic --alpha 0."
    shrinkage, warnings = parts.pop("shrinkage"), tuple(parts.pop("warnings"))
    return {**parts, "report": replace(report, shrinkage=shrinkage, warnings=warnings, no_inference=reason)}


def _least_squares(moments: Moments, folds: Sequence[Moments], options: FitOptions, report: Report) -> dict[str, Any]:
    alpha, path = cross_validate(folds, moments, options) if options.alpha == "auto" else (options.alpha or 0.0, ())
    equations = NormalEquations.of(moments, options, penalised=alpha > 0)
    solution, frame = equations.solve(alpha, options.l1_ratio), equations.frame
    parts: dict[str, Any] = {"theta": equations.theta(solution.coefficients), "spread": frame.spread}
    reason, warnings = None, frame.warnings(solution.factored)
    if options.model != "linear":
        warnings += frame.leak_warnings(moments.squares, moments.class_sums)
        reason = "Class indicators do not have the constant variance that they assume; use --model logistic --alpha 0."
    elif alpha or solution.factored is None:
        reason = "A penalty biases the coefficients; fit with --alpha 0."
    elif (freedom := moments.weight - np.count_nonzero(~solution.factored.dependent)) <= 0:
        reason = "There are no more rows than coefficients."
    else:
        deviation = np.sqrt(equations.squared_error(solution.coefficients) / freedom)
        parts["std_error"] = deviation * frame.std_error(solution.factored.root, moments.centre)[:, None]
        parts["degrees_of_freedom"] = float(freedom)
    parts["report"] = replace(
        report,
        alpha=alpha,
        l1_ratio=options.l1_ratio,
        objective=equations.objective(solution.coefficients, alpha, options.l1_ratio),
        path=path,
        warnings=tuple(warnings),
        no_inference=reason,
    )
    return parts
