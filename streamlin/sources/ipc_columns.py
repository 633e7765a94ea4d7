"""A column of one huge Arrow batch, unpacked a few rows at a time. PyArrow would unpack it whole."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamlin.sources.ipc_layout import StoredBuffer
from streamlin.sources.lengths import is_bytes, offset_dtype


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
    """For a column whose type `is_flat`."""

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
