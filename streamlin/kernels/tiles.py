"""Tiles: a few rows of the dense columns in float64, with the centre subtracted and NaN replaced by 0.

`columns` has a row for each: its address, and the bytes in one value (4 or 8). A tile stays in cache, and its
products are formed in small blocks, so that each value loaded is used three or four times.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels import simd_math as lanes
from streamlin.kernels.jit import i8, inline, reads
from streamlin.kernels.simd import (
    LANES,
    add_totals,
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
LINE = 8  # doubles in a cache line
# The padding makes the columns of a tile fall into different cache sets.
STRIDE = TILE_ROWS + LINE
COLUMNS = reads(i8, 2)
# Without AVX-512 sixteen sums would spill out of the registers, so they are formed twelve at a time.
_MANY_REGISTERS = LANES == 8
_BLOCK_ROWS = 4 if _MANY_REGISTERS else 6
# The rows of a Gram matrix that are formed together. They divide into blocks of either height.
_PANEL = 12


def padded(count: int) -> int:
    return -(-count // 4) * 4


def in_whole_lines(count: int) -> int:
    return -(-count // LINE) * LINE


def aligned_zeros(*shape: int) -> ndarray:
    """They start on a cache line, so that a vector, or a row that fits one line, takes one."""
    size = math.prod(shape)
    room = np.zeros(size + 8)
    return room[-room.ctypes.data % 64 // 8 :][:size].reshape(shape)


def new_tile(columns: int) -> ndarray:
    return aligned_zeros(padded(columns) * STRIDE)


@inline
def clear(tile: ndarray) -> None:
    for index in range(tile.size):
        tile[index] = 0.0


@inline
def copy_centred(values: Any, centre: float, rows: int, out: ndarray, at: int) -> None:
    whole = rows - rows % LANES
    for row in range(0, whole, LANES):
        store(out, at + row, lanes.zero_if_nan(lanes.subtract(widen(values, row), splat(centre))))
    rest = doubles_at(np.int64(out.ctypes.data) + 8 * at)
    for row in range(whole, rows):
        value = values[row] - centre
        rest[row] = value if value == value else 0.0


@inline
def load_column(columns: ndarray, column: int, centre: float, start: int, rows: int, out: ndarray, at: int) -> None:
    source, size = columns[column, 0], columns[column, 1]
    if size == 4:
        copy_centred(singles_at(source + 4 * start), centre, rows, out, at)
    else:
        copy_centred(doubles_at(source + 8 * start), centre, rows, out, at)


@inline
def load_tile(columns: ndarray, centre: ndarray, start: int, rows: int, tile: ndarray) -> None:
    if rows < TILE_ROWS:
        clear(tile)
    for column in range(len(columns)):
        load_column(columns, column, centre[column], start, rows, tile, STRIDE * column)


@inline
def fetch_rows(columns: ndarray, column: int, start: int, rows: int) -> None:
    """Dozens of columns, each read in short runs, are more streams than the processor follows by itself."""
    source, size = columns[column, 0], columns[column, 1]
    for address in range(source + size * start, source + size * (start + rows), 64):
        prefetch_at(address)


@inline
def four(array: ndarray, start: int, step: int) -> Any:
    return (load(array, start), load(array, start + step), load(array, start + 2 * step), load(array, start + 3 * step))


@inline
def add_multiples(factor: Any, vectors: Any, sums: Any) -> Any:
    return (
        multiply_add(factor, vectors[0], sums[0]),
        multiply_add(factor, vectors[1], sums[1]),
        multiply_add(factor, vectors[2], sums[2]),
        multiply_add(factor, vectors[3], sums[3]),
    )


@inline
def store_four(out: ndarray, start: int, vectors: Any) -> None:
    store(out, start, vectors[0])
    store(out, start + LANES, vectors[1])
    store(out, start + 2 * LANES, vectors[2])
    store(out, start + 3 * LANES, vectors[3])


@inline
def score_tile(tile: ndarray, coef: ndarray, out: ndarray, start: int) -> None:
    """out[start:], for a tile's rows, += the tile times the one column of `coef`."""
    half = 4 * LANES
    # Eight sums at once keep the processor from waiting for each to finish.
    for row in range(0, TILE_ROWS, 2 * half):
        upper, lower = four(out, start + row, LANES), four(out, start + row + half, LANES)
        for j in range(len(coef)):
            slope, at = splat(coef[j, 0]), j * STRIDE + row
            upper = add_multiples(slope, four(tile, at, LANES), upper)
            lower = add_multiples(slope, four(tile, at + half, LANES), lower)
        store_four(out, start + row, upper)
        store_four(out, start + row + half, lower)


