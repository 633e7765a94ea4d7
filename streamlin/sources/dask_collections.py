"""Dask DataFrames and Arrays: a split for each partition, which a worker turns into an Arrow table."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import numpy as np
import pyarrow as pa
from dask.delayed import Delayed, delayed
from dask.optimization import cull

from streamlin.errors import DataError
from streamlin.sources.attached import label_name, length_mismatch
from streamlin.sources.base import Kind, Source, Split
from streamlin.sources.columns import check_names, conform, plain_schema, plain_type_of, require_columns, verbatim_types
from streamlin.sources.combined import stream_type
from streamlin.sources.digest import digest_of, digest_of_batches
from streamlin.sources.fields import under_nulls
from streamlin.sources.matrices import MatrixLayout, is_sparse, to_matrix
from streamlin.sources.offering import judged_on_rows
from streamlin.sources.pandas_indexes import indexes_of, warn_of_indexes
from streamlin.sources.structs import has_structs, leaf_batch, leaves_of, parents_of
from streamlin.sources.tables import MEMORY_NAME, TableSplit, to_table
from streamlin.sources.vectors import to_column
from streamlin.sources.verbatim import is_verbatim, verbatim

# How many partitions may be computed to learn the types that a collection does not state.
_PROBED_PARTITIONS = 16


def _computed_split(origin: str, part: int, table: pa.Table) -> Split:
    return TableSplit(origin=origin, part=part, first_row=0, rows=table.num_rows, table=table)


@dataclass(frozen=True, kw_only=True, eq=False)
class PartitionSplit(Split):
    partition: Delayed  # gives an Arrow table with the source's columns

    @property
    def with_table(self) -> Callable[[pa.Table], Split]:
        """Makes the split of the computed partition. Unlike a method, it pickles without the graph."""
        return partial(_computed_split, self.origin, self.part)

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        yield from deferred(self).compute().read(columns, batch_rows)


def is_partition(split: Any) -> bool:
    """Whether this is part of a collection, maybe one in a list of them."""
    return isinstance(split, PartitionSplit) or (hasattr(split, "inner") and is_partition(split.inner))


def deferred(split: Any) -> Delayed:
    """For such a split, the task that gives the same split with its rows in memory."""
    if isinstance(split, PartitionSplit):
        return delayed(split.with_table)(_alone(split.partition))
    return delayed(partial(_rewrapped, replace(split, inner=None)))(deferred(split.inner))


def _alone(partition: Delayed) -> Delayed:
    """With only the tasks that it needs, or each partition would take the whole collection's graph along."""
    graph = ChainMap(*partition.dask.layers.values())
    return Delayed(partition.key, cull(graph, [partition.key])[0])


def _rewrapped(wrapper: Any, inner: Split) -> Split:
    return replace(wrapper, inner=inner)


def _is_frame(collection: Any) -> bool:
    return hasattr(collection, "divisions")


def _partitions(collection: Any) -> list[Delayed]:
    if _is_frame(collection):
        return list(collection.to_delayed())
    if collection.ndim == 2 and collection.numblocks[1] > 1:
        collection = collection.rechunk({1: -1})
    return list(collection.to_delayed().ravel())


def _stated_sizes(collection: Any) -> list[int] | None:
    if _is_frame(collection) or any(map(math.isnan, collection.chunks[0])):
        return None
    return [int(size) for size in collection.chunks[0]]


def _length(partition: Any) -> int:
    return partition.shape[0]


def _sizes(collection: Any) -> list[int]:
    return _stated_sizes(collection) or list(dask.compute(*map(delayed(_length), _partitions(collection))))


def _cut(name: str, start: int, end: int, *partitions: Any) -> pa.Array:
    tables = [pa.table([to_column(partition, name)], [name]) for partition in partitions]
    return to_column(pa.concat_tables(tables, promote_options="permissive").slice(start, end - start), name)


