"""Parquet: a split for each row group, read in flat memory however large the group is."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamlin.errors import DataError
from streamlin.sources.base import Bounds, Kind, Source
from streamlin.sources.columns import conform, require_columns
from streamlin.sources.data_file import DataFile
from streamlin.sources.fetching import REQUEST_BYTES, Extent, Fetch, fetched, few_requests
from streamlin.sources.fields import with_null_fields
from streamlin.sources.footprint import FileSplit
from streamlin.sources.lengths import BATCH_TEXT_BYTES, is_bytes, offsets_of, piece_rows, rejoined
from streamlin.sources.offering import judged_on_rows
from streamlin.sources.parquet_footers import FOOTERS, INT96_UNIT, DictionarySize, Footer
from streamlin.sources.parquet_statistics import bounds_of
from streamlin.sources.read_ahead import ReadAhead
from streamlin.sources.scratch import downloaded
from streamlin.sources.structs import leaf_batch, whole_leaf
from streamlin.sources.structure import check_columns, pointing_fields
from streamlin.sources.verbatim import is_verbatim, selected, stored_name

# Without a buffer of fixed size, PyArrow loads each column chunk whole. What passes through it is copied twice, so it
# is small, except where each read costs a request.
_LOCAL_BUFFER_BYTES = 16 << 10
# Each read of a downloaded row group goes through Python.
_DOWNLOADED_BUFFER_BYTES = 256 << 10
# Strings are several times quicker to read as codes, but each batch then gets a copy of the dictionary.
_DICTIONARY_BYTES_A_ROW = 8
# The reader then holds a dozen times the dictionary's size, which must fit the budget's allowance for open columns.
_DICTIONARY_BYTES_A_COLUMN = 16 << 10
# A writer may give up on a dictionary midway, and the reader's then grows to hold the rest of the chunk.
_CODED_CHUNK_BYTES = 4 << 20
_LENGTH_BYTES = 4  # before each string in a page
_CODED_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
# Of a batch with long strings, the copies that are alive at once: as read, as joined, and as it waits to be encoded.
_TEXT_COPIES = 4
# Writers end a page only after so many values, however long these are.
_PAGE_VALUES = 1024
# What each element of a list takes once it is read, besides its text.
_NUMBER_BYTES = 8.0


def _packed_dictionary_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    return int(min(max(chunk.data_page_offset - chunk.dictionary_page_offset, 0), chunk.total_compressed_size))


def _bytes_if_coded(chunk: pq.ColumnChunkMetaData) -> float:
    """The most that its dictionary can unpack to; infinite if the chunk is not fit to be read as codes."""
    if not _is_codable(chunk):
        return math.inf
    # Codes take at most two or three bytes, and hardly compress.
    codes = chunk.total_compressed_size - _packed_dictionary_bytes(chunk)
    if codes > 3 * chunk.num_values or chunk.total_uncompressed_size > _CODED_CHUNK_BYTES:
        return math.inf
    return float(chunk.total_uncompressed_size - codes)


def _is_codable(chunk: pq.ColumnChunkMetaData) -> bool:
    return bool(chunk.has_dictionary_page and _CODED_ENCODINGS.issuperset(chunk.encodings))


def _opened(
    handle: pa.NativeFile, file: DataFile, footer: Footer, coded: Sequence[int], buffer_bytes: int | None = None
) -> pq.ParquetFile:
    usual = REQUEST_BYTES if file.filesystem else _LOCAL_BUFFER_BYTES
    return pq.ParquetFile(
        handle,
        metadata=footer.metadata,
        pre_buffer=False,
        buffer_size=usual if buffer_bytes is None else buffer_bytes,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=INT96_UNIT,
        read_dictionary=list(coded),
    )


def _extents(file: DataFile, footer: Footer, row_group: int, names: Sequence[str]) -> list[Extent]:
    """Where these columns' chunks lie in the file, or nowhere past the last row group."""
    if row_group >= footer.metadata.num_row_groups:
        return []
    extents = []
    for chunk in map(footer.metadata.row_group(row_group).column, footer.places_of(names)):
        start = chunk.data_page_offset
        if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
            start = chunk.dictionary_page_offset
        # The reader itself reports a damaged footer.
        if 0 <= start < start + chunk.total_compressed_size <= file.size:
            extents.append(Extent(start, chunk.total_compressed_size))
    return extents


def _innermost(column: pa.Array) -> pa.Array:
    """The values of one chunk, without the structs and lists around them."""
    while column.type.num_fields:
        column = column.field(0) if pa.types.is_struct(column.type) else column.values
    return column


