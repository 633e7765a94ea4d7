"""Products with the sparse tail: compressed rows, in which an empty `values` stands for ones."""

import numpy as np
from numpy import ndarray

from streamlin.kernels.jit import f8, flag, i4, i8, inline, kernel, reads, writes
from streamlin.kernels.simd import codes_at, prefetch

TAIL = (reads(i8), reads(i4), reads(f8))
_LINE = 16  # codes in a cache line


@inline
def value_at(values: ndarray, entry: int) -> float:
    return float(values[entry]) if len(values) else 1.0


@inline
def _within(code: int, length: int) -> int:
    return int(min(np.uint32(code), np.uint32(length - 1)))


@kernel(reads(i4), reads(i4), writes(i4))
def look_up(table: ndarray, codes: ndarray, out: ndarray) -> None:
    """out = table[codes], where −1 is the last. NumPy would widen the codes first, and branch on each."""
    for row in range(len(codes)):
        out[row] = table[_within(codes[row], len(table))]


@kernel(reads(i4), writes(flag))
def mark(codes: ndarray, seen: ndarray) -> None:
    """seen[codes] = True, where −1 is the last."""
    for row in range(len(codes)):
        seen[_within(codes[row], len(seen))] = True


@kernel(reads(i4, 2), writes(i8), writes(i4))
def pack(slots: ndarray, starts: ndarray, positions: ndarray) -> None:
    """Compress a position per slot and row, negative for none. `positions` has room for all, and one more."""
    (count, stride), entry = slots.shape, 0
    found, out = codes_at(np.int64(slots.ctypes.data)), codes_at(np.int64(positions.ctypes.data))
    for row in range(len(starts) - 1):
        for slot in range(row % _LINE, count, _LINE):
            prefetch(slots, slot * stride + row + 4 * _LINE)
        for slot in range(count):
            out[entry] = position = found[slot * stride + row]
            entry += position >= 0
        starts[row + 1] = entry


@kernel(reads(i4, 2), reads(f8, 2), writes(i8), writes(i4), writes(f8))
def pack_weighted(slots: ndarray, weights: ndarray, starts: ndarray, positions: ndarray, values: ndarray) -> None:
    """As `pack`, with a value for each position. Zeros are left out, which makes a row's Hessian cheaper."""
    entry = 0
    for row in range(len(starts) - 1):
        for slot in range(len(slots)):
            positions[entry] = slots[slot, row]
            values[entry] = weights[slot, row]
            entry += (slots[slot, row] >= 0) & (weights[slot, row] != 0)
        starts[row + 1] = entry


@kernel(reads(f8), reads(f8), writes(i4, 2), writes(f8, 2))
def locate_knots(values: ndarray, knots: ndarray, codes: ndarray, weights: ndarray) -> None:
    """The knot on either side of each value, or −1 for NaN, and their weights. There are two knots or more."""
    last = len(knots) - 1
    for row in range(len(values)):
        value = min(max(values[row], knots[0]), knots[last])
        left, span = 0, last
        while span > 1:
            half = span // 2
            left += half * (knots[left + half] <= value)
            span -= half
        share = (value - knots[left]) / (knots[left + 1] - knots[left])
        is_missing = np.isnan(values[row])
        codes[0, row] = -1 if is_missing else left
        codes[1, row] = -1 if is_missing else left + 1
        weights[0, row] = 1 - share
        weights[1, row] = share


@kernel(*TAIL, reads(f8, 2), writes(f8, 2))
def add_scores(starts: ndarray, positions: ndarray, values: ndarray, coef: ndarray, out: ndarray) -> None:
    for row in range(len(starts) - 1):
        for output in range(coef.shape[1]):
            total = 0.0
            for entry in range(starts[row], starts[row + 1]):
                total += value_at(values, entry) * coef[positions[entry], output]
            out[output, row] += total


@kernel(*TAIL, reads(f8, 2), writes(f8, 2))
def add_sums(starts: ndarray, positions: ndarray, values: ndarray, sides: ndarray, out: ndarray) -> None:
    for row in range(len(starts) - 1):
        for side in range(len(sides)):
            factor = sides[side, row]
            for entry in range(starts[row], starts[row + 1]):
                out[positions[entry], side] += factor * value_at(values, entry)


@kernel(*TAIL, reads(i4), reads(f8), writes(f8, 2))
def add_class_sums(
    starts: ndarray, positions: ndarray, values: ndarray, labels: ndarray, weights: ndarray, out: ndarray
) -> None:
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            out[positions[entry], labels[row]] += weights[row] * value_at(values, entry)


@kernel(*TAIL, reads(f8, 2), reads(f8), writes(f8), writes(f8, 2))
def add_half_gram(
    starts: ndarray,
    positions: ndarray,
    values: ndarray,
    dense: ndarray,
    weights: ndarray,
    scratch: ndarray,
    half: ndarray,
) -> None:
    """The tail's products with the constant, the dense columns and itself, each pair once (a square by half)."""
    scratch[0] = 1.0
    for row in range(len(starts) - 1):
        for column in range(len(dense)):
            scratch[1 + column] = dense[column, row]
        for entry in range(starts[row], starts[row + 1]):
            position, value = positions[entry], value_at(values, entry)
            weighted = weights[row] * value
            for column in range(len(scratch)):
                half[position, column] += weighted * scratch[column]
            for earlier in range(starts[row], entry):
                half[position, positions[earlier]] += weighted * value_at(values, earlier)
            half[position, position] += 0.5 * weighted * value