@inline
def add_tile_scores(tile: ndarray, coef: ndarray, columns: ndarray, start: int, out: ndarray) -> None:
    """As `score_tile`, for a multiple of four columns of `coef`. The next tile's rows are fetched meanwhile."""
    outputs, length = out.shape
    for row in range(0, TILE_ROWS, 4 * LANES):
        for k in range(0, outputs, 4):
            at = k * length + start + row
            a, b = four(out, at, LANES), four(out, at + length, LANES)
            c, d = four(out, at + 2 * length, LANES), four(out, at + 3 * length, LANES)
            for j in range(len(coef)):
                if k == 0:
                    fetch_rows(columns, j, start + TILE_ROWS + row, 4 * LANES)
                xs = four(tile, j * STRIDE + row, LANES)
                a, b = add_multiples(splat(coef[j, k]), xs, a), add_multiples(splat(coef[j, k + 1]), xs, b)
                c, d = add_multiples(splat(coef[j, k + 2]), xs, c), add_multiples(splat(coef[j, k + 3]), xs, d)
            store_four(out, at, a)
            store_four(out, at + length, b)
            store_four(out, at + 2 * length, c)
            store_four(out, at + 3 * length, d)


@inline
def _add_two_by_four(left: ndarray, i: int, right: ndarray, j: int, out: ndarray) -> None:
    """out[i:i+2, j:j+4] += the dot products of two columns of one tile with four of another."""
    zero, width = splat(0.0), out.shape[1]
    a = b = (zero, zero, zero, zero)
    for row in range(0, TILE_ROWS, LANES):
        at, ys = i * STRIDE + row, four(right, j * STRIDE + row, STRIDE)
        a, b = add_multiples(load(left, at), ys, a), add_multiples(load(left, at + STRIDE), ys, b)
    add_totals(out, i * width + j, width, a, b)


@inline
def _add_four_by_four(left: ndarray, i: int, right: ndarray, j: int, out: ndarray) -> None:
    zero, width = splat(0.0), out.shape[1]
    a = b = c = d = (zero, zero, zero, zero)
    for row in range(0, TILE_ROWS, LANES):
        xs, ys = four(left, i * STRIDE + row, STRIDE), four(right, j * STRIDE + row, STRIDE)
        a, b = add_multiples(xs[0], ys, a), add_multiples(xs[1], ys, b)
        c, d = add_multiples(xs[2], ys, c), add_multiples(xs[3], ys, d)
    add_totals(out, i * width + j, width, a, b)
    add_totals(out, (i + 2) * width + j, width, c, d)


@inline
def _add_three_multiples(factor: Any, vectors: Any, sums: Any) -> Any:
    return (
        multiply_add(factor, vectors[0], sums[0]),
        multiply_add(factor, vectors[1], sums[1]),
        multiply_add(factor, vectors[2], sums[2]),
    )


@inline
def _three_by_four(left: ndarray, i: int, right: ndarray, j: int) -> Any:
    """The four are loaded one at a time, since twelve sums and the three leave one register."""
    zero = splat(0.0)
    a = b = c = d = (zero, zero, zero)
    for row in range(0, TILE_ROWS, LANES):
        at, to = i * STRIDE + row, j * STRIDE + row
        xs = load(left, at), load(left, at + STRIDE), load(left, at + 2 * STRIDE)
        a = _add_three_multiples(load(right, to), xs, a)
        b = _add_three_multiples(load(right, to + STRIDE), xs, b)
        c = _add_three_multiples(load(right, to + 2 * STRIDE), xs, c)
        d = _add_three_multiples(load(right, to + 3 * STRIDE), xs, d)
    return (a[0], b[0], c[0], d[0]), (a[1], b[1], c[1], d[1]), (a[2], b[2], c[2], d[2])


@inline
def _add_six_by_four(left: ndarray, i: int, right: ndarray, j: int, out: ndarray) -> None:
    width = out.shape[1]
    a, b, c = _three_by_four(left, i, right, j)
    add_totals(out, i * width + j, width, a, b)
    d, e, f = _three_by_four(left, i + 3, right, j)
    add_totals(out, (i + 2) * width + j, width, c, d)
    add_totals(out, (i + 4) * width + j, width, e, f)


