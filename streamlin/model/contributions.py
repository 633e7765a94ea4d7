"""What each term adds to the score: its coefficients times its features.

A model keeps each feature's mean and standard deviation, and no covariances. Those within a term follow from its
structure: a row has one level of a category, and lies between two neighbouring knots of a curve. The figures are
therefore exact for numbers, levels, bins, curves and their products with levels, and close for a product of curves.
The elements of a vector, sparse entries, words, tags, hash buckets and the parts of a calendar are taken to be
uncorrelated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, assert_never

import numpy as np

from streamlin.design.layout import Group
from streamlin.model.fitted import Fitted
from streamlin.model.means import means_of
from streamlin.terms.base import BAG_PART, MISSING, Term
from streamlin.terms.primitives import (
    Bag,
    Buckets,
    Elements,
    Entries,
    Factor,
    Hats,
    Lookup,
    Primitive,
    Slope,
    Value,
    simple_factors,
)

# The mean square of a knot's weight over its mean, where the rows are spread evenly between the knots.
_EVEN_SPREAD = 2 / 3


@dataclass(frozen=True)
class Contribution:
    """A term's part of the score over the training rows.

    Hashed terms that share their buckets cannot be told apart, so each has the figures of all of them together.
    """

    term: Term
    features: int
    mean: np.ndarray  # for each output
    # Its standard deviation. With many classes it is measured from the mean over the classes, since only differences
    # between their scores matter, and is the root mean square over them.
    importance: float
    shares_buckets: bool


class _Part(NamedTuple):
    """The contribution of one primitive."""

    features: int
    mean: np.ndarray
    variance: float  # averaged over the outputs
    is_lookup: bool = False


def contributions_of(fitted: Fitted) -> list[Contribution]:
    """Return the contribution of each of the model's terms, in their order."""
    measurer = _Measurer(fitted)
    return [measurer.contribution(term) for term in fitted.layout.terms]


def _contrasts(values: np.ndarray) -> np.ndarray:
    """Take away the mean over the classes, which are on the last axis."""
    return values - values.mean(axis=-1, keepdims=True) if values.shape[-1] > 1 else values