def _aligned(name: str, values: Any, data: Any) -> list[Any]:
    """`values` in one piece for each partition of `data`. Sizes are computed only where they must be."""
    if not dask.is_dask_collection(values):
        column, sizes = to_column(values, name), _sizes(data)
        if len(column) != sum(sizes):
            raise length_mismatch(name, len(column), sum(sizes), MEMORY_NAME)
        # Copies, since a slice would carry the whole column to each worker.
        bounds = pairwise(accumulate(sizes, initial=0))
        return [pa.concat_arrays([column[start:end]]) for start, end in bounds]
    if values.ndim not in (1, 2):
        raise DataError(f"{name} must hold one value a row, but its shape is {values.shape}.")
    pieces = _partitions(values)
    stated = (_stated_sizes(data), _stated_sizes(values))
    count = data.npartitions if _is_frame(data) else data.numblocks[0]
    if len(pieces) == count and (None in stated or stated[0] == stated[1]):
        return pieces
    sizes, own_sizes = _sizes(data), _sizes(values)
    if sum(own_sizes) != sum(sizes):
        raise length_mismatch(name, sum(own_sizes), sum(sizes), MEMORY_NAME)
    starts = np.cumsum([0, *own_sizes[:-1]])
    aligned = []
    for start, end in pairwise(accumulate(sizes, initial=0)):
        first, last = np.searchsorted(starts, [start, max(start, end - 1)], side="right") - 1
        skipped = int(starts[first])
        aligned.append(delayed(_cut)(name, start - skipped, end - skipped, *pieces[first : last + 1]))
    return aligned


def _differ(index: Any, other: Any) -> bool:
    rows = min(len(index), len(other))
    return not index[:rows].equals(other[:rows])