def _dictionary_size(file: DataFile, footer: Footer, place: int) -> DictionarySize:
    """Measure a column's dictionaries, which no footer does.

    Reading every dictionary twice would slow ordinary files, so the file's largest stand for all.
    """
    if place not in footer.dictionaries:
        groups = (footer.metadata.row_group(group) for group in range(footer.metadata.num_row_groups))
        chunks = [group.column(place) for group in groups]
        codable = [group for group, chunk in enumerate(chunks) if chunk.num_values and _is_codable(chunk)]
        largest = {
            max(codable, key=lambda group: _packed_dictionary_bytes(chunks[group])),
            max(codable, key=lambda group: chunks[group].total_uncompressed_size),
        }
        found = [np.zeros(1, np.int64)]
        with file.reading("cannot be read") as handle:
            reader = _opened(handle, file, footer, [place])
            for group in largest:
                # The first row brings the whole dictionary.
                first = next(reader.reader.iter_batches(1, [group], [place], use_threads=False), None)
                codes = None if first is None else _innermost(first.column(0))
                if isinstance(codes, pa.DictionaryArray) and is_bytes(codes.type.value_type):
                    found.append(np.diff(offsets_of(codes.dictionary)))
        lengths = np.concatenate(found)
        mean = float(lengths.sum() / max(len(lengths) - 1, 1))
        footer.dictionaries[place] = DictionarySize(max(map(len, found)), mean, int(lengths.max()))
    return footer.dictionaries[place]


def _measured_bytes(chunk: pq.ColumnChunkMetaData, size: DictionarySize) -> float:
    """Return the size of the dictionary, if that and the codes account for the whole chunk, and else infinity.

    The codes of a skewed column compress well, and the footer's sizes then suggest a far larger dictionary.
    """
    dictionary = size.entries * (size.mean_length + _LENGTH_BYTES)
    # One more bit covers the marks of nulls and the headers of runs and pages.
    codes = chunk.num_values * ((size.entries - 1).bit_length() + 1) / 8
    return dictionary if chunk.total_uncompressed_size <= dictionary + codes else math.inf


