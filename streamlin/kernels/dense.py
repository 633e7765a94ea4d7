"""Sums and products of the dense columns, which stay in Arrow's buffers. `tiles` describes the arguments."""

from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels import simd_math as lanes
from streamlin.kernels.jit import f8, flag, i4, i8, inline, kernel, reads, writes
from streamlin.kernels.simd import (
    LANES,
    codes_at,
    doubles_at,
    load,
    multiply_add,
    prefetch_at,
    prefetch_beyond,
    singles_at,
    splat,
    store,
    widen,
)
from streamlin.kernels.tiles import (
    COLUMNS,
    STRIDE,
    TILE_ROWS,
    add_cross,
    add_gram,
    add_tile_scores,
    clear,
    copy_centred,
    load_column,
    load_tile,
    weigh,
)

# Their scores stay in the first-level cache.
_RUN_ROWS = 2048


@inline
def _dot(values: Any, weights: ndarray, weighted: bool) -> float:
    zero, step = splat(0.0), 2 * LANES
    even, odd, whole = zero, zero, len(weights) - len(weights) % step
    for row in range(0, whole, step):
        prefetch_beyond(values, row)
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


@inline
def _observed_in(values: Any, weights: ndarray) -> Any:
    present = sums = splat(0.0)
    whole = len(weights) - len(weights) % LANES
    for row in range(0, whole, LANES):
        value, weight = widen(values, row), load(weights, row)
        present = multiply_add(lanes.is_equal(value, value), weight, present)
        sums = multiply_add(lanes.zero_if_nan(value), weight, sums)
    mass, total = lanes.total(present), lanes.total(sums)
    for row in range(whole, len(weights)):
        if values[row] == values[row]:
            mass, total = mass + weights[row], total + weights[row] * values[row]
    return mass, total


@kernel(COLUMNS, reads(f8), writes(f8, 2))
def observed(columns: ndarray, weights: ndarray, out: ndarray) -> None:
    """For each column, the weight of the rows that have a value, and their weighted sum."""
    for j in range(len(columns)):
        if columns[j, 1] == 4:
            out[0, j], out[1, j] = _observed_in(singles_at(columns[j, 0]), weights)
        else:
            out[0, j], out[1, j] = _observed_in(doubles_at(columns[j, 0]), weights)


@kernel(COLUMNS, reads(f8), writes(f8, 2))
def centred(columns: ndarray, centre: ndarray, out: ndarray) -> None:
    rows = out.shape[1]
    for column in range(len(columns)):
        load_column(columns, column, centre[column], 0, rows, out, rows * column)


@kernel(COLUMNS, reads(i8), writes(f8, 2))
def gather_rows(columns: ndarray, rows: ndarray, out: ndarray) -> None:
    for j in range(len(columns)):
        singles, doubles = singles_at(columns[j, 0]), doubles_at(columns[j, 0])
        for index in range(len(rows)):
            out[j, index] = singles[rows[index]] if columns[j, 1] == 4 else doubles[rows[index]]


@inline
def _with_spread(values: Any, row: int, centre: float, weights: ndarray, weighted: bool, so_far: Any) -> Any:
    value = lanes.zero_if_nan(lanes.subtract(widen(values, row), splat(centre)))
    part = lanes.multiply(value, load(weights, row)) if weighted else value
    sums, squares, furthest = so_far
    return lanes.add(sums, part), multiply_add(part, value, squares), lanes.greater(furthest, lanes.absolute(value))


@inline
def _spread_of(values: Any, centre: float, weights: ndarray, weighted: bool, scratch: ndarray) -> Any:
    even = odd = (splat(0.0), splat(0.0), splat(0.0))
    whole = len(weights) - len(weights) % (2 * LANES)
    for row in range(0, whole, 2 * LANES):
        prefetch_beyond(values, row)
        even = _with_spread(values, row, centre, weights, weighted, even)
        odd = _with_spread(values, row + LANES, centre, weights, weighted, odd)
    sums, squares, furthest = lanes.add(even[0], odd[0]), lanes.add(even[1], odd[1]), lanes.greater(even[2], odd[2])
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
def _add_multiple(values: Any, centre: float, factor: float, start: int, stop: int, coming: Any, out: ndarray) -> None:
    whole = stop - (stop - start) % LANES
    for row in range(start, whole, LANES):
        prefetch_at(coming[0] + coming[1] * row)
        value = lanes.zero_if_nan(lanes.subtract(widen(values, row), splat(centre)))
        store(out, row, multiply_add(splat(factor), value, load(out, row)))
    for row in range(whole, stop):
        value = values[row] - centre
        out[row] = multiply_add(factor, value if value == value else 0.0, out[row])


@kernel(COLUMNS, reads(f8), reads(f8), writes(f8))
def add_score(columns: ndarray, centre: ndarray, coef: ndarray, out: ndarray) -> None:
    """out += X coef. Each value is used once, so a tile would only shorten the runs in which memory is read."""
    for start in range(0, len(out), _RUN_ROWS):
        stop = min(start + _RUN_ROWS, len(out))
        for j in range(len(columns)):
            after = (j + 1) % len(columns)
            coming = columns[after, 0] + (after == 0) * _RUN_ROWS * columns[after, 1], columns[after, 1]
            if columns[j, 1] == 4:
                _add_multiple(singles_at(columns[j, 0]), centre[j], coef[j], start, stop, coming, out)
            else:
                _add_multiple(doubles_at(columns[j, 0]), centre[j], coef[j], start, stop, coming, out)


