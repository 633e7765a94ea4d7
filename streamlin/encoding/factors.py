"""The levels of factors in one batch, as codes or as hashes."""

import itertools
import math
from collections.abc import Container, Sequence
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple, assert_never

import numpy as np

from streamlin import arrays
from streamlin.encoding.clock import Clock
from streamlin.encoding.dictionaries import distinct_part
from streamlin.encoding.expressions import Expressions
from streamlin.encoding.levels import bucket_codes, category_codes, hash_seed
from streamlin.kernels import sparse
from streamlin.terms.primitives import (
    OTHER,
    CalendarPart,
    Cells,
    Column,
    Factor,
    Hats,
    Intervals,
    Items,
    Level,
    Levels,
    Pooled,
    Slope,
    grid_size,
)

if TYPE_CHECKING:
    from streamlin.encoding.items import CodedItems

# A level's own hash leaves the sign bit free, so that −1 can stand for none.
LEVEL_HASHES = 1 << 31


class Slot(NamedTuple):
    """One level for each row. A row has a level in all of a factor's slots or in none."""

    codes: np.ndarray  # int32, or −1 for none
    weights: np.ndarray | None = None  # None where all are 1


class CodedFactor(NamedTuple):
    slots: list[Slot]
    levels: Sequence[Level]  # by code; two codes may have one level