@dataclass(frozen=True, kw_only=True)
class RowGroupSplit(FileSplit):
    row_group: int
    may_code: frozenset[str] = frozenset()
    may_download: bool = False
    may_use_all_cores: bool = False

    def to_end(self) -> Self:
        # A file system that is written in Python would hold each request whole.
        is_native = self.file.filesystem and not self.file.filesystem.type_name.startswith("py::")
        return replace(self, may_download=True) if is_native else self

    def on_all_cores(self) -> Self:
        # A store's chunks are served through Python, by an object that is made for one thread.
        return self if self.file.filesystem else replace(self, may_use_all_cores=True)

    def coding(self, columns: frozenset[str]) -> Self:
        return replace(self, may_code=columns) if columns else self

    def bounds(self, column: str) -> Bounds | None:
        return bounds_of(self.file, self.row_group, column)

    def dictionary_bytes(self, columns: Sequence[str]) -> int:
        """The unpacked size of these columns' dictionary pages, judged from the footer."""
        footer = FOOTERS.of(self.file)
        total = 0.0
        for chunk in map(footer.metadata.row_group(self.row_group).column, footer.places_of(columns)):
            if chunk.has_dictionary_page:
                unpacking = chunk.total_uncompressed_size / max(chunk.total_compressed_size, 1)
                total += _packed_dictionary_bytes(chunk) * unpacking
        return int(total)

    def bulk_bytes(self, columns: Sequence[str], batch_rows: int) -> int:
        footer = FOOTERS.of(self.file)
        usual, _ = self._row_text_bytes(footer, columns, self._coded(footer, columns, batch_rows), batch_rows)
        held = Fetch.of(_extents(self.file, footer, self.row_group, columns)).held_bytes if self.file.filesystem else 0
        if usual * min(batch_rows, self.rows or 0) <= BATCH_TEXT_BYTES:
            return held
        return held + int(_TEXT_COPIES * BATCH_TEXT_BYTES + 2 * usual * min(_PAGE_VALUES, self.rows or 0))

    def _coded(self, footer: Footer, names: Sequence[str], batch_rows: int) -> list[str]:
        """The columns to read as dictionaries: the smallest while there is room, and any with long entries."""
        group = footer.metadata.row_group(self.row_group)
        rows = min(batch_rows, group.num_rows)
        room = float(_DICTIONARY_BYTES_A_COLUMN * len(names))
        texts = self.may_code.intersection(names, footer.texts)
        coded = []
        for bound, name in sorted((_bytes_if_coded(group.column(footer.texts[name])), name) for name in texts):
            most = min(room, _DICTIONARY_BYTES_A_ROW * rows)
            size, is_long = bound, False
            if most < size < math.inf:
                measured = _dictionary_size(self.file, footer, footer.texts[name])
                size = _measured_bytes(group.column(footer.texts[name]), measured)
                is_long = rows * measured.mean_length > BATCH_TEXT_BYTES
            if size <= most:
                room -= size
            if size <= most or is_long:
                coded.append(name)
        return coded

    def _row_text_bytes(
        self, footer: Footer, names: Sequence[str], coded: Sequence[str], batch_rows: int
    ) -> tuple[float, float]:
        """How much text a row usually holds once it is read, and how much it may hold."""
        group = footer.metadata.row_group(self.row_group)
        usual = most = 0.0
        for place in footer.places_of(
            sorted((footer.texts.keys() | footer.ragged) & footer.offered_names(names) - set(coded))
        ):
            chunk = group.column(place)
            stored = chunk.total_uncompressed_size / group.num_rows
            values = chunk.num_values / group.num_rows
            mean = longest = _NUMBER_BYTES if values > 1 else 0.0
            is_text = chunk.physical_type == "BYTE_ARRAY"
            if is_text and _is_codable(chunk) and chunk.total_uncompressed_size * batch_rows > BATCH_TEXT_BYTES:
                _, own_mean, own_longest = _dictionary_size(self.file, footer, place)
                mean, longest = mean + own_mean, longest + own_longest
            usual += max(stored, mean * values)
            most += max(stored, longest * values)
        return usual, most

    def _pieces(self, reader: pq.ParquetFile, footer: Footer, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        suspects = None
        leaves = [footer.leaves.get(name) or whole_leaf(name, stored_name(name)) for name in names if footer.leaves]
        has_verbatim = any(map(is_verbatim, names))
        places = footer.places_of(names)
        for batch in reader.reader.iter_batches(rows, [self.row_group], places, use_threads=self.may_use_all_cores):
            exact = leaf_batch(batch, leaves) if leaves else selected(batch, names) if has_verbatim else batch
            if suspects is None:
                # PyArrow builds the offsets itself, but hands on the codes of a damaged page unchecked.
                suspects = [field for field in pointing_fields(exact.schema) if not is_bytes(field.type)]
            check_columns(exact, suspects, self.origin)
            yield exact

    @contextmanager
    def _reading(
        self, footer: Footer, names: Sequence[str], coded: Sequence[int]
    ) -> Iterator[tuple[pq.ParquetFile, ReadAhead | None]]:
        chunks = _extents(self.file, footer, self.row_group, names)
        with self.file.reading(f"cannot be read from row {self.first_row + 1:,} on") as handle:
            if self.file.filesystem:
                fetch = Fetch.of(chunks)
                is_large = fetch.stepped and self.may_download
                with downloaded(handle, few_requests(chunks)) if is_large else nullcontext() as copy:
                    if copy is not None:
                        yield _opened(copy, self.file, footer, coded, _DOWNLOADED_BUFFER_BYTES), None
                    else:
                        buffer_bytes = REQUEST_BYTES if fetch.stepped else 0
                        yield _opened(fetched(handle, fetch.requests), self.file, footer, coded, buffer_bytes), None
                return
            with ReadAhead(self.file.path, chunks, _extents(self.file, footer, self.row_group + 1, names)) as ahead:
                yield _opened(handle, self.file, footer, coded), ahead

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        footer = FOOTERS.of(self.file)
        names = list(columns)
        require_columns([name for name in names if not is_verbatim(name)], footer.schema.names, self.origin)
        require_columns(filter(is_verbatim, names), footer.stored_places, self.origin)
        coded = self._coded(footer, names, batch_rows)
        types = {name: kind for name, kind in footer.conversions.items() if name not in coded}
        whole = min(batch_rows, self.rows or batch_rows)
        step = piece_rows(self._row_text_bytes(footer, names, coded, whole)[1], whole)
        rows = 0
        with self._reading(footer, names, footer.places_of(coded)) as (reader, ahead):
            pieces = self._pieces(reader, footer, names, batch_rows if step == whole else step)
            batches = (conform(piece, types, self.origin) for piece in pieces)
            for batch in batches if step == whole else rejoined(batches, batch_rows):
                rows += batch.num_rows
                if ahead:
                    ahead.reach(rows / (self.rows or 1))
                yield batch
        if rows != self.rows:
            raise DataError(
                f"{self.origin} is damaged: row group {self.row_group} holds {rows:,} rows, "
                f"but the footer says {self.rows:,}. Write it again."
            )


class ParquetSource(Source):
    def __init__(self, file: DataFile) -> None:
        footer = FOOTERS.of(file)
        self.name = file.origin
        splits = []
        first_row = 0
        # The row groups' counts are summed, because some writers get the file's own wrong.
        for group in range(footer.metadata.num_row_groups):
            if rows := footer.metadata.row_group(group).num_rows:
                splits.append(
                    RowGroupSplit(
                        origin=self.name,
                        part=0,
                        first_row=first_row,
                        rows=rows,
                        file=file,
                        footer_bytes=footer.size_bytes,
                        row_group=group,
                    )
                )
                first_row += rows
        self.schema, self.splits = judged_on_rows(footer.schema, splits)

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> Source:
        return with_null_fields(self, kinds)
