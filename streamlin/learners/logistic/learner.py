"""Exact logistic regression: fit a pilot sample in memory, and then go on from there by passes over all the rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streamlin.blocks.block import Block
from streamlin.design.layout import Layout
from streamlin.errors import DataError, UsageError
from streamlin.learners.alpha_path import LOGISTIC_CANDIDATES, Path, alphas_below, best_of
from streamlin.learners.job import Job, check_trainable
from streamlin.learners.logistic.convergence import close_enough, fitted_model
from streamlin.learners.logistic.deviance import with_deviance
from streamlin.learners.logistic.extremes import centred_on_ordinary_rows, thinned
from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.learners.logistic.minimiser import FitProgress, Minimiser
from streamlin.learners.logistic.objective import FirstPass, JobObjective
from streamlin.learners.logistic.per_term import PerTermPenalty
from streamlin.learners.logistic.preview import Preview, fit_pilot, preview_of, reserve
from streamlin.learners.logistic.sampled_hessian import hessian_share
from streamlin.learners.logistic.std_errors import with_std_errors
from streamlin.learners.logistic.uncertainty import with_term_fits
from streamlin.learners.logistic.warm_start import within_the_data
from streamlin.learners.logistic.wide import WideMinimiser, is_too_extreme
from streamlin.learners.parametrization import constant_within_classes
from streamlin.learners.sandwich import find_groups
from streamlin.model.fitted import Fitted
from streamlin.penalty import Penalty, PenaltyChoice
from streamlin.runners.block_cache import least_encoded_bytes
from streamlin.runners.budget import SMALL_DATA
from streamlin.solvers.marginal_likelihood import NARROW
from streamlin.solvers.optimisers import OPTIMISERS, optimiser_for
from streamlin.states.derivatives import Coefficients, Derivatives
from streamlin.states.summary import Summary

_REFIT_PASSES = 2
_TOO_FEW_PASSES = "--passes leaves too few to judge the candidates of --alpha auto; allow more."
# Candidates that take turns stop once this many have followed the best.
_PAST_THE_BEST = 2
# Per-term penalties are held once an update would gain less log marginal likelihood than this.
_LEAST_GAIN, _LEAST_GAIN_OF_CHEAP_UPDATES = 0.5, 0.01


def fit(job: Job) -> Fitted:
    options = job.options
    penalty = options.penalty
    if penalty.by_validation and options.passes is not None and options.passes <= _REFIT_PASSES:
        raise UsageError(f"--alpha auto needs more than {_REFIT_PASSES} passes: some to choose, some to refit.")
    job = replace(job.repeatable())  # a copy, since the preview may change its encoder
    preview = preview_of(job)
    groups = find_groups(job, preview.layout) if penalty.is_zero and preview.uses_hessian else None
    if penalty.by_validation:
        alpha, path, earlier_passes, start = job.checkpoint.once("path", partial(_choose_alpha, job, preview))
        penalty = penalty.fixed_at(alpha)
        starts = [start]
        rows = job.checkpoint.recall("candidates").tally.read
        plan = reserve(job, options, start.layout, rows, preview.tail_entries)
        preview = replace(preview, layout=start.layout, plan=plan)
    else:
        path = ()
        earlier_passes = preview.passes
        preview, starts = fit_pilot(job, preview, [penalty])
    progress, minimiser = _minimise("fit", JobObjective(job, earlier_passes), preview, [penalty], starts)
    likelihood = minimiser.likelihood
    fitted = fitted_model(progress, likelihood, job.design, options, earlier_passes, preview.compaction)
    del preview  # Its pilot makes room for the sums of the groups.
    fitted = with_term_fits(fitted, minimiser, progress.searches[0])
    fitted = with_std_errors(fitted, progress, likelihood, job, groups)
    fitted = with_deviance(fitted, minimiser, progress.searches[0], job)
    used = None if penalty.is_per_term else penalty.at(progress.summary.weight).alpha
    return replace(fitted, report=replace(fitted.report, alpha=used, path=path))


def _minimise(
    name: str,
    objective: JobObjective,
    preview: Preview,
    penalties: Sequence[PenaltyChoice],
    starts: Sequence[Coefficients],
) -> tuple[FitProgress, Minimiser]:
    """Minimise under each penalty in shared passes, going on from what the checkpoint keeps under `name`."""
    job = objective.job
    save = partial(job.checkpoint.remember, name)
    progress = job.checkpoint.recall(name)
    if progress is None:
        first = _first_pass(objective, preview, penalties[0], starts)
        plan = preview.plan
        has_hessian = OPTIMISERS[plan.solver].uses_hessian and first.summary.layout.width <= plan.side_limit
        solver = job.options.solver if has_hessian else optimiser_for(job.options.solver, False).name
        minimiser = _minimiser(objective, preview, penalties, first.summary, first.tally.read, solver)
        progress = minimiser.first_steps(first, preview.pilot)
        save(progress)
    else:
        minimiser = _minimiser(objective, preview, penalties, progress.summary, progress.tally.read, progress.solver)
    return minimiser.run(objective, progress, _most_passes(objective, minimiser), save), minimiser


def _first_pass(
    objective: JobObjective, preview: Preview, penalty: PenaltyChoice, starts: Sequence[Coefficients]
) -> FirstPass:
    """Find the levels, classes and scales of the data, together with the derivatives at the starts."""
    job = objective.job
    optimiser = OPTIMISERS[preview.plan.solver]
    limit = preview.plan.side_limit
    # Given the Hessian at a start, the Gram matrix would only find collinear columns, which a penalty makes harmless.
    gram_limit = 0 if optimiser.uses_hessian and starts and not penalty.is_zero else limit
    summarise = partial(Summary.empty, preview.layout, not starts or _may_leak(preview.pilot), gram_limit)
    insist = job.options.method.holds_matrix
    share = _hessian_share(objective, preview, preview.layout, job.source.rows or 0)
    differentiate = partial(
        Derivatives.empty, order=optimiser.order, side_limit=limit, insist=insist, hessian_share=share
    )
    first = objective.first_pass(preview.layout, summarise, starts, differentiate)
    check_trainable(job.source.name, job.design, first.tally, first.summary.layout.classes)
    if not (first.summary.class_sums[0] > 0).all():
        raise DataError("A class has too few rows to choose --alpha by validation. Give a number.")
    if job.earlier is not None:
        first = within_the_data(first)
    return replace(first, summary=centred_on_ordinary_rows(first.summary, preview.sample))


def _may_leak(pilot: Block | None) -> bool:
    """Class means would reveal a perfect predictor but cost time, so a few rows say whether there can be one."""
    if pilot is None:
        return True
    few = Summary.empty(pilot.layout, dense_by_class=True)
    few.update(thinned(pilot))
    return bool(constant_within_classes(few.squares, few.class_sums)[1 : 1 + few.layout.dense].any())


def _minimiser(
    objective: JobObjective,
    preview: Preview,
    choices: Sequence[PenaltyChoice],
    summary: Summary,
    rows: int,
    solver: str,
) -> Minimiser:
    """Reserve memory for the whole of the data, and settle the optimiser, the penalties and the tolerance."""
    options = objective.job.options
    plan = reserve(objective.job, replace(options, solver=solver), summary.layout, rows, preview.tail_entries)
    optimiser = OPTIMISERS[plan.solver]
    passes_are_cheap = least_encoded_bytes(rows, summary.layout) <= SMALL_DATA / 2 and not objective.validating
    penalties: Sequence[Penalty | PerTermPenalty]
    if choices[0].is_per_term:
        likelihood = Likelihood(summary, options, True, False, preview.sample, per_term=True)
        is_cheap = passes_are_cheap and len(likelihood.null_point()) <= NARROW
        least_gain = _LEAST_GAIN_OF_CHEAP_UPDATES if is_cheap else _LEAST_GAIN
        penalties = [PerTermPenalty(likelihood, options.standardize, least_gain, preview.variances)]
    else:
        fixed = [choice.at(summary.weight) for choice in choices]
        likelihood = Likelihood(summary, options, fixed[0].alpha > 0, fixed[0].l1 > 0, preview.sample)
        penalties = fixed
    tolerance = optimiser.tightest_tolerance if passes_are_cheap else close_enough(optimiser, summary.layout)
    arguments = likelihood, optimiser, penalties, options.tol or tolerance, options.learning_rate or 1
    if plan.head_cells and len(penalties) == 1 and (choices[0].is_per_term or not is_too_extreme(likelihood)):
        return WideMinimiser(*arguments, head_cells=plan.head_cells)
    share = 1.0 if likelihood.extremes.present else _hessian_share(objective, preview, summary.layout, summary.rows)
    return Minimiser(*arguments, hessian_share=share)


def _hessian_share(objective: JobObjective, preview: Preview, layout: Layout, rows: int) -> float:
    """Without a survey, two exact passes usually suffice. Where passes are limited, each had better gain all it can."""
    may_sample = preview.is_surveyed and objective.job.options.passes is None
    return hessian_share(layout, rows, preview.tail_entries) if may_sample else 1.0


def _most_passes(objective: JobObjective, minimiser: Minimiser) -> int:
    if allowed := objective.job.options.passes:
        return allowed - objective.earlier_passes - (_REFIT_PASSES if objective.validating else 0)
    if minimiser.likelihood.extremes.present:
        return minimiser.optimiser.most_passes_with_extremes
    return minimiser.optimiser.most_passes


def _choose_alpha(job: Job, preview: Preview) -> tuple[float, Path, int, Coefficients]:
    """Train every candidate on four fifths of the rows, and judge it on the rest.

    Return the best alpha, the path, the number of passes made, and the best candidate's coefficients.
    """
    alphas = _candidate_alphas(job, preview)
    penalties = [job.options.penalty.fixed_at(alpha) for alpha in alphas]
    objective = JobObjective(job, preview.passes + (1 if preview.pilot is None else 0), validating=True)
    if preview.plan.candidates_take_turns:
        return _choose_in_turn(objective, preview, alphas)
    _, starts = fit_pilot(job, preview, penalties)
    progress, minimiser = _minimise("candidates", objective, preview, penalties, starts)
    if not np.isfinite(progress.validation_losses).all():
        raise UsageError(_TOO_FEW_PASSES)
    found = [minimiser.likelihood.coefficients(search.answer()) for search in progress.searches]
    alpha, path = best_of(alphas, progress.validation_losses, (each.theta for each in found))
    return alpha, path, objective.earlier_passes + progress.passes, found[alphas.index(alpha)]


def _choose_in_turn(
    objective: JobObjective, preview: Preview, alphas: Sequence[float]
) -> tuple[float, Path, int, Coefficients]:
    """Train one candidate at a time, each from the last one's coefficients, until the validation loss rises."""
    job = objective.job
    path, passes, best, last = job.checkpoint.recall("turns", ((), objective.earlier_passes, None, None))
    for alpha in alphas[len(path) :]:
        losses = [candidate["loss"] for candidate in path]
        passes_left = (job.options.passes or np.inf) - passes - _REFIT_PASSES
        if passes_left < 2 or (losses and np.argmin(losses) < len(losses) - _PAST_THE_BEST):
            break
        name, penalty = f"candidate {len(path)}", job.options.penalty.fixed_at(alpha)
        turn = replace(objective, earlier_passes=passes)
        progress, minimiser = _minimise(name, turn, preview, [penalty], [] if last is None else [last])
        last = minimiser.likelihood.coefficients(progress.searches[0].answer())
        if progress.validation_losses[0] < min(losses, default=np.inf):
            best = last
        path = (*path, *best_of([alpha], progress.validation_losses, [last.theta])[1])
        passes += progress.passes
        job.checkpoint.remember("candidates", replace(progress, searches=()))
        job.checkpoint.remember("turns", (path, passes, best, last))
        job.checkpoint.remember(name, None)
        preview = replace(preview, layout=last.layout)
        del progress, minimiser
    if best is None or len(path) < 2:
        raise UsageError(_TOO_FEW_PASSES)
    return min(path, key=lambda candidate: candidate["loss"])["alpha"], path, passes, best


def _candidate_alphas(job: Job, preview: Preview) -> list[float]:
    """The candidates follow from the gradient at the null model, which the pilot gives or else a pass of its own."""
    summarise = partial(Summary.empty, preview.layout, dense_by_class=True)
    if preview.pilot is None:
        scanned = job.checkpoint.once("survey", lambda: job.scan(f"Pass {preview.passes + 1}", summarise))
        check_trainable(job.source.name, job.design, scanned.tally, scanned.state.layout.classes)
        summary = scanned.state
    else:
        summary = summarise()
        summary.update(preview.pilot)
    summary = summary.settled()
    null = Likelihood(summary, job.options, penalised=True, sparse=False)
    gradient = null.parametrization.free_sums(null.null_gradient()) / summary.weight
    weight = (job.source.rows or summary.rows) / null.scale
    return alphas_below(gradient, null.parametrization, job.options.penalty.l1_ratio, weight, LOGISTIC_CANDIDATES)
