"""A category's values as levels and hash buckets, the same whichever format carried them."""

import re
import zlib
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.design.layout import Column, Group, Level, LevelType
from streamlin.design.naming import level_text

# No leading zeros: 007 is a code, and another level than 7.
_WHOLE = re.compile(r"[+-]?(0|[1-9][0-9]{0,19})")
_FRACTION = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_DAY = 86_400
_THURSDAY = 3  # of 1970-01-01

Coded = tuple[np.ndarray, list[Level]]


def as_level(value: Level, levels_are: LevelType) -> Level:
    if isinstance(value, str):
        if levels_are == "bool":
            return {"true": True, "false": False}.get(value.lower(), value)
        if levels_are == "text" or not _FRACTION.fullmatch(value):
            return value
        value = int(value) if _WHOLE.fullmatch(value) else float(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if levels_are == "bool" and value in (0, 1):
        return bool(value)
    return level_text(value) if levels_are == "text" else value + 0


def category_codes(array: pa.Array, column: Column) -> Coded:
    codes, levels = arrays.level_codes(array)
    if column.levels_are == "text" and arrays.is_text(arrays.value_type(array.type)):
        return codes, levels
    return codes, [as_level(level, column.levels_are) for level in levels]


class KnownTexts(NamedTuple):
    texts: pa.Array
    positions: np.ndarray


def known_texts(group: Group) -> KnownTexts:
    known: KnownTexts = group.lookup or KnownTexts(pa.nulls(0, pa.string()), np.zeros(0, np.int32))
    if (done := len(known.positions)) < len(group):
        texts = arrays.levels_to_arrow(tuple(islice(group, done, None)))
        positions = np.fromiter(islice(group.values(), done, None), np.int32)
        known = KnownTexts(pa.concat_arrays([known.texts, texts]), np.concatenate([known.positions, positions]))
        group.lookup = known
    return known


def codes_beyond(known: KnownTexts, array: pa.Array) -> Coded:
    """Codes that count the known texts and then the levels, which are only the others.

    Thousands of levels would otherwise pass through Python in every batch.
    """
    import pyarrow.compute as pc

    found = pc.index_in(array, known.texts.cast(array.type))
    if (unknown := arrays.nulls(found)) is None:
        return arrays.raw(found), []
    rows, codes = np.flatnonzero(unknown), arrays.raw(found).copy()
    further, levels = arrays.level_codes(array.take(arrays.to_arrow(rows)))
    codes[rows] = np.where(further < 0, -1, further + len(known.positions))
    return codes, levels


def calendar_codes(array: pa.Array, column: Column) -> dict[str, Coded]:
    if array.null_count == len(array):
        return {}
    array = arrays.plain(array)
    ticks, per_second = arrays.wall_clock(array, column.zone)
    missing = arrays.nulls(array)
    codes, distinct = arrays.whole_codes(ticks // (_DAY * per_second), missing)
    days = np.array(distinct, dtype=np.int64)
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12 + 1
    parts = {"month": (codes, months.tolist()), "weekday": (codes, ((days + _THURSDAY) % 7).tolist())}
    if column.kind == "time":
        parts["hour"] = arrays.whole_codes(ticks // (3600 * per_second) % 24, missing)
    return parts


def hash_seed(name: str) -> int:
    return zlib.crc32(name.encode())


def bucket_codes(array: pa.Array, column: Column, buckets: int) -> np.ndarray:
    """MurmurHash3 of each level's text, seeded by the CRC-32 of the column's name; -1 where it is missing."""
    from streamlin.kernels.hashing import murmur

    kind = array.type
    as_written = arrays.is_text(kind) and column.levels_are == "text"
    if not (as_written or (pa.types.is_integer(kind) and column.levels_are != "bool")):
        codes, levels = category_codes(array, column)
        if not levels:
            return codes
        texts = arrays.levels_to_arrow(tuple(map(level_text, levels)))
        return np.append(bucket_codes(texts, Column(column.name, "hashed"), buckets), np.int32(-1))[codes]
    text = array.cast(pa.large_string())
    _, offsets, content = text.buffers()
    codes = np.empty(len(text), np.int32)
    starts = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    murmur(starts, np.frombuffer(content or b"", np.uint8), hash_seed(column.name), buckets - 1, codes)
    if (missing := arrays.nulls(text)) is not None:
        codes[missing] = -1
    return codes
