"""The primitives carried out for one row in plain Python, since Arrow and NumPy cost much for each call.

Everything comes in the order that `Assembly` gives it, so that a row is learnt alike by both.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import product
from typing import assert_never, cast

import numpy as np

from streamlin.design.layout import Key, Layout
from streamlin.encoding.expressions import OPERATIONS
from streamlin.encoding.factors import LEVEL_HASHES, mixed_hashes
from streamlin.encoding.levels import hash_seed
from streamlin.encoding.row_values import RowValues, Unsure, level, number
from streamlin.encoding.words import word_sets, word_weights
from streamlin.kernels.hashing import murmur
from streamlin.terms.base import BAG_PART, MISSING, Term
from streamlin.terms.levels import level_text
from streamlin.terms.primitives import (
    LARGEST_NUMBER,
    OTHER,
    Bag,
    Buckets,
    CalendarPart,
    Cells,
    Column,
    Constant,
    Days,
    Elements,
    Entries,
    Expression,
    Factor,
    Hats,
    Intervals,
    Items,
    Level,
    Levels,
    Lookup,
    Operation,
    Pooled,
    Slope,
    Value,
    grid_size,
    simple_factors,
)

_HOUR = 3_600_000_000  # microseconds
_THURSDAY = 3  # of 1970-01-01
# A product of long lists is better left to NumPy.
_MOST_CELLS = 4096

# The levels that a factor gives the row, with their weights; None where it is missing.
Weighted = list[tuple[Level, float]] | None
# A feature of the tail and its value. A hash bucket is given by its position, which no new key can move.
Entry = tuple[Key | int, float]


class EncodedRow:
    """The features of one row, by key, so that they hold for any layout of the same terms."""

    def __init__(self, values: RowValues, layout: Layout) -> None:
        self._values, self._layout = values, layout
        self.dense: list[float] = []  # NaN where missing
        self.has_undefined = False  # an operation has no value, though its operands have
        # The look-ups whose new levels bring a whole grid of keys.
        self.gridded: set[tuple[str, str]] = set()
        self.may_bring_grid = False  # A new level brings one even where the number that it is crossed with is missing.
        self._keyed: list[Entry] = []
        self._gaps: list[Entry] = []
        self._buckets: list[Entry] = []
        self._bags: list[Entry] = []
        for term in layout.terms:
            self._add(term)
        self.entries = self._keyed + self._gaps + self._buckets + self._bags

    def tail(self, layout: Layout) -> tuple[list[int], list[float], list[Key]]:
        """Return the positions and values of the tail, and the keys that the layout lacks."""
        positions, values, unknown = [], [], []
        first_of_bags = len(self.entries) - len(self._bags)
        for place, (key, value) in enumerate(self.entries):
            position = key if isinstance(key, int) else layout.position_of(key)
            if position is None:
                unknown.append(cast(Key, key))
            elif value or place >= first_of_bags:  # Only a bag keeps its zeros.
                positions.append(position)
                values.append(value)
        return positions, values, unknown

    def _add(self, term: Term) -> None:
        found: Weighted = []
        for primitive in term.primitives:
            match primitive:
                # The commonest cases come first, and take nothing apart, which would cost as much as their work.
                case Lookup():
                    found = self._levels(primitive.factor)
                    self._keyed += self._listed(term, primitive.part, primitive.factor, found)
                case Value():
                    self._add_dense(term, [self._number(primitive.expression)])
                case Elements(column):
                    self._add_dense(term, self._values.vector(column))
                case Buckets(factor):
                    found = self._levels(factor)
                    self._buckets += self._hashed(term, factor, found)
                case Bag(factor):
                    found = self._levels(factor)
                    self._add_bag(term, primitive, found)
                case Entries():
                    raise Unsure
                case _:
                    assert_never(primitive)
        if found is None:
            self._keyed.append(((term.name, MISSING, None), 1.0))

    def _add_dense(self, term: Term, values: list[float]) -> None:
        self.dense += values
        if math.isnan(sum(values)):
            gaps = [element for element, value in enumerate(values) if math.isnan(value)]
            self._gaps += [((term.name, MISSING, each), 1.0) for each in (gaps if len(gaps) < len(values) else [None])]

    def _add_bag(self, term: Term, bag: Bag, found: Weighted) -> None:
        if not bag.hashes:
            self._bags += self._listed(term, BAG_PART, bag.factor, found)
            return
        for each in found or ():
            is_named = self._layout.position_of((term.name, BAG_PART, each[0])) is not None
            self._bags += (
                self._listed(term, BAG_PART, bag.factor, [each]) if is_named else self._hashed(term, bag.factor, [each])
            )

    def _listed(self, term: Term, part: str, factor: Factor, found: Weighted) -> list[Entry]:
        if type(factor) is not Levels and any(map(grid_size, simple_factors(factor))):
            self.gridded.add((term.name, part))
            self.may_bring_grid |= found is None and isinstance(factor, Cells)
        return [((term.name, part, each), weight) for each, weight in found or ()]

    def _hashed(self, term: Term, factor: Levels | Items | Cells, found: Weighted) -> list[Entry]:
        positions = self._layout.bucket_ranges[term.name]
        if not isinstance(factor, Cells):
            return [(positions[_hash(factor, each) % len(positions)], weight) for each, weight in found or ()]
        if not found:
            return []
        hashes = np.full(len(found), hash_seed(term.name), np.uint32)
        for place, part in enumerate(factor.factors):
            hashes = mixed_hashes(hashes ^ np.array([_hash(part, cell[place]) for cell, _ in found], np.uint32))
        pairs = zip(hashes.tolist(), found, strict=True)
        return [(positions[each % len(positions)], weight) for each, (_, weight) in pairs]

    def _number(self, expression: Expression) -> float:
        match expression:
            case Column():
                return number(self._values[expression.name])
            case Constant(value):
                return value
            case Days(column):
                since = self._values.microseconds(column, in_utc=True)
                return math.nan if since is None else float(since) / (24 * _HOUR)
            case Operation(operator, operands):
                inner = list(map(self._number, operands))
                # NumPy's functions round as the batch's do, and give NaN where Python's would raise.
                with np.errstate(all="ignore"):
                    result = float(OPERATIONS[operator, len(inner)](*map(np.float64, inner)))
                if abs(result) < LARGEST_NUMBER:
                    return result
                self.has_undefined |= not any(map(math.isnan, inner))
                return math.nan
            case _:
                assert_never(expression)

    def _levels(self, factor: Factor) -> Weighted:
        match factor:
            case Levels():
                found = level(self._values[factor.column.name], factor.column.levels_are)
                return None if found is None else [(found, 1.0)]
            case Pooled(inner, kept):
                levels = self._levels(inner)
                return levels and [(each if each in kept else OTHER, weight) for each, weight in levels]
            case CalendarPart(column, part):
                since = self._values.microseconds(column, in_utc=False)
                return None if since is None else [(_calendar_part(since // _HOUR, part), 1.0)]
            case Intervals(expression, edges):
                value = self._number(expression)
                return None if math.isnan(value) else [(bisect_right(edges, value), 1.0)]
            case Hats(expression, knots):
                value = self._number(expression)
                return None if math.isnan(value) else _hats(value, knots)
            case Slope(expression):
                value = self._number(expression)
                return None if math.isnan(value) else [(0, value)]
            case Items():
                return self._items(factor)
            case Cells(factors):
                return _cells([self._levels(each) for each in factors])
            case _:
                assert_never(factor)

    def _items(self, items: Items) -> Weighted:
        column, vocabulary = items.column, items.vocabulary
        value = self._values[column.name]
        if value is None:
            return None
        if vocabulary is not None and type(value) is str:
            sets = word_sets(self._values.array_of(column.name), vocabulary)
            named, others = vocabulary.words, sets.others.to_pylist()
            words = [named[code] if code < len(named) else others[code - len(named)] for code in sets.codes.tolist()]
            return list(zip(words, word_weights(sets, vocabulary).tolist(), strict=True))
        if column.kind == "map" and type(value) is dict:
            return [(level(key, column.levels_are), each) for key, each in value.items() if not math.isnan(each)]
        if column.kind == "tags" and type(value) is list and float not in map(type, value):
            return [(level(tag, column.levels_are), 1.0) for tag in dict.fromkeys(value) if tag is not None]
        raise Unsure


def _cells(by_factor: Sequence[Weighted]) -> Weighted:
    present = [levels for levels in by_factor if levels is not None]
    if len(present) < len(by_factor):
        return None
    if math.prod(map(len, present)) > _MOST_CELLS:
        raise Unsure
    return [(tuple(each for each, _ in cell), math.prod(weight for _, weight in cell)) for cell in product(*present)]


def _hats(value: float, knots: tuple[float, ...]) -> list[tuple[Level, float]]:
    if len(knots) == 1:
        return [(0, 1.0)]
    left = bisect_right(knots, value, 1, len(knots) - 1) - 1
    share = (min(max(value, knots[0]), knots[-1]) - knots[left]) / (knots[left + 1] - knots[left])
    return [(left, 1 - share), (left + 1, share)]


def _calendar_part(hours: int, part: str) -> int:
    days = hours // 24
    if part == "month":
        return int(np.datetime64(days, "D").astype("datetime64[M]").astype(np.int64)) % 12 + 1
    return {"hour": hours % 24, "weekday": (days + _THURSDAY) % 7, "date": days}[part]


def _hash(factor: Factor, found: Level) -> int:
    """Return the 32-bit number that stands for a level, as `Factors.level_numbers` does."""
    match factor:
        case Levels(column) | Items(column):
            text, out = level_text(found).encode(), np.empty(1, np.int32)
            edges = np.array([0, len(text)], np.int64)
            murmur(edges, np.frombuffer(text, np.uint8), hash_seed(column.name), LEVEL_HASHES - 1, out)
            return int(out[0])
        case Pooled(_, kept):
            return kept.index(found) if found in kept else len(kept)
        case CalendarPart() | Intervals() | Hats() | Slope():
            return int(found) % 2**32
        case Cells():
            raise Unsure
        case _:
            assert_never(factor)
