"""What a fit's covariance says of each term: its effective degrees of freedom, and the uncertainty of its shape."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from streamlin.design.layout import Group, Layout
from streamlin.design.naming import positions_by_term
from streamlin.model.fitted import TermFit

if TYPE_CHECKING:
    from streamlin.solvers.marginal_likelihood import Prior


def term_fits_under_one_alpha(layout: Layout, freedoms: np.ndarray, alpha: float) -> tuple[TermFit, ...]:
    """`freedoms` has each coordinate's degrees of freedom. Terms that share hash buckets share theirs equally."""
    positions = positions_by_term(layout)
    users = np.zeros(layout.width, np.int32)
    for own in positions.values():
        users[own] += 1
    shares = freedoms / np.maximum(users, 1)
    return tuple(TermFit(name, alpha, float(shares[own].sum())) for name, own in positions.items())


def term_fits_under_priors(
    priors: "list[Prior]", variances: np.ndarray, freedoms: np.ndarray, weight: float
) -> tuple[TermFit, ...]:
    """A term's alpha is that of its main prior, and its degrees of freedom include those of its missing values."""
    alphas: dict[str, float] = {}
    totals: dict[str, float] = {}
    for prior, variance, freedom in zip(priors, variances.tolist(), freedoms.tolist(), strict=True):
        alphas.setdefault(prior.term, 1 / (variance * weight))
        totals[prior.term] = totals.get(prior.term, 0.0) + freedom
    return tuple(TermFit(name, alphas[name], totals[name]) for name in alphas)


def band_of(layout: Layout, means: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return the standard error of each knot or level less the mean of its look-up, and NaN for other coordinates.

    The intercept can take up any constant, so only differences within a term are well determined.
    """
    band = np.full(layout.width, np.nan)
    for own, shares in lookup_shares(layout, means):
        block = covariance[np.ix_(own, own)]
        band[own] = np.sqrt(np.maximum(block.diagonal() - 2 * block @ shares + shares @ block @ shares, 0))
    return band


def lookup_shares(layout: Layout, means: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the positions of each look-up, and their shares of its rows."""
    for term in layout.terms:
        for lookup in term.lookups:
            own = np.array(list(layout.groups.get((term.name, lookup.part), Group()).values()), np.intp)
            yield own, means[own] / (means[own].sum() or 1)
