"""What SGD and the perceptron share: rows laid out one by one, and the arrays that they update.

`head` holds the dense block as [output, plane, coordinate]. `table` has a row for each coordinate of the
tail: four shared fields, then three for each output, so with two classes a feature is one cache line.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels import simd_math as lanes
from streamlin.kernels.jit import f8, i4, i8, inline, kernel, reads, writes
from streamlin.kernels.simd import (
    LANES,
    codes_at,
    doubles_at,
    fence,
    gather,
    load,
    multiply_add,
    prefetch,
    singles_at,
    splat,
    store,
    stream,
    widen,
)
from streamlin.kernels.sparse import TAIL
from streamlin.kernels.tiles import COLUMNS, LINE, fetch_rows

TILE_ROWS = 64
STRIDE = TILE_ROWS + LINE
_LARGEST = 1e140
# A row is far out if its mean square, in units of the first rows' spread, is past this.
FAR = 400.0
# A weight is wild if it is this many times the mean in its class.
WILD_WEIGHT = 100.0
# A tail value is wild if it is this many times its feature's largest, once the feature's squares so far add up to
# those of several rows at that largest value.
_WILD_VALUE, _KNOWN_ROWS = 20.0, 8.0
# A wild value that causes a mistake widens its feature by this share, so that a lasting change of scale is followed.
WIDENING = 0.1

# Shared fields of `table`: when it was last settled, its largest value, and its weighted sums for reports.
SETTLED, REACH, SUM, SQUARES, SHARED = range(5)
# Planes of `head`, and each output's fields in `table`. The first two are the rule's own.
AVERAGE, PLANES = 2, 3
# `counters`. CLOCK is the weight behind one chain of steps; WEIGHT is more once chains have been averaged.
# WITHHELD is the part of wild weights that was not learnt, and that no other counter includes.
STEPS, CLOCK, AREA, ROWS, WEIGHT, LOSS, FAR_ROWS, REPEATS, LAST_LABEL, WITHHELD, COUNTERS = range(11)
CLASS_ROWS, CLASS_WEIGHT = 0, 1
# `settings`. Tail positions below SCALED_STOP are numeric columns, measured by their reach.
# FIRST_WEIGHT stands in for the mean weight of a class that has had no row.
RATE, TAIL_RATE, OFFSET, TAIL_OFFSET, L1, L2, ALPHA, LEAST_PENALTY, SCALED_STOP, FIRST_WEIGHT, SETTINGS = range(11)

# order, dense, starts, positions, values, labels, weights
ROW_ARRAYS = (reads(i4), reads(f8, 2), *TAIL, reads(i4), reads(f8))
# head, table, rates, counters, by_class, then what a step only reads: units, settings, outputs
STATE_ARRAYS = (writes(f8, 3), writes(f8, 2), writes(f8, 2), writes(f8), writes(f8, 2), reads(f8), reads(f8), i8)
# table, counters, settings, the position of the table's first row, and the coefficients to write
SETTLE_ARRAYS = (writes(f8, 2), reads(f8), reads(f8), i8, writes(f8, 2))


@kernel(i8, writes(i4))
def shuffle(seed: int, order: ndarray) -> None:
    """Fill with a permutation: Fisher and Yates's, drawn with SplitMix64."""
    state = np.uint64(seed)
    for index in range(len(order)):
        state += np.uint64(0x9E3779B97F4A7C15)
        bits = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        other = (bits >> np.uint64(32)) * np.uint64(index + 1) >> np.uint64(32)
        order[index] = order[other]
        order[other] = index


@inline
def _scale(values: Any, fill: float, shift: float, factor: float, rows: int, tile: ndarray, at: int) -> None:
    whole = rows - rows % LANES
    for row in range(0, whole, LANES):
        filled = lanes.unless_nan(widen(values, row), splat(fill))
        scaled = lanes.multiply(lanes.subtract(filled, splat(shift)), splat(factor))
        store(tile, at + row, lanes.greater(lanes.lesser(scaled, splat(_LARGEST)), splat(-_LARGEST)))
    for row in range(whole, rows):
        value = lanes.multiply(lanes.unless_nan(np.float64(values[row]), fill) - shift, factor)
        tile[at + row] = max(-_LARGEST, min(value, _LARGEST))


@inline
def _multiply_four(tile: ndarray, row: int, matrix: ndarray, out: ndarray, first: int, rows: int) -> None:
    """Up to four rows of `out`, from `first` on, are the tile's rows times the matrix."""
    width, zero = matrix.shape[1], splat(0.0)
    for left in range(0, width, 2 * LANES):
        right = min(left + LANES, width - LANES)
        a = b = c = d = e = f = g = h = zero
        for column in range(len(matrix)):
            near, far = load(matrix, column * width + left), load(matrix, column * width + right)
            values = doubles_at(np.int64(tile.ctypes.data) + 8 * (column * STRIDE + row))
            a, b = multiply_add(splat(values[0]), near, a), multiply_add(splat(values[0]), far, b)
            c, d = multiply_add(splat(values[1]), near, c), multiply_add(splat(values[1]), far, d)
            e, f = multiply_add(splat(values[2]), near, e), multiply_add(splat(values[2]), far, f)
            g, h = multiply_add(splat(values[3]), near, g), multiply_add(splat(values[3]), far, h)
        # Last to first, so that a row that does not exist lands on one that is then overwritten.
        _store_pair(out, (first + min(3, rows - 1)) * width, left, g, right, h)
        _store_pair(out, (first + min(2, rows - 1)) * width, left, e, right, f)
        _store_pair(out, (first + min(1, rows - 1)) * width, left, c, right, d)
        _store_pair(out, first * width, left, a, right, b)


