"""Products with the sparse tail: compressed rows, in which an empty `values` stands for ones."""

from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels.jit import f8, flag, i4, i8, inline, kernel, reads, writes
from streamlin.kernels.simd import LANES, codes_at, doubles_at, gather, load, multiply_add, prefetch, splat, store
from streamlin.kernels.simd_math import multiply
from streamlin.kernels.tiles import COLUMNS, STRIDE, TILE_ROWS, load_tile

TAIL = (reads(i8), reads(i4), reads(f8))
_SEARCHED_ROWS = 1024
_LINE = 16  # codes in a cache line
_CACHED_FEATURES, _ENTRIES_AHEAD = 1 << 17, 128
_FOLLOWED_STREAMS = 16  # A processor fetches ahead by itself in so many arrays at once.


@inline
def value_at(values: ndarray, entry: int) -> float:
    return float(values[entry]) if len(values) else 1.0


@inline
def within(code: int, length: int) -> Any:
    return np.uint64(min(np.uint32(code), np.uint32(length - 1)))


@kernel(reads(i4), reads(i4), writes(i4))
def look_up(table: ndarray, codes: ndarray, out: ndarray) -> None:
    """out = table[codes], where −1 is the last. NumPy would widen the codes first, and branch on each."""
    for row in range(len(codes)):
        out[row] = table[within(codes[row], len(table))]


@kernel(reads(i4), i8, reads(i4), writes(i4))
def move(positions: ndarray, first: int, places: ndarray, out: ndarray) -> None:
    """Send the positions from `first` on to their places, without a branch that the processor could not foresee."""
    for entry in range(len(positions)):
        position = positions[entry]
        place = places[within(position - first, len(places))]
        out[entry] = position + (position >= first) * (place - position)


@kernel(reads(i4), writes(flag))
def mark(codes: ndarray, seen: ndarray) -> None:
    """seen[codes] = True, where −1 is the last."""
    for row in range(len(codes)):
        seen[within(codes[row], len(seen))] = True


@kernel(reads(i4, 2), writes(i8), writes(i4))
def pack(slots: ndarray, starts: ndarray, positions: ndarray) -> None:
    """Compress a position per slot and row, negative for none. `positions` has room for all, and one more."""
    (count, stride), entry = slots.shape, 0
    found, out = codes_at(np.int64(slots.ctypes.data)), codes_at(np.int64(positions.ctypes.data))
    for row in range(len(starts) - 1):
        if count > _FOLLOWED_STREAMS:
            for slot in range(row % _LINE, count, _LINE):
                prefetch(slots, slot * stride + row + 4 * _LINE)
        for slot in range(count):
            out[entry] = position = found[slot * stride + row]
            entry += position >= 0
        starts[row + 1] = entry


@kernel(reads(i4, 2), reads(f8, 2), writes(i8), writes(i4), writes(f8))
def pack_weighted(slots: ndarray, weights: ndarray, starts: ndarray, positions: ndarray, values: ndarray) -> None:
    """As `pack`, with a value for each position. Zeros are left out, which makes a row's Hessian cheaper."""
    entry = np.uint64(0)
    for row in range(len(starts) - 1):
        for slot in range(len(slots)):
            positions[entry] = position = slots[slot, row]
            values[entry] = weight = weights[slot, row]
            entry += np.uint64((position >= 0) & (weight != 0))
        starts[row + 1] = entry


@kernel(reads(f8), reads(f8), writes(i4, 2), writes(f8, 2))
def locate_knots(values: ndarray, knots: ndarray, codes: ndarray, weights: ndarray) -> None:
    """The knot on either side of each value, or −1 for NaN, and their weights. There are two knots or more."""
    last = len(knots) - 1
    for start in range(0, len(values), _SEARCHED_ROWS):
        run = values[start : start + _SEARCHED_ROWS]
        lefts = codes[0, start : start + _SEARCHED_ROWS]
        lefts[:] = 0
        # The binary searches of many rows advance together, so that none waits for its own last step.
        span = last
        while span > 1:
            half = span // 2
            for row in range(len(run)):
                lefts[row] += half * (knots[np.uint32(lefts[row] + half)] <= run[row])
            span -= half
    for row in range(len(values)):
        value = min(max(values[row], knots[0]), knots[last])
        left = np.uint32(codes[0, row])
        share = (value - knots[left]) / (knots[np.uint32(left + 1)] - knots[left])
        is_missing = np.isnan(values[row])
        codes[0, row] = -1 if is_missing else left
        codes[1, row] = -1 if is_missing else left + 1
        weights[0, row] = 1 - share
        weights[1, row] = share


