"""The levels of factors as codes from 0, by which SQL and ONNX index an array of coefficients.

All terms share a factor's codes, so that a row's level is searched for once.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, assert_never

import numpy as np

from streamlin.exports.coefficients import Addend, levels_by_column, levels_by_factor, refusal
from streamlin.terms.levels import level_text
from streamlin.terms.primitives import (
    OTHER,
    Buckets,
    CalendarPart,
    Cells,
    Column,
    Factor,
    Hats,
    Intervals,
    Items,
    Level,
    Levels,
    LevelType,
    Lookup,
    Pooled,
    Slope,
    grid_size,
)

_EXACT_IN_FLOAT = 2**53
_LARGEST_INTEGER = 2**64
# The parts of a calendar whose levels are their own codes, and the number of those codes.
CYCLES = {"month": 13, "weekday": 7, "hour": 24}
# An array with at most this many entries for each one in use is worth its zeros, since it saves a search.
_ENTRIES_PER_USED = 4


class Corner(NamedTuple):
    """One of the levels that a row lies between."""

    offset: int  # from the row's code
    weights: tuple[str, ...] = ()  # values in the export's own language, to be multiplied


class CellCoding(NamedTuple):
    """How the codes of a product's factors make the code of its cell.

    The codes of the factors with listed levels, times their strides, sum to a key. The key chooses a grid of the
    other factors, and their codes times their strides sum to the place within that grid.
    """

    key_strides: dict[int, int]  # by the factor's place in the product
    grid_strides: dict[int, int]
    grid_size: int
    grids: int
    # The grid of each key in use, and one further grid serves all others. None where the key is the grid's number.
    keys: dict[int, int] | None

    def corners(self, by_factor: Sequence[Sequence[Corner]]) -> list[Corner]:
        """Return the corners of a cell, in rising order, given those of each factor."""
        corners = [Corner(0)]
        for place, stride in self.grid_strides.items():
            corners = [
                Corner(ours.offset + theirs.offset * stride, ours.weights + theirs.weights)
                for ours in corners
                for theirs in by_factor[place]
            ]
        return corners


class Codes:
    def __init__(self, addends: Sequence[Addend], format_name: str) -> None:
        self._format_name = format_name
        self.levels_by_column = levels_by_column(addends)
        self._listed: dict[Factor, dict[Level, int]] = defaultdict(dict)
        self._cell_codings: dict[Cells, CellCoding] = {}
        for addend in addends:
            if isinstance(addend.primitive, Lookup | Buckets):
                used = list(_nonzero(addend)) if addend.levels else []
                for factor, levels in levels_by_factor(addend.primitive.factor, used):
                    codes = self._listed[factor]
                    for level in factor.kept if isinstance(factor, Pooled) else levels:
                        codes.setdefault(level, len(codes))

    def listed(self, factor: Factor) -> list[Level]:
        """Return the levels to search among, by code. Any other level has the code after the last."""
        return list(self._listed[factor])

    def level_type(self, column: Column) -> LevelType:
        """Return the type in which a typed language can tell a category's levels apart."""
        levels = self.levels_by_column.get(column.name, set())
        numbers = [level for level in levels if not isinstance(level, str)]
        has_words = len(numbers) < len(levels)
        too_long = any(_EXACT_IN_FLOAT < abs(number) < _LARGEST_INTEGER for number in numbers)
        if column.levels_are != "text" and not (has_words or too_long):
            return column.levels_are
        if any(type(number) is not int for number in numbers):
            raise refusal(self._format_name, "levels that mix words with fractions or bools", [column.name])
        return "text"

    def typed_levels(self, factor: Levels | Pooled, column: Column) -> list[Level]:
        """Return the listed levels of a category as text or as doubles, according to its `level_type`."""
        return list(map(level_text if self.level_type(column) == "text" else float, self._listed[factor]))

    def table(self, factor: Factor, addend: Addend) -> np.ndarray:
        """Return the coefficient of each code of a look-up's factor."""
        table = np.zeros((self.size(factor), len(addend.missing)))
        for level, coef in _nonzero(addend).items():
            table[self._code(factor, level)] = coef
        return table

    def cell_coding(self, cells: Cells) -> CellCoding:
        if cells not in self._cell_codings:
            self._cell_codings[cells] = self._cell_coding(cells)
        return self._cell_codings[cells]

    def _cell_coding(self, cells: Cells) -> CellCoding:
        sizes = dict(enumerate(map(self.size, cells.factors)))
        listed = {place: size for place, size in sizes.items() if grid_size(cells.factors[place]) is None}
        gridded = {place: size for place, size in sizes.items() if place not in listed}
        coding = CellCoding(
            _strides(listed), _strides(gridded), math.prod(gridded.values()), math.prod(listed.values()), None
        )
        keys = sorted({self._sum(cells, cell, coding.key_strides) for cell in self._listed[cells]})
        if coding.grids <= _ENTRIES_PER_USED * (len(keys) + 1):
            return coding
        return coding._replace(grids=len(keys) + 1, keys={key: grid for grid, key in enumerate(keys)})

    def _sum(self, cells: Cells, cell: Level, strides: dict[int, int]) -> int:
        return sum(self._code(cells.factors[place], cell[place]) * stride for place, stride in strides.items())

    def size(self, factor: Factor) -> int:
        match factor:
            case CalendarPart(_, part) if part in CYCLES:
                return CYCLES[part]
            case Levels() | Pooled() | CalendarPart() | Items():
                return len(self._listed[factor]) + 1
            case Intervals() | Hats() | Slope():
                return grid_size(factor) or 1
            case Cells():
                coding = self.cell_coding(factor)
                return coding.grids * coding.grid_size
            case _:
                assert_never(factor)

    def _code(self, factor: Factor, level: Level) -> int:
        match factor:
            case CalendarPart(_, part) if part in CYCLES:
                return int(level)
            case Pooled(_, kept) if level is OTHER:
                return len(kept)
            case Levels() | Pooled() | CalendarPart() | Items():
                return self._listed[factor][level]
            case Intervals() | Hats() | Slope():
                return int(level)
            case Cells():
                coding = self.cell_coding(factor)
                key = self._sum(factor, level, coding.key_strides)
                grid = key if coding.keys is None else coding.keys[key]
                return grid * coding.grid_size + self._sum(factor, level, coding.grid_strides)
            case _:
                assert_never(factor)


def _nonzero(addend: Addend) -> dict[Level, np.ndarray]:
    """A level that adds nothing is as good as unseen, so a model under L1 gets a short export."""
    return {addend.levels[row]: addend.coef[row] for row in np.flatnonzero(addend.coef.any(axis=1)).tolist()}


def _strides(sizes: dict[int, int]) -> dict[int, int]:
    return {place: math.prod(size for later, size in sizes.items() if later > place) for place in sizes}
