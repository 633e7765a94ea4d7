"""Encoded blocks in a temporary file, each array in the narrowest type that holds its values exactly.

The file has no name, so the system frees it however the process ends.
"""

import mmap
import os
import shutil
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from streamlin.blocks.block import Block, unit_weights
from streamlin.blocks.bundles import BundledTail
from streamlin.blocks.tail import Tail
from streamlin.design.layout import Layout
from streamlin.kernels.narrowing import narrow
from streamlin.runners.budget import usable_memory

# Of the machine's memory, so that the system can keep the file in its page cache, and of the disk's free space.
_SHARE = 0.25
_NARROW_TYPES = {1: np.uint8, 2: np.uint16, 4: np.float32}
_ALIGNMENT = 64
_NOTHING = np.zeros(0, np.uint8)


def disk_allowance() -> int:
    """Return how many bytes the file may take. A folder that lies in memory has none to give."""
    import psutil

    with suppress(OSError):
        folder = Path(tempfile.gettempdir()).resolve()
        mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
        if next((mounts[path] for path in (folder, *folder.parents) if path in mounts), "") not in ("tmpfs", "ramfs"):
            return int(_SHARE * min(usable_memory(), shutil.disk_usage(folder).free))
    return 0


@dataclass(frozen=True, eq=False)
class Placement:
    """Where the stored positions and class codes lie in a layout. Matching keys takes Python, so this is kept."""

    layout: Layout
    first_key: int  # The stored positions from here on are those of keys.
    key_positions: np.ndarray
    class_codes: np.ndarray

    @classmethod
    def of(cls, layout: Layout) -> "Placement":
        """It holds a copy of the layout that lacks the look-ups, which are most of its size."""
        positions = np.arange(layout.keys_start, layout.width, dtype=np.int32)
        return cls(replace(layout), layout.keys_start, positions, np.arange(len(layout.classes), dtype=np.int32))

    def within(self, wider: Layout) -> "Placement":
        keys = Tail(_NOTHING, self.key_positions).moved(*self.layout.moves_to(wider))
        return Placement(wider, self.first_key, keys.positions, self.layout.codes_in(wider)[self.class_codes])


@dataclass(frozen=True)
class StoredBlock:
    """Where a block lies, and the type and length of each of its arrays."""

    start: int
    size: int
    types: str
    lengths: np.ndarray


class BlockFile:
    def __init__(self, allowance: int) -> None:
        self.is_full = allowance <= 0
        self._allowance = allowance
        self._file: BinaryIO | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self.is_full = True
            if self._file is not None:
                self._file.close()

    def store(self, block: Block) -> StoredBlock | None:
        """Return None once the allowance or the disk is used up."""
        if self.is_full:
            return None
        weights = block.weights if block.weighted else _NOTHING
        by_row = [_NOTHING if each is None else each for each in (block.folds, block.offset)]
        if isinstance(block.tail, BundledTail):
            tail, bundling = block.tail.members, [block.tail.cells.ravel(), block.tail.bounds]
        else:
            tail, bundling = block.tail, [_NOTHING, _NOTHING]
        entries = [np.diff(tail.starts), tail.positions, tail.values]
        arrays = [*map(_narrowed, [block.target, weights, *by_row, *entries, *block.columns]), *bundling]
        arrays.append(_NOTHING if block.group is None else block.group)
        size = sum(_rounded_up(array.nbytes, _ALIGNMENT) for array in arrays)
        start = self._append(arrays, size)
        if start is None:
            return None
        types = "".join(array.dtype.char for array in arrays)
        return StoredBlock(start, size, types, np.array([len(array) for array in arrays], np.int64))

    def _append(self, arrays: list[np.ndarray], size: int) -> int | None:
        with self._lock:
            with suppress(OSError):
                if not self.is_full:
                    self._file = self._file or tempfile.TemporaryFile(prefix="streamlin-")  # noqa: SIM115
                    start = _rounded_up(self._file.seek(0, os.SEEK_END), mmap.ALLOCATIONGRANULARITY)
                    if start + size <= self._allowance:
                        self._file.seek(start)
                        for array in arrays:
                            self._file.write(array.data)
                            self._file.write(bytes(-array.nbytes % _ALIGNMENT))
                        self._file.flush()
                        return start
            self.is_full = True
            return None

    def load(self, stored: StoredBlock, placement: Placement) -> Block:
        assert self._file is not None
        content = mmap.mmap(self._file.fileno(), stored.size, access=mmap.ACCESS_READ, offset=stored.start)
        arrays, start = [], 0
        for kind, length in zip(stored.types, stored.lengths.tolist(), strict=True):
            arrays.append(np.frombuffer(content, kind, length, start))
            start += _rounded_up(arrays[-1].nbytes, _ALIGNMENT)
        target, weights, folds, offset, counts, positions, values, *columns, cells, bounds, group = arrays
        starts = np.zeros(len(counts) + 1, np.int64)
        np.cumsum(counts, out=starts[1:])
        tail = Tail(starts, positions.astype(np.int32, copy=False), values.astype(np.float64, copy=False))
        tail = tail.moved(placement.first_key, placement.key_positions)
        return Block(
            placement.layout,
            [column if column.dtype.kind == "f" else column.astype(np.float32) for column in columns],
            BundledTail(cells.reshape(-1, len(target)), bounds, tail) if len(cells) else tail,
            placement.class_codes.take(target) if placement.layout.classes else target.astype(np.float64),
            weights.astype(np.float64) if len(weights) else unit_weights(len(target)),
            folds.astype(np.int32) if len(folds) else None,
            offset.astype(np.float64) if len(offset) else None,
            group if len(group) else None,
        )


def _narrowed(values: np.ndarray) -> np.ndarray:
    """Whole numbers are codes, counts or positions, and so never negative."""
    values = np.ascontiguousarray(values)
    if values.dtype.kind != "f":
        kind = np.min_scalar_type(values.max(initial=0))
        return values.astype(kind) if kind.itemsize <= 2 else values
    room = np.empty(4 * len(values), np.uint8)
    size = narrow(values.ctypes.data, values.itemsize, len(values), room)
    return room[: size * len(values)].view(_NARROW_TYPES[size]) if size else values


def _rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step
