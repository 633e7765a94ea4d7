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
from streamlin.kernels.online import count_row, count_value, dot, fetch_ahead, fields_at
from streamlin.kernels.simd import LANES, doubles_at, load, multiply_add, splat, store
from streamlin.kernels.sparse import value_at

# CUT is the sum of what L1 has added to the coefficient so far.
COEF, CUT = 0, 1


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
def _measured(fields: Any, position: int, value: float, settings: ndarray) -> float:
    """A numeric column that the first rows could not scale counts in units of its largest value."""
    if position >= settings[o.SCALED_STOP]:
        return value
    fields[o.REACH] = max(fields[o.REACH], abs(value))
    return float(value / fields[o.REACH])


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
    for step in range(len(order)):
        fetch_ahead(step, order, dense, starts, positions, labels, weights, table)
        row = order[step]
        label, weight = labels[row], weights[row]
        first, stop = (starts[row], starts[row + 1]) if len(positions) else (0, 0)
        due, x = _due(counters, settings), row * width
        for output in range(outputs):
            scores[output] = dot(dense, x, head, (o.PLANES * output + COEF) * width, width)
        for entry in range(first, stop):
            fields, value = fields_at(table, positions[entry]), value_at(values, entry)
            _settle(fields, outputs, counters[o.CLOCK], rate, due)
            count_value(fields, value, weight)
            measured[entry - first] = value = _measured(fields, positions[entry], value, settings)
            for output in range(outputs):
                scores[output] += value * fields[o.SHARED + o.PLANES * output + COEF]

        if outputs == 1:
            own, rival, sign = 0, -1, 2.0 * label - 1.0
            mistaken = sign * scores[0] <= 0
        else:
            own, rival, sign = label, _best_wrong(scores, outputs, label), 1.0
            mistaken = scores[own] <= scores[rival]
        for side in range(mistaken * (1 + (rival >= 0))):
            output, push = (rival, -1.0) if side else (own, sign)
            push *= settings[o.RATE] * weight
            at = (o.PLANES * output + COEF) * width
            for j in range(0, width, LANES):
                store(head, at + j, multiply_add(splat(push), load(dense, x + j), load(head, at + j)))
            for entry in range(first, stop):
                fields = fields_at(table, positions[entry])
                fields[o.SHARED + o.PLANES * output + COEF] += push * measured[entry - first]

        counters[o.FAR_ROWS] += dot(dense, x, dense, x, width) > o.FAR * width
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