@inline
def _store_pair(out: ndarray, start: int, left: int, near: Any, right: int, far: Any) -> None:
    stream(out, start + left, near)
    stream(out, start + right, far)


@kernel(COLUMNS, reads(f8), reads(f8), reads(f8), reads(f8, 2), writes(f8), writes(f8, 2))
def lay_out(
    columns: ndarray, fill: ndarray, shift: ndarray, factor: ndarray, matrix: ndarray, tile: ndarray, out: ndarray
) -> None:
    """out = (constant, (column − shift) × factor), times the matrix if there is one.

    The tile has a column for each of `out`'s and comes with the constant in its first. Unlike BLAS, this
    gives a row the same bits whatever rows come with it. `out` starts on a cache line. It is far larger than the
    caches, so it is written past them.
    """
    width = out.shape[1]
    for start in range(0, len(out), TILE_ROWS):
        rows = min(TILE_ROWS, len(out) - start)
        for j in range(len(columns)):
            source, at = columns[j, 0], STRIDE * (1 + j)
            fetch_rows(columns, j, start + 2 * TILE_ROWS, TILE_ROWS)
            if columns[j, 1] == 4:
                _scale(singles_at(source + 4 * start), fill[j], shift[j], factor[j], rows, tile, at)
            else:
                _scale(doubles_at(source + 8 * start), fill[j], shift[j], factor[j], rows, tile, at)
        if len(matrix):
            for row in range(0, rows, 4):
                _multiply_four(tile, row, matrix, out, start + row, rows - row)
            continue
        for row in range(rows):
            for j in range(0, width, LANES):
                stream(out, (start + row) * width + j, gather(tile, j * STRIDE + row, STRIDE))
    fence()


@inline
def fetch_ahead(
    step: int, order: ndarray, dense: ndarray, starts: ndarray, positions: ndarray, labels: ndarray,
    weights: ndarray, table: ndarray,
) -> None:  # fmt: skip
    """Shuffled rows and hashed features miss the cache. Each stage asks for what the next will read."""
    last, width = len(order) - 1, dense.shape[1]
    row = order[min(step + 12, last)]
    prefetch(labels, row)
    prefetch(weights, row)
    for offset in range(0, min(width, 32 * LINE), LINE):
        prefetch(dense, row * width + offset)
    if len(positions):
        prefetch(starts, row)
        row = order[min(step + 6, last)]
        for entry in range(starts[row], starts[row + 1] + 15, 16):
            prefetch(positions, entry)
        row = order[min(step + 2, last)]
        coming = codes_at(np.int64(positions.ctypes.data))
        for entry in range(starts[row], starts[row + 1]):
            prefetch(table, np.int64(coming[entry]) * table.shape[1])


@inline
def dot(left: ndarray, left_start: int, right: ndarray, right_start: int, width: int) -> float:
    sums = splat(0.0)
    for offset in range(0, width, LANES):
        sums = multiply_add(load(left, left_start + offset), load(right, right_start + offset), sums)
    return float(lanes.total(sums))


@inline
def fields_at(table: ndarray, position: int) -> Any:
    return doubles_at(np.int64(table.ctypes.data) + 8 * table.shape[1] * np.int64(position))


@inline
def bounded_weight(
    weight: float, most_rows: float, label: int, counters: ndarray, by_class: ndarray, settings: ndarray
) -> float:
    """A wild weight is cut to one whose step later rows can undo, and to that of `most_rows` usual rows.

    What can be undone grows as the root of the number of rows.
    """
    rows, total = by_class[label, CLASS_ROWS], by_class[label, CLASS_WEIGHT]
    if weight * rows < WILD_WEIGHT * total:
        return weight
    usual = total / rows if rows > 0 else settings[FIRST_WEIGHT]
    limit = max(WILD_WEIGHT * usual, math.sqrt(usual) * math.sqrt(counters[CLOCK] + usual))
    if weight <= limit:
        return weight
    bounded = min(limit, most_rows * usual)
    counters[WITHHELD] += weight - bounded
    return bounded


@inline
def is_wild(fields: Any, value: float, weight: float) -> bool:
    """Whether a tail value is too far beyond those before it to become its feature's measure."""
    reach = fields[REACH]
    return bool(0 < _WILD_VALUE * reach < abs(value) and fields[SQUARES] > _KNOWN_ROWS * weight * reach * reach)


@inline
def count_value(fields: Any, value: float, weight: float) -> None:
    fields[SUM] += weight * value
    fields[SQUARES] += weight * value * value


@inline
def count_row(counters: ndarray, by_class: ndarray, label: int, weight: float, loss: float) -> None:
    counters[STEPS] += 1
    counters[CLOCK] += weight
    counters[ROWS] += 1
    counters[WEIGHT] += weight
    counters[LOSS] += weight * loss
    counters[REPEATS] += label == counters[LAST_LABEL]
    counters[LAST_LABEL] = label
    by_class[label, CLASS_ROWS] += 1
    by_class[label, CLASS_WEIGHT] += weight
