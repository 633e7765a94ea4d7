"""Arrow tables and data frames that are already in memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamlin.sources.base import Kind, Source, Split
from streamlin.sources.columns import check_names, conform, conversions, reported_as, require_columns
from streamlin.sources.digest import digest_of_content
from streamlin.sources.fields import with_null_fields
from streamlin.sources.frames import table_of_frame
from streamlin.sources.maps import column_of_maps, records_type, with_structs_as_maps
from streamlin.sources.offering import offered
from streamlin.sources.pandas_indexes import compare_indexes, indexes_of
from streamlin.sources.spark_vectors import completed
from streamlin.sources.structure import check_columns, pointing_fields
from streamlin.sources.vectors import library_of
from streamlin.sources.verbatim import selected, stored_name

SPLIT_ROWS = 262_144
MEMORY_NAME = "data"


def row_ranges(rows: int) -> list[tuple[int, int]]:
    """The first row and the length of each split of data in memory."""
    return [(start, min(SPLIT_ROWS, rows - start)) for start in range(0, rows, SPLIT_ROWS)]


def to_table(frame: Any, origin: str = MEMORY_NAME, *, keep_index: bool | None = None) -> pa.Table:
    """A data frame, batch, mapping of columns or list of records as a table, sharing what memory it can."""
    if isinstance(frame, pa.Table):
        return frame
    with reported_as(f"{origin} cannot be read as a table whose columns each hold one type"):
        if isinstance(frame, pa.RecordBatch):
            return pa.Table.from_batches([frame])
        if "pandas" in library_of(frame):
            check_names([str(name) for name in frame.columns], origin)
            return table_of_frame(frame, keep_index)
        if isinstance(frame, Mapping):
            compare_indexes(indexes_of({f"column {name!r}": values for name, values in frame.items()}))
            return pa.table({str(name): column_of_maps(values) or values for name, values in frame.items()})
        if isinstance(frame, list | tuple):
            # Unlike `from_pylist`, this keeps the keys that the first record lacks.
            return pa.Table.from_struct_array(pa.array(frame, records_type(frame), from_pandas=True))
        return pa.table(frame)


@dataclass(frozen=True, kw_only=True, eq=False)
class TableSplit(Split):
    table: pa.Table

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        require_columns(columns, map(stored_name, self.table.schema.names), self.origin)
        table = selected(self.table, columns)
        types = conversions(table.schema)
        suspects = pointing_fields(table.schema)
        for batch in table.to_batches(max_chunksize=batch_rows):
            if batch.num_rows:
                check_columns(batch, suspects, self.origin)
                yield conform(batch, types, self.origin)


class TableSource(Source):
    local = True

    def __init__(self, table: pa.Table) -> None:
        self.name = MEMORY_NAME
        self.table = table
        self.size_bytes = table.get_total_buffer_size()
        splits = [
            TableSplit(origin=self.name, part=0, first_row=start, rows=rows, table=table.slice(start, rows))
            for start, rows in row_ranges(table.num_rows)
        ]
        self.schema, self.splits = offered(table.schema, splits, self.name)

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> Source:
        """A few dicts look like a struct, though the model knows them for a map or a vector."""
        maps = [name for name, kind in kinds.items() if kind == "map"]
        table = self.table
        for place, kind in enumerate(table.schema.types if table.num_rows else ()):
            if not pa.types.is_struct(kind):
                continue
            field = table.field(place)
            chunks = [with_structs_as_maps(chunk, field.name, maps) for chunk in table[place].chunks]
            if kinds.get(field.name) == "vector":
                chunks = list(map(completed, chunks))
            if chunks[0].type != kind:
                table = table.set_column(place, field.with_type(chunks[0].type), pa.chunked_array(chunks))
        return with_null_fields(self if table is self.table else TableSource(table), kinds)

    def fingerprint(self) -> str:
        return digest_of_content(self)
