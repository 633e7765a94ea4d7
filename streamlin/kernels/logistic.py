"""The log loss of two classes and its derivatives, in one visit to each tile."""

from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels import simd_math as lanes
from streamlin.kernels.jit import f8, i4, inline, kernel, reads, writes
from streamlin.kernels.simd import LANES, codes_at, doubles_at, load, multiply_add, splat, store
from streamlin.kernels.tiles import (
    COLUMNS,
    STRIDE,
    TILE_ROWS,
    add_cross,
    add_gram,
    clear,
    copy_centred,
    load_tile,
    score_tile,
    weigh,
)


@inline
def _terms(score: Any, label: Any, weight: Any) -> Any:
    """The weighted loss, and its second and first derivatives by the score."""
    one = splat(1.0)
    sign = multiply_add(label, splat(-2.0), one)
    against = lanes.multiply(score, sign)  # the wrong class's log-odds
    odds = lanes.exp_of_negative(lanes.multiply(lanes.absolute(against), splat(-1.0)))
    larger = lanes.divide(one, lanes.add(one, odds))
    smaller = lanes.multiply(odds, larger)
    wrong = multiply_add(lanes.is_greater(against, splat(0.0)), lanes.subtract(larger, smaller), smaller)
    loss = lanes.add(lanes.greater(against, splat(0.0)), lanes.log1p_of_fraction(odds))
    return (
        lanes.multiply(loss, weight),
        lanes.multiply(lanes.multiply(larger, smaller), weight),
        lanes.multiply(lanes.multiply(wrong, sign), weight),
    )


@kernel(COLUMNS, reads(f8), reads(f8, 2), reads(i4), reads(f8), *[writes(f8)] * 3, *[writes(f8, 2)] * 3)
def binary_pass(
    columns: ndarray, centre: ndarray, coef: ndarray, labels: ndarray, weights: ndarray, tile: ndarray,
    side_tile: ndarray, totals: ndarray, cross: ndarray, gram: ndarray, scores: ndarray,
) -> float:  # fmt: skip
    """The weighted loss. Its second and first derivatives by the scores are the sides of `dense.products`.

    `scores` has a row for each side, padded to whole tiles. Its first comes with what the dense columns do not
    give, and both are left holding the sides. Without `totals` no product is formed.
    """
    losses, length = splat(0.0), scores.shape[1]
    for start in range(0, len(labels), TILE_ROWS):
        rows = min(TILE_ROWS, len(labels) - start)
        load_tile(columns, centre, start, rows, tile)
        score_tile(tile, coef, scores, start)
        if rows < TILE_ROWS:
            clear(side_tile)
        copy_centred(codes_at(np.int64(labels.ctypes.data) + 4 * start), 0.0, rows, side_tile, 0)
        copy_centred(doubles_at(np.int64(weights.ctypes.data) + 8 * start), 0.0, rows, side_tile, STRIDE)
        for row in range(0, TILE_ROWS, LANES):
            loss, second, first = _terms(load(scores, start + row), load(side_tile, row), load(side_tile, STRIDE + row))
            losses = lanes.add(losses, loss)
            store(side_tile, row, second)
            store(side_tile, STRIDE + row, first)
            store(scores, start + row, second)
            store(scores, length + start + row, first)
        add_cross(side_tile, tile, totals, cross)
        if len(gram):
            weigh(tile, len(columns), side_tile)
        add_gram(tile, gram, columns, start + TILE_ROWS)
    return float(lanes.total(losses))
