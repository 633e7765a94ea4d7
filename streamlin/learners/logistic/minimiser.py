"""The minimisation of log loss plus a penalty, by one step after each pass. Several penalties may share the passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from streamlin.blocks.block import Block
from streamlin.encoding.tally import Tally
from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.learners.logistic.objective import FirstPass, Objective
from streamlin.learners.logistic.per_term import PerTermPenalty
from streamlin.penalty import Penalty
from streamlin.solvers import newton
from streamlin.solvers.descent import Descent
from streamlin.solvers.optimisers import Optimiser
from streamlin.solvers.posterior import WholeHessian
from streamlin.solvers.search import Evaluation, Problem, Search
from streamlin.states.derivatives import Derivatives
from streamlin.states.summary import Summary

# Sums about a centre this many deviations from the mean have lost too many digits to be moved there.
_FAR_CENTRE = 1e4
_FINITE_DIFFERENCE = 1e-3
# After a step of no more standard errors than this, one exact step usually ends the search.
_NEARLY_THERE = 5.0


@dataclass(frozen=True)
class FitProgress:
    """All that is known between two passes, which is what a checkpoint keeps."""

    summary: Summary
    tally: Tally
    solver: str
    searches: tuple[Search, ...]  # one for each penalty
    validation_losses: tuple[float, ...]  # at the best point of each search
    passes: int = 1
    curve: tuple[float, ...] = ()  # the first search's objective after each pass

    @property
    def running(self) -> list[int]:
        return [index for index, search in enumerate(self.searches) if search.status == "running"]


@dataclass(frozen=True)
class Minimiser:
    """Turns what a pass found into the next trial points. A copy with other `penalties` steps under those."""

    likelihood: Likelihood
    optimiser: Optimiser
    penalties: Sequence[Penalty | PerTermPenalty]
    tolerance: float  # in standard errors
    learning_rate: float = 1.0
    hessian_share: float = 1.0  # of the rows, while a sample will do
    most_sampled_passes: int = 8  # A search that takes more is ill served by its samples.

    def run(
        self,
        objective: Objective,
        progress: FitProgress,
        most_passes: int,
        save: Callable[[FitProgress], None] = lambda progress: None,
    ) -> FitProgress:
        """Make passes until every search has ended or there have been `most_passes`, and `save` after each."""
        while progress.running and progress.passes < most_passes:
            progress = self.next_steps(progress, self._evaluate(objective, progress))
            save(progress)
        return progress

    def first_steps(self, first: FirstPass, pilot: Block | None = None) -> FitProgress:
        """Begin a search for each penalty, at its start or else at the null model. A pilot improves Newton's step."""
        count = len(self.penalties)
        if first.derivatives:
            searches = [self._from_start(index, found, pilot) for index, found in enumerate(first.derivatives)]
        else:
            searches = [self._from_null_model(index, pilot) for index in range(count)]
        losses = tuple(first.validation_losses or [np.inf] * count)
        curve = (self._mean_objective(searches[0]),)
        return FitProgress(self.likelihood.summary, first.tally, self.optimiser.name, tuple(searches), losses, 1, curve)

    def next_steps(self, progress: FitProgress, found: Sequence[tuple[Evaluation, float]]) -> FitProgress:
        """Advance each running search, given the evaluation and the validation loss of its trial point."""
        searches = list(progress.searches)
        losses = list(progress.validation_losses)
        for index, (evaluation, loss) in zip(progress.running, found, strict=True):
            trial = searches[index].trial
            searches[index] = self._advance(index, searches[index], evaluation)
            if searches[index].point is trial:
                losses[index] = loss
        curve = (*progress.curve, self._mean_objective(searches[0]))
        return replace(
            progress, searches=tuple(searches), validation_losses=tuple(losses), passes=progress.passes + 1, curve=curve
        )

    def problem(self, index: int, search: Search) -> Problem:
        penalty = self.penalties[index]
        if isinstance(penalty, Penalty):
            return self._fixed_problems[index]
        assert search.tuning is not None
        # No search ends while its penalty may still change.
        return self.likelihood.problem(penalty.ridge(search.tuning), self.tolerance if search.tuning.is_held else 0.0)

    @cached_property
    def _fixed_problems(self) -> dict[int, Problem]:
        fixed = {index: penalty for index, penalty in enumerate(self.penalties) if isinstance(penalty, Penalty)}
        return {index: self.likelihood.problem(penalty, self.tolerance) for index, penalty in fixed.items()}

    @cached_property
    def _descents(self) -> list[Descent]:
        preconditioners = map(self.likelihood.preconditioner, self._fixed_problems.values())
        return [Descent(each, self.optimiser.history, self.learning_rate) for each in preconditioners]

    def _evaluate(self, objective: Objective, progress: FitProgress) -> list[tuple[Evaluation, float]]:
        searches = [progress.searches[index] for index in progress.running]
        share = self.hessian_share if self._may_sample(progress) else 1.0
        number = progress.passes + 1
        return objective.evaluate(number, self.likelihood, searches, self.optimiser.order, progress.tally, share)

    def _may_sample(self, progress: FitProgress) -> bool:
        """A sample can prove convergence under a ridge. Standard errors and an L1 penalty need all the rows at last."""
        if progress.passes >= self.most_sampled_passes:
            return False
        if self.likelihood.penalised and not any(isinstance(each, Penalty) and each.l1 for each in self.penalties):
            return True
        return all(progress.searches[index].decrement > _NEARLY_THERE for index in progress.running)

    def _first_step(self, index: int, search: Search, evaluation: Evaluation, pilot: Block | None) -> Search:
        remainder = None if pilot is None else partial(_remainder, self.likelihood, pilot)
        return self._advance(index, search, evaluation, remainder)

    def _begun(self, index: int, point: np.ndarray) -> Search:
        penalty = self.penalties[index]
        return Search(point, tuning=penalty.first_tuning() if isinstance(penalty, PerTermPenalty) else None)

    def _advance(
        self, index: int, search: Search, evaluation: Evaluation, remainder: newton.Remainder | None = None
    ) -> Search:
        search = self._with_curvature(index, search, evaluation)
        if self.optimiser.uses_hessian:
            return newton.advance(search, self.problem(index, search), evaluation, remainder)
        return self._descents[index].advance(search, self.problem(index, search), evaluation)

    def _with_curvature(self, index: int, search: Search, evaluation: Evaluation) -> Search:
        """Keep the curvature at a good trial point, and update any per-term penalties by it."""
        if evaluation.hessian is None or len(self.penalties) > 1:
            return search
        if not search.accepts(self.problem(index, search).value(search.trial, evaluation.loss)):
            return search
        curvature = WholeHessian(evaluation.hessian)
        search = replace(search, curvature=curvature)
        penalty = self.penalties[index]
        if isinstance(penalty, PerTermPenalty) and search.tuning is not None and not search.tuning.is_held:
            return penalty.retuned(search, evaluation, curvature)
        return search

    def _from_null_model(self, index: int, pilot: Block | None) -> Search:
        search = self._begun(index, self.likelihood.null_point())
        evaluation = self.likelihood.null_evaluation(self.optimiser.uses_hessian)
        return search if evaluation is None else self._advance(index, search, evaluation)

    def _from_start(self, index: int, found: Derivatives, pilot: Block | None) -> Search:
        """Step from the start, unless the null model is better or the start has to be evaluated again."""
        if not found.has_every_class:
            return self._from_null_model(index, pilot)
        likelihood = self.likelihood
        summary = likelihood.summary
        scales = likelihood.usual_scales[1 : 1 + summary.layout.dense]
        is_near = (np.abs(summary.centre - found.at.centre) <= _FAR_CENTRE * scales).all()
        found = found.about(summary.centre, summary.layout)
        point, is_exact = likelihood.point_for(found.at.theta)
        evaluation = likelihood.evaluation(found)
        search = self._begun(index, point)
        if not self.problem(index, search).value(point, evaluation.loss) <= likelihood.null_loss + len(point):
            return self._begun(index, likelihood.null_point())
        if not (is_near and is_exact):
            return search
        return self._first_step(index, search, evaluation, pilot)

    def _mean_objective(self, search: Search) -> float:
        value = self.likelihood.null_loss if search.point is None else search.value
        return value / self.likelihood.summary.rows


def _remainder(likelihood: Likelihood, pilot: Block, point: np.ndarray, move: np.ndarray) -> np.ndarray:
    """Estimate from the pilot's rows what Newton's linear model of the gradient misses after a move."""

    def gradient(share: float) -> np.ndarray:
        found = Derivatives.empty(likelihood.coefficients(point + share * move), order=1)
        found.update(pilot)
        return likelihood.evaluation(found).gradient

    here = gradient(0)
    linear = (gradient(_FINITE_DIFFERENCE) - here) / _FINITE_DIFFERENCE
    return (gradient(1) - here - linear) * likelihood.summary.weight / pilot.weight
