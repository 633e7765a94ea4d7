"""The parts of the calendar for a batch of times. They are worked out for each distinct hour, and looked up."""

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.arrays import Coded
from streamlin.encoding.dictionaries import ENTRIES_A_ROW, ToRows, used_entries

_THURSDAY = 3  # of 1970-01-01
_PARTS_OF_DAYS = {
    "month": lambda days: days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12 + 1,
    "weekday": lambda days: (days + _THURSDAY) % 7,
    "date": lambda days: days,
}


class Clock:
    """A batch's times on the clock of their zone."""

    def __init__(self, array: pa.Array, zone: str | None) -> None:
        self._hours, self._to_rows = _distinct_hours(arrays.plain(array), zone)
        self._days: Coded | None = None

    def codes(self, part: str) -> Coded:
        if part == "hour":
            codes, levels = arrays.whole_codes(self._hours % 24)
        else:
            self._days = self._days or arrays.whole_codes(self._hours // 24)
            codes, days = self._days
            parts, levels = arrays.whole_codes(_PARTS_OF_DAYS[part](np.array(days, np.int64)))
            codes = parts[codes]
        return self._to_rows(codes), levels


def _distinct_hours(array: pa.Array, zone: str | None) -> tuple[np.ndarray, ToRows]:
    """Return the hours since 1970 that occur, and a function from their codes to the rows'."""
    if array.null_count == len(array):  # It may have no type.
        return used_entries(np.full(len(array), -1, np.int32), 0)
    ticks, per_second = arrays.wall_clock(array, zone)
    hours, missing = ticks // (3600 * per_second), arrays.nulls(array)
    if missing is not None:
        hours[missing] = hours[missing.argmin()]
    first, last = int(hours.min()), int(hours.max())
    if last - first > ENTRIES_A_ROW * len(hours):
        entries, indices = np.unique(hours, return_inverse=True)
    else:
        entries, indices = np.arange(first, last + 1), hours - first
    indices = indices.astype(np.int32)
    if missing is not None:
        indices[missing] = -1
    used, to_rows = used_entries(indices, len(entries))
    return entries[used], to_rows