@inline
def _add_shares(values: Any, centre: float, weights: ndarray, weighted: bool, scratch: ndarray, out: ndarray) -> None:
    squares = _spread_of(values, centre, weights, weighted, scratch)[1]
    factor = 1 / squares if squares > 1e-300 else 0.0
    whole = len(out) - len(out) % LANES
    for row in range(0, whole, LANES):
        value = lanes.zero_if_nan(lanes.subtract(widen(values, row), splat(centre)))
        store(out, row, multiply_add(lanes.multiply(splat(factor), value), value, load(out, row)))
    for row in range(whole, len(out)):
        if values[row] == values[row]:
            out[row] += factor * (values[row] - centre) ** 2


@kernel(COLUMNS, reads(f8), reads(f8), flag, writes(f8), writes(f8))
def add_leverages(
    columns: ndarray, centre: ndarray, weights: ndarray, weighted: bool, scratch: ndarray, out: ndarray
) -> None:
    """out += the squares of X, each divided by its column's weighted sum of them."""
    for j in range(len(columns)):
        if columns[j, 1] == 4:
            _add_shares(singles_at(columns[j, 0]), centre[j], weights, weighted, scratch, out)
        else:
            _add_shares(doubles_at(columns[j, 0]), centre[j], weights, weighted, scratch, out)


@kernel(COLUMNS, reads(f8), i8, reads(f8, 2), writes(f8), writes(f8, 2))
def add_scores(columns: ndarray, centre: ndarray, rows: int, coef: ndarray, tile: ndarray, out: ndarray) -> None:
    """out += (X coef)ᵀ. Its rows are padded to whole tiles, and there is a multiple of four of them."""
    for start in range(0, rows, TILE_ROWS):
        load_tile(columns, centre, start, min(TILE_ROWS, rows - start), tile)
        add_tile_scores(tile, coef, columns, start, out)


@inline
def _load_side(sides: ndarray, side: int, start: int, rows: int, tile: ndarray, at: int) -> None:
    copy_centred(doubles_at(np.int64(sides.ctypes.data) + 8 * (side * sides.shape[1] + start)), 0.0, rows, tile, at)


@inline
def _load_classes(weights: ndarray, labels: ndarray, classes: int, start: int, rows: int, tile: ndarray) -> None:
    codes, whole = codes_at(np.int64(labels.ctypes.data) + 4 * start), rows - rows % LANES
    for code in range(classes):
        at = STRIDE * code
        for row in range(0, whole, LANES):
            store(tile, at + row, lanes.multiply(load(weights, row), lanes.is_equal(widen(codes, row), splat(code))))
        for row in range(whole, rows):
            tile[at + row] = weights[row] * (codes[row] == code)


@kernel(COLUMNS, reads(f8), reads(f8, 2), reads(i4), flag, *[writes(f8)] * 4, *[writes(f8, 2)] * 2)
def products(
    columns: ndarray, centre: ndarray, sides: ndarray, labels: ndarray, weighted: bool, tile: ndarray,
    side_tile: ndarray, weights: ndarray, totals: ndarray, cross: ndarray, gram: ndarray,
) -> None:  # fmt: skip
    """totals += S 1, cross += S X and gram += Xᵀ diag(sides[0]) X, as `add_cross` and `add_gram` keep them.

    S is the sides or, if there are labels, the first side within each class. Unless `weighted` that side is all
    ones. `weights` has room for a tile's rows.
    """
    for start in range(0, sides.shape[1], TILE_ROWS):
        rows = min(TILE_ROWS, sides.shape[1] - start)
        load_tile(columns, centre, start, rows, tile)
        if rows < TILE_ROWS:
            clear(side_tile)
        if weighted or start == 0:
            _load_side(sides, 0, start, rows, weights, 0)
        if len(labels):
            _load_classes(weights, labels, len(totals), start, rows, side_tile)
        else:
            for side in range(len(sides)):
                _load_side(sides, side, start, rows, side_tile, STRIDE * side)
        add_cross(side_tile, tile, totals, cross)
        if weighted and len(gram):
            weigh(tile, len(columns), weights)
        add_gram(tile, gram, columns, start + TILE_ROWS)


@kernel(reads(f8, 2), reads(f8), writes(f8, 2))
def add_half(gram: ndarray, sums: ndarray, half: ndarray) -> None:
    """Add the lower triangle of the Gram matrix of (1, X), with its diagonal halved. `sums` is its first column."""
    half[0, 0] += sums[0] / 2
    for i in range(1, len(sums)):
        half[i, 0] += sums[i]
        for j in range(1, i):
            half[i, j] += gram[i - 1, j - 1]
        half[i, i] += gram[i - 1, i - 1] / 2
