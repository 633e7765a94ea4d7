"""Arrow IPC: files (Feather), whose footer lets them be split, and streams, which are read from the start."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from streamlin.errors import DataError
from streamlin.sources.base import Source, Split
from streamlin.sources.columns import conform, conversions, plain_schema, reported_as, require_columns, slices
from streamlin.sources.data_file import DataFile

_SPLIT_ROWS = 131_072
_UNREADABLE = "cannot be read as Arrow"


def _selecting(stored: pa.Schema, columns: Sequence[str], origin: str) -> pa.ipc.IpcReadOptions:
    require_columns(columns, stored.names, origin)
    # An empty list would mean every column.
    included = sorted(stored.get_field_index(name) for name in columns) or [0]
    return pa.ipc.IpcReadOptions(use_threads=False, included_fields=included)


def _served(
    batches: Iterable[pa.RecordBatch], columns: Sequence[str], batch_rows: int, origin: str
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        selected = batch.select(list(columns))
        # Kernels trust offsets and dictionary codes, which the IPC reader does not check.
        selected.validate(full=True)
        types = conversions(selected.schema)
        for piece in slices(selected, batch_rows):
            yield conform(piece, types, origin)


def _follow(data: bytes, at: int) -> int:
    return at + struct.unpack_from("<I", data, at)[0]


def _field(data: bytes, table: int, index: int) -> int | None:
    """Where a FlatBuffers table keeps a field, or None if the field has its default."""
    layout = table - struct.unpack_from("<i", data, table)[0]
    slot = 4 + 2 * index
    if slot >= struct.unpack_from("<H", data, layout)[0]:
        return None
    offset = struct.unpack_from("<H", data, layout + slot)[0]
    return table + offset if offset else None


def _batch_lengths(handle: pa.NativeFile) -> list[int]:
    """The rows in each record batch, from the headers alone. PyArrow tells them only by reading the data.

    The fields are Footer.recordBatches, Message.header and RecordBatch.length of the Arrow format.
    """
    end = handle.size() - 10
    (size,) = struct.unpack("<i", handle.read_at(4, end))
    footer = handle.read_at(size, end - size)
    if (blocks := _field(footer, _follow(footer, 0), 3)) is None:
        return []
    blocks = _follow(footer, blocks)
    lengths = []
    for block in range(struct.unpack_from("<I", footer, blocks)[0]):
        offset, header_size = struct.unpack_from("<qi", footer, blocks + 4 + 24 * block)
        message = handle.read_at(min(header_size, end - offset), offset)
        start = 8 if message.startswith(b"\xff\xff\xff\xff") else 4
        header = _field(message, _follow(message, start), 2)
        length = header and _field(message, _follow(message, header), 0)
        lengths.append(struct.unpack_from("<q", message, length)[0] if length else 0)
    return lengths


@dataclass(frozen=True, kw_only=True)
class IpcFileSplit(Split):
    file: DataFile
    batches: range

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        with self.file.reading(_UNREADABLE) as handle:
            options = _selecting(pa.ipc.open_file(handle).schema, columns, self.origin)
            reader = pa.ipc.open_file(handle, options=options)
            yield from _served(map(reader.get_batch, self.batches), columns, batch_rows, self.origin)


class IpcFileSource(Source):
    def __init__(self, file: DataFile) -> None:
        self.name = file.origin
        with file.reading(f"is cut short or damaged, and {_UNREADABLE}") as handle:
            self.schema = plain_schema(pa.ipc.open_file(handle).schema, self.name)
            try:
                lengths = _batch_lengths(handle)
            except struct.error as error:
                raise DataError(f"{self.name} has a damaged batch header. Write it again.") from error
        splits = []
        first_batch = first_row = rows = 0
        for end, length in enumerate(lengths, 1):
            rows += length
            if rows >= _SPLIT_ROWS or (rows and end == len(lengths)):
                batches = range(first_batch, end)
                splits.append(
                    IpcFileSplit(origin=self.name, part=0, first_row=first_row, rows=rows, file=file, batches=batches)
                )
                first_batch, first_row, rows = end, first_row + rows, 0
        self.splits = splits


@dataclass(frozen=True, kw_only=True)
class IpcStreamSplit(Split):
    opener: Callable[[], pa.NativeFile]

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        with reported_as(f"{self.origin} {_UNREADABLE}"), self.opener() as stream:
            reader = pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
            require_columns(columns, reader.schema.names, self.origin)
            yield from _served(reader, columns, batch_rows, self.origin)


class IpcStreamSource(Source):
    def __init__(self, opener: Callable[[], pa.NativeFile], origin: str) -> None:
        self.name = origin
        with reported_as(f"{origin} {_UNREADABLE}"), opener() as stream:
            self.schema = plain_schema(pa.ipc.open_stream(stream).schema, origin)
        self.splits = [IpcStreamSplit(origin=origin, part=0, first_row=0, rows=None, opener=opener)]


def piped_tables(stream: pa.NativeFile, origin: str) -> Iterator[pa.Table]:
    """The batches of a stream that can be read only once, after an empty table that gives its columns."""
    with reported_as(f"{origin} {_UNREADABLE}"):
        reader = pa.ipc.open_stream(stream)
        yield pa.Table.from_batches([], reader.schema)
        for batch in reader:
            batch.validate(full=True)
            yield pa.Table.from_batches([batch])
