"""The key of each row's group: 64 bits that depend on its value alone, and not on how a file stores that."""

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.encoding.dictionaries import distinct_part
from streamlin.terms.levels import level_text
from streamlin.terms.primitives import Level

# The rows without a value are one group, as in SQL's GROUP BY.
NULL_GROUP = np.iinfo(np.int64).min + 0x5BD1E995


def group_keys(array: pa.Array) -> np.ndarray:
    """Return an int64 for each row. A whole number is its own key, also where it is stored as a float or as text."""
    if array.null_count == len(array):
        return np.full(len(array), NULL_GROUP)
    if pa.types.is_dictionary(array.type):
        entries, to_rows = distinct_part(array)
        return np.append(group_keys(arrays.plain(entries)), NULL_GROUP)[to_rows(np.arange(len(entries), dtype="i4"))]
    kind = array.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        keys = arrays.raw(array).astype(np.int64, copy=False)
    elif pa.types.is_timestamp(kind):
        keys = arrays.raw(array.cast(pa.timestamp("us", kind.tz), safe=False), np.int64)
    elif pa.types.is_floating(kind):
        return _float_keys(arrays.floats(array))
    elif pa.types.is_decimal(kind):
        return _level_keys(array)
    else:
        keys = _text_keys(array)
    missing = arrays.nulls(array)
    return keys if missing is None else np.where(missing, NULL_GROUP, keys)


def _float_keys(values: np.ndarray) -> np.ndarray:
    whole = (values == np.floor(values)) & (np.abs(values) < 2.0**63)
    keys = np.where(whole, values, 0).astype(np.int64)
    if not whole.all():
        keys[~whole] = _level_keys(arrays.to_arrow(values[~whole]))
    return keys


def _level_keys(array: pa.Array) -> np.ndarray:
    codes, levels = arrays.level_codes(array)
    keys = _text_keys(arrays.levels_to_arrow(tuple(map(_number_text, levels)))) if levels else np.zeros(0, np.int64)
    return np.append(keys, NULL_GROUP)[codes]


def _number_text(level: Level) -> str:
    return level_text(int(level) if isinstance(level, float) and level.is_integer() else level)


def _text_keys(array: pa.Array) -> np.ndarray:
    from streamlin.kernels.hashing import text_keys

    text = array.cast(pa.large_string() if arrays.is_time(array.type) else pa.large_binary())
    _, offsets, content = text.buffers()
    keys = np.empty(len(text), np.int64)
    starts = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    text_keys(starts, np.frombuffer(content or b"", np.uint8), keys)
    return keys
