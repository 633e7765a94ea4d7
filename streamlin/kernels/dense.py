"""Products with the dense columns, which stay in Arrow's buffers.

`columns` has a row for each: its address, and the bytes in one value (4 or 8). A few rows at a time are
copied into a float64 tile that stays in cache, with the centre subtracted and NaN replaced by 0.
Products are formed four by four, so that each value loaded is used four times.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels.jit import f8, i8, inline, kernel, reads, writes
from streamlin.kernels.simd import LANES, add_totals, doubles_at, load, multiply_add, singles_at, splat, store

TILE_ROWS = 256
# One cache line of padding, so that the columns of a tile fall into different cache sets.
STRIDE = TILE_ROWS + 8
COLUMNS = reads(i8, 2)


def padded(count: int) -> int:
    return -(-count // 4) * 4


def new_tile(columns: int) -> ndarray:
    """Zeros, aligned to a cache line."""
    size = padded(columns) * STRIDE
    room = np.zeros(size + 8)
    return room[-room.ctypes.data % 64 // 8 :][:size]


@inline
def _copy_centred(values: Any, centre: float, rows: int, out: Any) -> None:
    for row in range(rows):
        value = values[row] - centre
        out[row] = value if value == value else 0.0


@inline
def _load_column(columns: ndarray, column: int, centre: float, start: int, rows: int, address: int) -> None:
    source, size = columns[column, 0], columns[column, 1]
    if size == 4:
        _copy_centred(singles_at(source + 4 * start), centre, rows, doubles_at(address))
    else:
        _copy_centred(doubles_at(source + 8 * start), centre, rows, doubles_at(address))


@inline
def _load_tile(columns: ndarray, centre: ndarray, start: int, rows: int, tile: ndarray) -> None:
    if rows < TILE_ROWS:
        for index in range(tile.size):
            tile[index] = 0.0
    for column in range(len(columns)):
        address = np.int64(tile.ctypes.data) + 8 * STRIDE * column
        _load_column(columns, column, centre[column], start, rows, address)


@inline
def _four(array: ndarray, start: int, step: int) -> Any:
    return (load(array, start), load(array, start + step), load(array, start + 2 * step), load(array, start + 3 * step))


@inline
def _add_multiples(factor: Any, vectors: Any, sums: Any) -> Any:
    return (
        multiply_add(factor, vectors[0], sums[0]),
        multiply_add(factor, vectors[1], sums[1]),
        multiply_add(factor, vectors[2], sums[2]),
        multiply_add(factor, vectors[3], sums[3]),
    )


@inline
def _add_dots(left: ndarray, i: int, right: ndarray, j: int, out: ndarray) -> None:
    """out[i:i+4, j:j+4] += the dot products of four columns of one tile with four of another."""
    zero = splat(0.0)
    a = b = c = d = (zero, zero, zero, zero)
    for row in range(0, TILE_ROWS, LANES):
        xs, ys = _four(left, i * STRIDE + row, STRIDE), _four(right, j * STRIDE + row, STRIDE)
        a, b = _add_multiples(xs[0], ys, a), _add_multiples(xs[1], ys, b)
        c, d = _add_multiples(xs[2], ys, c), _add_multiples(xs[3], ys, d)
    width = out.shape[1]
    add_totals(out, i * width + j, a)
    add_totals(out, (i + 1) * width + j, b)
    add_totals(out, (i + 2) * width + j, c)
    add_totals(out, (i + 3) * width + j, d)


@inline
def _dot(values: Any, weights: Any, rows: int) -> float:
    total = 0.0
    for row in range(rows):
        total += values[row] * weights[row]
    return total


@kernel(COLUMNS, reads(f8), writes(f8))
def weighted_sums(columns: ndarray, weights: ndarray, out: ndarray) -> None:
    """A sum is not finite if its column holds a NaN or an infinity."""
    for column in range(len(columns)):
        if columns[column, 1] == 4:
            out[column] = _dot(singles_at(columns[column, 0]), weights, len(weights))
        else:
            out[column] = _dot(doubles_at(columns[column, 0]), weights, len(weights))


@kernel(COLUMNS, reads(f8), writes(f8, 2))
def centred(columns: ndarray, centre: ndarray, out: ndarray) -> None:
    rows = out.shape[1]
    for column in range(len(columns)):
        _load_column(columns, column, centre[column], 0, rows, np.int64(out.ctypes.data) + 8 * rows * column)


@kernel(COLUMNS, reads(f8), reads(f8), writes(f8), writes(f8), writes(f8), writes(f8))
def spread(
    columns: ndarray, centre: ndarray, weights: ndarray, tile: ndarray, sums: ndarray, squares: ndarray, reach: ndarray
) -> None:
    """Each column's weighted sum and sum of squares about its centre, and its largest square."""
    # Non-negative floats are ordered like their bits, and an integer maximum vectorises.
    bits, largest = tile.view(np.int64), reach.view(np.int64)
    for column in range(len(columns)):
        for start in range(0, len(weights), TILE_ROWS):
            rows = min(TILE_ROWS, len(weights) - start)
            _load_column(columns, column, centre[column], start, rows, np.int64(tile.ctypes.data))
            factors = doubles_at(np.int64(weights.ctypes.data) + 8 * start)
            sums[column] += _dot(tile, factors, rows)
            for row in range(rows):
                tile[row] *= tile[row]
            squares[column] += _dot(tile, factors, rows)
            top = largest[column]
            for row in range(rows):
                top = max(top, bits[row])
            largest[column] = top


