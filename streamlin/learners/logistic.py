"""Exact logistic regression: min mean log loss + penalty, by a pilot sample and then passes over the data."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from streamlin.errors import DataError, UsageError
from streamlin.features.block import Block
from streamlin.features.encoder import batch_rows_for
from streamlin.features.layout import Layout
from streamlin.features.tally import Tally
from streamlin.learners.job import Job, check_trainable
from streamlin.learners.likelihood import Likelihood, Penalty
from streamlin.learners.passes import Passes
from streamlin.learners.paths import alphas_below, best_of
from streamlin.learners.pilot import PILOT_ROWS, draw_pilot
from streamlin.learners.planning import PATH_CANDIDATES, Plan, plan_fit
from streamlin.learners.verdict import judged
from streamlin.model.fitted import Fitted
from streamlin.runners.block_cache import least_encoded_bytes
from streamlin.runners.budget import SMALL_DATA
from streamlin.runners.scan import Scanned
from streamlin.states.base import State
from streamlin.states.derivatives import Coefficients
from streamlin.states.summary import Summary

_MOST_PASSES = {"newton": 50, "lbfgs": 500, "gd": 5000}
# In standard errors. Where passes are cheap, the search goes on to what rounding allows.
_CLOSE_ENOUGH = 0.01
_SMALL_DATA_TOLERANCE = {"newton": 1e-12, "lbfgs": 1e-5, "gd": 1e-5}
_CLOSE_ENOUGH_A_COEFFICIENT = 0.002
_PILOT_LIMITS = (0.1, 15)
_PATH_FOLDS = 5
_REFIT_PASSES = 2
_WAY_OUT = "Or use --solver sgd, or fewer features (--exclude, --hash-bits)."


def fit(job: Job) -> Fitted:
    options = job.options
    if options.alpha == "auto" and options.passes is not None and options.passes <= _REFIT_PASSES:
        raise UsageError(
            f"--alpha auto needs more than {_REFIT_PASSES} passes: some to choose, and some to refit."
        )
    job.make_repeatable()
    return _Fit(job).run()


class _Fit:
    def __init__(self, job: Job) -> None:
        self._job, self._options = job, job.options
        self._layout, self._tail_entries = job.encoder.layout, 0.0
        self._rows = job.source.rows or 0
        self._reserve(self._layout, job.source.rows)
        self._pilot = draw_pilot(job, min(PILOT_ROWS, (job.source.rows or 2 * PILOT_ROWS) // 2))
        if self._pilot is not None:
            self._layout, self._tail_entries = self._pilot.layout, self._pilot.tail.entries / len(self._pilot)
            job.encoder = replace(job.encoder, batch_rows=batch_rows_for(self._layout))
            self._pilot = self._pilot if len(self._layout.classes) > 1 else None
        self._plan = self._reserve(self._layout, job.source.rows)
        if self._plan.solver != "newton" and self._options.alpha != "auto":
            self._pilot = None

    def run(self) -> Fitted:
        options, alpha, spent = self._options, self._options.alpha, 0
        path: tuple[dict[str, float], ...] = ()
        if alpha == "auto":
            alpha, path, spent, start = self._job.checkpoint.once("path", self._choose_alpha)
            starts = [start]
        else:
            starts = self._pilot_starts([alpha or 0.0])
        passes = self._passes(
            "fit",
            lambda weight: [Penalty.of(1 / weight if alpha is None else alpha, options.l1_ratio)],
            spent,
        )
        standing, likelihood = passes.run(self._layout, self._plan, starts, self._pilot)
        enough = options.tol or self._close_enough(standing.solver)
        fitted = judged(standing, likelihood, self._job.design, options, enough, spent)
        alpha = 1 / standing.summary.weight if alpha is None else alpha
        return replace(fitted, report=replace(fitted.report, alpha=alpha, path=path))

    def _choose_alpha(self) -> tuple[float, tuple[dict[str, float], ...], int, Coefficients]:
        """Every candidate trains on four fifths of the rows, in the same passes, and is judged on the rest."""
        job, l1_ratio = self._job, self._options.l1_ratio
        start = lambda: Summary.empty(self._layout, dense_by_class=True)  # noqa: E731
        if self._pilot is None:
            scanned = job.checkpoint.once("survey", lambda: job.scan("Surveying", start))
            check_trainable(job.source.name, job.design, scanned.tally, scanned.state.layout.classes)
            summary = scanned.state.settled()
        else:
            summary = _scan_of(self._pilot)(0, start, self._layout).state.settled()
        null = Likelihood(summary, self._options, penalised=True, sparse=False)
        weight = summary.weight / summary.rows * (job.source.rows or summary.rows)
        alphas = alphas_below(
            null.frame.pull(null.null_gradient()) / summary.weight,
            null.frame,
            l1_ratio,
            weight,
            PATH_CANDIDATES,
        )
        spent = int(self._pilot is None)
        passes = self._passes(
            "candidates", lambda _: [Penalty.of(alpha, l1_ratio) for alpha in alphas], spent, validating=True
        )
        standing, likelihood = passes.run(self._layout, self._plan, self._pilot_starts(alphas), self._pilot)
        found = [likelihood.coefficients(search.answer()) for search in standing.searches]
        if not np.isfinite(standing.losses).all():
            raise UsageError("--passes leaves too few to judge the candidates of --alpha auto; allow more.")
        alpha, path = best_of(alphas, standing.losses, (each.theta for each in found))
        return alpha, path, spent + standing.passes, found[alphas.index(alpha)]

    def _pilot_starts(self, alphas: Sequence[float]) -> list[Coefficients]:
        """The pilot's optimum for each alpha, each from the last. A little ridge keeps a separable pilot finite."""
        if self._pilot is None or self._plan.solver != "newton":
            return []
        starts: list[Coefficients] = []
        for alpha in alphas:
            penalty = Penalty.of(alpha, self._options.l1_ratio)
            ridged = [replace(penalty, l2=max(penalty.l2, 1 / len(self._pilot)))]
            passes = Passes(
                name="pilot",
                options=self._options,
                scan=_scan_of(self._pilot),
                plan=lambda *_: self._plan,
                penalties=lambda _, ridged=ridged: ridged,  # type: ignore[misc]
                limits=lambda _: _PILOT_LIMITS,
            )
            standing, likelihood = passes.run(self._layout, self._plan, starts[-1:])
            starts.append(likelihood.coefficients(standing.searches[0].answer()))
        return starts

    def _passes(
        self, name: str, penalties: Callable[[float], Sequence[Penalty]], spent: int, validating: bool = False
    ) -> Passes:
        job, options = self._job, self._options

        def scan(number: int, start: Callable[[], State], layout: Layout) -> Scanned:
            encoder = replace(job.encoder, layout=layout, folds=_PATH_FOLDS * validating)
            return job.scan(f"Pass {spent + number}", start, encoder)

        def plan(summary: Summary, tally: Tally, newton: bool) -> Plan:
            check_trainable(job.source.name, job.design, tally, summary.layout.classes)
            if not (summary.class_sums[0] > 0).all():
                raise DataError("A class has too few rows to choose --alpha by validation. Give a number.")
            self._rows, self._layout = tally.read, summary.layout
            self._plan = self._reserve(summary.layout, tally.read, newton)
            return self._plan

        def limits(solver: str) -> tuple[float, int]:
            small = least_encoded_bytes(self._rows, self._layout) <= SMALL_DATA / 2
            tolerance = _SMALL_DATA_TOLERANCE[solver] if small else self._close_enough(solver)
            tolerance = max(tolerance, _CLOSE_ENOUGH / 10) if validating else tolerance
            most = (
                _MOST_PASSES[solver]
                if options.passes is None
                else options.passes - spent - _REFIT_PASSES * validating
            )
            return options.tol or tolerance, most

        return Passes(
            name=name,
            options=options,
            scan=scan,
            plan=plan,
            penalties=penalties,
            limits=limits,
            validating=validating,
            checkpoint=job.checkpoint,
        )

    def _close_enough(self, solver: str) -> float:
        """An estimate's own sampling error is √p, so a slowly converging solver stops at a small share of that."""
        coefficients = self._layout.width * (len(self._layout.classes) - 1)
        return max(_CLOSE_ENOUGH, _CLOSE_ENOUGH_A_COEFFICIENT * np.sqrt(coefficients) * (solver != "newton"))

    def _reserve(self, layout: Layout, rows: int | None, newton: bool = True) -> Plan:
        job, options = self._job, self._options
        if options.solver == "auto" and not newton:
            options = replace(options, solver="lbfgs")
        plan = plan_fit(options, layout, rows, self._tail_entries, job.needs(), job.runner.budget)
        job.runner.keep_blocks(
            job.runner.budget.cache_allowance(job.runner.budget.reserve(plan.needs, _WAY_OUT))
        )
        return plan


def _scan_of(block: Block) -> Callable[[int, Callable[[], State], Layout], Scanned]:
    def scan(number: int, start: Callable[[], State], layout: Layout) -> Scanned:
        state = start()
        state.update(block)
        return Scanned(state, Tally(len(block)))

    return scan
