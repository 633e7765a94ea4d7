"""Copying a column into the narrowest type that holds its values exactly."""

from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels.jit import i8, inline, kernel, u1, writes
from streamlin.kernels.simd import bytes_at, doubles_at, shorts_at, singles_at

# A type is given up after the first run of values that it fails.
_RUN_ROWS = 1024


@inline
def _copies_as_whole(values: Any, rows: int, largest: float, out: Any) -> bool:
    for start in range(0, rows, _RUN_ROWS):
        changed = 0
        for row in range(start, min(start + _RUN_ROWS, rows)):
            value = values[row]
            out[row] = whole = np.int32(value if 0 <= value <= largest else 0.0)
            changed |= whole != value
        if changed:
            return False
    return True


@inline
def _copies_as_singles(values: Any, rows: int, out: Any) -> bool:
    for start in range(0, rows, _RUN_ROWS):
        changed = 0
        for row in range(start, min(start + _RUN_ROWS, rows)):
            out[row] = single = np.float32(values[row])
            changed |= (single != values[row]) & (single == single)
        if changed:
            return False
    return True


@inline
def _narrow(values: Any, rows: int, out: int) -> int:
    if _copies_as_whole(values, rows, 255.0, bytes_at(out)):
        return 1
    if _copies_as_whole(values, rows, 65535.0, shorts_at(out)):
        return 2
    return 4 if _copies_as_singles(values, rows, singles_at(out)) else 0


@kernel(i8, i8, i8, writes(u1))
def narrow(address: int, size: int, rows: int, out: ndarray) -> int:
    """Copy floats of `size` bytes as uint8, uint16 or float32. Return the bytes in a value, or 0 if none will do.

    `out` has four bytes for each value.
    """
    if size == 4:
        return int(_narrow(singles_at(address), rows, np.int64(out.ctypes.data)))
    return int(_narrow(doubles_at(address), rows, np.int64(out.ctypes.data)))
