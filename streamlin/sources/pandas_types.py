"""Durations as seconds, pandas' intervals as text, and its periods as the times at which they begin.

Arrow knows pandas' types by their names only once pandas has been imported. Until then it gives their storage, with
the names in the field's metadata. Both are read alike here, and pandas is not needed.
"""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamlin.arrays import TICKS_PER_SECOND, raw
from streamlin.sources.verbatim import is_verbatim

EXTENSION_KEYS = (b"ARROW:extension:name", b"ARROW:extension:metadata")

_BRACKETS = {"right": "(]", "left": "[)", "both": "[]", "neither": "()"}
_FREQUENCY = re.compile(r"[0-9]*([A-Za-z]+)(?:-([A-Z]{3}))?")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS_A_PERIOD = {"Y": 12, "A": 12, "Q": 3, "M": 1}
# The unit of a period shorter than a day, and how many of it the period lasts. Older files use the capitals.
_CLOCK_PERIODS = {
    **dict.fromkeys(("h", "H"), ("s", 3600)),
    **dict.fromkeys(("min", "T"), ("s", 60)),
    **dict.fromkeys(("s", "S"), ("s", 1)),
    **dict.fromkeys(("ms", "L"), ("ms", 1)),
    **dict.fromkeys(("us", "U"), ("us", 1)),
    **dict.fromkeys(("ns", "N"), ("ns", 1)),
}


class Translation(NamedTuple):
    type: pa.DataType
    apply: Callable[[pa.Array], pa.Array]


def translation(field: pa.Field) -> Translation | None:
    """How a column of one of these types is read, or None for any other column."""
    coded = pa.types.is_dictionary(field.type)
    found = _of_values(field.type.value_type if coded else field.type, field.metadata or {})
    if found is None or is_verbatim(field.name):
        return None
    # Times and seconds keep their meaning, and do not become levels for being stored as codes.
    if coded and found.type == pa.string():
        return Translation(pa.dictionary(pa.int32(), found.type), partial(_of_entries, found.apply))
    return Translation(found.type, partial(_of_rows, found.apply))


def _storage(column: pa.Array) -> pa.Array:
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _of_entries(apply: Callable[[pa.Array], pa.Array], column: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(column.indices.cast(pa.int32()), apply(_storage(column.dictionary)))


def _of_rows(apply: Callable[[pa.Array], pa.Array], column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return apply(_storage(column.dictionary)).take(column.indices)
    return apply(_storage(column))


def _of_values(kind: pa.DataType, metadata: dict[bytes, bytes]) -> Translation | None:
    if pa.types.is_duration(kind):
        return Translation(pa.float64(), _seconds)
    name, described = (metadata.get(key, b"") for key in EXTENSION_KEYS)
    if isinstance(kind, pa.ExtensionType):
        name = kind.extension_name.encode()
        described = kind.__arrow_ext_serialize__()
        kind = kind.storage_type
    try:
        if name == b"pandas.interval" and pa.types.is_struct(kind):
            return Translation(pa.string(), partial(_interval_texts, _BRACKETS[json.loads(described)["closed"]]))
        if name == b"pandas.period" and kind == pa.int64():
            return _of_periods(json.loads(described)["freq"])
    except (KeyError, TypeError, ValueError):
        pass  # The column keeps its stored type.
    return None


def _mapped(column: pa.Array, function: Callable[[np.ndarray], np.ndarray], kind: pa.DataType) -> pa.Array:
    """A column of 64-bit integers put through `function`, with its nulls kept."""
    if not len(column):
        return pa.nulls(0, kind)
    column = pa.concat_arrays([column])  # A slice's values and validity then begin at 0.
    values = function(raw(column, np.int64))
    return pa.Array.from_buffers(kind, len(column), [column.buffers()[0], pa.py_buffer(values)])


def _seconds(durations: pa.Array) -> pa.Array:
    return _mapped(durations, lambda ticks: ticks / TICKS_PER_SECOND[durations.type.unit], pa.float64())


def _interval_texts(brackets: str, intervals: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    ends = (_seconds(end) if pa.types.is_duration(end.type) else end for end in intervals.flatten())
    left, right = (end.cast(pa.string()) for end in ends)
    return pc.binary_join_element_wise(brackets[0], left, ", ", right, brackets[1], "")


def _of_periods(frequency: str) -> Translation | None:
    """A period is stored as its number, counted from about the start of 1970."""
    if not (parts := _FREQUENCY.fullmatch(frequency)):
        return None
    unit, last = parts.groups()
    if unit in _CLOCK_PERIODS:
        ticks, length = _CLOCK_PERIODS[unit]
        kind = pa.timestamp(ticks)
        return Translation(kind, partial(_mapped, function=lambda numbers: numbers * length, kind=kind))
    _first_days(unit, last, np.zeros(0, np.int64))  # An unknown frequency fails here, and not while reading.
    return Translation(pa.date32(), partial(_mapped, function=partial(_first_days, unit, last), kind=pa.date32()))


def _first_days(unit: str, last: str | None, numbers: np.ndarray) -> np.ndarray:
    """Days since 1970. `last` is the weekday that ends a week, or the month that ends a financial year."""
    if unit == "D":
        days = numbers
    elif unit == "B":
        weeks, weekdays = np.divmod(numbers + 3, 5)
        days = 7 * weeks + weekdays - 3
    elif unit == "W":
        days = 7 * numbers + _WEEKDAYS.index(last or "SUN") - 10
    else:
        months = numbers * _MONTHS_A_PERIOD[unit] + _MONTHS.index(last or "DEC") - 11
        days = months.astype("datetime64[M]").astype("datetime64[D]")
    return days.astype(np.int32)
