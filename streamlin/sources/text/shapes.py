"""What cells look like, and the type that a column of them should have."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlin.arrays import raw, to_arrow
from streamlin.read_options import ReadOptions
from streamlin.sources.base import Kind
from streamlin.sources.text.compute import matches, strings, try_cast
from streamlin.sources.text.dates import parse_dates

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N")
# Missing among numbers, bools and times. Among words they may well be levels.
PLACEHOLDERS = ("?", "-", "--", ".", "None", "none", "na", "Null", "NAN", "-nan", "-NaN")


class Shape(IntEnum):
    MISSING = 0
    PADDED = 1  # 007
    INTEGER = 2
    REAL = 3
    COMMA = 4  # 1,5
    DECORATED = 5  # a number with grouping or signs: 1,234.5 or $12 or 7%
    BOOL = 6
    DATE = 7
    TIME = 8
    ZONED = 9
    ODD_DATE = 10  # 01/02/2024
    FORMATTED = 11  # as --date-format says
    WORD = 12


NUMBERS = slice(Shape.PADDED, Shape.DECORATED + 1)
TIMES = slice(Shape.DATE, Shape.FORMATTED + 1)

_DATE = r"\d{4}(?:-\d\d-|/\d\d/)\d\d"
_TIME = _DATE + r"[T ]\d\d(?::\d\d(?::\d\d(?:\.\d+)?)?)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_SPACE = " \u00a0\u202f"
_CURRENCY = f"(?:[{_SPACE}]?(?:\\p{{Sc}}|R\\$|US\\$|USD|EUR|GBP|CHF)[{_SPACE}]?)?"
PATTERNS = {
    Shape.PADDED: r"0\d+",
    Shape.INTEGER: r"[-+−]?\d{1,19}",
    Shape.REAL: r"[-+−]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))",
    Shape.COMMA: r"[-+−]?\d*,\d+(?:[eE][-+]?\d+)?",
    Shape.DECORATED: (
        rf"['(]?[-+−]?{_CURRENCY}[-+−]?(?:\d{{1,3}}(?:,\d\d)*(?:[,.'’_{_SPACE}]\d{{3}})+|\d+)(?:[.,]\d+)?"
        rf"{_CURRENCY}(?:[{_SPACE}]?%)?[-)]?"
    ),
    Shape.BOOL: r"(?i:true|false)",
    Shape.DATE: _DATE,
    Shape.TIME: _TIME,
    Shape.ZONED: _TIME + r" ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)",
    Shape.ODD_DATE: (
        r"(?:[A-Z][a-z]+,? )?(?:\d\d?[-/.] ?\d\d?[-/.] ?\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
        rf"|\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?\.?[- /]?{_MONTH}[- /,]*\d{{2,4}}"
        rf"|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}})(?:(?:T|,? +)\d\d?[:.]\d\d.*)?"
    ),
}
# A number in quotes, brackets or invisible marks, before a unit, or with Fortran's exponent.
AFFIXED = (
    r"(?P<before>[\'\"\[\x{200b}-\x{200f}\x{202a}-\x{202e}]*)[-+−]?(?:0|[1-9]\d*)(?:[.,]\d+(?:[dD][-+]\d+)?)?"
    r"(?P<after>[^\d.,]{0,12})"
)
_MOST_AFFIXED_LEVELS = 20
# Capitals among digits, as in PC 17599, V57 or 85123A. A unit after a short number, as in 12K, makes no code.
_CODE = r"[A-Z][^a-z]*\d[^a-z]*|\d+[A-Z]+\d[A-Z\d]*|\d{4,}[A-Z]{1,2}"
_FEWEST_CODES = 3
_LEAST_CODE_SHARE = 0.05


def without_units(cells: pa.Array, units: str | None) -> pa.Array:
    """Strip the signs of --units from both ends of each cell. A minus may stand before them, as in -$12."""
    if not units:
        return cells
    signs = "[" + "".join(rf"\x{{{ord(sign):x}}}" for sign in units + _SPACE) + "]*"
    return pc.replace_substring_regex(cells, rf"^([-+−]?){signs}(.*\d\.?){signs}$", r"\1\2")


def shapes_of(cells: pa.Array, read: ReadOptions) -> np.ndarray:
    """The Shape of each trimmed cell."""
    shapes = np.full(len(cells), Shape.MISSING, np.uint8)
    present = ~raw(pc.is_in(cells, value_set=strings((*MISSING, *PLACEHOLDERS, *read.na))))
    if read.date_format:
        formatted = present & raw(parse_dates(cells, read.date_format).is_valid())
        shapes[formatted] = Shape.FORMATTED
        present &= ~formatted
    cells = without_units(cells, read.units)
    left = np.flatnonzero(present)
    for shape, pattern in PATTERNS.items():
        if len(left):
            found = raw(matches(cells.take(to_arrow(left)), pattern))
            shapes[left[found]] = shape
            left = left[~found]
    shapes[left] = Shape.WORD
    return shapes


@dataclass(frozen=True)
class CellProfile:
    """Some trimmed cells of one column, with the Shape of each. Equal cells have equal codes."""

    cells: pa.Array
    shapes: np.ndarray
    codes: np.ndarray

    def __getitem__(self, rows: slice) -> "CellProfile":
        return CellProfile(self.cells[rows], self.shapes[rows], self.codes[rows])

    @property
    def empty(self) -> bool:
        return not self.shapes.any()

    def counts(self) -> np.ndarray:
        return np.bincount(self.shapes, minlength=len(Shape))

    def shaped(self, shape: Shape) -> pa.Array:
        return self.cells.filter(to_arrow(self.shapes == shape))

    def kind(self) -> Kind | None:
        """Return the kind that most of the cells suggest, or None if all are missing."""
        counts = self.counts()
        filled = counts[1:].sum()
        if not filled:
            return None
        numbers = counts[NUMBERS].sum()
        if counts[Shape.PADDED] and numbers == counts[Shape.PADDED] + counts[Shape.INTEGER]:
            # Codes have one length, or many leading zeros. A lone 05 among numbers is a number.
            lengths = pc.binary_length(self.cells.filter(to_arrow(self.shapes > 0)))
            if 50 * counts[Shape.PADDED] > filled or len(lengths.unique()) == 1:
                return "text"
        if numbers and (self._has_lettered_codes() or self._has_long_ids()):
            return "text"
        if 2 * numbers >= filled:
            return "number"
        if 2 * counts[TIMES].sum() >= filled:
            return "time"
        if counts[Shape.BOOL] == filled:
            return "bool"
        # Most cells may be one word for "missing" that is not known here.
        distinct = np.bincount(self.shapes[np.unique(self.codes, return_index=True)[1]], minlength=len(Shape))
        return "number" if distinct[NUMBERS].sum() > 2 * distinct[Shape.BOOL :].sum() else "text"

    def _has_lettered_codes(self) -> bool:
        """Whether the numbers are codes, as shown by many others like them that have letters."""
        counts = self.counts()
        if counts[Shape.WORD] < _FEWEST_CODES or counts[Shape.REAL : Shape.BOOL].sum() > counts[Shape.INTEGER]:
            return False
        codes = matches(self.shaped(Shape.WORD).unique(), _CODE).true_count
        return bool(codes >= max(_FEWEST_CODES, _LEAST_CODE_SHARE * len(np.unique(self.codes))))

    def _has_long_ids(self) -> bool:
        """Whether most cells are whole numbers too long for a float, and some are too long for an integer."""
        if 2 * np.count_nonzero(raw(pc.binary_length(self.cells)) >= 16) <= np.count_nonzero(self.shapes):
            return False
        long = self.cells.filter(matches(self.cells, r"-?\d{16,}"))
        return 2 * len(long) > int(np.count_nonzero(self.shapes)) and try_cast(long, pa.int64()) is None

    def is_affixed_numbers(self) -> bool:
        """Whether the cells are many different numbers that all have the same unit or wrapping: 12 kg, '1.5'."""
        distinct = self.cells.filter(to_arrow(self.shapes > 0)).unique()
        if len(distinct) <= _MOST_AFFIXED_LEVELS or Shape.PADDED in self.shapes:
            return False
        affixes = pc.extract_regex(distinct, f"^{AFFIXED}$")
        return not affixes.null_count and all(len(part.unique()) == 1 for part in affixes.flatten())

    def is_few_words(self) -> bool:
        return not self.counts()[NUMBERS].any() and len(np.unique(self.codes[self.shapes > 0])) <= 2

    def is_iso(self) -> bool:
        """Whether it has ISO 8601 dates, and none in the form of --date-format."""
        counts = self.counts()
        return bool(counts[Shape.DATE : Shape.ZONED + 1].any() and not counts[Shape.FORMATTED])

    def type_as(self, kind: Kind | None) -> pa.DataType:
        counts = self.counts()
        if kind == "number":
            whole = counts[Shape.PADDED : Shape.REAL].any() and not counts[Shape.REAL : Shape.BOOL].any()
            return pa.int64() if whole else pa.float64()
        if kind == "time":
            if counts[Shape.ZONED] > counts[Shape.TIME]:
                return pa.timestamp("us", "UTC")
            return pa.date32() if counts[Shape.DATE] and not counts[Shape.TIME] else pa.timestamp("us")
        return {None: pa.null(), "bool": pa.bool_()}.get(kind, pa.string())


def profiles_of(table: pa.Table, read: ReadOptions) -> list[CellProfile]:
    """Judge all the columns of a table of strings at once, which keeps wide tables quick."""
    chunks = [chunk for column in table.columns for chunk in column.chunks]
    cells = pc.utf8_trim_whitespace(pa.concat_arrays([strings(()), *chunks]))
    encoded = cells.dictionary_encode()
    codes = raw(encoded.indices)
    everything = CellProfile(cells, shapes_of(encoded.dictionary, read)[codes], codes)
    rows = table.num_rows
    return [everything[column * rows : (column + 1) * rows] for column in range(table.num_columns)]


def has_decimal_commas(profiles: Sequence[CellProfile]) -> bool:
    """Whether numbers have commas that cannot be marking thousands, and none has a point."""
    numeric = [profile for profile in profiles if profile.kind() == "number"]
    with_commas = [profile.shaped(Shape.COMMA) for profile in numeric if Shape.COMMA in profile.shapes]
    if not with_commas or any(matches(profile.cells, r".*\d\.\d.*").true_count for profile in numeric):
        return False
    return matches(pa.concat_arrays(with_commas), r"[^\d,]*[1-9]\d{0,2},\d{3}\D*").false_count > 0
