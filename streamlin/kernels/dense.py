"""Products with the dense columns, which stay in Arrow's buffers.

`columns` has a row for each: its address, and the bytes in one value (4 or 8). A few rows at a time are
copied into a float64 tile that stays in cache, with the centre subtracted and NaN replaced by 0.
Products are formed four by four, so that each value loaded is used four times.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels import simd_math as lanes
from streamlin.kernels.jit import f8, flag, i4, i8, inline, kernel, reads, writes
from streamlin.kernels.simd import (
    LANES,
    add_totals,
    codes_at,
    doubles_at,
    load,
    multiply_add,
    prefetch_at,
    singles_at,
    splat,
    store,
    widen,
)

# A tile of 30 columns then fits the first-level cache.
TILE_ROWS = 128
# One cache line of padding, so that the columns of a tile fall into different cache sets.
STRIDE = TILE_ROWS + 8
COLUMNS = reads(i8, 2)
# Without AVX-512 sixteen sums would spill out of the registers, so they are formed eight at a time.
_MANY_REGISTERS = LANES == 8


def padded(count: int) -> int:
    return -(-count // 4) * 4


def new_tile(columns: int) -> ndarray:
    """Zeros, aligned to a cache line."""
    size = padded(columns) * STRIDE
    room = np.zeros(size + 8)
    return room[-room.ctypes.data % 64 // 8 :][:size]


@inline
def _copy_centred(values: Any, centre: float, rows: int, out: ndarray, at: int) -> None:
    whole = rows - rows % LANES
    for row in range(0, whole, LANES):
        store(out, at + row, lanes.zero_if_nan(lanes.subtract(widen(values, row), splat(centre))))
    rest = doubles_at(np.int64(out.ctypes.data) + 8 * at)
    for row in range(whole, rows):
        value = values[row] - centre
        rest[row] = value if value == value else 0.0


@inline
def _load_column(columns: ndarray, column: int, centre: float, start: int, rows: int, out: ndarray, at: int) -> None:
    source, size = columns[column, 0], columns[column, 1]
    if size == 4:
        _copy_centred(singles_at(source + 4 * start), centre, rows, out, at)
    else:
        _copy_centred(doubles_at(source + 8 * start), centre, rows, out, at)


@inline
def _load_tile(columns: ndarray, centre: ndarray, start: int, rows: int, tile: ndarray) -> None:
    if rows < TILE_ROWS:
        for index in range(tile.size):
            tile[index] = 0.0
    for column in range(len(columns)):
        _load_column(columns, column, centre[column], start, rows, tile, STRIDE * column)


@inline
def fetch_rows(columns: ndarray, column: int, start: int, rows: int) -> None:
    """Dozens of columns, each read in short runs, are more streams than the processor follows by itself."""
    source, size = columns[column, 0], columns[column, 1]
    for address in range(source + size * start, source + size * (start + rows), 64):
        prefetch_at(address)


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
    zero, width = splat(0.0), out.shape[1]
    for first in range(i, i + 4, 4 if _MANY_REGISTERS else 2):
        a = b = c = d = (zero, zero, zero, zero)
        for row in range(0, TILE_ROWS, LANES):
            at, ys = first * STRIDE + row, _four(right, j * STRIDE + row, STRIDE)
            a, b = _add_multiples(load(left, at), ys, a), _add_multiples(load(left, at + STRIDE), ys, b)
            if _MANY_REGISTERS:
                c = _add_multiples(load(left, at + 2 * STRIDE), ys, c)
                d = _add_multiples(load(left, at + 3 * STRIDE), ys, d)
        add_totals(out, first * width + j, a)
        add_totals(out, (first + 1) * width + j, b)
        if _MANY_REGISTERS:
            add_totals(out, (first + 2) * width + j, c)
            add_totals(out, (first + 3) * width + j, d)


@inline
def _dot(values: Any, weights: ndarray, weighted: bool) -> float:
    zero, step = splat(0.0), 2 * LANES
    even, odd, whole = zero, zero, len(weights) - len(weights) % step
    for row in range(0, whole, step):
        even = multiply_add(widen(values, row), load(weights, row) if weighted else splat(1.0), even)
        odd = multiply_add(widen(values, row + LANES), load(weights, row + LANES) if weighted else splat(1.0), odd)
    total = lanes.total(lanes.add(even, odd))
    for row in range(whole, len(weights)):
        total += values[row] * weights[row]
    return float(total)


@kernel(COLUMNS, reads(f8), flag, writes(f8))
def weighted_sums(columns: ndarray, weights: ndarray, weighted: bool, out: ndarray) -> None:
    """A sum is not finite if its column holds a NaN or an infinity. Unless `weighted`, all weights are 1."""
    for column in range(len(columns)):
        if columns[column, 1] == 4:
            out[column] = _dot(singles_at(columns[column, 0]), weights, weighted)
        else:
            out[column] = _dot(doubles_at(columns[column, 0]), weights, weighted)


@kernel(COLUMNS, reads(f8), writes(f8, 2))
def centred(columns: ndarray, centre: ndarray, out: ndarray) -> None:
    rows = out.shape[1]
    for column in range(len(columns)):
        _load_column(columns, column, centre[column], 0, rows, out, rows * column)


@inline
def _spread_of(values: Any, centre: float, weights: ndarray, weighted: bool, scratch: ndarray) -> Any:
    sums = squares = furthest = splat(0.0)
    whole = len(weights) - len(weights) % LANES
    for row in range(0, whole, LANES):
        value = lanes.zero_if_nan(lanes.subtract(widen(values, row), splat(centre)))
        part = lanes.multiply(value, load(weights, row)) if weighted else value
        sums, squares = lanes.add(sums, part), multiply_add(part, value, squares)
        furthest = lanes.greater(furthest, lanes.absolute(value))
    store(scratch, 0, furthest)
    total, square, reach = lanes.total(sums), lanes.total(squares), 0.0
    for lane in range(LANES):
        reach = max(reach, scratch[lane])
    for row in range(whole, len(weights)):
        rest = values[row] - centre if values[row] == values[row] else 0.0
        total, square, reach = total + weights[row] * rest, square + weights[row] * rest * rest, max(reach, abs(rest))
    return total, square, reach


@kernel(COLUMNS, reads(f8), reads(f8), flag, writes(f8), writes(f8, 2))
def spread(columns: ndarray, centre: ndarray, weights: ndarray, weighted: bool, scratch: ndarray, out: ndarray) -> None:
    """For each column about its centre: the weighted sum, the weighted sum of squares, and the furthest value."""
    for j in range(len(columns)):
        if columns[j, 1] == 4:
            found = _spread_of(singles_at(columns[j, 0]), centre[j], weights, weighted, scratch)
        else:
            found = _spread_of(doubles_at(columns[j, 0]), centre[j], weights, weighted, scratch)
        out[0, j], out[1, j], out[2, j] = found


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


@inline
def _load_sides(sides: ndarray, labels: ndarray, classes: int, start: int, rows: int, tile: ndarray) -> None:
    if rows < TILE_ROWS:
        for index in range(tile.size):
            tile[index] = 0.0
    for side in range(len(sides)):
        source = doubles_at(np.int64(sides.ctypes.data) + 8 * (side * sides.shape[1] + start))
        _copy_centred(source, 0.0, rows, tile, STRIDE * side)
    codes, whole = codes_at(np.int64(labels.ctypes.data) + 4 * start), rows - rows % LANES
    for code in range(classes):
        at = STRIDE * (len(sides) + code)
        for row in range(0, whole, LANES):
            store(tile, at + row, lanes.multiply(load(tile, row), lanes.is_equal(widen(codes, row), splat(code))))
        for row in range(whole, rows):
            tile[at + row] = tile[row] * (codes[row] == code)


@kernel(COLUMNS, reads(f8), reads(f8, 2), reads(i4), flag, writes(f8), writes(f8), writes(f8), *[writes(f8, 2)] * 2)
def products(
    columns: ndarray, centre: ndarray, sides: ndarray, labels: ndarray, weighted: bool, tile: ndarray,
    side_tile: ndarray, totals: ndarray, cross: ndarray, gram: ndarray,
) -> None:  # fmt: skip
    """totals += S 1, cross += S X and, in its lower blocks, gram += Xᵀ diag(sides[0]) X; the last two are padded.

    S is the sides and then, for each further total, the first side within one class. Unless `weighted` that side
    is all ones. An empty gram is skipped.
    """
    for start in range(0, sides.shape[1], TILE_ROWS):
        rows = min(TILE_ROWS, sides.shape[1] - start)
        _load_tile(columns, centre, start, rows, tile)
        _load_sides(sides, labels, len(totals) - len(sides), start, rows, side_tile)
        for side in range(len(totals)):
            sums = splat(0.0)
            for row in range(0, TILE_ROWS, LANES):
                sums = lanes.add(sums, load(side_tile, STRIDE * side + row))
            totals[side] += lanes.total(sums)
        for j in range(0, cross.shape[1], 4):
            for i in range(0, cross.shape[0], 4):
                _add_dots(side_tile, i, tile, j, cross)
        if weighted and len(gram):
            for row in range(0, TILE_ROWS, LANES):
                root = lanes.square_root(load(side_tile, row))
                for at in range(row, STRIDE * len(columns), STRIDE):
                    store(tile, at, lanes.multiply(load(tile, at), root))
        fetched = 0
        for i in range(0, len(gram), 4):
            for j in range(0, i + 4, 4):
                if fetched < len(columns):
                    fetch_rows(columns, fetched, start + TILE_ROWS, TILE_ROWS)
                    fetched += 1
                _add_dots(tile, i, tile, j, gram)


@kernel(reads(f8, 2), reads(f8, 2), writes(f8, 2))
def add_half(gram: ndarray, sums: ndarray, half: ndarray) -> None:
    """Add the lower triangle of the Gram matrix of (1, X), with its diagonal halved. sums[:, 0] is its first column."""
    half[0, 0] += sums[0, 0] / 2
    for i in range(1, len(sums)):
        half[i, 0] += sums[i, 0]
        for j in range(1, i):
            half[i, j] += gram[i - 1, j - 1]
        half[i, i] += gram[i - 1, i - 1] / 2
