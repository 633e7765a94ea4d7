"""What the curvature at the end of a logistic fit says of its terms: degrees of freedom and bands."""

from dataclasses import replace

import numpy as np

from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.learners.logistic.minimiser import Minimiser
from streamlin.learners.logistic.per_term import PerTermPenalty
from streamlin.learners.term_fits import lookup_shares, term_fits_under_one_alpha, term_fits_under_priors
from streamlin.model.fitted import Fitted, TermFit
from streamlin.solvers.posterior import Posterior
from streamlin.solvers.search import Search

_LARGEST_BAND = 1 << 24


def with_term_fits(fitted: Fitted, minimiser: Minimiser, search: Search) -> Fitted:
    posterior = posterior_of(minimiser, search)
    if posterior is None:
        return fitted
    band = None
    if any(term.lookups for term in fitted.layout.terms) and fitted.theta.size <= _LARGEST_BAND:
        # Only keys have a band, and they come last in a compact layout as in the full one.
        likelihood = minimiser.likelihood
        scale = likelihood.scale if search.tuning is None else likelihood.evidence_scale
        keys = _band(likelihood, posterior, scale)[likelihood.layout.keys_start :]
        band = np.pad(keys, ((fitted.layout.keys_start, 0), (0, 0)), constant_values=np.nan)
    return replace(fitted, term_fits=term_fits_of(minimiser, search, posterior), band=band)


def posterior_of(minimiser: Minimiser, search: Search) -> Posterior | None:
    """There is none under an L1 penalty, which is no Gaussian prior, or where the search has gathered no curvature."""
    problem = minimiser.problem(0, search)
    if search.curvature is None or problem.l1.any() or search.status == "separated":
        return None
    return search.curvature.posterior(problem.ridge, minimiser.likelihood.basis)


def term_fits_of(minimiser: Minimiser, search: Search, posterior: Posterior) -> tuple[TermFit, ...]:
    likelihood = minimiser.likelihood
    (penalty,) = minimiser.penalties
    freedoms = posterior.freedoms()
    if isinstance(penalty, PerTermPenalty):
        assert search.tuning is not None
        by_prior = np.array([freedoms[prior.positions].sum() for prior in penalty.priors])
        weight = likelihood.summary.rows / likelihood.evidence_scale
        return term_fits_under_priors(penalty.priors, search.tuning.variances, by_prior, weight)
    by_coordinate = np.zeros(likelihood.layout.width)
    by_coordinate[likelihood.parametrization.free] = freedoms
    return term_fits_under_one_alpha(likelihood.layout, by_coordinate, penalty.alpha)


def _band(likelihood: Likelihood, posterior: Posterior, scale: float) -> np.ndarray:
    """Return the standard error of each knot or level less the mean of its look-up, as `term_fits.band_of` does."""
    layout, free = likelihood.layout, likelihood.parametrization.free
    band = np.full((layout.width, len(likelihood.basis)), np.nan)
    # A coordinate that is held at zero has the index −1, where the arrays below get a 0.
    index = np.full(layout.width, -1)
    index[free] = np.arange(len(free))
    padding = ((0, 0), (0, 1))
    variances = np.pad(posterior.variances(), padding)
    for own, shares in lookup_shares(layout, likelihood.means):
        mix = np.zeros(len(free) + 1)
        mix[index[own]] = shares
        with_mean = np.pad(posterior.covariances(mix[:-1]), padding)[:, index[own]]
        about_mean = variances[:, index[own]] - 2 * with_mean + (with_mean @ shares)[:, None]
        band[own] = np.sqrt(scale * np.maximum(about_mean, 0)).T
    return band
