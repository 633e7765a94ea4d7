"""Turning a column of strings into its type, or saying which cell does not fit it."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlin.arrays import raw, to_arrow
from streamlin.read_options import Reading, ReadOptions
from streamlin.sources.doubts import two_readings
from streamlin.sources.text.compute import first_true, first_uncastable, matches, nulled, strings, try_cast
from streamlin.sources.text.dates import parse_dates
from streamlin.sources.text.feed import shown
from streamlin.sources.text.points import doubtful_cell
from streamlin.sources.text.shapes import AFFIXED, MISSING, PATTERNS, PLACEHOLDERS, Shape, shapes_of, without_units

_NUMBER = r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?"
_OTHER_WAYS = "fit with --categorical to read the column as categories, or with --exclude to leave it out"


class BadCell(Exception):
    """A cell that does not fit its column's type. The reader that catches this adds the file and the row."""

    def __init__(self, column: str, index: int, problem: str) -> None:
        super().__init__(column, index, problem)
        self.column, self.index, self.problem = column, index, problem


@dataclass(frozen=True)
class ColumnFormat:
    """Where a column stands in the file, and what its cells are converted to."""

    name: str
    position: int
    type: pa.DataType
    is_index: bool = False
    # Its first rows held a word or two, which may only have stood for missing numbers.
    only_few_words: bool = False
    date_format: str | None = None
    # Its first rows held no point, in a file where one may mark thousands.
    refuses_points: bool = False

    @property
    def numeric(self) -> bool:
        return self.type in (pa.int64(), pa.float64())


def numbers_among(na: tuple[str, ...], decimal: str) -> tuple[float, ...]:
    """Return the values of those spellings of a missing value that are numbers."""
    plain = [value.replace(decimal, ".") for value in na]
    numbers = [float(value) for value in plain if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value)]
    return tuple(filter(math.isfinite, numbers))


@dataclass(frozen=True)
class Spelling:
    """How one file writes its values."""

    reading: Reading
    decimal: str  # as given or as found

    @property
    def grouped(self) -> bool:
        """Whether thousands may be grouped, which is unambiguous only if the user has named the decimal mark."""
        return bool(self.reading.decimal)

    @cached_property
    def nulls(self) -> list[str]:
        """The spellings of a missing value in a column that is not text."""
        return [*MISSING, *PLACEHOLDERS, *self.reading.na]

    def convert(self, cells: pa.Array, column: ColumnFormat) -> pa.Array:
        """Convert strings, or numbers that Arrow has parsed, to the column's type. Integers may become floats."""
        if not isinstance(cells, pa.StringArray):
            return self._without_sentinels(cells)
        if column.type == pa.null():
            return pa.nulls(len(cells))
        cells = pc.utf8_trim_whitespace(cells)
        among_words = [*MISSING, *self.reading.na, *self.reading.missing_texts]
        missing = among_words if column.type == pa.string() else self.nulls
        cells = nulled(cells, pc.is_in(cells, value_set=strings(missing)))
        if column.numeric:
            return self._without_sentinels(self._numbers(cells, column))
        if column.type == pa.string():
            if column.only_few_words:
                _refuse_late_numbers(cells, column)
            return cells
        if column.date_format:
            return _formatted_times(cells, column.name, column.date_format)
        return _bools(cells, column) if column.type == pa.bool_() else _times(cells, column)

    def _without_sentinels(self, numbers: pa.Array) -> pa.Array:
        """Make the numbers of --na null by value, so that -999 also covers -999.0."""
        if not self.reading.missing_numbers:
            return numbers
        floats = numbers.cast(pa.float64(), safe=False)
        return nulled(numbers, pc.is_in(floats, value_set=to_arrow(np.array(self.reading.missing_numbers))))

    def _numbers(self, cells: pa.Array, column: ColumnFormat) -> pa.Array:
        cells = without_units(cells, self.reading.units)
        if column.refuses_points and column.type == pa.int64() and (cell := doubtful_cell(cells)):
            raise BadCell(column.name, first_true(matches(cells, re.escape(cell))), two_readings(cell))
        plain = pc.replace_substring(cells, "−", "-")
        if self.grouped:
            other = "." if self.decimal == "," else ","
            mark = f"[{other}'’_ \u00a0\u202f]"
            groups = rf"[-+]?[1-9]\d{{0,2}}(?:{mark}\d\d)*(?:{mark}\d{{3}})+(?:[{self.decimal}]\d*)?"
            plain = pc.if_else(matches(plain, groups), pc.replace_substring_regex(plain, mark, ""), plain)
        if self.decimal == ",":
            # A point that is left is no decimal mark, and must fail to convert.
            plain = pc.replace_substring(pc.replace_substring(plain, ".", "!"), ",", ".")
        floats = try_cast(plain, pa.float64())
        if floats is None:
            index = first_uncastable(plain, pa.float64())
            raise BadCell(column.name, index, self._not_a_number(cells[index].as_py()))
        if column.type == pa.int64():
            integers = try_cast(pc.utf8_ltrim(plain, "+"), pa.int64())
            return floats if integers is None else integers
        return floats

    def _not_a_number(self, cell: str) -> str:
        shape = shapes_of(strings([cell]), ReadOptions())[0]
        if shape not in (Shape.REAL, Shape.COMMA, Shape.DECORATED) and not matches(strings([cell]), AFFIXED).true_count:
            return _unexpected_word(cell, "a number")
        if re.search(r"[^-+−\d.,'’_\seE]|^'|-$", cell):
            return f"{shown(cell)} is not a plain number. {self._advice_on_units(cell)}, or {_OTHER_WAYS}."
        if self.grouped:
            return (
                f"{shown(cell)} is not a number under --decimal {self.decimal!r}. "
                f"Mend it, change --decimal, or {_OTHER_WAYS}."
            )
        return (
            f"{shown(cell)} has a decimal mark or thousands separator that can be read in two ways. "
            f"Pass --decimal ',' for numbers like 1.234,5 or --decimal '.' for 1,234.5; or {_OTHER_WAYS}."
        )

    def _advice_on_units(self, cell: str) -> str:
        affixes = re.fullmatch(r"[-+−]?([^-+−\d.,(]*)[-+−]?[\d.,\s]+([^-+−\d.,)]*)", cell)
        if not affixes:  # brackets and a closing minus mean a negative number, so they must not be dropped
            return "Save it without units or signs"
        signs = dict.fromkeys((self.reading.units or "") + "".join((affixes[1] + affixes[2]).split()))
        return f"Pass --units {shown(''.join(signs))} to drop those signs"


