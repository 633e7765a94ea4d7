"""The log loss of two classes, row by row."""

import numpy as np
from numpy import ndarray

from streamlin.kernels import simd_math as lanes
from streamlin.kernels.jit import f8, i4, inline, kernel, reads, writes
from streamlin.kernels.simd import LANES, codes_at, doubles_at, multiply_add, splat, store, widen


@inline
def _terms(scores: ndarray, labels: ndarray, weights: ndarray, row: int, out: ndarray, stride: int) -> object:
    one, weight = splat(1.0), widen(doubles_at(np.int64(weights.ctypes.data)), row)
    sign = multiply_add(widen(codes_at(np.int64(labels.ctypes.data)), row), splat(-2.0), one)
    against = lanes.multiply(widen(doubles_at(np.int64(scores.ctypes.data)), row), sign)  # the wrong class's log-odds
    odds = lanes.exp_of_negative(lanes.multiply(lanes.absolute(against), splat(-1.0)))
    larger = lanes.divide(one, lanes.add(one, odds))
    smaller = lanes.multiply(odds, larger)
    wrong = multiply_add(lanes.is_greater(against, splat(0.0)), lanes.subtract(larger, smaller), smaller)
    store(out, row, lanes.multiply(lanes.multiply(larger, smaller), weight))
    store(out, stride + row, lanes.multiply(lanes.multiply(wrong, sign), weight))
    return lanes.multiply(lanes.add(lanes.greater(against, splat(0.0)), lanes.log1p_of_fraction(odds)), weight)


@kernel(reads(f8), reads(i4), reads(f8), writes(f8, 2), writes(f8, 2), writes(i4))
def binary_terms(
    scores: ndarray, labels: ndarray, weights: ndarray, out: ndarray, spare: ndarray, spare_labels: ndarray
) -> float:
    """The weighted loss. Its second and first derivatives by each score go to `out`.

    The last few rows go through `spare` (4 × LANES zeros) and `spare_labels`, so as not to read past an array.
    """
    rows, losses = len(labels), splat(0.0)
    whole = rows - rows % LANES
    for row in range(0, whole, LANES):
        losses = lanes.add(losses, _terms(scores, labels, weights, row, out, rows))
    for row in range(whole, rows):
        spare[2, row - whole], spare[3, row - whole], spare_labels[row - whole] = scores[row], weights[row], labels[row]
    losses = lanes.add(losses, _terms(spare[2], spare_labels, spare[3], 0, spare, LANES))
    for row in range(whole, rows):
        out[0, row], out[1, row] = spare[0, row - whole], spare[1, row - whole]
    return float(lanes.total(losses))


def binary_loss(scores: ndarray, labels: ndarray, weights: ndarray) -> tuple[float, ndarray]:
    """The weighted loss, and a row each for its second and first derivatives by the scores."""
    sides = np.empty((2, len(labels)))
    return binary_terms(scores, labels, weights, sides, np.zeros((4, LANES)), np.zeros(LANES, np.int32)), sides
