"""One column's worth of Python values as an Arrow array."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamlin.errors import DataError
from streamlin.sources.binary_text import as_text
from streamlin.sources.columns import convert, plain_type, reported_as
from streamlin.sources.structure import check_column


def library_of(value: object) -> set[str]:
    """The top-level packages that define `value`'s class and its bases, found without importing any."""
    return {base.__module__.partition(".")[0] for base in type(value).__mro__}


def native_dtype(dtype: np.dtype) -> np.dtype:
    """`dtype` in this machine's byte order, with floats of 4 or 8 bytes."""
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def from_numpy(values: np.ndarray, arrow_type: pa.DataType | None = None) -> pa.Array:
    """A 1-D array in Arrow. Numbers go by their buffer, because `pa.array` imports pandas."""
    if values.dtype.kind not in "biuf":
        return pa.array(values, arrow_type, from_pandas=True)
    numbers = np.ascontiguousarray(values, native_dtype(values.dtype))
    data = np.packbits(numbers, bitorder="little") if numbers.dtype.kind == "b" else numbers
    missing = np.ma.getmask(values)
    valid = None if missing is np.ma.nomask else pa.py_buffer(np.packbits(~missing, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [valid, pa.py_buffer(data)])


def to_numpy(values: Any) -> np.ndarray:
    """`values` as an array, without the silent turning of numbers into text that a mixed list suffers."""
    if isinstance(values, np.ma.MaskedArray):
        return values
    array = np.asarray(values)
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
        return np.asarray(values, dtype=object)
    return array


def to_column(values: Any, name: str) -> pa.Array:
    """One value a row, from an array, list, Series or table of one column."""
    with reported_as(f"{name} cannot be read as one column of a single type"):
        if isinstance(values, pa.Table | pa.RecordBatch) and values.num_columns == 1:
            values = values.column(0)
        if isinstance(values, pa.Array | pa.ChunkedArray):
            column = values
        elif "pandas" in library_of(values) and values.ndim == 1:
            column = pa.array(values, from_pandas=True)
        elif hasattr(values, "__arrow_c_stream__") and not hasattr(values, "columns"):
            column = pa.chunked_array(values)
        else:
            array = to_numpy(values)
            if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
                raise DataError(f"{name} must hold one value a row, but its shape is {array.shape}.")
            column = from_numpy(array.reshape(-1))
        for chunk in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
            check_column(chunk, pa.field(name, chunk.type), "The data")
        if isinstance(column, pa.ChunkedArray):
            column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return as_text(convert(column, plain_type(column.type), name, "the data"))
