"""Spark ML's vectors: structs of type, size, indices and values, whose rows may be dense or sparse."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.errors import LimitError
from streamlin.limits import MAX_SPARSE_INDEX
from streamlin.sources.base import SPARSE_TYPE, SPARSE_WIDTH_KEY, ColumnError, Split
from streamlin.sources.columns import make_batch, slices
from streamlin.sources.lengths import BATCH_TEXT_BYTES
from streamlin.sources.structs import is_spark_vector
from streamlin.sources.wrapper import WrappedSplit

# Longer vectors, such as those of HashingTF, are nearly all zeros, and stay sparse.
_MOST_DENSE = 2048
_JUDGED_ROWS = 1024
_DENSE = 1
_DENSE_TYPE = pa.large_list(pa.float64())


def _lists(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The length of each list, with 0 for a null, and all their numbers."""
    if pa.types.is_null(column.type):
        return np.zeros(len(column), np.int64), np.zeros(0)
    return np.nan_to_num(_floats(column.value_lengths())).astype(np.int64), _floats(column.flatten())


def _floats(column: pa.Array) -> np.ndarray:
    values = column.cast(pa.float64(), safe=False)
    missing = arrays.nulls(values)
    return arrays.raw(values) if missing is None else np.where(missing, np.nan, arrays.raw(values))


def _parts(column: pa.Array) -> dict[str, pa.Array]:
    return dict(zip((each.name for each in column.type), column.flatten(), strict=True))


def completed(column: pa.Array) -> pa.Array:
    """Dicts that are all dense vectors lack a size and indices, and get nulls for them."""
    if {each.name for each in column.type} != {"type", "values"}:
        return column
    parts = _parts(column) | dict.fromkeys(("size", "indices"), pa.nulls(len(column)))
    return pa.StructArray.from_arrays(list(parts.values()), list(parts), mask=column.is_null())


def size_of(column: pa.Array) -> int | None:
    """The size of the first vector, if there is one."""
    if column.null_count == len(column):
        return None
    first = column.drop_null()[0].as_py()
    return len(first["values"] or ()) if first["type"] == _DENSE else int(first["size"] or 0)


def vector_field(field: pa.Field, size: int | None, origin: str) -> pa.Field:
    """The column that vectors of this size are read as."""
    if size is None or size <= _MOST_DENSE:
        return field.with_type(_DENSE_TYPE)
    if size > MAX_SPARSE_INDEX:
        raise LimitError(
            f"{origin}: the vectors of {field.name!r} have {size:,} places, and the limit is {MAX_SPARSE_INDEX:,}."
        )
    return field.with_type(SPARSE_TYPE).with_metadata({**(field.metadata or {}), SPARSE_WIDTH_KEY: str(size).encode()})


def dense_rows(sizes: Sequence[int | None]) -> int:
    """How many rows to unpack at a time, where each has vectors of these sizes."""
    places = sum(_MOST_DENSE if size is None else size for size in sizes if (size or 0) <= _MOST_DENSE)
    return max(BATCH_TEXT_BYTES // (8 * max(places, 1)), 1)


def unpacked(column: pa.Array, size: int | None, name: str, origin: str, first_row: int) -> pa.Array:
    """The vectors in the type of `vector_field`. `size` is None if the first rows had no vector to tell it."""

    def refuse(rows: np.ndarray, problem: str) -> None:
        if len(rows):
            place = f"{origin}, column {name!r}, row {first_row + rows[0] + 1}"
            raise ColumnError(f"{place}: the vector {problem}. Write it again, or exclude the column.", name)

    parts = _parts(column)
    present, dense = arrays.raw(column.is_valid()), _floats(parts["type"]) == _DENSE
    (counts, values), (index_counts, indices) = _lists(parts["values"]), _lists(parts["indices"])
    if size is None:
        size = size_of(column) or 0
        refuse(np.flatnonzero(present & (size > _MOST_DENSE)), "is too long to follow so many null rows")
    sizes = np.where(dense, counts, _floats(parts["size"]))
    refuse(np.flatnonzero(present & (sizes != size)), f"does not have {size:,} places, as the first one has")
    refuse(np.flatnonzero(index_counts != np.where(dense, 0, counts)), "has indices that do not match its values")
    rows = np.repeat(np.arange(len(column)), counts)
    listed = ~dense[rows]
    refuse(rows[listed][~((indices >= 0) & (indices < size))], "has an index beyond its size")
    places = np.arange(len(values)) - (np.cumsum(counts) - counts)[rows]
    places[listed] = indices
    refuse(rows[1:][np.diff(rows * size + places) <= 0], "has indices that do not ascend")
    if size > _MOST_DENSE:
        stored = [arrays.to_arrow(places.astype(np.int32)), arrays.to_arrow(values)]
        elements = pa.StructArray.from_arrays(stored, fields=list(SPARSE_TYPE.value_type))
    else:
        filled = np.zeros(int(present.sum()) * size)
        filled[(np.cumsum(present) - 1)[rows] * size + places] = values
        counts, elements = present * size, arrays.to_arrow(filled)
    offsets = arrays.to_arrow(np.concatenate([[0], np.cumsum(counts)]).astype(np.int64))
    return pa.LargeListArray.from_arrays(offsets, elements, mask=column.is_null() if column.null_count else None)


@dataclass(frozen=True, kw_only=True, eq=False)
class _UnpackedSplit(WrappedSplit):
    sizes: Mapping[str, int | None]

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        sizes = {name: size for name, size in self.sizes.items() if name in columns}
        row = self.first_row
        for whole in self.inner.read(columns, batch_rows):
            for batch in slices(whole, dense_rows(list(sizes.values()))) if sizes else [whole]:
                vectors = {name: unpacked(batch[name], size, name, self.origin, row) for name, size in sizes.items()}
                yield make_batch([vectors.get(name, batch[name]) for name in columns], columns, len(batch))
                row += len(batch)


def _first_size(name: str, splits: Sequence[Split]) -> int | None:
    sizes = (size_of(batch[name]) for split in splits for batch in split.read([name], _JUDGED_ROWS))
    return next((size for size in sizes if size is not None), None)


def with_spark_vectors(schema: pa.Schema, splits: Sequence[Split]) -> tuple[pa.Schema, Sequence[Split]]:
    sizes = {field.name: _first_size(field.name, splits) for field in schema if is_spark_vector(field.type)}
    if not sizes:
        return schema, splits
    origin = splits[0].origin if splits else ""
    fields = [vector_field(each, sizes[each.name], origin) if each.name in sizes else each for each in schema]
    return pa.schema(fields, schema.metadata), [_UnpackedSplit.around(split, sizes=sizes) for split in splits]
