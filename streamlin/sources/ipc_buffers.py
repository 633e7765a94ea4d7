"""Reading the buffers of an Arrow IPC file directly, since PyArrow can only load and unpack a batch whole.

The numbered fields are those of the FlatBuffers tables Footer, Message and RecordBatch of the Arrow format.
"""

import struct
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamlin.sources.lengths import is_bytes, offset_dtype

_CODECS = ("lz4", "zstd")


class BatchExtent(NamedTuple):
    """Where one record batch lies in the file, and how many rows it has."""

    offset: int
    header_bytes: int
    rows: int


class StoredBuffer(NamedTuple):
    offset: int
    stored_bytes: int
    unpacked_bytes: int
    codec: str | None


def _follow(data: bytes, at: int) -> int:
    return int(at + struct.unpack_from("<I", data, at)[0])


def _field(data: bytes, table: int, index: int) -> int | None:
    """Where a FlatBuffers table keeps a field, or None if the field has its default."""
    layout = table - struct.unpack_from("<i", data, table)[0]
    slot = 4 + 2 * index
    if slot >= struct.unpack_from("<H", data, layout)[0]:
        return None
    offset = struct.unpack_from("<H", data, layout + slot)[0]
    return table + offset if offset else None


def _records(data: bytes, table: int, index: int, format: str) -> Iterator[tuple[int, ...]]:
    """The elements of a field that is a vector of structs."""
    if (at := _field(data, table, index)) is None:
        return iter(())
    start = _follow(data, at)
    size = struct.unpack_from("<I", data, start)[0] * struct.calcsize(format)
    return struct.iter_unpack(format, data[start + 4 : start + 4 + size])


def _footer(handle: pa.NativeFile) -> bytes:
    end = handle.size() - 10
    (size,) = struct.unpack("<i", handle.read_at(4, end))
    return bytes(handle.read_at(size, end - size))


def _header(handle: pa.NativeFile, offset: int, size: int) -> tuple[bytes, int]:
    """A batch's message, and where its RecordBatch table lies."""
    message = handle.read_at(min(size, handle.size() - offset), offset)
    start = 8 if message.startswith(b"\xff\xff\xff\xff") else 4
    if (header := _field(message, _follow(message, start), 2)) is None:
        raise struct.error("the message has no header")
    return message, _follow(message, header)


def is_little_endian(handle: pa.NativeFile) -> bool:
    footer = _footer(handle)
    schema = _field(footer, _follow(footer, 0), 1)
    order = schema and _field(footer, _follow(footer, schema), 0)
    return not (order and footer[order])


def extents_of(handle: pa.NativeFile) -> list[BatchExtent]:
    footer = _footer(handle)
    extents = []
    for offset, header_bytes, _ in _records(footer, _follow(footer, 0), 3, "<qi4xq"):
        message, batch = _header(handle, offset, header_bytes)
        length = _field(message, batch, 0)
        extents.append(BatchExtent(offset, header_bytes, struct.unpack_from("<q", message, length)[0] if length else 0))
    return extents


def _buffer_count(kind: pa.DataType, variadic: Iterator[tuple[int, ...]]) -> int:
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return 2 + next(variadic, (0,))[0]
    own = int(kind.num_buffers)
    if pa.types.is_null(kind) or pa.types.is_union(kind) or pa.types.is_run_end_encoded(kind):
        own -= 1  # These have no validity bitmap.
    return own + sum(_buffer_count(kind.field(index).type, variadic) for index in range(kind.num_fields))


def buffers_of(
    handle: pa.NativeFile, extent: BatchExtent, schema: pa.Schema, columns: set[str]
) -> dict[str, list[StoredBuffer]]:
    """The buffers of these columns in one batch, in Arrow's order."""
    message, batch = _header(handle, extent.offset, extent.header_bytes)
    codec = None
    if (compression := _field(message, batch, 3)) is not None:
        number = _field(message, _follow(message, compression), 0)
        codec = _CODECS[bool(number and message[number])]

    def described(start: int, size: int) -> StoredBuffer:
        start += extent.offset + extent.header_bytes
        if codec is None or not size:
            return StoredBuffer(start, size, size, None)
        (unpacked,) = struct.unpack("<q", handle.read_at(8, start))
        if unpacked < 0:  # The writer found that packing would not pay.
            return StoredBuffer(start + 8, size - 8, size - 8, None)
        return StoredBuffer(start + 8, size - 8, unpacked, codec)

    places = _records(message, batch, 2, "<qq")
    variadic = _records(message, batch, 4, "<q")
    buffers = {}
    for field in schema:
        own = list(islice(places, _buffer_count(field.type, variadic)))
        if field.name in columns:
            buffers[field.name] = [described(*place) for place in own]
    return buffers


def is_flat(kind: pa.DataType) -> bool:
    return bool(is_bytes(kind) or (pa.types.is_primitive(kind) and not pa.types.is_null(kind)))


class _BufferReader:
    def __init__(self, handle: pa.NativeFile, stored: StoredBuffer) -> None:
        stream = handle.get_stream(stored.offset, stored.stored_bytes)
        self._stream = pa.CompressedInputStream(stream, stored.codec) if stored.codec else stream
        self._left = stored.unpacked_bytes
        self._spare_bits = np.zeros(0, np.uint8)

    def read(self, size: int) -> pa.Buffer:
        if not 0 <= size <= self._left or len(data := self._stream.read_buffer(size)) < size:
            raise ValueError("a column is shorter than its batch, or its offsets are out of order")
        self._left -= size
        return data

    def read_bits(self, count: int) -> pa.Buffer:
        packed = np.frombuffer(self.read((count - len(self._spare_bits) + 7) // 8), np.uint8)
        bits = np.concatenate([self._spare_bits, np.unpackbits(packed, bitorder="little")])
        self._spare_bits = bits[count:]
        return pa.py_buffer(np.packbits(bits[:count], bitorder="little"))


class ColumnReader:
    """Reads a column of one huge batch a few rows at a time. Its type must satisfy `is_flat`."""

    def __init__(self, handle: pa.NativeFile, kind: pa.DataType, buffers: Sequence[StoredBuffer]) -> None:
        self._kind = kind
        self._validity = _BufferReader(handle, buffers[0]) if buffers[0].unpacked_bytes else None
        self._values = _BufferReader(handle, buffers[-1])
        if is_bytes(kind):
            self._offsets = _BufferReader(handle, buffers[1])
            self._last_offset = self._next_offsets(1)
            self._values.read(int(self._last_offset[0]))

    def _next_offsets(self, count: int) -> np.ndarray:
        dtype = offset_dtype(self._kind)
        return np.frombuffer(self._offsets.read(count * dtype.itemsize), dtype)

    def read(self, rows: int) -> pa.Array:
        validity = self._validity.read_bits(rows) if self._validity else None
        if is_bytes(self._kind):
            offsets = np.concatenate([self._last_offset, self._next_offsets(rows)])
            self._last_offset = offsets[-1:]
            offsets = offsets - offsets[0]
            buffers = [pa.py_buffer(offsets), self._values.read(int(offsets[-1]))]
        elif pa.types.is_boolean(self._kind):
            buffers = [self._values.read_bits(rows)]
        else:
            buffers = [self._values.read(rows * self._kind.byte_width)]
        return pa.Array.from_buffers(self._kind, rows, [validity, *buffers])
