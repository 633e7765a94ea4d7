"""A category's values as levels and hash buckets, the same whichever format carried them."""

import zlib
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.arrays import Coded
from streamlin.design.layout import Group
from streamlin.terms.levels import as_level, level_text
from streamlin.terms.primitives import Column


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
        return np.append(bucket_codes(texts, Column(column.name, "category"), buckets), np.int32(-1))[codes]
    text = array.cast(pa.large_string())
    _, offsets, content = text.buffers()
    codes = np.empty(len(text), np.int32)
    starts = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    murmur(starts, np.frombuffer(content or b"", np.uint8), hash_seed(column.name), buckets - 1, codes)
    if (missing := arrays.nulls(text)) is not None:
        codes[missing] = -1
    return codes
