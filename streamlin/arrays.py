"""Between Arrow and NumPy without copies, and without the calls that would import pandas."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamlin.terms.primitives import Level

# By the id of the type, since hashing a type formats it as text.
_DTYPES = {
    pa.from_numpy_dtype(dtype).id: np.dtype(dtype)
    for dtype in ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
}
_FLOATS = {pa.float32().id, pa.float64().id}
# Whole numbers within this span are coded by counting, which beats a hash table.
_COUNTED_SPAN = 4096
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

# A code for each row, or −1 where it has no level, and the level of each code.
Coded = tuple[np.ndarray, list[Level]]


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_number(kind: pa.DataType) -> bool:
    return kind.id in _DTYPES or bool(pa.types.is_decimal(kind) or pa.types.is_null(kind))


def is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def kind_of(kind: pa.DataType) -> str | None:
    """What a column of this type can be compared with."""
    kind = value_type(kind)
    tests = {"bool": pa.types.is_boolean, "number": is_number, "time": is_time, "text": is_text}
    return next((name for name, test in tests.items() if test(kind)), None)


def plain(array: pa.Array) -> pa.Array:
    """The values themselves, in a type that Arrow can compute with."""
    if pa.types.is_dictionary(array.type):
        array = plain(array.dictionary).take(array.indices)
    return array.cast(pa.large_string()) if pa.types.is_string_view(array.type) else array


def _bits(buffer: pa.Buffer, array: pa.Array) -> np.ndarray:
    skipped = array.offset % 8
    packed = np.frombuffer(buffer, np.uint8, offset=array.offset // 8)
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


def nulls(array: pa.Array) -> np.ndarray | None:
    """Which rows are null, or None if none is."""
    if array.null_count == 0:
        return None
    return np.ones(len(array), bool) if array.null_count == len(array) else ~_bits(array.buffers()[0], array)


def raw(array: pa.Array, dtype: Any = None) -> np.ndarray:
    """A view of fixed-width values. Those under a null are arbitrary."""
    if pa.types.is_boolean(array.type):
        return _bits(array.buffers()[1], array) if len(array) else np.zeros(0, bool)
    dtype = _DTYPES[array.type.id] if dtype is None else np.dtype(dtype)
    if len(array) == 0:
        return np.zeros(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def codes_in(indices: pa.Array) -> np.ndarray:
    """A dictionary's indices as int32, with -1 for null."""
    codes, missing = raw(indices).astype(np.int32, copy=False), nulls(indices)
    return codes if missing is None else codes | -missing.view(np.int8)


def floats(array: pa.Array) -> np.ndarray:
    """Numbers or bools as float32 or float64, with NaN for null."""
    kind, rows = array.type, len(array)
    if array.null_count == rows:
        return np.full(rows, np.nan, np.float32)
    if kind.id in _FLOATS and not array.null_count:
        return raw(array)
    if pa.types.is_dictionary(kind):
        return floats(plain(array))
    if pa.types.is_decimal(kind):
        return floats(array.cast(pa.float64(), safe=False))
    values = raw(array)
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    missing = nulls(array)
    if missing is None:
        return values
    # Any float with NaN's bits set is NaN. `where` would branch on every row.
    whole = f"u{values.itemsize}"
    bits = missing * np.array(np.nan, values.dtype).view(whole)
    bits |= values.view(whole)
    return bits.view(values.dtype)


def take(array: pa.Array, indices: np.ndarray) -> pa.Array:
    """The rows at these indices, which must be in range. NumPy is several times quicker where there is no null."""
    if pa.types.is_string_view(value_type(array.type)):
        array = plain(array)
    if pa.types.is_dictionary(array.type):
        return pa.DictionaryArray.from_arrays(take(array.indices, indices), array.dictionary, safe=False)
    if array.null_count == 0 and (array.type.id in _DTYPES or pa.types.is_timestamp(array.type)):
        values = raw(array, f"u{array.type.byte_width}").take(indices, mode="clip")
        return pa.Array.from_buffers(array.type, len(indices), [None, pa.py_buffer(values)])
    return array.take(to_arrow(indices))


def rows_of(batch: pa.RecordBatch, indices: np.ndarray) -> pa.RecordBatch:
    """The rows at these rising indices. Consecutive ones, as a filter keeps of sorted data, are not copied."""
    first = int(indices[0]) if len(indices) else 0
    if not len(indices) or indices[-1] - first == len(indices) - 1:
        return batch.slice(first, len(indices))
    return pa.RecordBatch.from_arrays([take(column, indices) for column in batch.columns], batch.schema.names)