@inline
def _add_strip(left: ndarray, first: int, stop: int, right: ndarray, j: int, out: ndarray) -> None:
    """Add to out[first:stop, j:j+4], an even number of rows, with as many sums at once as the registers hold."""
    rest = stop - (stop - first) % _BLOCK_ROWS
    for i in range(first, rest, _BLOCK_ROWS):
        if _MANY_REGISTERS:
            _add_four_by_four(left, i, right, j, out)
        else:
            _add_six_by_four(left, i, right, j, out)
    for i in range(rest, stop, 2):
        _add_two_by_four(left, i, right, j, out)


@inline
def _add_diagonal(tile: ndarray, i: int, out: ndarray) -> None:
    """The lower triangle of a block on the diagonal. The compiler drops the products that are not used."""
    zero, width = splat(0.0), out.shape[1]
    a = b = c = d = (zero, zero, zero, zero)
    for row in range(0, TILE_ROWS, LANES):
        xs = four(tile, i * STRIDE + row, STRIDE)
        a, b = add_multiples(xs[0], xs, a), add_multiples(xs[1], xs, b)
        c, d = add_multiples(xs[2], xs, c), add_multiples(xs[3], xs, d)
    add_totals(out, i * width + i, width, (a[0], zero, zero, zero), (b[0], b[1], zero, zero))
    add_totals(out, (i + 2) * width + i, width, (c[0], c[1], c[2], zero), d)


@inline
def _add_side_totals(side_tile: ndarray, totals: ndarray) -> None:
    for side in range(len(totals)):
        sums = splat(0.0)
        for row in range(0, TILE_ROWS, LANES):
            sums = lanes.add(sums, load(side_tile, STRIDE * side + row))
        totals[side] += lanes.total(sums)


@inline
def add_cross(side_tile: ndarray, tile: ndarray, totals: ndarray, cross: ndarray) -> None:
    """totals += S 1 and cross += S X, for the tile's sides S. `cross` has an even number of rows."""
    _add_side_totals(side_tile, totals)
    for j in range(0, cross.shape[1], 4):
        _add_strip(side_tile, 0, len(cross), tile, j, cross)


@inline
def weigh(tile: ndarray, count: int, weights: ndarray) -> None:
    """Multiply each row by the root of its weight, so that the products carry the weight."""
    for row in range(0, TILE_ROWS, LANES):
        root = lanes.square_root(load(weights, row))
        for at in range(row, STRIDE * count, STRIDE):
            store(tile, at, lanes.multiply(load(tile, at), root))


@inline
def add_cross_and_weigh(side_tile: ndarray, tile: ndarray, totals: ndarray, cross: ndarray) -> None:
    """`add_cross` of two sides and `weigh` by the first, in one visit to the tile. It overwrites a third side."""
    _add_side_totals(side_tile, totals)
    zero, roots = splat(0.0), 2 * STRIDE
    for row in range(0, TILE_ROWS, LANES):
        store(side_tile, roots + row, lanes.square_root(load(side_tile, row)))
    for j in range(0, cross.shape[1], 4):
        a = b = (zero, zero, zero, zero)
        for row in range(0, TILE_ROWS, LANES):
            xs, root = four(tile, j * STRIDE + row, STRIDE), load(side_tile, roots + row)
            a, b = add_multiples(load(side_tile, row), xs, a), add_multiples(load(side_tile, STRIDE + row), xs, b)
            for k in range(4):
                store(tile, (j + k) * STRIDE + row, lanes.multiply(xs[k], root))
        add_totals(cross, j, cross.shape[1], a, b)


@inline
def add_gram(tile: ndarray, gram: ndarray, columns: ndarray, next_row: int) -> None:
    """The lower triangle of gram += XᵀX, unless it is empty. The next tile's rows are fetched meanwhile."""
    fetched = 0
    for stop in range(len(gram) % _PANEL, len(gram) + 1, _PANEL):
        first = max(stop - _PANEL, 0)
        for j in range(0, stop, 4):
            for _ in range(min(_PANEL // 4, len(columns) - fetched)):
                fetch_rows(columns, fetched, next_row, TILE_ROWS)
                fetched += 1
            if j >= first:
                _add_diagonal(tile, j, gram)
            _add_strip(tile, max(first, j + 4), stop, tile, j, gram)
    for column in range(fetched, len(columns)):
        fetch_rows(columns, column, next_row, TILE_ROWS)