@inline
def _store_four(out: ndarray, start: int, vectors: Any) -> None:
    store(out, start, vectors[0])
    store(out, start + LANES, vectors[1])
    store(out, start + 2 * LANES, vectors[2])
    store(out, start + 3 * LANES, vectors[3])


@kernel(COLUMNS, reads(f8), i8, reads(f8, 2), writes(f8), writes(f8, 2))
def scores(columns: ndarray, centre: ndarray, rows: int, coef: ndarray, tile: ndarray, out: ndarray) -> None:
    """out = (X coef)ᵀ. Its rows are padded to whole tiles; it has one row, or a multiple of four."""
    outputs, length = out.shape
    zero = splat(0.0)
    for start in range(0, rows, TILE_ROWS):
        _load_tile(columns, centre, start, min(TILE_ROWS, rows - start), tile)
        for row in range(0, TILE_ROWS, 4 * LANES):
            if outputs == 1:
                a = (zero, zero, zero, zero)
                for j in range(len(columns)):
                    a = _add_multiples(splat(coef[j, 0]), _four(tile, j * STRIDE + row, LANES), a)
                _store_four(out, start + row, a)
                continue
            for k in range(0, outputs, 4):
                a = b = c = d = (zero, zero, zero, zero)
                for j in range(len(columns)):
                    xs = _four(tile, j * STRIDE + row, LANES)
                    a, b = (_add_multiples(splat(coef[j, k]), xs, a), _add_multiples(splat(coef[j, k + 1]), xs, b))
                    c = _add_multiples(splat(coef[j, k + 2]), xs, c)
                    d = _add_multiples(splat(coef[j, k + 3]), xs, d)
                _store_four(out, k * length + start + row, a)
                _store_four(out, (k + 1) * length + start + row, b)
                _store_four(out, (k + 2) * length + start + row, c)
                _store_four(out, (k + 3) * length + start + row, d)


@kernel(COLUMNS, reads(f8), reads(f8, 2), reads(f8), writes(f8), writes(f8), writes(f8, 2), writes(f8, 2))
def products(
    columns: ndarray,
    centre: ndarray,
    sides: ndarray,
    roots: ndarray,
    tile: ndarray,
    side_tile: ndarray,
    cross: ndarray,
    gram: ndarray,
) -> None:
    """cross += sides X and, in its lower blocks, gram += Xᵀ diag(roots²) X. Both are padded.

    Without roots every row counts once; an empty gram is skipped.
    """
    for start in range(0, sides.shape[1], TILE_ROWS):
        rows = min(TILE_ROWS, sides.shape[1] - start)
        _load_tile(columns, centre, start, rows, tile)
        for side in range(len(sides)):
            source = doubles_at(np.int64(sides.ctypes.data) + 8 * (side * sides.shape[1] + start))
            copy = doubles_at(np.int64(side_tile.ctypes.data) + 8 * STRIDE * side)
            for row in range(rows):
                copy[row] = source[row]
        for j in range(0, cross.shape[1], 4):
            for i in range(0, cross.shape[0], 4):
                _add_dots(side_tile, i, tile, j, cross)
        if len(roots):
            factors = doubles_at(np.int64(roots.ctypes.data) + 8 * start)
            for column in range(len(columns)):
                values = doubles_at(np.int64(tile.ctypes.data) + 8 * STRIDE * column)
                for row in range(rows):
                    values[row] *= factors[row]
        for i in range(0, len(gram), 4):
            for j in range(0, i + 4, 4):
                _add_dots(tile, i, tile, j, gram)
