"""The Gram matrices of all pairs of classes at once. `sums` is by feature, feature and pair, in whole vectors."""

from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels.jit import f8, i4, inline, kernel, reads, writes
from streamlin.kernels.simd import LANES, load, multiply_add, splat, store
from streamlin.kernels.simd_math import multiply
from streamlin.kernels.sparse import TAIL, entries_of, position_at, value_at


@inline
def _list_dense(dense: ndarray, row: int, centre: ndarray, origin: ndarray, places: ndarray, found: ndarray) -> Any:
    """List the constant and the row's values that differ from the origin, and return their count."""
    places[0], found[0], count = 0, 1.0, np.uint64(1)
    for column in range(len(dense)):
        value = dense[column, row]
        places[count] = 1 + column
        found[count] = value = (value if value == value else centre[column]) - origin[column]
        count += np.uint64(value != 0)
    return count


@inline
def _weigh_pairs(shares: ndarray, row: int, weight: float, out: ndarray) -> None:
    pair = 0
    for first in range(len(shares)):
        for second in range(first + 1, len(shares)):
            out[pair] = shares[first, row] * shares[second, row] * weight
            pair += 1


@inline
def _add_products(places: ndarray, found: ndarray, count: Any, by_pair: ndarray, sums: ndarray) -> None:
    _, width, pairs = sums.shape
    for first in range(0, pairs, LANES):
        weights = load(by_pair, first)
        for entry in range(count):
            line, weighted = places[entry] * width * pairs + first, multiply(weights, splat(found[entry]))
            for earlier in range(entry):
                at = line + places[earlier] * pairs
                store(sums, at, multiply_add(splat(found[earlier]), weighted, load(sums, at)))
            at = line + places[entry] * pairs
            store(sums, at, multiply_add(splat(0.5 * found[entry]), weighted, load(sums, at)))


@kernel(
    reads(f8, 2), reads(f8), reads(f8), *TAIL, reads(f8, 2), reads(f8), writes(i4), *[writes(f8)] * 2, writes(f8, 3)
)
def add_pair_products(
    dense: ndarray, centre: ndarray, origin: ndarray, starts: ndarray, positions: ndarray, values: ndarray,
    shares: ndarray, weights: ndarray, places: ndarray, found: ndarray, by_pair: ndarray, sums: ndarray,
) -> None:  # fmt: skip
    """Add half Gram matrices of (1, dense − origin, tail), in which a missing value is the centre.

    `places` and `found` have room for a row's entries, and `by_pair` for its weights, padded with zeros.
    """
    for row in range(len(weights)):
        count = _list_dense(dense, row, centre, origin, places, found)
        for entry in entries_of(starts, row):
            places[count], found[count] = position_at(positions, entry), value_at(values, entry)
            count += np.uint64(1)
        _weigh_pairs(shares, row, weights[row], by_pair)
        _add_products(places, found, count, by_pair, sums)


@kernel(reads(f8, 3), reads(f8), writes(f8, 3))
def add_shifted(sums: ndarray, shift: ndarray, half_grams: ndarray) -> None:
    """Add the sums to each pair's own matrix, as if every feature had been less by its `shift`."""
    for i in range(len(shift)):
        for j in range(len(shift)):
            for pair in range(len(half_grams)):
                of_constant = sums[0, j, pair] - shift[j] * sums[0, 0, pair]
                half_grams[pair, i, j] += sums[i, j, pair] - shift[j] * sums[i, 0, pair] - shift[i] * of_constant