def _compare_indexes(frame: Any, attached: Mapping[str, Any]) -> None:
    """In the first, middle and last partitions, since all of them would cost a pass."""
    in_memory = indexes_of(attached)
    verdicts = {}
    for name, values in attached.items():
        if name in in_memory:
            pairs = [(frame.index.to_delayed()[0], in_memory[name])]
        elif _is_frame(values):
            pairs = list(zip(frame.index.to_delayed(), values.index.to_delayed(), strict=False))
            last = len(pairs) - 1 if values.npartitions == frame.npartitions else 0
            pairs = [pairs[at] for at in {0, last // 2, last}]
        else:
            continue
        verdicts[name] = [delayed(_differ)(*pair) for pair in pairs]
    for name, differing in dask.compute(verdicts)[0].items():
        if any(differing):
            warn_of_indexes("X", name)


def _frame_table(frame: Any, origin: str) -> pa.Table:
    # An unnamed index only numbers the rows, and partitions differ in whether they store it.
    named = frame.index.name not in (None, "__null_dask_index__") and frame.index.name not in frame.columns
    return to_table(frame, origin, keep_index=named)


def _flat(table: pa.Table) -> pa.Table:
    if not has_structs(table.schema):
        return table
    leaves = list(leaves_of(table.schema).values())
    schema = pa.schema([leaf.field for leaf in leaves], table.schema.metadata)
    return pa.Table.from_batches([leaf_batch(batch, leaves) for batch in table.to_batches()], schema)


class _Assembly:
    """Turns a partition and the values beside it into a table."""

    def __init__(self, layout: MatrixLayout | None, attached: list[str]) -> None:
        self._layout = layout
        self._attached = attached

    def as_found(self, origin: str, partition: Any, *attached: Any) -> pa.Table:
        if self._layout is None:
            table = _frame_table(partition, origin)
        else:
            table = to_table(self._layout.batch(to_matrix(partition), self._layout.schema.names, origin))
        for name, values in zip(self._attached, attached, strict=True):
            column = to_column(values, name)
            if len(column) != table.num_rows:
                raise DataError(
                    f"In {origin}, {name} has {len(column)} values but the data has {table.num_rows} rows. "
                    "Partition them alike."
                )
            table = table.append_column(name, column)
        return table

    def as_declared(self, schema: pa.Schema, origin: str, partition: Any, *attached: Any) -> pa.Table:
        stored = self.as_found(origin, partition, *attached)
        table = _flat(stored)
        if not table.num_rows:
            return schema.empty_table()
        for name in under_nulls(table.schema, schema.names):
            table = table.append_column(name, pa.nulls(table.num_rows))
        require_columns(schema.names, table.schema.names, origin.capitalize())
        table = table.select(schema.names)
        types = {
            known.name: stream_type(known, known.with_type(plain_type_of(found)), origin)
            for known, found in zip(schema, table.schema, strict=True)
            if known.type != found.type
        }
        table = pa.Table.from_batches(conform(batch, types, origin) for batch in table.to_batches())
        for name in verbatim_types(schema):
            if name in stored.schema.names:
                table = table.append_column(verbatim(name), stored[name])
        return table


def _is_unstated(column_type: pa.DataType) -> bool:
    """Dask's metadata says nothing of what an object column holds, and guesses at unknown categories."""
    return pa.types.is_null(column_type) or pa.types.is_dictionary(column_type)


def _digest(table: pa.Table) -> str:
    return digest_of_batches(table.drop_columns(list(filter(is_verbatim, table.column_names))).to_batches())


class CollectionSource(Source):
    def __init__(self, data: Any, y: Any, extra: Mapping[str, Any], layout: MatrixLayout | None) -> None:
        self._given = (data, y, extra)
        self.name = MEMORY_NAME
        names = [str(name) for name in data.columns] if layout is None else layout.schema.names
        attached = dict(extra)
        if y is not None:
            self.label_column = label_name([*names, *extra, data.index.name if layout is None else ""])
            attached = {self.label_column: y, **extra}
        check_names([*names, *attached], self.name)
        assembly = _Assembly(layout, list(attached))
        beside = [_aligned(name, values, data) for name, values in attached.items()]
        inputs = [(f"partition {at}", *each) for at, each in enumerate(zip(_partitions(data), *beside, strict=True))]
        empties = [_empty(values, pieces) for values, pieces in zip(attached.values(), beside, strict=True)]
        stated = assembly.as_found(self.name, _no_frame_rows(data) if layout is None else _no_rows(data), *empties)
        schema = _probed(plain_schema(stated.schema, self.name), assembly, inputs)
        task = delayed(partial(assembly.as_declared, schema), pure=False)
        sizes = _stated_sizes(data)
        self._partitions = [
            PartitionSplit(
                origin=each[0], part=at, first_row=0, rows=sizes[at] if sizes else None, partition=task(*each)
            )
            for at, each in enumerate(inputs)
        ]
        self.schema, self.splits = judged_on_rows(schema, self._partitions)
        if layout is None:
            _compare_indexes(data, attached)

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> Source:
        data, y, extra = self._given
        if _is_frame(data):
            return self
        own = {name: kind for name, kind in kinds.items() if name not in extra}
        return CollectionSource(data, y, extra, MatrixLayout.of(_specimen(data), own, target))

    def fingerprint(self) -> str:
        """Dask's own token misses a file that a task reads, so the workers digest the content."""
        return digest_of(*dask.compute(*(delayed(_digest)(split.partition) for split in self._partitions)))


def _empty(values: Any, pieces: list[Any]) -> Any:
    if not dask.is_dask_collection(values):
        return pieces[0][:0]
    return _no_frame_rows(values) if _is_frame(values) else np.empty(0, values.dtype)


def _probed(schema: pa.Schema, assembly: _Assembly, inputs: list[tuple[Any, ...]]) -> pa.Schema:
    fields = {field.name: [field] for field in schema}
    unstated = {field.name for field in schema if _is_unstated(field.type)}
    for each in inputs[:_PROBED_PARTITIONS]:
        if not unstated:
            break
        stored = delayed(assembly.as_found)(*each).compute()
        table = _flat(stored)
        structs: dict[str, list[pa.Field]] = {}
        for field in plain_schema(stored.schema, each[0]):
            if field.name in unstated and table[field.name].null_count < table.num_rows:
                metadata = {**(field.metadata or {}), **(fields[field.name][0].metadata or {})}
                fields[field.name] = [pa.field(field.name, field.type, metadata=metadata or None)]
                unstated.remove(field.name)
            elif field.name not in fields and (parents := unstated.intersection(parents_of(field.name))):
                structs.setdefault(min(parents), []).append(field)
        fields |= structs
        unstated -= structs.keys()
    return pa.schema([field for group in fields.values() for field in group])


def _no_frame_rows(frame: Any) -> Any:
    from dask.dataframe.utils import make_meta

    return make_meta(frame)


def _no_rows(array: Any) -> np.ndarray:
    return np.empty((0, array.shape[1]), array.dtype)


def _specimen(array: Any) -> Any:
    """A matrix in memory with the width, type and sparsity of the Dask array."""
    from dask.array.utils import meta_from_array

    if array.ndim != 2 or math.isnan(array.shape[1]):
        raise DataError(
            f"X must be rows by a known number of columns, but its shape is {array.shape}. "
            "Reshape it, or call compute_chunk_sizes()."
        )
    if is_sparse(meta_from_array(array)):
        from scipy.sparse import csr_array

        return csr_array((0, array.shape[1]))
    if array.dtype.kind == "O":
        for partition in _partitions(array):
            if len(block := partition.compute()):
                return to_matrix(block)
    return to_matrix(_no_rows(array))


def open_collection(data: Any, y: Any, extra: Mapping[str, Any]) -> Source:
    if _is_frame(data) and data.ndim == 2:
        return CollectionSource(data, y, extra, None)
    if not hasattr(data, "chunks"):
        raise DataError(f"A Dask {type(data).__name__} is not a table. Give a Dask DataFrame or a 2-D Array.")
    return CollectionSource(data, y, extra, MatrixLayout.of(_specimen(data)))
