"""The perceptron, with a running sum of its coefficients for the average.

After each step they shrink by the L2 penalty and by Tsuruoka's cumulative L1. The tail catches up with both
when it is next seen, so a step costs the row's non-zeros.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels import online as o
from streamlin.kernels.jit import f8, inline, kernel, writes
from streamlin.kernels.online import bounded_weight, count_row, count_value, dot, fetch_ahead, fields_at, is_wild
from streamlin.kernels.simd import LANES, doubles_at, load, multiply_add, splat, store
from streamlin.kernels.sparse import value_at

# CUT is the sum of what L1 has added to the coefficient so far.
COEF, CUT = 0, 1
# The steps never shrink, so a long one is slow to undo. A row with a wild weight counts as only this many.
_WILD_ROWS = 10.0


@inline
def _decay_rate(settings: ndarray) -> float:
    """The log of the factor by which a row of weight 1 shrinks the coefficients."""
    return math.log1p(-min(settings[o.RATE] * settings[o.ALPHA] * settings[o.L2], 1 - 1e-16))


@inline
def _due(counters: ndarray, settings: ndarray) -> float:
    """What L1 could have taken from any coefficient so far."""
    return float(settings[o.RATE] * settings[o.ALPHA] * settings[o.L1] * counters[o.CLOCK])


@inline
def _truncate(numbers: Any, coef_at: int, cut_at: int, due: float) -> None:
    coef, cut = numbers[coef_at], numbers[cut_at]
    if coef != 0:
        numbers[coef_at] = max(0.0, coef - (due + cut)) if coef > 0 else min(0.0, coef + (due - cut))
        numbers[cut_at] += numbers[coef_at] - coef


@inline
def _settle(fields: Any, outputs: int, clock: float, rate: float, due: float) -> None:
    """Shrink and sum a feature's coefficients for the time since it was last seen."""
    elapsed, fields[o.SETTLED] = clock - fields[o.SETTLED], clock
    decay, area = 1.0, elapsed
    if rate < 0:
        decay = math.exp(rate * elapsed)
        area = -math.expm1(rate * elapsed) / math.expm1(-rate)
    for output in range(outputs):
        field = o.SHARED + o.PLANES * output
        if due > 0:
            _truncate(fields, field + COEF, field + CUT, due)
        fields[field + o.AVERAGE] += area * fields[field + COEF]
        fields[field + COEF] *= decay


@inline
def _measured(fields: Any, position: int, value: float, weight: float, settings: ndarray) -> float:
    """A numeric column that the first rows could not scale counts in units of its largest value."""
    if abs(value) > fields[o.REACH] and not is_wild(fields, value, weight):
        fields[o.REACH] = abs(value)
    if position >= settings[o.SCALED_STOP]:
        return value
    return float(value / fields[o.REACH])


@inline
def _within_reach(fields: Any, position: int, measured: float, settings: ndarray) -> float:
    """A measured value as a step takes it: a wild one counts as its feature's largest."""
    largest = 1.0 if position < settings[o.SCALED_STOP] else fields[o.REACH]
    if abs(measured) <= largest:
        return measured
    fields[o.REACH] *= 1 + o.WIDENING
    return math.copysign(largest, measured)


@inline
def _best_wrong(scores: ndarray, outputs: int, label: int) -> int:
    best = 1 if label == 0 else 0
    for output in range(best + 1, outputs):
        if output != label and scores[output] > scores[best]:
            best = output
    return best


@kernel(*o.ROW_ARRAYS, *o.STATE_ARRAYS, writes(f8), writes(f8))
def learn(
    order: ndarray, dense: ndarray, starts: ndarray, positions: ndarray, values: ndarray, labels: ndarray,
    weights: ndarray, head: ndarray, table: ndarray, rates: ndarray, counters: ndarray, by_class: ndarray,
    units: ndarray, settings: ndarray, outputs: int, scores: ndarray, measured: ndarray,
) -> None:  # fmt: skip
    """A step for each row in `order`. `measured` has room for a row's tail."""
    width, rate, flat = dense.shape[1], _decay_rate(settings), doubles_at(np.int64(head.ctypes.data))
    # Without standardising, the rule is the textbook's, which takes every value as it is.
    standardized = settings[o.SCALED_STOP] > 0
    for step in range(len(order)):
        fetch_ahead(step, order, dense, starts, positions, labels, weights, table)
        row = order[step]
        label = labels[row]
        weight = bounded_weight(weights[row], _WILD_ROWS, label, counters, by_class, settings)
        first, stop = (starts[row], starts[row + 1]) if len(positions) else (0, 0)
        due, x = _due(counters, settings), row * width
        for output in range(outputs):
            scores[output] = dot(dense, x, head, (o.PLANES * output + COEF) * width, width)
        for entry in range(first, stop):
            fields, value = fields_at(table, positions[entry]), value_at(values, entry)
            _settle(fields, outputs, counters[o.CLOCK], rate, due)
            measured[entry - first] = _measured(fields, positions[entry], value, weight, settings)
            count_value(fields, value, weight)
            value = measured[entry - first]
            for output in range(outputs):
                scores[output] += value * fields[o.SHARED + o.PLANES * output + COEF]

        if outputs == 1:
            own, rival, sign = 0, -1, 2.0 * label - 1.0
            mistaken = sign * scores[0] <= 0
        else:
            own, rival, sign = label, _best_wrong(scores, outputs, label), 1.0
            mistaken = scores[own] <= scores[rival]
        size = dot(dense, x, dense, x, width)
        is_far = size > o.FAR * width
        dense_share = math.sqrt(o.FAR * width / size) if is_far and standardized else 1.0
        for side in range(mistaken * (1 + (rival >= 0))):
            output, push = (rival, -1.0) if side else (own, sign)
            push *= settings[o.RATE] * weight
            at = (o.PLANES * output + COEF) * width
            for j in range(0, width, LANES):
                store(head, at + j, multiply_add(splat(push * dense_share), load(dense, x + j), load(head, at + j)))
            for entry in range(first, stop):
                fields = fields_at(table, positions[entry])
                value = measured[entry - first]
                if standardized:
                    value = _within_reach(fields, positions[entry], value, settings)
                fields[o.SHARED + o.PLANES * output + COEF] += push * value

        counters[o.FAR_ROWS] += is_far
        count_row(counters, by_class, label, weight, 1.0 * mistaken)
        counters[o.AREA] = counters[o.CLOCK]
        for output in range(outputs):
            at = o.PLANES * output * width
            if settings[o.ALPHA] > 0:
                decay, due = math.exp(rate * weight), _due(counters, settings)
                for j in range(1, width):
                    flat[at + COEF * width + j] *= decay
                    if due > 0:
                        _truncate(flat, at + COEF * width + j, at + CUT * width + j, due)
            for j in range(at, at + width, LANES):
                mean = j + o.AVERAGE * width
                store(head, mean, multiply_add(splat(weight), load(head, j + COEF * width), load(head, mean)))


@kernel(*o.SETTLE_ARRAYS)
def settle(table: ndarray, counters: ndarray, settings: ndarray, first: int, out: ndarray) -> None:
    rate, due = _decay_rate(settings), _due(counters, settings)
    for row in range(len(table)):
        fields = fields_at(table, row)
        _settle(fields, out.shape[1], counters[o.CLOCK], rate, due)
        for output in range(out.shape[1]):
            out[row, output] = fields[o.SHARED + o.PLANES * output + COEF]
