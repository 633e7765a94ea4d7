"""A one-pass fit: one scan for the moments, which the method's own module then solves."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from importlib import import_module
from typing import Any

from streamlin.design.design import Design
from streamlin.encoding.tally import Tally, undefined_warnings
from streamlin.errors import DataError
from streamlin.learners.alpha_path import FOLDS
from streamlin.learners.job import Job, check_trainable
from streamlin.learners.moments.solution import Solution
from streamlin.learners.planning import plan_fit
from streamlin.model.fitted import Fitted, Report
from streamlin.options import FitOptions
from streamlin.states.base import Folds, started
from streamlin.states.fading import Fading, aged, remembered_classes, with_classes
from streamlin.states.moments import Moments
from streamlin.wording import listed


def moments_start(job: Job) -> Callable[[], Moments]:
    """Reserve the memory for this job's moments, and return the function that makes empty ones."""
    plan = plan_fit(job.options, job.encoder.layout, job.source.rows, 0, job.needs(), job.runner.budget)
    job.runner.budget.reserve(plan.needs)
    return partial(Moments.empty, job.encoder.layout, plan.side_limit)


def fit(job: Job) -> Fitted:
    if not _needs_sandwich(job):
        return _fit_in_one_pass(job)
    from streamlin.learners.moments.std_errors import with_sandwich
    from streamlin.learners.sandwich import find_groups

    job = job.repeatable()
    groups = find_groups(job, job.encoder.layout)
    return with_sandwich(_fit_in_one_pass(job), job, groups)


def _needs_sandwich(job: Job) -> bool:
    """Whether the model should have one, and another pass can see the rows as the moments hold them."""
    options = job.options
    can_reread = options.half_life is None and job.earlier is None and options.passes is None
    return job.design.numeric_target and options.penalty.is_zero and options.error_kind != "model" and can_reread


def _fit_in_one_pass(job: Job) -> Fitted:
    validating = job.options.penalty.by_validation
    start: Callable[[], Any] = (
        partial(started, Folds, [moments_start(job)] * FOLDS) if validating else moments_start(job)
    )
    if job.options.half_life is not None:
        start = partial(Fading.empty, start, job.options.half_life)
    encoder = replace(job.encoder, folds=FOLDS if validating else 0)
    scanned = job.checkpoint.once("moments", lambda: job.scan("Pass 1", start, encoder))
    state = scanned.state.inner if isinstance(scanned.state, Fading) else scanned.state
    folds = state.parts if validating else [state]
    moments, tally = reduce(Moments.merge, folds), scanned.tally
    if job.earlier is not None:
        before = job.earlier.state(job.design)
        assert isinstance(before, Moments)
        moments = aged(before, tally.used, job.options.half_life).merge(moments)
        check_trainable(job.source.name, job.design, tally, moments.layout.classes)
        tally = job.earlier.tally.merge(tally)
    return solve(moments, tally, job.design, job.options, job.source.name, folds)


def solve(
    moments: Moments, tally: Tally, design: Design, options: FitOptions, name: str, folds: Sequence[Moments] = ()
) -> Fitted:
    """Turn the moments of the data called `name` into a model. Only `--alpha auto` needs the folds."""
    check_trainable(name, design, tally, moments.layout.classes)
    moments, forgotten = _remembered(moments, options, name)
    moments = moments.settled()
    folds = [with_classes(fold, moments.layout.classes) for fold in folds] if forgotten else folds
    options = design.options_for(options)
    method = import_module(options.method.module)
    solution: Solution = method.solve(_as_evidence(moments, tally, options), options, folds)
    report = Report(
        solver=options.method.solver,
        **tally.report_fields(),
        **solution.report_fields,
    )
    report = replace(report, warnings=(*undefined_warnings(tally), *forgotten, *report.warnings))
    return Fitted(
        design=design,
        layout=moments.layout,
        options=options,
        centre=moments.centre,
        theta=solution.theta,
        spread=solution.spread,
        class_shares=moments.class_sums[0] / moments.weight,
        report=report,
        moments=moments,
        means=moments.sums / moments.weight,
        target_mean=moments.target.centre if moments.target else 0.0,
        **solution.model_fields,
    )


def _as_evidence(moments: Moments, tally: Tally, options: FitOptions) -> Moments:
    """Weights that average less than 1 are no counts, and per-term penalties would take them for too few rows."""
    if options.penalty.is_per_term and options.half_life is None and moments.weight < tally.used:
        return moments.scaled(tally.used / moments.weight)
    return moments


def _remembered(moments: Moments, options: FitOptions, name: str) -> tuple[Moments, list[str]]:
    """Return the moments without the classes that a half-life has left no weight, and a warning about those."""
    if options.half_life is None:
        return moments, []
    kept = remembered_classes(moments)
    if not (gone := [label for label in moments.layout.classes if label not in kept]):
        return moments, []
    problem = f"no recent row has the class {listed(gone)}"
    if len(kept) < 2:
        raise DataError(f"{name}: {problem}, which leaves one class only. Give a longer --half-life.")
    return with_classes(moments, kept), [f"Under --half-life {problem}, so the model has forgotten it."]