@inline
def entries_of(starts: ndarray, row: int) -> Any:
    """Unsigned indices spare Numba its test for negative ones, which costs as much as the arithmetic here."""
    return range(np.uint64(starts[row]), np.uint64(starts[row + 1]))


@inline
def position_at(positions: ndarray, entry: int) -> Any:
    return np.uint64(np.uint32(positions[entry]))


@inline
def _fetch_ahead(by_feature: ndarray, positions: ndarray, entry: Any) -> None:
    if len(by_feature) > _CACHED_FEATURES:
        prefetch(by_feature, positions[min(entry + np.uint64(_ENTRIES_AHEAD), np.uint64(len(positions) - 1))])


@kernel(*TAIL, reads(f8), writes(f8))
def add_score(starts: ndarray, positions: ndarray, values: ndarray, coef: ndarray, out: ndarray) -> None:
    """out += Z coef. Rows are too short for LLVM's gathers to pay, and summing in `out` keeps it from using them."""
    for row in range(len(starts) - 1):
        for entry in entries_of(starts, row):
            _fetch_ahead(coef, positions, entry)
            out[row] += value_at(values, entry) * coef[position_at(positions, entry)]


@kernel(*TAIL, reads(f8, 2), writes(f8), writes(f8, 2))
def add_scores(
    starts: ndarray, positions: ndarray, values: ndarray, coef: ndarray, scratch: ndarray, out: ndarray
) -> None:
    """out += (Z coef)ᵀ. Columns of `coef` past the rows of `out` are padding, and `scratch` has room for one row."""
    outputs = coef.shape[1]
    whole = outputs - outputs % LANES
    for row in range(len(starts) - 1):
        for first in range(0, whole, LANES):
            sums = splat(0.0)
            for entry in entries_of(starts, row):
                slopes = load(coef, positions[entry] * outputs + first)
                sums = multiply_add(splat(value_at(values, entry)), slopes, sums)
            store(scratch, first, sums)
        for output in range(whole, outputs):
            scratch[output] = 0.0
            for entry in entries_of(starts, row):
                scratch[output] += value_at(values, entry) * coef[position_at(positions, entry), output]
        for output in range(min(outputs, len(out))):
            out[output, row] += scratch[output]


@kernel(*TAIL, reads(i4), reads(f8), writes(f8, 2))
def add_class_squares(
    starts: ndarray, positions: ndarray, values: ndarray, labels: ndarray, weights: ndarray, out: ndarray
) -> None:
    for row in range(len(starts) - 1):
        label = position_at(labels, row)
        weight = weights[row]
        for entry in entries_of(starts, row):
            out[position_at(positions, entry), label] += weight * value_at(values, entry) ** 2


@kernel(*TAIL, reads(i4), reads(f8, 2), writes(f8))
def add_row_squares(
    starts: ndarray, positions: ndarray, values: ndarray, labels: ndarray, coef: ndarray, out: ndarray
) -> None:
    """out += each row's squared values, times the column of `coef` that its label names."""
    for row in range(len(starts) - 1):
        label = position_at(labels, row)
        for entry in entries_of(starts, row):
            out[row] += value_at(values, entry) ** 2 * coef[position_at(positions, entry), label]


@kernel(*TAIL, reads(f8), writes(f8))
def add_sum(starts: ndarray, positions: ndarray, values: ndarray, vector: ndarray, out: ndarray) -> None:
    """out += Zᵀ vector."""
    for row in range(len(starts) - 1):
        factor = vector[row]
        for entry in entries_of(starts, row):
            _fetch_ahead(out, positions, entry)
            out[position_at(positions, entry)] += factor * value_at(values, entry)


