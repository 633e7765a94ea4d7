"""L-BFGS or gradient descent under one smooth penalty, preconditioned by a two-level Hessian that some passes renew."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from streamlin.blocks.block import Block
from streamlin.learners.logistic.head import Head
from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.learners.logistic.minimiser import FitProgress, Minimiser
from streamlin.learners.logistic.objective import Objective
from streamlin.learners.logistic.per_term import PerTermPenalty
from streamlin.solvers.descent import Descent
from streamlin.solvers.newton import Remainder
from streamlin.solvers.preconditioners import PosteriorPreconditioner
from streamlin.solvers.search import Evaluation, Problem, Search
from streamlin.solvers.two_level import TwoLevelHessian

# The curvature is renewed once the mean square of the change in the rows' log-odds may have passed this.
_STALE = 0.05
# Steps that are short over all the rows can still change the curvature of a rare class or level.
_RENEWAL_PASSES, _MOVED = 6, 0.1
# Far values that inflate a column this much can change its curvature in any step, however short.
_WILD_INFLATION = 100.0
# Earlier moves describe another problem once a dense column's curvature has changed by this factor.
_OTHER_CURVATURE = 2.0
# The variances are updated after a step whose squared length is below this share of the degrees of freedom.
_SETTLED = 0.1


def is_too_extreme(likelihood: Likelihood) -> bool:
    """Whether a few rows could make a two-level Hessian stale in every pass."""
    extremes = likelihood.extremes
    return max(float(extremes.inflation.max()), extremes.heaviness) > _WILD_INFLATION


@dataclass(frozen=True)
class WideMinimiser(Minimiser):
    head_cells: int = 0
    # The latest optimiser, after the curvature and the variances that it was made from.
    _latest: list[tuple[object, object, Descent]] = field(default_factory=list)

    @cached_property
    def head(self) -> Head:
        (penalty,) = self.penalties
        return Head.of(self.likelihood, penalty.priors if isinstance(penalty, PerTermPenalty) else [], self.head_cells)

    def _evaluate(self, objective: Objective, progress: FitProgress) -> list[tuple[Evaluation, float]]:
        (search,) = progress.searches
        renew = self._is_stale(search) or (progress.passes % _RENEWAL_PASSES == 0 and search.travelled > _MOVED)
        return [objective.evaluate_with_head(progress.passes + 1, self.head, search, renew, progress.tally)]

    def _is_stale(self, search: Search) -> bool:
        if not isinstance(search.curvature, TwoLevelHessian) or is_too_extreme(self.likelihood):
            return True
        free = self.likelihood.parametrization.free
        # The intercept's curvature is the sum of the rows'.
        rows = (
            search.curvature.diagonal[:, 0].sum() if len(free) and free[0] == 0 else self.likelihood.summary.rows / 10
        )
        return bool(search.travelled + search.step**2 * -search.slope > _STALE * rows)

    def _from_null_model(self, index: int, pilot: Block | None) -> Search:
        search = self._begun(index, self.likelihood.null_point())
        evaluation = self.likelihood.null_evaluation(with_hessian=False)
        return search if evaluation is None else self._first_step(index, search, evaluation, pilot)

    def _first_step(self, index: int, search: Search, evaluation: Evaluation, pilot: Block | None) -> Search:
        """The first pass had to find the features, so only a pilot can give a curvature without another."""
        if pilot is None:
            return search
        estimate = self.head.estimated(self.likelihood.coefficients(search.trial), pilot)
        search = self._advance(index, search, replace(evaluation, approximate_hessian=estimate))
        return search if len(pilot) == self.likelihood.summary.rows else replace(search, travelled=np.inf)

    def _advance(
        self, index: int, search: Search, evaluation: Evaluation, remainder: Remainder | None = None
    ) -> Search:
        problem = self.problem(index, search)
        if search.accepts(problem.value(search.trial, evaluation.loss)):
            search = self._with_curvature(index, search, evaluation)
            problem = self.problem(index, search)
        return self._descent(search, problem).advance(search, problem, evaluation)

    def _with_curvature(self, index: int, search: Search, evaluation: Evaluation) -> Search:
        if (curvature := evaluation.approximate_hessian) is None:
            search = replace(search, travelled=search.travelled + search.step**2 * -search.slope)
        elif is_too_extreme(self.likelihood) and _differ(search.curvature, curvature):
            search = replace(search, curvature=curvature, travelled=0.0, history=(), point=None)
        else:
            search = replace(search, curvature=curvature, travelled=0.0)
        penalty, tuning = self.penalties[index], search.tuning
        if not isinstance(penalty, PerTermPenalty) or tuning is None or tuning.is_held:
            return search
        if search.decrement**2 > _SETTLED * (1 + tuning.freedom) * self.likelihood.evidence_scale:
            return search
        assert search.curvature is not None
        return penalty.retuned(search, evaluation, search.curvature)

    def _descent(self, search: Search, problem: Problem) -> Descent:
        assert search.curvature is not None
        variances = None if search.tuning is None else search.tuning.variances
        if not (self._latest and self._latest[0][0] is search.curvature and self._latest[0][1] is variances):
            self._latest.clear()
            basis = self.likelihood.basis
            posterior = search.curvature.posterior(problem.ridge, basis)
            preconditioner = PosteriorPreconditioner(posterior, (basis.shape[1], len(problem.ridge.diagonal)))
            descent = Descent(preconditioner, self.optimiser.history, self.learning_rate)
            self._latest.append((search.curvature, variances, descent))
        return self._latest[0][2]


def _differ(old: object, new: object) -> bool:
    if not (isinstance(old, TwoLevelHessian) and isinstance(new, TwoLevelHessian)):
        return False
    before, after = old.diagonal.sum(axis=0), new.diagonal.sum(axis=0)
    return bool((np.maximum(before, after) > _OTHER_CURVATURE * np.minimum(before, after)).any())