class Factors:
    """Each factor is coded once, however many products use it."""

    def __init__(self, expressions: Expressions) -> None:
        self.expressions = expressions
        self.count = len(expressions.rows.numbers)  # of the rows
        self._items: dict[Items, CodedItems] = {}
        self._clocks: dict[Column, Clock] = {}
        self._coded: dict[Factor, CodedFactor] = {}

    def coded(self, factor: Factor) -> CodedFactor:
        """A factor on a grid lists all its levels, whether or not a row has them."""
        if factor not in self._coded:
            self._coded[factor] = self._code(factor)
        return self._coded[factor]

    def items(self, items: Items) -> "CodedItems":
        from streamlin.encoding.items import coded_items

        if items not in self._items:
            self._items[items] = coded_items(items, self.expressions)
        return self._items[items]

    def _code(self, factor: Factor) -> CodedFactor:
        match factor:
            case Levels(column):
                entries, to_rows = distinct_part(self.expressions.array_of(column.name))
                codes, levels = category_codes(entries, column)
                return CodedFactor([Slot(to_rows(codes))], levels)
            case Pooled(inner, kept):
                slots, all_levels = self.coded(inner)
                known = set(kept)
                return CodedFactor(slots, [level if level in known else OTHER for level in all_levels])
            case CalendarPart(column, part):
                if column not in self._clocks:
                    self._clocks[column] = Clock(self.expressions.array_of(column.name), column.zone)
                codes, levels = self._clocks[column].codes(part)
                return CodedFactor([Slot(codes)], levels)
            case Intervals(expression, edges):
                values = self.expressions.values(expression)
                codes = np.searchsorted(edges, values, "right").astype(np.int32)
                codes[np.isnan(values)] = -1
                return CodedFactor([Slot(codes)], range(len(edges) + 1))
            case Hats(expression, knots):
                return CodedFactor(_hats(self.expressions.values(expression), knots), range(len(knots)))
            case Slope(expression):
                values = self.expressions.values(expression)
                return CodedFactor([Slot(-np.isnan(values).astype(np.int32), values)], range(1))
            case Items():
                raise ValueError("items have no one level for each row")
            case Cells(factors):
                cells = self.cells(factors)
                assert cells is not None
                return cells
            case _:
                assert_never(factor)

    def cells(
        self, factors: Sequence[Factor], most: float = math.inf, known: Container[Level] | None = None
    ) -> CodedFactor | None:
        """Code a product, or return None if it has more than `most` cells.

        Each combination of listed levels that occurs gets the whole grid of the other factors, so that a smoothing
        penalty can fill in the cells that have no rows. If only the `known` cells matter, then one of the other
        combinations stands for them all.
        """
        listed = [index for index, factor in enumerate(factors) if grid_size(factor) is None]
        gridded = [index for index in range(len(factors)) if index not in listed]
        grid_levels = [self.coded(factors[index]).levels for index in gridded]
        order = np.argsort([*listed, *gridded]).tolist()

        def in_order(cell: tuple[Level, ...]) -> tuple[Level, ...]:
            return tuple([cell[place] for place in order])

        codes, combinations = self._combinations([factors[index] for index in listed])
        if known is not None:
            corner = (0,) * len(gridded)
            is_known = np.array([in_order(combination + corner) in known for combination in combinations], bool)
            codes, combinations = _with_one_unknown(codes, combinations, is_known)
        if len(combinations) * math.prod(map(len, grid_levels)) > most:
            return None
        weights = (self.coded(factors[index]).slots[0].weights for index in listed)
        slots = [Slot(codes, reduce(_multiplied, weights, None))]
        for index in gridded:
            other = self.coded(factors[index])
            slots = [_crossed(ours, theirs, len(other.levels)) for ours in slots for theirs in other.slots]
        grid = list(itertools.product(*grid_levels))
        cells = [combination + point for combination in combinations for point in grid]
        return CodedFactor(slots, cells if order == sorted(order) else list(map(in_order, cells)))

    def _combinations(self, factors: Sequence[Factor]) -> tuple[np.ndarray, list[tuple[Level, ...]]]:
        codes = np.zeros(self.count, np.int32)
        combinations: list[tuple[Level, ...]] = [()]
        for factor in factors:
            own, levels = distinct_levels(self.coded(factor))
            missing = (codes < 0) | (own < 0)
            codes, pairs = arrays.whole_codes(codes * np.int64(len(levels)) + own, missing if missing.any() else None)
            combinations = [(*combinations[pair // len(levels)], levels[pair % len(levels)]) for pair in pairs]
        return codes, combinations

    def buckets(self, factor: Levels | Cells, term: str, buckets: int) -> list[Slot]:
        """Return slots whose codes are hash buckets. docs/exports.md defines the hash of a cell."""
        if isinstance(factor, Levels):
            return [self._level_hashes(factor.column, buckets)]
        seed = np.full(self.count, hash_seed(term), np.uint32)
        present = np.ones(len(seed), bool)
        hashed: list[tuple[np.ndarray, np.ndarray | None]] = [(seed, None)]
        for each in factor.factors:
            slots, numbers = self.level_numbers(each)
            present &= slots[0].codes >= 0
            hashed = [
                (mixed_hashes(hashes ^ own), _multiplied(weights, slot.weights))
                for hashes, weights in hashed
                for slot, own in zip(slots, numbers, strict=True)
            ]
        return [Slot(np.where(present, (each % buckets).astype(np.int32), -1), weights) for each, weights in hashed]

    def _level_hashes(self, column: Column, buckets: int) -> Slot:
        entries, to_rows = distinct_part(self.expressions.array_of(column.name))
        return Slot(to_rows(bucket_codes(entries, column, buckets)))

    def level_numbers(self, factor: Factor) -> tuple[list[Slot], list[np.ndarray]]:
        """Return a factor's slots, and for each a 32-bit number that stands for the row's level."""
        if isinstance(factor, Levels):
            slot = self._level_hashes(factor.column, LEVEL_HASHES)
            return [slot], [slot.codes.view(np.uint32)]
        slots, levels = self.coded(factor)
        if isinstance(factor, Pooled):
            places = {level: place for place, level in enumerate(factor.kept)}
            levels = [places.get(level, len(places)) for level in levels]
        numbers = np.array([*levels, 0], np.int64).astype(np.uint32)
        return slots, [numbers[slot.codes] for slot in slots]


def _hats(values: np.ndarray, knots: tuple[float, ...]) -> list[Slot]:
    if len(knots) == 1:
        return [Slot(-np.isnan(values).astype(np.int32))]
    codes, weights = np.empty((2, len(values)), np.int32), np.empty((2, len(values)))
    sparse.locate_knots(np.ascontiguousarray(values), np.array(knots, np.float64), codes, weights)
    return [Slot(codes[0], weights[0]), Slot(codes[1], weights[1])]


def distinct_levels(factor: CodedFactor) -> tuple[np.ndarray, list[Level]]:
    """Return the codes and levels of a factor of one slot, with one code for each level."""
    places = {level: place for place, level in enumerate(dict.fromkeys(factor.levels))}
    codes = factor.slots[0].codes
    if len(places) < len(factor.levels):
        codes = np.array([*(places[level] for level in factor.levels), -1], np.int32)[codes]
    return codes, list(places)


def _with_one_unknown(
    codes: np.ndarray, levels: list[tuple[Level, ...]], is_known: np.ndarray
) -> tuple[np.ndarray, list[tuple[Level, ...]]]:
    """Give all the unknown levels the code of the first of them."""
    if is_known.all():
        return codes, levels
    stands_for = np.where(is_known, np.arange(len(levels)), is_known.argmin())
    kept, new_codes = np.unique(stands_for, return_inverse=True)
    return np.append(new_codes, -1).astype(np.int32)[codes], [levels[code] for code in kept]


def _crossed(first: Slot, second: Slot, second_levels: int) -> Slot:
    codes = first.codes * np.int32(second_levels) + second.codes
    # The shift spreads a sign bit, so that the code is −1 where either is.
    codes |= (first.codes | second.codes) >> 31
    return Slot(codes, _multiplied(first.weights, second.weights))


def _multiplied(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    if first is None or second is None:
        return second if first is None else first
    return first * second


def mixed_hashes(hashes: np.ndarray) -> np.ndarray:
    """This is the finaliser of MurmurHash3."""
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        hashes = (hashes ^ (hashes >> shift)) * np.uint32(multiplier)
    return hashes ^ (hashes >> 16)
