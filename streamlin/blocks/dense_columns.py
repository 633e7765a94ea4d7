"""A block's dense columns, left where Arrow decoded them.

Kernels want only their addresses. Making a Python object of every column would cost as much as a pass over its
values, and would hold the GIL meanwhile.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamlin.kernels.arrow import locate_floats

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def addresses_of(columns: Sequence[np.ndarray]) -> np.ndarray:
    """A row for each column: its address, and the bytes in one value."""
    if isinstance(columns, DenseColumns):
        return columns.addresses
    return np.array([(pa.py_buffer(column).address, column.itemsize) for column in columns], np.int64).reshape(-1, 2)


class DenseColumns(Sequence[np.ndarray]):
    def __init__(self, count: int, rows: int) -> None:
        """Each column must be given, by `borrow` or `put`, before any is read."""
        self.addresses, self._rows = np.zeros((count, 2), np.int64), rows
        self._arrays: dict[int, np.ndarray] = {}
        self._borrowed: pa.RecordBatch | None = None

    def borrow(self, batch: pa.RecordBatch, columns: Sequence[int], places: np.ndarray) -> list[int]:
        """Use these columns of the batch as they lie. Returns those that need converting first."""
        if not columns:
            return []
        chosen, found = batch.select(columns), np.empty((len(columns), 2), np.int64)
        schema, array = chosen.__arrow_c_array__()
        locate_floats(_capsule_pointer(schema, b"arrow_schema"), _capsule_pointer(array, b"arrow_array"), found)
        self.addresses[places], sizes = found, found[:, 1].tolist()
        if all(sizes):
            self._borrowed = chosen
            return []
        self._borrowed = chosen.select([index for index, size in enumerate(sizes) if size])
        return [column for column, size in zip(columns, sizes, strict=True) if not size]

    def put(self, first: int, columns: Sequence[np.ndarray]) -> None:
        self._arrays.update(enumerate(columns, first))
        self.addresses[first : first + len(columns)] = addresses_of(columns)

    def __len__(self) -> int:
        return len(self.addresses)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[each] for each in index]
        if index in self._arrays:
            return self._arrays[index]
        address, size = self.addresses[index].tolist()
        return np.frombuffer(pa.foreign_buffer(address, size * self._rows, self._borrowed), f"f{size}")

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain list, since addresses mean nothing elsewhere."""
        return list, (list(self),)
