"""The passes of an exact logistic fit. The first also surveys the data; several penalties may share them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from streamlin.blocks.block import Block
from streamlin.design.layout import Layout
from streamlin.encoding.tally import Tally
from streamlin.errors import DataError
from streamlin.learners.logistic.extremes import centred_on_ordinary_rows
from streamlin.learners.logistic.likelihood import Likelihood, Penalty
from streamlin.learners.parametrization import constant_within_classes
from streamlin.learners.planning import GRAM_WIDTH, FitPlan
from streamlin.options import FitOptions
from streamlin.runners.checkpoint import Checkpoint
from streamlin.runners.scan import Scanned
from streamlin.solvers import newton
from streamlin.solvers.descent import Descent
from streamlin.solvers.search import Evaluation, Problem, Search
from streamlin.states.base import Folds, Many, State, started
from streamlin.states.confidence import Saturation
from streamlin.states.derivatives import Coefficients, Derivatives
from streamlin.states.summary import Summary

# Sums about a centre this many deviations from the mean have lost too many digits to be moved there.
_FAR = 1e4
_NUDGE = 1e-3
_LEAK_ROWS = 4096


@dataclass(frozen=True)
class FitProgress:
    """All that is known between two passes."""

    summary: Summary
    tally: Tally
    solver: str
    searches: tuple[Search, ...]
    losses: tuple[float, ...]  # on the validation rows, where there are any
    passes: int = 1
    curve: tuple[float, ...] = ()  # the first search's objective after each pass


@dataclass(kw_only=True)
class Passes:
    name: str  # its key in the checkpoint
    options: FitOptions
    scan: Callable[[int, Callable[[], State], Layout], Scanned]  # given the number of the pass
    plan: Callable[[Summary, Tally, bool], FitPlan]  # given the survey, and whether a Hessian is still possible
    penalties: Callable[[float], Sequence[Penalty]]  # given the total weight
    limits: Callable[[str, bool], tuple[float, int]]  # tolerance and most passes, given solver and extreme rows
    sample: Block | None = None  # a few rows, to tell the ordinary from the extreme
    validating: bool = False  # the first fold is held out
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    def run(
        self, layout: Layout, plan: FitPlan, starts: Sequence[Coefficients] = (), pilot: Block | None = None
    ) -> tuple[FitProgress, Likelihood]:
        """From one start for each penalty, else from the null model. The pilot improves Newton's first step."""
        progress = self.checkpoint.recall(self.name)
        if progress is None:
            progress = self._first_pass(layout, plan, starts, pilot)
            self.checkpoint.remember(self.name, progress)
        else:
            self._prepare(
                progress.summary, self.plan(progress.summary, progress.tally, progress.solver == "newton").solver
            )
        most_passes = self.limits(progress.solver, self._likelihood.extremes.present)[1]
        while progress.passes < most_passes and _running(progress):
            progress = self._further_pass(progress)
            self.checkpoint.remember(self.name, progress)
        return progress, self._likelihood

    def _prepare(self, summary: Summary, solver: str) -> None:
        penalties = self.penalties(summary.weight)
        self._likelihood = Likelihood(
            summary, self.options, penalties[0] != Penalty(0, 0), penalties[0].l1 > 0, self.sample
        )
        tolerance = self.limits(solver, self._likelihood.extremes.present)[0]
        self._problems = [self._likelihood.problem(penalty, tolerance) for penalty in penalties]
        self._advances: list[Callable[[Search, Problem, Evaluation], Search]] = [
            newton.advance
            if solver == "newton"
            else Descent(
                self._likelihood.preconditioner(each), solver == "lbfgs", self.options.learning_rate or 1
            ).advance
            for each in self._problems
        ]

    def _gather(
        self, number: int, layout: Layout, starts: list[Callable[[], State]], points: Sequence[Coefficients]
    ) -> tuple[Sequence[Any], list[float], Tally]:
        """The states of the training rows, and the mean loss of each point on the validation rows."""
        training = partial(started, Many, starts)
        if not self.validating:
            scanned = self.scan(number, training, layout)
            return scanned.state.parts, [np.inf] * len(points), scanned.tally
        testing = partial(started, Many, [partial(Derivatives.empty, point, 0) for point in points])
        scanned = self.scan(number, partial(started, Folds, [testing, training]), layout)
        tested, trained = scanned.state.parts
        if not all(each.weight for each in tested.parts):
            raise DataError("There are too few rows to choose --alpha by validation. Give a number.")
        return trained.parts, [each.loss / each.weight for each in tested.parts], scanned.tally

    def _first_pass(
        self, layout: Layout, plan: FitPlan, starts: Sequence[Coefficients], pilot: Block | None
    ) -> FitProgress:
        by_newton, insist = plan.solver == "newton", self.options.solver == "newton"
        needs_moments = not (by_newton and starts) or self.penalties(1.0)[0] == Penalty(0, 0)
        width = (plan.side_limit if by_newton else GRAM_WIDTH) * needs_moments
        survey = partial(Summary.empty, layout, not starts or _may_leak(pilot), width)
        derive = [partial(Derivatives.empty, start, 1 + by_newton, plan.side_limit, insist) for start in starts]
        (surveyed, *found), losses, tally = self._gather(1, layout, [survey, *derive], starts)
        assert isinstance(surveyed, Summary)
        summary = centred_on_ordinary_rows(surveyed.settled(), self.sample)
        solver = self.plan(summary, tally, by_newton and summary.layout.width <= plan.side_limit).solver
        self._prepare(summary, solver)
        searches = [
            self._first_step(index, solver == "newton", found[index] if found else None, pilot)
            for index in range(len(self._problems))
        ]
        losses = losses or [np.inf] * len(searches)
        return FitProgress(summary, tally, solver, tuple(searches), tuple(losses), curve=self._curve((), searches[0]))

    def _first_step(self, index: int, by_newton: bool, found: Derivatives | None, pilot: Block | None) -> Search:
        """The step from the start, if that beats the null model, and without one where the evaluation is unusable."""
        likelihood, problem, advance = self._likelihood, self._problems[index], self._advances[index]
        summary, null = likelihood.summary, Search(likelihood.null_point())
        if found is None or not found.complete:
            evaluation = likelihood.null_evaluation(by_newton)
            return null if evaluation is None else advance(null, problem, evaluation)
        dense = slice(1, 1 + summary.layout.dense)
        spread = np.where(likelihood.extremes.far, likelihood.extremes.usual, likelihood.parametrization.spread)[dense]
        near = (np.abs(summary.centre - found.at.centre) <= _FAR * spread).all()
        found = found.about(summary.centre, summary.layout)
        point, exact = likelihood.point_for(found.at.theta)
        evaluation = likelihood.evaluation(found)
        if not problem.value(point, evaluation.loss) <= likelihood.null_loss + len(point):
            return null
        if not (near and exact):
            return Search(point)
        if by_newton and pilot is not None:
            return newton.advance(Search(point), problem, evaluation, partial(_remainder, likelihood, pilot))
        return advance(Search(point), problem, evaluation)

    def _further_pass(self, progress: FitProgress) -> FitProgress:
        running, likelihood = _running(progress), self._likelihood
        points = [likelihood.coefficients(progress.searches[index].trial) for index in running]
        derive: list[Callable[[], State]] = [
            partial(Derivatives.empty, p, 1 + (progress.solver == "newton")) for p in points
        ]
        if likelihood.extremes.present:
            for index, point in zip(running, points, strict=True):
                best = progress.searches[index].point
                derive.append(
                    partial(Saturation.empty, point, point if best is None else likelihood.coefficients(best))
                )
        states, tested, tally = self._gather(progress.passes + 1, likelihood.layout, derive, points)
        found, saturations = states[: len(points)], states[len(points) :] or [None] * len(points)
        if tally != progress.tally or found[0].at.layout.width != likelihood.layout.width or not found[0].complete:
            raise DataError(
                f"The data changed between passes: the first had {progress.tally.used:,} usable rows, and pass "
                f"{progress.passes + 1} has {tally.used:,}, or other levels. Fit a copy that stays as it is."
            )
        searches, losses = list(progress.searches), list(progress.losses)
        for index, derivatives, saturation, loss in zip(running, found, saturations, tested, strict=True):
            before, evaluation = searches[index], likelihood.evaluation(derivatives, saturation)
            searches[index] = self._advances[index](before, self._problems[index], evaluation)
            if searches[index].point is before.trial:
                losses[index] = loss
        curve = self._curve(progress.curve, searches[0])
        return replace(
            progress, searches=tuple(searches), losses=tuple(losses), passes=progress.passes + 1, curve=curve
        )

    def _curve(self, earlier: tuple[float, ...], search: Search) -> tuple[float, ...]:
        value = self._likelihood.null_loss if search.point is None else search.value
        return (*earlier, value / self._likelihood.summary.rows)


def _may_leak(pilot: Block | None) -> bool:
    """Class means would tell a perfect predictor but cost time, so a few rows say whether there can be one."""
    if pilot is None:
        return True
    few = Summary.empty(pilot.layout, dense_by_class=True)
    few.update(pilot.take(np.arange(0, len(pilot), len(pilot) // _LEAK_ROWS + 1)))
    return bool(constant_within_classes(few.squares, few.class_sums)[1 : 1 + few.layout.dense].any())


def _running(progress: FitProgress) -> list[int]:
    return [index for index, search in enumerate(progress.searches) if search.status == "running"]


def _remainder(likelihood: Likelihood, pilot: Block, point: np.ndarray, move: np.ndarray) -> np.ndarray:
    """What Newton's linear model of the gradient misses after a move, as the pilot's rows show it."""

    def gradient(share: float) -> np.ndarray:
        found = Derivatives.empty(likelihood.coefficients(point + share * move), order=1)
        found.update(pilot)
        return likelihood.evaluation(found).gradient

    here = gradient(0)
    return (gradient(1) - here - (gradient(_NUDGE) - here) / _NUDGE) * likelihood.summary.weight / pilot.weight
