"""A bare X: a 2-D array or a SciPy sparse matrix, turned into columns one batch at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from streamlin.errors import DataError, LimitError
from streamlin.limits import MAX_SPARSE_INDEX
from streamlin.sources.base import SPARSE_TYPE, SPARSE_WIDTH_KEY, Kind, Source, Split
from streamlin.sources.columns import check_width, make_batch, reported_as, require_columns, sparse_column
from streamlin.sources.digest import digest_of_content
from streamlin.sources.structure import check_sparse_matrix
from streamlin.sources.tables import MEMORY_NAME, row_ranges
from streamlin.sources.vectors import from_numpy, library_of, native_dtype, to_numpy

# Schema metadata of columns that are known only by their position, and so must keep their number.
BARE_WIDTH_KEY = b"streamlin.bare_width"
# Rows are transposed in tiles of this many cells, which stay in cache.
_TILE_CELLS = 32_768


def is_sparse(matrix: object) -> bool:
    return hasattr(matrix, "tocsr")


def to_matrix(data: Any) -> Any:
    """`data` as something whose rows can be sliced. Arrays that live on disk (HDF5, Zarr) stay there."""
    if not is_sparse(data) and (isinstance(data, np.ndarray) or not library_of(data) & {"h5py", "zarr"}):
        with reported_as("X cannot be read as rows of one length"):
            data = to_numpy(data)
    if len(data.shape) != 2:
        raise DataError(
            f"X must have two dimensions, rows by columns, but its shape is {data.shape}. "
            "Use X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        )
    if data.dtype.kind in "cV":
        raise DataError(f"X holds values of type {data.dtype}. Give real numbers, or a data frame.")
    if not is_sparse(data):
        return data
    check_sparse_matrix(data)
    rows = data.tocsr()
    if rows is not data:
        check_sparse_matrix(rows)
    return rows


@dataclass(frozen=True, eq=False)
class MatrixLayout:
    """How a matrix maps to Arrow columns: one for each of its own, or one that holds its whole rows."""

    schema: pa.Schema
    form: Literal["columns", "sparse", "vector"]

    @classmethod
    def of(cls, matrix: Any, kinds: Mapping[str, Kind] | None = None, target: str | None = None) -> "MatrixLayout":
        """The layout of `matrix` on its own, or as the columns of a model with these `kinds`."""
        width = matrix.shape[1]
        if kinds is None:
            if is_sparse(matrix):
                return cls._sparse("x", width)
            check_width(width, "X")
            return cls._columns([f"x{index}" for index in range(width)], matrix)
        names = [name for name in kinds if name != target]
        if len(names) == 1 and kinds[names[0]] == "sparse":
            return cls._sparse(names[0], width)
        if len(names) == 1 and kinds[names[0]] == "vector":
            return cls(pa.schema([(names[0], pa.list_(pa.float64(), width))]), "vector")
        if len(names) != width:
            raise DataError(
                f"X has {width} columns, but the model was trained on {len(names)}. "
                "Give the same columns in the same order, or a table with their names."
            )
        return cls._columns(names, matrix)

    @classmethod
    def _sparse(cls, name: str, width: int) -> "MatrixLayout":
        if width > MAX_SPARSE_INDEX:
            raise LimitError(f"X has {width:,} columns, and the limit is {MAX_SPARSE_INDEX:,}. Hash them into fewer.")
        field = pa.field(name, SPARSE_TYPE, metadata={SPARSE_WIDTH_KEY: str(width)})
        return cls(pa.schema([field]), "sparse")

    @classmethod
    def _columns(cls, names: list[str], matrix: Any) -> "MatrixLayout":
        with reported_as("X cannot be read as columns that each hold one type"):
            if matrix.dtype.kind == "O":
                types = [pa.infer_type(to_numpy(matrix[:, at]), from_pandas=True) for at in range(len(names))]
            else:
                types = [from_numpy(np.empty(0, matrix.dtype)).type] * len(names)
        return cls(pa.schema(list(zip(names, types, strict=True)), {BARE_WIDTH_KEY: str(len(names))}), "columns")

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.schema.names)}

    def batch(self, submatrix: Any, columns: Sequence[str], origin: str) -> pa.RecordBatch:
        """The `columns` of a few of the matrix's rows."""
        require_columns(columns, self._positions, origin)
        if not columns:
            return make_batch([], [], submatrix.shape[0])
        if self.form == "columns":
            return make_batch(self._split_up(_dense(submatrix), columns), columns, submatrix.shape[0])
        with reported_as("X must hold only numbers"):
            whole = _sparse_rows(submatrix) if self.form == "sparse" else _vector_rows(_dense(submatrix))
        return make_batch([whole], columns, submatrix.shape[0])

    def _split_up(self, submatrix: np.ndarray, columns: Sequence[str]) -> list[pa.Array]:
        positions = [self._positions[name] for name in columns]
        if submatrix.dtype.kind in "biuf" and not np.ma.isMaskedArray(submatrix):
            every = positions == list(range(submatrix.shape[1]))
            return [from_numpy(column) for column in _transposed(submatrix if every else submatrix[:, positions])]
        arrays = []
        for name, position in zip(columns, positions, strict=True):
            with reported_as(f"Column {name!r} of X mixes types"):
                arrays.append(from_numpy(submatrix[:, position], self.schema.field(position).type))
        return arrays


def _dense(submatrix: Any) -> np.ndarray:
    return submatrix.toarray() if is_sparse(submatrix) else to_numpy(submatrix)


def _transposed(submatrix: np.ndarray) -> np.ndarray:
    rows, width = submatrix.shape
    columns = np.empty((width, rows), native_dtype(submatrix.dtype))
    step = max(64, _TILE_CELLS // width)
    for start in range(0, rows, step):
        columns[:, start : start + step] = submatrix[start : start + step].T
    return columns


def _floats(submatrix: np.ndarray) -> np.ndarray:
    return np.ma.filled(submatrix.astype(np.float64), np.nan)


def _vector_rows(submatrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(from_numpy(_floats(submatrix).reshape(-1)), submatrix.shape[1])


def _sparse_rows(submatrix: Any) -> pa.Array:
    from scipy.sparse import csr_array

    # A copy, because summing duplicates works in place and the matrix is the caller's.
    rows = csr_array(submatrix if is_sparse(submatrix) else _floats(to_numpy(submatrix)), dtype=np.float64, copy=True)
    rows.sum_duplicates()
    return sparse_column(rows.indptr, rows.indices, rows.data)


@dataclass(frozen=True, kw_only=True, eq=False)
class MatrixSplit(Split):
    rows: int
    matrix: Any
    layout: MatrixLayout

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        end = self.first_row + self.rows
        for start in range(self.first_row, end, batch_rows):
            yield self.layout.batch(self.matrix[start : min(start + batch_rows, end)], columns, self.origin)


class MatrixSource(Source):
    local = True

    def __init__(self, matrix: Any, layout: MatrixLayout | None = None) -> None:
        self._matrix = matrix
        layout = layout or MatrixLayout.of(matrix)
        self.name = MEMORY_NAME
        self.schema = layout.schema
        if is_sparse(matrix):
            self.size_bytes = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
        else:
            self.size_bytes = matrix.size * matrix.dtype.itemsize
        self.splits = [
            MatrixSplit(origin=self.name, part=0, first_row=start, rows=rows, matrix=matrix, layout=layout)
            for start, rows in row_ranges(matrix.shape[0])
        ]

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> Source:
        return MatrixSource(self._matrix, MatrixLayout.of(self._matrix, kinds, target))

    def fingerprint(self) -> str:
        return digest_of_content(self)
