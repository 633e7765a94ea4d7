"""Checks of the offsets, codes and indices that point into other arrays. Kernels follow them without looking."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from streamlin.arrays import raw
from streamlin.errors import DataError
from streamlin.limits import MAX_SPARSE_INDEX
from streamlin.sources.base import SPARSE_TYPE, SPARSE_WIDTH_KEY
from streamlin.sources.columns import reported_as
from streamlin.sources.lengths import has_offsets, offsets_of


def pointing_fields(schema: pa.Schema) -> list[pa.Field]:
    """The columns that hold offsets, codes or indices, and not just values."""
    return [field for field in schema if not pa.types.is_primitive(field.type)]


def check_columns(batch: pa.RecordBatch, fields: Iterable[pa.Field], origin: str) -> None:
    for field in fields:
        check_column(batch[field.name], field, origin)


def check_column(column: pa.Array, field: pa.Field, origin: str) -> None:
    with reported_as(f"{origin} cannot be read, because column {field.name!r} is damaged"):
        column.validate()
        _check_pointers(column)
        if column.type == SPARSE_TYPE:
            width = int((field.metadata or {}).get(SPARSE_WIDTH_KEY, MAX_SPARSE_INDEX + 1))
            _check_sparse_rows(column, width)


def _check_codes(column: pa.DictionaryArray) -> None:
    codes = raw(column.indices)
    # Arrow's own check is ten times slower, but knows to pass over whatever lies under a null.
    if codes.min() < 0 or codes.max() >= len(column.dictionary):
        try:
            pa.DictionaryArray.from_arrays(column.indices, column.dictionary, safe=True)
        except pa.ArrowIndexError as error:
            raise ValueError("a code lies beyond its dictionary") from error


def _check_pointers(column: pa.Array) -> None:
    """Arrow's full validation would also judge the values, and would visit all the lists of which this is a slice."""
    kind = column.type
    if not len(column):
        return
    if isinstance(column, pa.ExtensionArray):
        _check_pointers(column.storage)
    elif pa.types.is_dictionary(kind):
        _check_codes(column)
        _check_pointers(column.dictionary)
    elif has_offsets(kind):
        offsets = offsets_of(column)
        _check_ascending(offsets)
        if kind.num_fields:
            _check_pointers(column.values[int(offsets[0]) : int(offsets[-1])])
    elif pa.types.is_fixed_size_list(kind):
        _check_pointers(column.values.slice(column.offset * kind.list_size, len(column) * kind.list_size))
    elif pa.types.is_struct(kind):
        for index in range(kind.num_fields):
            _check_pointers(column.field(index))
    elif pa.types.is_run_end_encoded(kind):
        first, runs = column.find_physical_offset(), column.find_physical_length()
        _check_ascending(raw(column.run_ends.slice(first, runs)))
        _check_pointers(column.values.slice(first, runs))
    elif not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind)):
        column.validate(full=True)


def _check_ascending(offsets: np.ndarray) -> None:
    if (offsets[1:] < offsets[:-1]).any():
        raise ValueError("its offsets are out of order")


def _check_range(indices: np.ndarray, size: int) -> None:
    for index in (indices.min(), indices.max()) if len(indices) else ():
        if not 0 <= index < size:
            raise ValueError(f"the index {index:,} lies outside 0 to {size - 1:,}")


def _check_sparse_rows(column: pa.Array, width: int) -> None:
    entries = column.flatten()
    lengths = np.diff(offsets_of(column))
    stored, values = entries.flatten()
    if len(entries) != lengths.sum() or stored.null_count or values.null_count:
        raise ValueError("a sparse entry is null, or lies in a null row")
    if not len(entries):
        return
    indices = raw(stored)
    _check_range(indices, width)
    cells = np.repeat(np.arange(len(column), dtype=np.int64) * width, lengths) + indices
    if not np.diff(np.sort(cells, kind="stable")).all():
        raise ValueError("a row has the same index twice")


def check_sparse_matrix(matrix: Any) -> None:
    """SciPy takes the arrays of a matrix on trust, and drops entries or crashes where they are wrong."""
    format = getattr(matrix, "format", None)
    try:
        if format == "coo":
            for indices, size in zip(matrix.coords, matrix.shape, strict=True):
                _check_range(indices, size)
        elif format in ("csr", "csc", "bsr"):
            _check_compressed(matrix)
    except ValueError as error:
        raise DataError(f"X is a malformed sparse matrix: {error}. Build it again, in the shape it needs.") from error


def _check_compressed(matrix: Any) -> None:
    lines, size = np.floor_divide(matrix.shape, getattr(matrix, "blocksize", 1))
    if matrix.format == "csc":
        size, lines = matrix.shape
    offsets = matrix.indptr
    if len(offsets) != lines + 1 or offsets[0] != 0 or offsets[-1] > min(len(matrix.indices), len(matrix.data)):
        raise ValueError("its offsets do not match its shape and entries")
    _check_ascending(offsets)
    _check_range(matrix.indices[: offsets[-1]], size)
