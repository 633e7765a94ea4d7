"""Reading the structures of Arrow's C data interface."""

from numpy import ndarray

from streamlin.kernels.jit import i8, kernel, writes
from streamlin.kernels.simd import bytes_at, longs_at

# Fields of ArrowSchema and ArrowArray, in words of 8 bytes.
_FORMAT, _SCHEMA_CHILDREN = 0, 5
_NULL_COUNT, _OFFSET, _BUFFERS, _CHILDREN = 1, 2, 5, 6
_FLOAT32, _FLOAT64 = ord("f"), ord("g")


@kernel(i8, i8, writes(i8, 2))
def locate_floats(schema: int, batch: int, out: ndarray) -> None:
    """Each column's address and the bytes in one value; zeros unless it holds floats and no null."""
    kinds, columns = longs_at(longs_at(schema)[_SCHEMA_CHILDREN]), longs_at(longs_at(batch)[_CHILDREN])
    for index in range(len(out)):
        kind, column = bytes_at(longs_at(kinds[index])[_FORMAT])[0], longs_at(columns[index])
        size = 0 if column[_NULL_COUNT] else 4 if kind == _FLOAT32 else 8 if kind == _FLOAT64 else 0
        out[index, 0] = longs_at(column[_BUFFERS])[1] + size * column[_OFFSET] if size else 0
        out[index, 1] = size
