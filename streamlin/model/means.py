"""Each coordinate's mean over the training rows, also for a model that does not store it."""

import numpy as np

from streamlin.model.fitted import Fitted
from streamlin.terms.base import MISSING
from streamlin.terms.primitives import Hats, Slope, simple_factors


def means_of(fitted: Fitted) -> np.ndarray:
    """Without stored means, the shares of levels follow from their standard deviations, and the rest are taken as 0."""
    if fitted.means is not None:
        return fitted.means
    layout = fitted.layout
    variances = fitted.spread**2
    means = np.zeros(layout.width)
    means[0] = 1
    for term in layout.terms:
        missing = list(layout.groups.get((term.name, MISSING), {}).values())
        means[missing] = _smaller_share(variances[missing])
        for lookup in term.lookups:
            positions = [*layout.groups.get((term.name, lookup.part), {}).values(), *missing]
            factors = simple_factors(lookup.factor)
            if not positions or any(isinstance(factor, Slope) for factor in factors):
                continue
            if any(isinstance(factor, Hats) for factor in factors):
                # The weight of a knot has a variance that is roughly proportional to its mean.
                means[positions] = variances[positions] / (variances[positions].sum() or 1)
            else:
                means[positions] = _shares_of_levels(variances[positions])
    return means


def _smaller_share(variances: np.ndarray) -> np.ndarray:
    """An indicator with the share p has the variance p (1 − p), and so has one with the share 1 − p."""
    return 0.5 - np.sqrt(np.maximum(0.25 - variances, 0))


def _shares_of_levels(variances: np.ndarray) -> np.ndarray:
    """Only the level that varies most can have more than half of the rows, and the shares add up to 1."""
    shares = _smaller_share(variances)
    shares[variances.argmax()] += 1 - shares.sum()
    return shares
