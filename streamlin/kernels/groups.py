"""Numbering the groups of rows, and summing the rows of each."""

import numpy as np
from numpy import ndarray

from streamlin.kernels.jit import f8, i4, i8, inline, kernel, reads, writes
from streamlin.kernels.simd import LANES, add_truncated, gather, load, longs_at, prefetch, prefetch_at, splat
from streamlin.kernels.simd_math import multiply
from streamlin.kernels.sparse import TAIL, entries_of, position_at, value_at
from streamlin.kernels.tiles import COLUMNS, LINE, STRIDE, TILE_ROWS, fetch_rows, load_tile

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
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
        out[row] = _first_slot(keys[row], mask)
    last = len(keys) - 1
    for row in range(len(keys)):
        # A search waits for its slot and then for its key, so both are asked for in time.
        prefetch(slots, out[min(row + 2 * _ROWS_AHEAD, last)])
        prefetch(known, slots[out[min(row + _ROWS_AHEAD, last)]])
        slot = out[row]
        while slots[slot] >= 0 and known[slots[slot]] != keys[row]:
            slot = (slot + 1) & mask
        if slots[slot] < 0 and count < len(known):
            slots[slot], known[count] = count, keys[row]
            count += 1
        out[row] = slots[slot]
    return count


@inline
def _fetch_sums(address: int, dense: int, starts: ndarray, positions: ndarray, row: int) -> None:
    """Scattered groups are never in the cache, and asking for the second level lets more fetches overlap."""
    for offset in range(0, dense, LINE):
        prefetch_at(address + 8 * offset)
    for entry in entries_of(starts, row):
        prefetch_at(address + 8 * positions[entry])


@kernel(COLUMNS, reads(f8), *TAIL, reads(f8, 2), reads(f8), reads(i4), reads(i8), writes(f8), writes(i8, 3), writes(i8))
def add_group_sums(
    columns: ndarray,
    centre: ndarray,
    starts: ndarray,
    positions: ndarray,
    values: ndarray,
    vectors: ndarray,
    scales: ndarray,
    groups: ndarray,
    rows: ndarray,
    tile: ndarray,
    sums: ndarray,
    sizes: ndarray,
) -> None:
    """Add these ascending rows of Z, times `scales` and their values in each vector, to their groups as whole numbers.

    `sums` is by group, vector and coordinate, and `sizes` counts each group's rows. The coordinates of `sums` and
    `scales` are padded to whole cache lines, and so are the columns of `tile`, which begin with the constant.
    """
    dense, (_, outputs, width) = 1 + len(columns), sums.shape
    address = np.int64(sums.ctypes.data)
    flat, start = longs_at(address), -TILE_ROWS
    for index in range(len(rows)):
        row, coming = rows[index], rows[min(index + _ROWS_AHEAD, len(rows) - 1)]
        if row >= start + TILE_ROWS:
            start = row - row % TILE_ROWS
            load_tile(columns, centre, start, min(TILE_ROWS, len(groups) - start), tile[STRIDE:])
        if row - start < len(columns):
            fetch_rows(columns, row - start, start + TILE_ROWS, TILE_ROWS)
        for output in range(outputs):
            _fetch_sums(address + 8 * width * (groups[coming] * outputs + output), dense, starts, positions, coming)
            own, factor = width * (groups[row] * outputs + output), vectors[output, row]
            for first in range(0, dense, LANES):
                products = multiply(splat(factor), gather(tile, first * STRIDE + row - start, STRIDE))
                add_truncated(sums, own + first, multiply(products, load(scales, first)))
            for entry in entries_of(starts, row):
                position = position_at(positions, entry)
                flat[np.uint64(own) + position] += np.int64(factor * value_at(values, entry) * scales[position])
    for index in range(len(rows)):
        sizes[position_at(groups, rows[index])] += 1
