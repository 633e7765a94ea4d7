"""Exact logistic regression: min mean log loss + penalty, by a pilot sample and then passes over the data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streamlin.blocks.block import Block
from streamlin.design.layout import Layout
from streamlin.encoding.encoder import batch_rows_for
from streamlin.encoding.tally import Tally
from streamlin.errors import DataError, UsageError
from streamlin.learners.alpha_path import Path, alphas_below, best_of
from streamlin.learners.job import Job, check_trainable
from streamlin.learners.logistic.convergence import fitted_model
from streamlin.learners.logistic.extremes import thinned, without_far_rows
from streamlin.learners.logistic.likelihood import Likelihood, Penalty
from streamlin.learners.logistic.minimiser import FitProgress, Passes
from streamlin.learners.logistic.pilot import PILOT_ROWS, draw_pilot
from streamlin.learners.logistic.std_errors import with_std_errors
from streamlin.learners.planning import PATH_CANDIDATES, FitPlan, plan_fit
from streamlin.model.fitted import Fitted
from streamlin.runners.block_cache import least_encoded_bytes
from streamlin.runners.budget import SMALL_DATA
from streamlin.runners.scan import Scanned
from streamlin.states.base import State
from streamlin.states.derivatives import Coefficients
from streamlin.states.summary import Summary

_MOST_PASSES = {"newton": 50, "lbfgs": 500, "gd": 5000}
# A Newton step moves an extreme row's log-odds by about 1, and they may have to reach the log of its value.
_MOST_PASSES_WITH_EXTREMES = _MOST_PASSES | {"newton": 200}
# Tolerances are in standard errors. Where passes are cheap, the search goes on to what rounding allows.
_CLOSE_ENOUGH = 0.01
_SMALL_DATA_TOLERANCE = {"newton": 1e-12, "lbfgs": 1e-5, "gd": 1e-5}
_SHARE_OF_SAMPLING_ERROR = 0.002
_PILOT_LIMITS = (0.1, 15)
_PATH_FOLDS = 5
_REFIT_PASSES = 2
_WAY_OUT = "Or use --solver sgd, or fewer features (--exclude, --hash-bits)."


def fit(job: Job) -> Fitted:
    options = job.options
    if options.alpha == "auto" and options.passes is not None and options.passes <= _REFIT_PASSES:
        raise UsageError(f"--alpha auto needs more than {_REFIT_PASSES} passes: some to choose, some to refit.")
    job.make_repeatable()
    return _Fit(job).run()


class _Fit:
    """Its layout, row count and plan begin as the pilot tells them, and are corrected by the first pass."""

    def __init__(self, job: Job) -> None:
        self._job, self._options = job, job.options
        self._rows, self._tail_entries = job.source.rows, 0.0
        self._plan_for(job.encoder.layout)
        pilot = draw_pilot(job, min(PILOT_ROWS, (self._rows or 2 * PILOT_ROWS) // 2))
        if pilot is not None:
            self._tail_entries = pilot.tail.entries / len(pilot)
            job.encoder = replace(job.encoder, batch_rows=batch_rows_for(pilot.layout))
            self._plan_for(pilot.layout)
        # The other solvers start from the null model, whose gradient the first pass gives for nothing.
        useful = self._plan.solver == "newton" or self._options.alpha == "auto"
        self._sample = None if pilot is None else thinned(pilot)
        if useful and pilot is not None:
            pilot = without_far_rows(pilot)
        self._pilot = pilot if useful and pilot is not None and _has_every_class(pilot) else None

    def run(self) -> Fitted:
        options, spent = self._options, 0
        path: Path = ()
        if options.alpha == "auto":
            alpha, path, spent, start = self._job.checkpoint.once("path", self._choose_alpha)
            starts = [start]
            self._plan_for(start.layout)
        else:
            alpha, starts = options.alpha, self._pilot_starts([options.alpha or 0.0])
        progress, likelihood = self._run_passes("fit", [alpha], starts, spent)
        enough = options.tol or self._close_enough(progress.solver)
        fitted = fitted_model(progress, likelihood, self._job.design, options, enough, spent)
        fitted = with_std_errors(fitted, progress, likelihood, self._job)
        alpha = 1 / progress.summary.weight if alpha is None else alpha
        return replace(fitted, report=replace(fitted.report, alpha=alpha, path=path))

    def _choose_alpha(self) -> tuple[float | None, Path, int, Coefficients]:
        """Every candidate trains on four fifths of the rows, in the same passes, and is judged on the rest."""
        alphas, spent = self._candidates(), int(self._pilot is None)
        progress, likelihood = self._run_passes("candidates", alphas, self._pilot_starts(alphas), spent)
        if not np.isfinite(progress.losses).all():
            raise UsageError("--passes leaves too few to judge the candidates of --alpha auto; allow more.")
        found = [likelihood.coefficients(search.answer()) for search in progress.searches]
        alpha, path = best_of(alphas, progress.losses, (each.theta for each in found))
        return alpha, path, spent + progress.passes, found[alphas.index(alpha)]

    def _candidates(self) -> list[float]:
        job, start = self._job, partial(Summary.empty, self._layout, dense_by_class=True)
        if self._pilot is None:
            scanned = job.checkpoint.once("survey", lambda: job.scan("Pass 1", start))
            check_trainable(job.source.name, job.design, scanned.tally, scanned.state.layout.classes)
        else:
            scanned = _scan_block(self._pilot, 0, start, self._layout)
        summary = scanned.state.settled()
        null = Likelihood(summary, self._options, penalised=True, sparse=False)
        gradient = null.parametrization.free_sums(null.null_gradient()) / summary.weight
        weight = (self._rows or summary.rows) / null.scale
        return alphas_below(gradient, null.parametrization, self._options.l1_ratio, weight, PATH_CANDIDATES)

    def _pilot_starts(self, alphas: Sequence[float]) -> list[Coefficients]:
        if self._pilot is None or self._plan.solver != "newton":
            return []
        starts: list[Coefficients] = []
        for alpha in alphas:
            starts.append(self._fit_pilot(self._pilot, alpha, starts[-1:]))
        return starts

    def _fit_pilot(self, pilot: Block, alpha: float, start: Sequence[Coefficients]) -> Coefficients:
        """A little ridge keeps the optimum finite where the pilot, being small, is separable."""
        penalty = Penalty.of(alpha, self._options.l1_ratio)
        passes = Passes(
            name="pilot",
            options=self._options,
            scan=partial(_scan_block, pilot),
            plan=lambda *_: self._plan,
            penalties=lambda _: [replace(penalty, l2=max(penalty.l2, 1 / len(pilot)))],
            limits=lambda *_: _PILOT_LIMITS,
        )
        progress, likelihood = passes.run(self._layout, self._plan, start)
        return likelihood.coefficients(progress.searches[0].answer())

    def _run_passes(
        self, name: str, alphas: Sequence[float | None], starts: Sequence[Coefficients], spent: int
    ) -> tuple[FitProgress, Likelihood]:
        job, options, validating = self._job, self._options, len(alphas) > 1

        def scan(number: int, start: Callable[[], State], layout: Layout) -> Scanned:
            encoder = replace(job.encoder, layout=layout, folds=_PATH_FOLDS * validating)
            return job.scan(f"Pass {spent + number}", start, encoder)

        def plan(summary: Summary, tally: Tally, newton: bool) -> FitPlan:
            check_trainable(job.source.name, job.design, tally, summary.layout.classes)
            if not (summary.class_sums[0] > 0).all():
                raise DataError("A class has too few rows to choose --alpha by validation. Give a number.")
            self._rows = tally.read
            return self._plan_for(summary.layout, newton)

        def limits(solver: str, extreme: bool) -> tuple[float, int]:
            small = least_encoded_bytes(self._rows or 0, self._layout) <= SMALL_DATA / 2
            tolerance = _SMALL_DATA_TOLERANCE[solver] if small and not validating else self._close_enough(solver)
            kept_back = spent + _REFIT_PASSES * validating
            most = (_MOST_PASSES_WITH_EXTREMES if extreme else _MOST_PASSES)[solver]
            return options.tol or tolerance, options.passes - kept_back if options.passes else most

        passes = Passes(
            name=name,
            options=options,
            scan=scan,
            plan=plan,
            penalties=lambda weight: [Penalty.of(1 / weight if a is None else a, options.l1_ratio) for a in alphas],
            limits=limits,
            sample=self._sample,
            validating=validating,
            checkpoint=job.checkpoint,
        )
        return passes.run(self._layout, self._plan, starts, self._pilot)

    def _close_enough(self, solver: str) -> float:
        """An estimate's own sampling error is √p, so a slowly converging solver stops at a small share of that."""
        sampling_error = float(np.sqrt(self._layout.width * (len(self._layout.classes) - 1)))
        return max(_CLOSE_ENOUGH, _SHARE_OF_SAMPLING_ERROR * sampling_error * (solver != "newton"))

    def _plan_for(self, layout: Layout, newton: bool = True) -> FitPlan:
        options, budget = self._options, self._job.runner.budget
        if options.solver == "auto" and not newton:
            options = replace(options, solver="lbfgs")
        self._layout = layout
        self._plan = plan_fit(options, layout, self._rows, self._tail_entries, self._job.needs(), budget)
        self._job.runner.keep_blocks(budget.cache_allowance(budget.reserve(self._plan.needs, _WAY_OUT)))
        return self._plan


def _has_every_class(block: Block) -> bool:
    return bool(np.count_nonzero(np.bincount(block.target)) == len(block.layout.classes) > 1)


def _scan_block(block: Block, number: int, start: Callable[[], State], layout: Layout) -> Scanned:
    state = start()
    state.update(block)
    return Scanned(state, Tally(len(block)))
