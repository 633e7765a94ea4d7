"""The log loss and its derivatives, in one visit to each tile."""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels import simd_math as lanes
from streamlin.kernels.jit import f8, i4, i8, inline, kernel, reads, writes
from streamlin.kernels.simd import LANES, codes_at, doubles_at, load, multiply_add, splat, store
from streamlin.kernels.tiles import (
    COLUMNS,
    STRIDE,
    TILE_ROWS,
    add_cross,
    add_cross_and_weigh,
    add_gram,
    add_tile_scores,
    clear,
    copy_centred,
    load_tile,
    score_tile,
)

# Where a tile of sides keeps the odds of the less likely class.
_ODDS = 2 * STRIDE


@inline
def _terms(score: Any, odds: Any, label: Any, weight: Any) -> Any:
    """The weighted loss, and its second and first derivatives by the score."""
    one = splat(1.0)
    sign = multiply_add(label, splat(-2.0), one)
    against = lanes.multiply(score, sign)  # the wrong class's log-odds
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
        # The odds have a loop of their own, since the processor overlaps the rounds of two short loops better.
        for row in range(0, TILE_ROWS, LANES):
            log_odds = lanes.multiply(lanes.absolute(load(scores, start + row)), splat(-1.0))
            store(side_tile, _ODDS + row, lanes.exp_of_negative(log_odds))
        for row in range(0, TILE_ROWS, LANES):
            label, weight = load(side_tile, row), load(side_tile, STRIDE + row)
            loss, second, first = _terms(load(scores, start + row), load(side_tile, _ODDS + row), label, weight)
            losses = lanes.add(losses, loss)
            store(side_tile, row, second)
            store(side_tile, STRIDE + row, first)
            store(scores, start + row, second)
            store(scores, length + start + row, first)
        if len(gram) and len(totals):
            add_cross_and_weigh(side_tile, tile, totals, cross)
        else:
            add_cross(side_tile, tile, totals, cross)
        add_gram(tile, gram, columns, start + TILE_ROWS)
    return float(lanes.total(losses))


@inline
def _softmax(scores: ndarray, at: int, classes: int, label: Any) -> Any:
    """Replace a vector of rows' scores by their probabilities.

    Return how far the label's score is below the highest, the sum of the odds against that, and the probability of the
    wrong classes. The last is a sum, since 1 − p would lose every digit where p is near 1.
    """
    length, top = scores.shape[1], load(scores, at)
    for k in range(1, classes):
        top = lanes.greater(top, load(scores, k * length + at))
    below = total = wrong = splat(0.0)
    for k in range(classes):
        gap, is_own = lanes.subtract(load(scores, k * length + at), top), lanes.is_equal(label, splat(k))
        odds = lanes.exp_of_negative(gap)
        store(scores, k * length + at, odds)
        below, total = lanes.subtract(below, lanes.multiply(is_own, gap)), lanes.add(total, odds)
        wrong = multiply_add(lanes.subtract(splat(1.0), is_own), odds, wrong)
    inverse = lanes.divide(splat(1.0), total)
    for k in range(classes):
        store(scores, k * length + at, lanes.multiply(load(scores, k * length + at), inverse))
    return below, total, lanes.multiply(wrong, inverse)


@kernel(COLUMNS, reads(f8), reads(f8, 2), reads(i4), reads(f8), i8, *[writes(f8)] * 4, *[writes(f8, 2)] * 3)
def softmax_pass(
    columns: ndarray, centre: ndarray, coef: ndarray, labels: ndarray, weights: ndarray, classes: int, tile: ndarray,
    side_tile: ndarray, row_tile: ndarray, totals: ndarray, cross: ndarray, scores: ndarray, residuals: ndarray,
) -> float:  # fmt: skip
    """The weighted loss of more classes. Its first derivatives by the scores are the sides of `dense.products`.

    `scores` is as `dense.add_scores` has it, and is left holding the probabilities. The sides go to `residuals` too,
    unless that is empty. `row_tile` has three columns. Without `totals` no product is formed.
    """
    losses, logs, length = splat(0.0), 0.0, scores.shape[1]
    for start in range(0, len(labels), TILE_ROWS):
        rows = min(TILE_ROWS, len(labels) - start)
        load_tile(columns, centre, start, rows, tile)
        add_tile_scores(tile, coef, columns, start, scores)
        if rows < TILE_ROWS:
            clear(row_tile)
        copy_centred(codes_at(np.int64(labels.ctypes.data) + 4 * start), 0.0, rows, row_tile, 0)
        copy_centred(doubles_at(np.int64(weights.ctypes.data) + 8 * start), 0.0, rows, row_tile, STRIDE)
        for row in range(0, TILE_ROWS, LANES):
            label, weight = load(row_tile, row), load(row_tile, STRIDE + row)
            below, total, wrong = _softmax(scores, start + row, classes, label)
            losses = multiply_add(below, weight, losses)
            store(row_tile, 2 * STRIDE + row, total)
            for k in range(classes):
                is_own, at = lanes.is_equal(label, splat(k)), k * length + start + row
                others = lanes.multiply(lanes.subtract(splat(1.0), is_own), load(scores, at))
                side = lanes.multiply(lanes.subtract(others, lanes.multiply(is_own, wrong)), weight)
                store(side_tile, k * STRIDE + row, side)
                if len(residuals):
                    store(residuals, at, side)
        for row in range(rows):
            logs += row_tile[STRIDE + row] * math.log(row_tile[2 * STRIDE + row])
        add_cross(side_tile, tile, totals, cross)
    return float(lanes.total(losses) + logs)
