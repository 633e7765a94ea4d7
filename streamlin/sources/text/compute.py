"""Operations on Arrow arrays that the text readers share. They avoid the calls that would import pandas."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def strings(values: Iterable[str]) -> pa.Array:
    encoded = [value.encode(errors="replace") for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def joined(column: pa.ChunkedArray) -> pa.Array:
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays([pa.nulls(0, column.type), *column.chunks])


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def nulled(array: pa.Array, mask: pa.Array) -> pa.Array:
    """Return the array with a null wherever the mask is true."""
    return pc.if_else(mask, pa.nulls(len(array), array.type), array) if mask.true_count else array


def first_true(mask: pa.Array) -> int:
    return pc.indices_nonzero(mask)[0].as_py()


def try_cast(array: pa.Array, to: pa.DataType) -> pa.Array | None:
    try:
        # A cast is slow to fail on many values, so a few go first.
        array.slice(0, 64).cast(to)
        return array.cast(to)
    except pa.ArrowInvalid:
        return None


def first_uncastable(array: pa.Array, to: pa.DataType) -> int:
    """Bisect for the value that makes a cast fail, since Arrow does not say where it is."""
    low, high = 0, len(array)
    while high - low > 1:
        middle = (low + high) // 2
        if try_cast(array.slice(low, middle - low), to) is None:
            high = middle
        else:
            low = middle
    return low