@kernel(*TAIL, reads(f8, 2), writes(f8, 2))
def add_sums(starts: ndarray, positions: ndarray, values: ndarray, by_row: ndarray, out: ndarray) -> None:
    """out += Zᵀ by_row, where both have the same number of columns."""
    outputs = out.shape[1]
    whole = outputs - outputs % LANES
    for row in range(len(starts) - 1):
        for first in range(0, whole, LANES):
            factors = load(by_row, row * outputs + first)
            for entry in entries_of(starts, row):
                at = positions[entry] * outputs + first
                store(out, at, multiply_add(splat(value_at(values, entry)), factors, load(out, at)))
        for output in range(whole, outputs):
            factor = by_row[row, output]
            for entry in entries_of(starts, row):
                out[position_at(positions, entry), output] += factor * value_at(values, entry)


@kernel(*TAIL, reads(i4), reads(f8), writes(f8, 2))
def add_class_sums(
    starts: ndarray, positions: ndarray, values: ndarray, labels: ndarray, weights: ndarray, out: ndarray
) -> None:
    for row in range(len(starts) - 1):
        label = position_at(labels, row)
        weight = weights[row]
        for entry in entries_of(starts, row):
            out[position_at(positions, entry), label] += weight * value_at(values, entry)


@kernel(*TAIL, COLUMNS, reads(f8), reads(f8), writes(f8), writes(f8, 2))
def add_dense_products(
    starts: ndarray,
    positions: ndarray,
    values: ndarray,
    columns: ndarray,
    centre: ndarray,
    weights: ndarray,
    tile: ndarray,
    out: ndarray,
) -> None:
    """out += the tail's weighted products with (X, 1). Its columns, and those of the tile, fill whole vectors."""
    width = out.shape[1]
    for start in range(0, len(starts) - 1, TILE_ROWS):
        rows = min(TILE_ROWS, len(starts) - 1 - start)
        load_tile(columns, centre, start, rows, tile)
        for row in range(rows):
            tile[STRIDE * len(columns) + row] = 1.0
        for first in range(0, width, LANES):
            for row in range(rows):
                dense = multiply(gather(tile, STRIDE * first + row, STRIDE), splat(weights[start + row]))
                for entry in entries_of(starts, start + row):
                    at = positions[entry] * width + first
                    store(out, at, multiply_add(splat(value_at(values, entry)), dense, load(out, at)))


@kernel(*TAIL, reads(f8), writes(f8, 2))
def add_half_gram(starts: ndarray, positions: ndarray, values: ndarray, weights: ndarray, half: ndarray) -> None:
    """The tail's weighted products with itself, each pair once and each square by half."""
    flat = doubles_at(np.int64(half.ctypes.data))
    width = np.uint64(half.shape[1])
    one = np.uint64(1)
    for row in range(len(starts) - 1):
        first = np.uint64(starts[row])
        for entry in entries_of(starts, row):
            own = position_at(positions, entry)
            line = own * width
            weighted = weights[row] * value_at(values, entry)
            flat[line + own] += 0.5 * weighted * value_at(values, entry)
            earlier = first
            while earlier < entry:
                flat[line + position_at(positions, earlier)] += weighted * value_at(values, earlier)
                earlier += one


@kernel(reads(i8), reads(f8))
def largest_row_total(starts: ndarray, values: ndarray) -> float:
    """The largest sum of absolute values in a row."""
    largest = 0.0
    for row in range(len(starts) - 1):
        total = 0.0
        for entry in entries_of(starts, row):
            total += abs(values[entry])
        largest = max(largest, total)
    return largest


@kernel(*TAIL, reads(i8), reads(i8), writes(i4), writes(f8))
def take_rows(
    starts: ndarray,
    positions: ndarray,
    values: ndarray,
    rows: ndarray,
    new_starts: ndarray,
    new_positions: ndarray,
    new_values: ndarray,
) -> None:
    for index in range(len(rows)):
        place = np.uint64(new_starts[index])
        for entry in entries_of(starts, rows[index]):
            new_positions[place] = positions[entry]
            if len(values):
                new_values[place] = values[entry]
            place += np.uint64(1)
