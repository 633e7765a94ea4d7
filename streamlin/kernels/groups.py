"""Numbering the groups of rows, and summing the rows of each."""

import numpy as np
from numpy import ndarray

from streamlin.kernels.jit import f8, i4, i8, inline, kernel, reads, writes
from streamlin.kernels.simd import LANES, gather, prefetch_at, store
from streamlin.kernels.sparse import TAIL, value_at
from streamlin.kernels.tiles import COLUMNS, STRIDE, TILE_ROWS, load_tile

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_LINE = 8  # sums in a cache line
_ROWS_AHEAD = 16


@inline
def _first_slot(key: int, mask: int) -> int:
    mixed = np.uint64(key) * _GOLDEN_RATIO
    mixed = (mixed ^ (mixed >> np.uint64(32))) * _GOLDEN_RATIO
    return int(np.int64(mixed >> np.uint64(32)) & mask)


@kernel(reads(i8), writes(i4), writes(i8), i8, writes(i4))
def number_keys(keys: ndarray, slots: ndarray, known: ndarray, count: int, out: ndarray) -> int:
    """Find each key among the first `count` of `known`, and return their new count.

    A new key is appended or, if `known` is full, gets −1. `slots` is a hash table of the places, with −1 for none.
    """
    mask = len(slots) - 1
    for row in range(len(keys)):
        slot = _first_slot(keys[row], mask)
        while slots[slot] >= 0 and known[slots[slot]] != keys[row]:
            slot = (slot + 1) & mask
        if slots[slot] < 0 and count < len(known):
            slots[slot], known[count] = count, keys[row]
            count += 1
        out[row] = slots[slot]
    return count


@kernel(COLUMNS, reads(f8), *TAIL, reads(f8, 2), reads(f8), reads(i4), writes(f8), writes(i8, 2))
def add_group_sums(
    columns: ndarray,
    centre: ndarray,
    starts: ndarray,
    positions: ndarray,
    values: ndarray,
    vectors: ndarray,
    scales: ndarray,
    groups: ndarray,
    tile: ndarray,
    sums: ndarray,
) -> None:
    """Add each row of Z, times `scales` and the row's value in each vector, to its group's sums as whole numbers.

    A group's sums are those of each vector in turn, and then the count of its rows. `tile` has room for a whole
    number of vectors of columns.
    """
    count, rows, width, length = len(columns), len(groups), len(scales), sums.shape[1]
    padded_count = -(-count // LANES) * LANES
    across, flat, address = np.empty(padded_count), sums.reshape(-1), np.int64(sums.ctypes.data)
    for start in range(0, rows, TILE_ROWS):
        size = min(TILE_ROWS, rows - start)
        load_tile(columns, centre, start, size, tile)
        for row in range(start, start + size):
            # Scattered groups are never in the cache, and asking for the second level lets more fetches overlap.
            coming = groups[min(row + _ROWS_AHEAD, rows - 1)] * length
            for output in range(len(vectors)):
                for offset in range(0, count + _LINE, _LINE):
                    prefetch_at(address + 8 * (coming + output * width + offset))
            prefetch_at(address + 8 * (coming + length - 1))
            for column in range(0, padded_count, LANES):
                store(across, column, gather(tile, column * STRIDE + row - start, STRIDE))
            first = groups[row] * length
            for output in range(len(vectors)):
                own, factor = np.uint64(first + output * width), vectors[output, row]
                flat[own] += np.int64(factor * scales[0])
                for column in range(np.uint64(1), np.uint64(1 + count)):
                    flat[own + column] += np.int64(factor * across[column - np.uint64(1)] * scales[column])
                for entry in range(starts[row], starts[row + 1]):
                    position = np.uint64(positions[entry])
                    flat[own + position] += np.int64(factor * value_at(values, entry) * scales[position])
            sums[groups[row], length - 1] += 1
