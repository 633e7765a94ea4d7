"""Parquet: a split for each row group, read in flat memory however large the group is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from streamlin.errors import DataError
from streamlin.sources.base import Source, Split
from streamlin.sources.columns import conform, conversions, plain_schema, require_columns
from streamlin.sources.data_file import DataFile

# Without a buffer of fixed size, PyArrow loads each column chunk whole. Remote reads cost a request each.
_LOCAL_BUFFER_BYTES = 64 << 10
_REMOTE_BUFFER_BYTES = 1 << 20


@dataclass(frozen=True)
class _Footer:
    metadata: pq.FileMetaData
    schema: pa.Schema
    conversions: dict[str, pa.DataType]


@lru_cache(maxsize=128)
def _footer(file: DataFile) -> _Footer:
    with file.reading("cannot be read as Parquet") as handle:
        if file.size < 12 or handle.read_at(4, file.size - 4) not in (b"PAR1", b"PARE"):
            if handle.read_at(4, 0) == b"PAR1":
                raise DataError(f"{file.origin} is cut short: its Parquet footer is missing. Copy or write it again.")
            raise DataError(f"{file.origin} is not a Parquet file. Name its real format with --format.")
        reader = pq.ParquetFile(handle)
        stored = reader.schema_arrow
        return _Footer(reader.metadata, plain_schema(stored, file.origin), conversions(stored))


@dataclass(frozen=True, kw_only=True)
class RowGroupSplit(Split):
    file: DataFile
    row_group: int

    def dictionary_bytes(self, columns: Sequence[str]) -> int:
        """The unpacked size of these columns' dictionary pages, judged from the footer."""
        group, wanted, total = _footer(self.file).metadata.row_group(self.row_group), set(columns), 0.0
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.has_dictionary_page and wanted & {chunk.path_in_schema, chunk.path_in_schema.split(".")[0]}:
                packed = min(max(chunk.data_page_offset - chunk.dictionary_page_offset, 0), chunk.total_compressed_size)
                total += packed * chunk.total_uncompressed_size / max(chunk.total_compressed_size, 1)
        return int(total)

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        footer = _footer(self.file)
        names = list(columns)
        require_columns(names, footer.schema.names, self.origin)
        rows = 0
        with self.file.reading(f"cannot be read from row {self.first_row + 1:,} on") as handle:
            reader = pq.ParquetFile(
                handle,
                metadata=footer.metadata,
                pre_buffer=False,
                buffer_size=_REMOTE_BUFFER_BYTES if self.file.filesystem else _LOCAL_BUFFER_BYTES,
                page_checksum_verification=True,
            )
            for batch in reader.iter_batches(batch_rows, [self.row_group], names, use_threads=False):
                rows += batch.num_rows
                # The name "a.b" also selects the field b of a struct a.
                exact = batch if batch.schema.names == names else batch.select(names)
                yield conform(exact, footer.conversions, self.origin)
        if rows != self.rows:
            raise DataError(
                f"{self.origin} is damaged: row group {self.row_group} holds {rows:,} rows, "
                f"but the footer says {self.rows:,}. Write it again."
            )


class ParquetSource(Source):
    def __init__(self, file: DataFile) -> None:
        footer = _footer(file)
        self.name = file.origin
        self.schema = footer.schema
        splits = []
        first_row = 0
        # The row groups' counts are summed, because some writers get the file's own wrong.
        for group in range(footer.metadata.num_row_groups):
            if rows := footer.metadata.row_group(group).num_rows:
                splits.append(
                    RowGroupSplit(origin=self.name, part=0, first_row=first_row, rows=rows, file=file, row_group=group)
                )
                first_row += rows
        self.splits = splits
