"""Arrow IPC: files (Feather), whose footer lets them be split, and streams, which are read from the start."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from streamlin.errors import DataError
from streamlin.sources.base import SPARSE_TYPE, Source, Split
from streamlin.sources.columns import (
    conform,
    conversions,
    ipc_selection,
    make_batch,
    reported_as,
    slices,
)
from streamlin.sources.data_file import DataFile
from streamlin.sources.footprint import FileSplit
from streamlin.sources.ipc_buffers import (
    BatchExtent,
    ColumnReader,
    StoredBuffer,
    buffers_of,
    extents_of,
    is_flat,
    is_little_endian,
)
from streamlin.sources.lengths import BATCH_TEXT_BYTES, is_bytes, piece_rows, rejoined
from streamlin.sources.offering import offered
from streamlin.sources.structure import check_columns
from streamlin.sources.verbatim import selected, stored_name

_SPLIT_ROWS = 131_072
# About what a column holds while it is unpacked in steps. A smaller one is unpacked whole.
_OPEN_COLUMN_BYTES = 4 << 20
_UNREADABLE = "cannot be read as Arrow"


def _checked_slices(
    batches: Iterable[pa.RecordBatch], columns: Sequence[str], batch_rows: int, origin: str
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        chosen = selected(batch, columns)
        # Kernels trust offsets and dictionary codes, which the IPC reader does not check.
        chosen.validate(full=True)
        check_columns(chosen, [field for field in chosen.schema if field.type == SPARSE_TYPE], origin)
        types = conversions(chosen.schema)
        for piece in slices(chosen, batch_rows):
            yield conform(piece, types, origin)


def _unpacked_bytes(buffers: Iterable[StoredBuffer]) -> int:
    return sum(buffer.unpacked_bytes for buffer in buffers)


@dataclass(frozen=True, kw_only=True)
class IpcFileSplit(FileSplit):
    first_batch: int
    extents: tuple[BatchExtent, ...]
    # False for a remote file, where each step would cost a request, and for a big-endian one, which needs swapping.
    may_read_buffers: bool

    def _buffers(
        self, handle: pa.NativeFile, extent: BatchExtent, stored: pa.Schema, columns: Sequence[str]
    ) -> dict[str, list[StoredBuffer]]:
        with _parsing_headers(self.origin):
            return buffers_of(handle, extent, stored, set(map(stored_name, columns)))

    def _is_read_in_steps(self, kind: pa.DataType, buffers: Sequence[StoredBuffer]) -> bool:
        return self.may_read_buffers and is_flat(kind) and _unpacked_bytes(buffers) > _OPEN_COLUMN_BYTES

    def bulk_bytes(self, columns: Sequence[str], batch_rows: int) -> int:
        total = 0
        with self.file.reading(_UNREADABLE) as handle:
            stored = pa.ipc.open_file(handle).schema
            longest = max(self.extents, key=lambda extent: extent.rows)
            for name, buffers in self._buffers(handle, longest, stored, columns).items():
                kind = stored.field(name).type
                if not self._is_read_in_steps(kind, buffers):
                    total += _unpacked_bytes(buffers) + sum(each.stored_bytes for each in buffers if each.codec)
                elif is_bytes(kind):
                    total += _OPEN_COLUMN_BYTES + 4 * min(
                        _unpacked_bytes(buffers) * batch_rows // longest.rows, BATCH_TEXT_BYTES
                    )
                else:
                    total += _OPEN_COLUMN_BYTES
        return total

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        with self.file.reading(_UNREADABLE) as handle:
            stored = pa.ipc.open_file(handle).schema
            reader = pa.ipc.open_file(handle, options=ipc_selection(stored, columns, self.origin))
            has_text = any(is_bytes(stored.field(stored_name(name)).type) for name in columns)
            for number, extent in enumerate(self.extents, self.first_batch):
                stepped = {}
                if self.may_read_buffers and (has_text or extent.rows > _SPLIT_ROWS):
                    found = self._buffers(handle, extent, stored, columns).items()
                    stepped = {name: own for name, own in found if self._is_read_in_steps(stored.field(name).type, own)}
                if not stepped:
                    yield from _checked_slices([reader.get_batch(number)], columns, batch_rows, self.origin)
                    continue
                text = sum(_unpacked_bytes(own) for name, own in stepped.items() if is_bytes(stored.field(name).type))
                step = piece_rows(text / extent.rows, batch_rows)
                pieces = self._in_steps(handle, number, stored, columns, stepped, step)
                yield from pieces if step == batch_rows else rejoined(pieces, batch_rows)

    def _in_steps(
        self,
        handle: pa.NativeFile,
        number: int,
        stored: pa.Schema,
        columns: Sequence[str],
        stepped: dict[str, list[StoredBuffer]],
        step: int,
    ) -> Iterator[pa.RecordBatch]:
        """One batch, `step` rows at a time. The columns that are not `stepped` are unpacked whole."""
        rows = self.extents[number - self.first_batch].rows
        readers = {name: ColumnReader(handle, stored.field(name).type, own) for name, own in stepped.items()}
        whole = {}
        if others := [name for name in columns if stored_name(name) not in stepped]:
            batch = pa.ipc.open_file(handle, options=ipc_selection(stored, others, self.origin)).get_batch(number)
            (served,) = _checked_slices([batch], others, rows, self.origin)
            whole = {name: served[name] for name in others}
        schema = pa.schema([stored.field(name) for name in stepped])
        for start in range(0, rows, step):
            count = min(step, rows - start)
            piece = pa.RecordBatch.from_arrays([reader.read(count) for reader in readers.values()], schema=schema)
            (piece,) = _checked_slices([piece], [name for name in columns if name not in whole], count, self.origin)
            arrays = [whole[name].slice(start, count) if name in whole else piece[name] for name in columns]
            yield make_batch(arrays, columns, count)


@contextmanager
def _parsing_headers(origin: str) -> Iterator[None]:
    try:
        yield
    except struct.error as error:
        raise DataError(f"{origin} has a damaged batch header. Write it again.") from error


class IpcFileSource(Source):
    def __init__(self, file: DataFile) -> None:
        self.name = file.origin
        with file.reading(f"is cut short or damaged, and {_UNREADABLE}") as handle:
            stored = pa.ipc.open_file(handle).schema
            with _parsing_headers(self.name):
                extents = extents_of(handle)
                may_read_buffers = not file.filesystem and is_little_endian(handle)
        splits = []
        first_batch = first_row = rows = 0
        for end, extent in enumerate(extents, 1):
            rows += extent.rows
            if rows >= _SPLIT_ROWS or (rows and end == len(extents)):
                splits.append(
                    IpcFileSplit(
                        origin=self.name,
                        part=0,
                        first_row=first_row,
                        rows=rows,
                        file=file,
                        first_batch=first_batch,
                        extents=tuple(extents[first_batch:end]),
                        may_read_buffers=may_read_buffers,
                    )
                )
                first_batch = end
                first_row += rows
                rows = 0
        self.schema, self.splits = offered(stored, splits, self.name)


@dataclass(frozen=True, kw_only=True)
class IpcStreamSplit(Split):
    opener: Callable[[], pa.NativeFile]

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        with reported_as(f"{self.origin} {_UNREADABLE}"):
            with self.opener() as stream:
                options = ipc_selection(pa.ipc.open_stream(stream).schema, columns, self.origin)
            with self.opener() as stream:
                yield from _checked_slices(
                    pa.ipc.open_stream(stream, options=options), columns, batch_rows, self.origin
                )


class IpcStreamSource(Source):
    def __init__(self, opener: Callable[[], pa.NativeFile], origin: str) -> None:
        self.name = origin
        with reported_as(f"{origin} {_UNREADABLE}"), opener() as stream:
            stored = pa.ipc.open_stream(stream).schema
        split = IpcStreamSplit(origin=origin, part=0, first_row=0, rows=None, opener=opener)
        self.schema, self.splits = offered(stored, [split], origin)


def piped_tables(stream: pa.NativeFile, origin: str) -> Iterator[pa.Table]:
    """The batches of a stream that can be read only once, after an empty table that gives its columns."""
    with reported_as(f"{origin} {_UNREADABLE}"):
        reader = pa.ipc.open_stream(stream)
        yield pa.Table.from_batches([], reader.schema)
        for batch in reader:
            batch.validate(full=True)
            yield pa.Table.from_batches([batch])