def _formatted_times(cells: pa.Array, name: str, format: str) -> pa.Array:
    times = parse_dates(cells, format)
    if times.null_count == cells.null_count:
        return times
    index = first_true(pc.and_(times.is_null(), cells.is_valid()))
    cell = cells[index].as_py()
    if not re.search(r"\d", cell):
        raise BadCell(name, index, _unexpected_word(cell, "a date"))
    problem = f"{shown(cell)} is no date under --date-format {format!r}. Mend it, change that, or {_OTHER_WAYS}."
    raise BadCell(name, index, problem)


def _unexpected_word(cell: str, expected: str) -> str:
    return (
        f"{shown(cell)} is not {expected}. If it means a missing value, pass --na {shown(cell)}; "
        f"otherwise {_OTHER_WAYS}."
    )


def _refuse_late_numbers(cells: pa.Array, column: ColumnFormat) -> None:
    distinct = cells.unique().drop_null()
    if len(distinct) > 20 and raw(matches(distinct, _NUMBER)).mean() > 0.8:
        index = first_true(matches(cells, _NUMBER))
        raise BadCell(
            column.name,
            index,
            f"numbers such as {shown(cells[index].as_py())} follow first rows that held only words. "
            f"If those mean a missing value, name them with --na; otherwise {_OTHER_WAYS}.",
        )


def _bools(cells: pa.Array, column: ColumnFormat) -> pa.Array:
    bools = try_cast(cells, pa.bool_())
    if bools is None:
        index = first_uncastable(cells, pa.bool_())
        raise BadCell(column.name, index, _unexpected_word(cells[index].as_py(), "true or false"))
    return bools


def _times(cells: pa.Array, column: ColumnFormat) -> pa.Array:
    times = try_cast(cells, column.type)
    if times is not None:
        return times
    iso = pc.replace_substring_regex(cells, r"^(\d{4})/(\d\d)/", r"\1-\2-")
    iso = pc.replace_substring_regex(iso, r"(\.\d{6})\d+", r"\1")
    iso = pc.replace_substring_regex(iso, r" ?UTC$", "Z")
    iso = pc.replace_substring_regex(iso, r" ([-+Z])", r"\1")
    if column.type == pa.date32():
        iso = pc.replace_substring_regex(iso, r"[T ]00:00(:00(\.0+)?)?$", "")
    times = try_cast(iso, column.type)
    if times is not None:
        return times
    index = first_uncastable(iso, column.type)
    cell = cells[index].as_py()
    if not re.search(r"\d", cell):
        raise BadCell(column.name, index, _unexpected_word(cell, "a date"))
    example = "2024-01-31"
    if column.type != pa.date32():
        example += " 17:30:00" + ("+01:00" if column.type.tz else "")
    unlike = any(re.fullmatch(PATTERNS[shape], cell) for shape in (Shape.DATE, Shape.TIME, Shape.ZONED))
    problem = "is no valid time in the form of the rows before it" if unlike else "is not an ISO 8601 date"
    advice = f"Write dates like {example}" if unlike else "Give its form with --date-format, such as '%d/%m/%Y %H:%M'"
    raise BadCell(column.name, index, f"{shown(cell)} {problem}. {advice}, or {_OTHER_WAYS}.")