def to_arrow(values: np.ndarray) -> pa.Array:
    if values.dtype == bool:
        packed = np.packbits(values, bitorder="little")
        return pa.Array.from_buffers(pa.bool_(), len(values), [None, pa.py_buffer(packed)])
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def levels_to_arrow(levels: tuple[Level, ...]) -> pa.Array:
    if not isinstance(levels[0], str):
        return to_arrow(np.array(levels))
    encoded = [level.encode() for level in levels]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(levels), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def whole_codes(values: np.ndarray, missing: np.ndarray | None = None) -> Coded:
    """A code for each row (-1 if missing), and the value of each code that occurs."""
    present = values if missing is None else values[~missing]
    codes = np.zeros(0, np.int32)
    levels: list[Level] = []
    if len(present):
        low, high = present.min(), present.max()
        if int(high) - int(low) < _COUNTED_SPAN:
            offsets = np.subtract(present, low, dtype=np.int32, casting="unsafe")  # wraps to the right value
            used = np.ones(int(high) - int(low) + 1, bool) if int(high) - int(low) < 2 else np.bincount(offsets) > 0
            codes = offsets if used.all() else (np.cumsum(used, dtype=np.int32) - 1).take(offsets)
            levels = [int(low) + offset for offset in np.flatnonzero(used).tolist()]
        else:
            distinct, inverse = np.unique(present, return_inverse=True)
            codes, levels = inverse.astype(np.int32), distinct.tolist()
    if missing is None:
        return codes, levels
    spread = np.full(len(values), -1, np.int32)
    spread[~missing] = codes
    return spread, levels


def level_codes(array: pa.Array) -> Coded:
    """As `whole_codes`, for any type. NaN is missing; what is not a number, bool or text becomes text."""
    kind = array.type
    if array.null_count == len(array):
        return np.full(len(array), -1, np.int32), []
    if pa.types.is_integer(kind):
        return whole_codes(raw(array), nulls(array))
    if pa.types.is_boolean(kind):
        codes, levels = whole_codes(raw(array).view(np.uint8), nulls(array))
        return codes, [bool(level) for level in levels]
    if pa.types.is_dictionary(kind):
        codes, used = level_codes(array.indices)
        entries, levels = level_codes(plain(array.dictionary).take(to_arrow(np.array(used, dtype=np.int64))))
        return np.append(entries, np.int32(-1)).take(codes), levels
    if pa.types.is_decimal(kind):
        # Warehouses store identifiers as decimals, with more digits than a float holds.
        codes, texts = level_codes(array.cast(pa.string()))
        return codes, [int(text) if text.lstrip("-").isdecimal() else float(text) for text in texts]
    if is_number(kind):
        values = floats(array)
        present = ~np.isnan(values)
        distinct, inverse = np.unique(values[present], return_inverse=True)
        codes = np.full(len(array), -1, np.int32)
        codes[present] = inverse
        # Through its shortest text, so that 0.1 is one level in float32 and float64.
        return codes, [float(str(level)) + 0.0 for level in distinct]
    encoded = (plain(array) if is_text(kind) else array.cast(pa.string())).dictionary_encode()
    return codes_in(encoded.indices), encoded.dictionary.to_pylist()


def wall_clock(array: pa.Array, zone: str | None = None) -> tuple[np.ndarray, int]:
    """Ticks since 1970 on the local clock of `zone` (else of the column's own), and the ticks in a second."""
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("s"), safe=False)
    ticks, per_second = raw(array, np.int64), TICKS_PER_SECOND[array.type.unit]
    if array.type.tz is None or (zone or array.type.tz) == "UTC" or not len(ticks):
        return ticks, per_second
    if (missing := nulls(array)) is not None:  # What lies under a null might be centuries from the rest.
        ticks = np.where(missing, ticks[missing.argmin()], ticks)
    return _in_zone(ticks, pa.timestamp(array.type.unit, zone or array.type.tz)), per_second


def utc_offsets(ticks: np.ndarray, kind: pa.DataType) -> np.ndarray:
    """How many ticks the clock of a timestamp type's zone is ahead of UTC at these instants."""
    return wall_clock(to_arrow(ticks).view(kind))[0] - ticks


def _in_zone(ticks: np.ndarray, kind: pa.DataType) -> np.ndarray:
    """Arrow searches the zone's rules for every row, so it is asked once a day, except when the clocks change."""
    import pyarrow.compute as pc

    def local(moments: np.ndarray) -> np.ndarray:
        return raw(pc.local_timestamp(to_arrow(moments).view(kind)), np.int64)

    day = 86_400 * TICKS_PER_SECOND[kind.unit]
    first, last = int(ticks.min()) // day, int(ticks.max()) // day + 1
    if last - first > len(ticks) // 4 or max(-first, last) * day >= 2**63 - 2 * day:
        return local(ticks)
    midnights = np.arange(first, last + 1) * day
    offsets = local(midnights) - midnights
    changes = offsets[1:] != offsets[:-1]
    if not changes.any():
        return ticks + offsets[0]
    days = ticks // day - first
    found = ticks + offsets.take(days)
    changing = np.flatnonzero(changes.take(days))
    found[changing] = local(ticks[changing])
    return found
