"""A penalty for each term of a logistic regression, by the Laplace approximation to the marginal likelihood.

The curvature that a pass gathers makes the loss a quadratic, on which the variances are updated at no pass of their
own. Once an update promises next to nothing they are held, and the optimiser converges as under any other penalty.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.learners.priors import among_free, priors_of
from streamlin.solvers.marginal_likelihood import FIRST_VARIANCE, Prior, Tuning, ridge_of, tuned
from streamlin.solvers.posterior import Curvature
from streamlin.solvers.ridge import Ridge
from streamlin.solvers.search import Evaluation, Search

# The variances that another fit chose, by `Prior.key`.
Variances = dict[tuple[str, bool], float]


@dataclass(frozen=True)
class PerTermPenalty:
    """Its variances are those of the model itself, in which rows of weight 2 count as twice as many."""

    likelihood: Likelihood
    standardize: bool
    least_gain: float  # in log marginal likelihood, that is worth another update
    start: Variances

    @cached_property
    def priors(self) -> list[Prior]:
        """Their positions count the free coefficients."""
        likelihood = self.likelihood
        parametrization = likelihood.parametrization
        priors = priors_of(likelihood.layout, likelihood.means, parametrization.spread, self.standardize)
        return among_free(priors, parametrization)

    def first_tuning(self) -> Tuning:
        return Tuning(np.array([self.start.get(prior.key, FIRST_VARIANCE) for prior in self.priors]))

    def variances_of(self, tuning: Tuning) -> Variances:
        return {prior.key: float(variance) for prior, variance in zip(self.priors, tuning.variances, strict=True)}

    def ridge(self, tuning: Tuning) -> Ridge:
        size = len(self.likelihood.parametrization.free)
        return ridge_of(self.priors, tuning.variances / self.likelihood.evidence_scale, size)

    def retuned(self, search: Search, found: Evaluation, curvature: Curvature) -> Search:
        """Update the variances at a trial point that has been accepted, and restate the search under them."""
        assert search.tuning is not None
        likelihood = self.likelihood
        tuning = tuned(
            search.tuning,
            self.priors,
            curvature,
            likelihood.basis,
            search.trial,
            found.gradient,
            likelihood.evidence_scale,
            self.least_gain,
        )
        if tuning.variances is search.tuning.variances:
            return replace(search, tuning=tuning)
        return replace(search.under(self.ridge(search.tuning), self.ridge(tuning)), tuning=tuning)