class _Measurer:
    def __init__(self, fitted: Fitted) -> None:
        self._layout = fitted.layout
        self._theta = fitted.theta
        self._means = means_of(fitted)
        self._spread = fitted.spread
        self._parts_by_range: dict[range, _Part] = {}

    def contribution(self, term: Term) -> Contribution:
        parts = [self._part(term, primitive) for primitive in term.primitives]
        missing = self._layout.groups.get((term.name, MISSING), Group())
        indicators = self._uncorrelated(list(missing.values()))
        variance = sum(part.variance for part in [*parts, indicators])
        if None in missing:
            lookups = [part.mean for part in parts if part.is_lookup]
            variance += self._covariance_through_missing(lookups, missing[None])
        ranges = self._layout.bucket_ranges
        return Contribution(
            term=term,
            features=sum(part.features for part in [*parts, indicators]),
            mean=np.sum([part.mean for part in [*parts, indicators]], axis=0),
            importance=float(np.sqrt(max(variance, 0))),
            shares_buckets=term.name in ranges and list(ranges.values()).count(ranges[term.name]) > 1,
        )

    def _covariance_through_missing(self, means: Sequence[np.ndarray], indicator: int) -> float:
        """Return what a term's variance gains because its look-ups are all 0 just where the indicator is 1."""
        share = self._means[indicator]
        if not means or share >= 1:
            return 0.0
        each = _contrasts(np.array(means))
        total = each.sum(axis=0)
        with_each_other = (total**2 - (each**2).sum(axis=0)) * share / (1 - share)
        with_indicator = -2 * total * share * _contrasts(self._theta[indicator])
        return float(np.mean(with_each_other + with_indicator))

    def _part(self, term: Term, primitive: Primitive) -> _Part:
        layout = self._layout
        match primitive:
            case Value() | Elements():
                start = layout.dense_starts[term.name]
                return self._of_range(range(start, start + term.dense_width))
            case Entries():
                return self._of_range(range(layout.sparse_start + layout.sparse_first, layout.keys_start))
            case Buckets():
                return self._of_range(layout.bucket_ranges[term.name])
            case Bag():
                listed = self._uncorrelated(list(layout.groups.get((term.name, BAG_PART), Group()).values()))
                hashed = self._of_range(layout.bucket_ranges.get(term.name, range(0)))
                return _Part(
                    listed.features + hashed.features, listed.mean + hashed.mean, listed.variance + hashed.variance
                )
            case Lookup(part, factor):
                return self._of_lookup(layout.groups.get((term.name, part), Group()), simple_factors(factor))
            case _:
                assert_never(primitive)

    def _of_range(self, positions: range) -> _Part:
        """Many terms can share a million buckets, which are then summed once."""
        if positions not in self._parts_by_range:
            self._parts_by_range[positions] = self._uncorrelated(slice(positions.start, positions.stop))
        return self._parts_by_range[positions]

    def _uncorrelated(self, positions: slice | list[int]) -> _Part:
        theta = self._theta[positions]
        effects = _contrasts(theta) * self._spread[positions, None]
        return _Part(len(theta), self._means[positions] @ theta, float((effects**2).sum(axis=0).mean()))

    def _of_lookup(self, cells: Group, factors: Sequence[Factor]) -> _Part:
        positions = _knot_grid(cells, factors)
        curves = positions.ndim - 1
        theta, means = self._theta[positions], self._means[positions]
        squares = self._spread[positions] ** 2 + means**2
        has_slope = any(isinstance(factor, Slope) for factor in factors)
        masses = squares / _EVEN_SPREAD**curves if has_slope else means
        mean = np.tensordot(means, theta, means.ndim)
        variances = _mean_square(_contrasts(theta), masses, squares) - _contrasts(mean) ** 2
        return _Part(len(cells), mean, float(variances.mean()), is_lookup=True)


def _knot_grid(cells: Group, factors: Sequence[Factor]) -> np.ndarray:
    """Return the positions, with one axis for the combinations of levels and then one for each curve's knots."""
    sizes = {index: len(factor.knots) for index, factor in enumerate(factors) if isinstance(factor, Hats)}
    if not sizes:
        return np.array(list(cells.values()), np.intp)
    others = [index for index in range(len(factors)) if index not in sizes]
    combinations: dict[tuple[object, ...], int] = {}
    places = []
    for level in cells:
        cell = level if len(factors) > 1 else (level,)
        combination = combinations.setdefault(tuple(cell[index] for index in others), len(combinations))
        places.append((combination, *(cell[index] for index in sizes)))
    grid = np.zeros((len(combinations), *sizes.values()), np.intp)
    if places:
        grid[tuple(np.transpose(places))] = list(cells.values())
    return grid


def _mean_square(heights: np.ndarray, masses: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Return, for each output, the mean square of the heights as they are interpolated between the knots.

    It is that of the heights themselves, less the squared step between each two neighbours times their overlap, which
    is the mean product of their weights. A row's weights add up to 1, so a knot's overlaps with its neighbours add up
    to its mean weight (`masses`) less its mean squared weight (`squares`).
    """
    total = np.tensordot(masses, heights**2, masses.ndim)
    curves = masses.ndim - 1
    ratios = np.clip(np.divide(squares, masses, out=np.ones_like(masses), where=masses > 0), 0, 1)
    for axis in range(1, masses.ndim):
        # Several curves are taken to have equal parts in the ratio.
        sums = np.moveaxis(masses * (1 - ratios ** (1 / curves)), axis, 0)
        steps = np.moveaxis(np.diff(heights, axis=axis), axis, 0)
        overlap = np.zeros(sums.shape[1:])
        for knot, step in enumerate(steps):
            overlap = np.clip(sums[knot] - overlap, 0, sums[knot + 1])
            total -= np.tensordot(overlap, step**2, overlap.ndim)
    return total
