"""The terms that might be added: the curves of numbers, and products of margins, each at several resolutions."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from streamlin.encoding.factors import Factors, distinct_levels
from streamlin.learners.priors import curve_covariance
from streamlin.learners.terms.auto.bases import Axis, GridBasis
from streamlin.learners.terms.sample import RowSample
from streamlin.terms import Calendar, Category, Curve, Numeric, Product, Term, TimePart, usual_term
from streamlin.terms.curve import place_knots
from streamlin.terms.levels import level_order
from streamlin.terms.primitives import CalendarPart, Column, Days, Expression

# Screening uses the second of each.
_CURVE_KNOTS = (4, 8, 16, 32, 64, 128)
_FACTOR_KNOTS = (3, 6, 12, 32)
# A category with more levels takes part in products with its commonest levels alone.
_LISTED_LEVELS, _KEPT_LEVELS = 200, 24
# The pairs of knots in one surface, and the cells of a term if every combination of its levels occurred.
_MOST_POINTS, _MOST_SUMS = 200, 8192
# In standard deviations. A product with a number further from zero would mostly repeat its other factors.
_MOST_OFF_CENTRE = 4.0


class Coded(NamedTuple):
    """A factor on the rows of the sample."""

    term: Term
    levels: np.ndarray  # −1 where a row has no value
    level_count: int
    axis: Axis | None = None


@dataclass(frozen=True, eq=False)
class Margin:
    """A column, or a part of a time, as one side of a product."""

    column: Column
    resolutions: Sequence[Callable[[], Coded]]  # from coarse to fine
    first: int = 0  # the resolution that screening uses
    is_discrete: bool = False  # its finest resolution has a knot at every value

    @cached_property
    def screened(self) -> Coded:
        return self.resolutions[self.first]()

    @cached_property
    def _finest(self) -> Coded:
        return self.resolutions[-1]()

    def coded(self, resolution: int) -> Coded:
        """Only the resolutions that screening uses are kept, since each takes memory for every row."""
        if resolution == self.first:
            return self.screened
        if self.is_discrete and resolution == len(self.resolutions) - 1:
            return self._finest
        return self.resolutions[resolution]()

    @cached_property
    def is_curve(self) -> bool:
        return self.screened.axis is not None


@dataclass(frozen=True)
class Candidate:
    margins: tuple[Margin, ...]
    resolutions: tuple[int, ...]

    @classmethod
    def of(cls, *margins: Margin) -> "Candidate":
        """A number with few values is screened with a knot at each, since it may be a code, or a day of the month."""
        few_levels = any(not margin.is_curve and margin.screened.level_count <= _KEPT_LEVELS for margin in margins)
        resolutions = (
            len(margin.resolutions) - 1 if margin.is_discrete and few_levels else margin.first for margin in margins
        )
        return cls(margins, tuple(resolutions))

    def times(self, margin: Margin) -> "Candidate":
        """A third factor multiplies the cells, so it comes at its coarsest."""
        return Candidate((*self.margins, margin), (*self.resolutions, 0))

    @property
    def sides(self) -> frozenset[Margin]:
        return frozenset(self.margins)

    def neighbours(self) -> Iterator["Candidate"]:
        """Yield the same term with one margin at each of its other resolutions."""
        for index, margin in enumerate(self.margins):
            for resolution in range(len(margin.resolutions)):
                if resolution != self.resolutions[index]:
                    resolutions = (*self.resolutions[:index], resolution, *self.resolutions[index + 1 :])
                    yield replace(self, resolutions=resolutions)

    @property
    def entries(self) -> int:
        """How many values it adds to each row. A curve alone has two, but takes the place of one."""
        return 2 ** sum(margin.is_curve for margin in self.margins) if len(self.margins) > 1 else 1

    def built(self, most_cells: int) -> tuple[Term, GridBasis, int] | None:
        """Return the term, its features on the sample and their number, unless they are more than `most_cells`."""
        factors = list(map(Margin.coded, self.margins, self.resolutions))
        axes = [factor.axis for factor in factors if factor.axis]
        points = math.prod(len(axis.root) for axis in axes)
        # Not every combination of levels occurs, but their sums are laid out as if all did.
        if math.prod(factor.level_count for factor in factors) * points > _MOST_SUMS or points > _MOST_POINTS:
            return None
        levels, count = factors[0].levels, factors[0].level_count
        for factor in factors[1:]:
            # The shift spreads a sign bit, so that the level is −1 where either is.
            levels = levels * np.int32(factor.level_count) + factor.levels | (levels | factor.levels) >> 31
            count *= factor.level_count
        # Each combination that occurs gets the whole grid.
        cells = points * (int(np.count_nonzero(np.bincount(levels + 1)[1:])) if count > 1 else int(levels.max() >= 0))
        if not 0 < cells <= most_cells:
            return None
        term = Product(tuple(factor.term for factor in factors)) if len(factors) > 1 else factors[0].term
        return term, GridBasis(levels, count, axes, _lower_orders(len(factors), axes)), cells


def _lower_orders(factors: int, axes: Sequence[Axis]) -> np.ndarray | None:
    """Return the main effects that lie within a pair's grid: both curves of a surface, or a level's constant."""
    if factors != 2 or not axes:
        return None
    if len(axes) == 1:
        return np.ones((len(axes[0].root), 1))
    first, second = (len(axis.root) for axis in axes)
    return np.hstack([np.kron(np.eye(first), np.ones((second, 1))), np.kron(np.ones((first, 1)), np.eye(second))])


def margins_of(column: Column, sample: RowSample) -> tuple[list[Margin], list[Margin]]:
    """Return what a column offers: margins that may stand alone as curves, and sides of products."""
    match term := usual_term(column):
        case Numeric():
            return _of_number(term, sample)
        case Category():
            return [], _of_category(column, sample)
        case Calendar():
            parts = [lookup.factor.part for lookup in term.lookups if isinstance(lookup.factor, CalendarPart)]
            sides = [Margin(column, [partial(_levels, TimePart(column, part), sample)]) for part in parts]
            # A curve is flat beyond its knots, and the later rows of a stream would all lie there.
            trends = _curves(Days(column), column, sample)[0] if sample.share else []
            return trends, [side for side in sides if side.screened.level_count > 1]
    return [], []


def _of_number(term: Numeric, sample: RowSample) -> tuple[list[Margin], list[Margin]]:
    column = term.column
    values = sample.expressions().values(column)
    is_one = values == 1
    if is_one.any() and (values == 0).any() and (is_one | (values == 0) | np.isnan(values)).all():
        # A flag multiplies the other factors as it stands, which adds nothing to the rows where it is 0.
        return [], [Margin(column, [partial(Coded, term, is_one.astype(np.int32) - 1, 1)])]
    curves, sides = _curves(column, column, sample)
    # A numeric target may grow without bound, as price × quantity does, and a surface is flat beyond its knots.
    if sides and sample.design.numeric_target and abs(np.nanmean(values)) < _MOST_OFF_CENTRE * np.nanstd(values):
        (side,) = sides
        sides = [replace(side, resolutions=[partial(_line, term, sample), *side.resolutions], first=side.first + 1)]
    return curves, sides


def _line(term: Numeric, sample: RowSample) -> Coded:
    """The number as it stands is a curve of two knots, whose heights are in proportion to the knots."""
    values = sample.expressions().values(term.column)
    ends = np.array([np.nanmin(values), np.nanmax(values)], np.float64)
    fractions = np.nan_to_num((values - ends[0]) / (ends[1] - ends[0]))
    root = ends[:, None] / np.sqrt(np.nanmean(np.square(values, dtype=np.float64)))
    return Coded(term, -np.isnan(values).astype(np.int32), 1, Axis(np.zeros(len(values), np.int32), fractions, root))


def _curves(expression: Expression, column: Column, sample: RowSample) -> tuple[list[Margin], list[Margin]]:
    values, weights = sample.distribution(expression)

    def margin(counts: Sequence[int], alone: bool) -> Margin:
        resolutions = []
        for count in sorted({min(count, len(values)) for count in counts}):
            knots, places = place_knots(values, weights, count)
            curve = Curve(expression, count, tuple(knots.tolist()), places=tuple(places.tolist()))
            resolutions.append(partial(_hats, curve, sample, alone))
        return Margin(column, resolutions, min(1, len(resolutions) - 1), len(values) <= counts[-1])

    # Through two values, a curve is a straight line.
    alone = [margin(_CURVE_KNOTS, alone=True)] if len(values) > 2 else []
    return alone, [margin(_FACTOR_KNOTS, alone=False)] if len(values) > 1 else []


def _hats(curve: Curve, sample: RowSample, alone: bool) -> Coded:
    assert curve.factor is not None
    left, right = Factors(sample.expressions()).coded(curve.factor).slots
    assert right.weights is not None
    missing = left.codes < 0
    lefts, fractions = np.maximum(left.codes, 0), np.where(missing, 0.0, right.weights)
    size = len(curve.knots)
    shares = np.bincount(lefts, ~missing - fractions, size) + np.bincount(lefts + 1, fractions, size)
    sizes, directions = np.linalg.eigh(curve_covariance(curve, shares, alone))
    return Coded(curve, -missing.astype(np.int32), 1, Axis(lefts, fractions, directions * np.sqrt(sizes.clip(0))))


def _of_category(column: Column, sample: RowSample) -> list[Margin]:
    counts = sample.level_counts(column)
    if len(counts) < 2:
        return []
    commonest = sorted(counts, key=lambda level: (-counts[level], level_order(level)))[:_KEPT_LEVELS]
    pooled = Category(column, kept=tuple(sorted(commonest, key=level_order)), written=True)
    terms = []
    # Where the commonest levels have few of the rows, the column is more like an id.
    if len(counts) > 2 * _KEPT_LEVELS and 10 * sum(counts[level] for level in commonest) > sample.rows:
        terms.append(pooled)
    is_hashed = any(term.is_hashed and term.columns == (column,) for term in sample.design.terms)
    if len(counts) <= _LISTED_LEVELS and not is_hashed:
        terms.append(Category(column))
    return [Margin(column, [partial(_levels, term, sample) for term in terms])] if terms else []


def _levels(term: Term, sample: RowSample) -> Coded:
    assert term.factor is not None
    codes, levels = distinct_levels(Factors(sample.expressions()).coded(term.factor))
    return Coded(term, codes, len(levels))
