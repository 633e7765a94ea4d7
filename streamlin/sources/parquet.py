"""Parquet: a split for each row group, read in flat memory however large the group is."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamlin.errors import DataError
from streamlin.sources.base import Source, Split
from streamlin.sources.columns import conform, conversions, plain_schema, require_columns
from streamlin.sources.data_file import DataFile

# Without a buffer of fixed size, PyArrow loads each column chunk whole. What passes through it is copied twice, so it
# is small, except where each read costs a request.
_LOCAL_BUFFER_BYTES = 16 << 10
_REMOTE_BUFFER_BYTES = 1 << 20
# Strings are several times quicker to read as codes, but each batch then gets a copy of the dictionary.
_DICTIONARY_BYTES_A_ROW = 8
# The reader then holds a dozen times the dictionary's size, which must fit the budget's allowance for open columns.
_DICTIONARY_BYTES_A_COLUMN = 16 << 10
# A writer may give up on a dictionary midway, and the reader's then grows to hold the rest of the chunk.
_CODED_CHUNK_BYTES = 4 << 20
_CODED_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}


@dataclass(frozen=True)
class _Footer:
    metadata: pq.FileMetaData
    schema: pa.Schema
    conversions: dict[str, pa.DataType]
    texts: dict[str, int]  # the place in a row group of each column of plain strings


@lru_cache(maxsize=128)
def _footer(file: DataFile) -> _Footer:
    with file.reading("cannot be read as Parquet") as handle:
        if file.size < 12 or handle.read_at(4, file.size - 4) not in (b"PAR1", b"PARE"):
            if handle.read_at(4, 0) == b"PAR1":
                raise DataError(f"{file.origin} is cut short: its Parquet footer is missing. Copy or write it again.")
            raise DataError(f"{file.origin} is not a Parquet file. Name its real format with --format.")
        reader = pq.ParquetFile(handle)
        stored = reader.schema_arrow
        schema = plain_schema(stored, file.origin)
        return _Footer(reader.metadata, schema, conversions(stored), _texts(reader))


def _texts(reader: pq.ParquetFile) -> dict[str, int]:
    names = {field.name for field in reader.schema_arrow if field.type in (pa.string(), pa.large_string())}
    paths = enumerate(reader.reader.column_paths if names else ())
    return {path[0]: place for place, path in paths if path[0] in names}


def _packed_dictionary_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    return int(min(max(chunk.data_page_offset - chunk.dictionary_page_offset, 0), chunk.total_compressed_size))


def _bytes_if_coded(chunk: pq.ColumnChunkMetaData) -> float:
    """The most that its dictionary can unpack to; infinite if the chunk is not fit to be read as codes."""
    if not (chunk.has_dictionary_page and _CODED_ENCODINGS.issuperset(chunk.encodings)):
        return math.inf
    # Codes take at most two or three bytes, and hardly compress.
    codes = chunk.total_compressed_size - _packed_dictionary_bytes(chunk)
    if codes > 3 * chunk.num_values or chunk.total_uncompressed_size > _CODED_CHUNK_BYTES:
        return math.inf
    return float(chunk.total_uncompressed_size - codes)


def _check_codes(column: pa.DictionaryArray, name: str) -> None:
    """PyArrow hands on those of a damaged page unchecked. Under a null it leaves 0."""
    if column.null_count < len(column):
        codes = np.frombuffer(column.buffers()[1], np.uint32, len(column), 4 * column.offset)
        if codes.max() >= len(column.dictionary):
            raise ValueError(f"column {name!r} has a code beyond its dictionary")


@dataclass(frozen=True, kw_only=True)
class RowGroupSplit(Split):
    file: DataFile
    row_group: int
    may_code: frozenset[str] = frozenset()

    def coding(self, columns: frozenset[str]) -> Self:
        return replace(self, may_code=columns) if columns else self

    def dictionary_bytes(self, columns: Sequence[str]) -> int:
        """The unpacked size of these columns' dictionary pages, judged from the footer."""
        group, wanted, total = _footer(self.file).metadata.row_group(self.row_group), set(columns), 0.0
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.has_dictionary_page and wanted & {chunk.path_in_schema, chunk.path_in_schema.split(".")[0]}:
                unpacking = chunk.total_uncompressed_size / max(chunk.total_compressed_size, 1)
                total += _packed_dictionary_bytes(chunk) * unpacking
        return int(total)

    def _coded(self, names: Sequence[str], batch_rows: int) -> dict[str, int]:
        """The columns to read as dictionaries, with their places: the smallest, as long as there is room."""
        footer = _footer(self.file)
        group, places = footer.metadata.row_group(self.row_group), footer.texts
        room, coded = float(_DICTIONARY_BYTES_A_COLUMN * len(names)), {}
        texts = self.may_code.intersection(names, places)
        for size, name in sorted((_bytes_if_coded(group.column(places[name])), name) for name in texts):
            if size <= min(room, _DICTIONARY_BYTES_A_ROW * min(batch_rows, group.num_rows)):
                room, coded[name] = room - size, places[name]
        return coded

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        footer = _footer(self.file)
        names = list(columns)
        require_columns(names, footer.schema.names, self.origin)
        rows, coded = 0, self._coded(names, batch_rows)
        with self.file.reading(f"cannot be read from row {self.first_row + 1:,} on") as handle:
            reader = pq.ParquetFile(
                handle,
                metadata=footer.metadata,
                pre_buffer=False,
                buffer_size=_REMOTE_BUFFER_BYTES if self.file.filesystem else _LOCAL_BUFFER_BYTES,
                page_checksum_verification=True,
                read_dictionary=list(coded.values()),
            )
            for batch in reader.iter_batches(batch_rows, [self.row_group], names, use_threads=False):
                rows += batch.num_rows
                # The name "a.b" also selects the field b of a struct a.
                exact = batch if batch.schema.names == names else batch.select(names)
                for name in coded:
                    _check_codes(exact[name], name)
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
