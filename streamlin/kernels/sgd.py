"""Logistic regression by FTRL-proximal (McMahan et al. 2013), with averaged iterates.

A coefficient is soft(pull, l1) / (stiffness + l2). `pull` sums the negative gradients and the proximal terms,
and the stiffness is AdaGrad's inverse rate. The penalties grow with the weight seen but are never applied to
anything stored, so a step costs the row's non-zeros and L1's zeros are exact.
"""

import math
from typing import Any

from numpy import ndarray

from streamlin.kernels import online as o
from streamlin.kernels.jit import f8, inline, kernel, writes
from streamlin.kernels.online import count_row, count_value, dot, fetch_ahead, fields_at
from streamlin.kernels.simd import LANES, load, multiply_add, splat, store
from streamlin.kernels.simd_math import divide, greater, lesser, multiply, subtract
from streamlin.kernels.sparse import value_at

# The head keeps its coefficients, as all share a rate; the table keeps the root of the squared gradients.
PULL, COEF, ROOT = 0, 1, 1
# `rates` has a row for each output: its squared gradients, their root, and the area at which it began.
GRADIENTS, GRADIENTS_ROOT, BORN, RATE_FIELDS = range(4)
_LEAST_REACH = 1e-100


@inline
def _penalty(counters: ndarray, settings: ndarray) -> float:
    return float(max(settings[o.LEAST_PENALTY], settings[o.ALPHA] * counters[o.CLOCK]))


@inline
def _tail_coef(fields: Any, field: int, settings: ndarray, l1: float, l2: float) -> float:
    reach, pull = fields[o.REACH], fields[field + PULL]
    stiffness = reach * (settings[o.TAIL_OFFSET] * reach + fields[field + ROOT])
    rate = settings[o.TAIL_RATE]
    return float(rate * (pull - max(-l1, min(pull, l1))) / (stiffness + rate * l2))


@inline
def _settle(
    fields: Any, position: int, outputs: int, area: float, penalty: float, settings: ndarray, out: Any, at: int
) -> None:
    """Write a feature's coefficients, and add them to its averages for the time since it was last seen."""
    unit = fields[o.REACH] if position < settings[o.SCALED_STOP] else 1.0
    l1, l2 = penalty * settings[o.L1] * unit, penalty * settings[o.L2] * unit * unit
    elapsed, fields[o.SETTLED] = area - fields[o.SETTLED], area
    for output in range(outputs):
        field = o.SHARED + o.PLANES * output
        out[at + output] = coef = _tail_coef(fields, field, settings, l1, l2)
        fields[field + o.AVERAGE] += elapsed * coef


@inline
def _widen(fields: Any, value: float, outputs: int) -> None:
    """Steps are measured against a feature's largest value, so that its units do not matter."""
    reach = max(abs(value), _LEAST_REACH)
    for output in range(outputs):
        fields[o.SHARED + o.PLANES * output + o.AVERAGE] *= fields[o.REACH] / reach
    fields[o.REACH] = reach


@inline
def _to_residuals(scores: ndarray, outputs: int, label: int) -> float:
    """Replace the scores by the label's indicator less its probability. Returns the log loss."""
    if outputs == 1:
        sign = 2.0 * label - 1.0
        margin = sign * scores[0]
        odds = math.exp(-abs(margin))
        scores[0] = sign * (odds if margin > 0 else 1.0) / (1.0 + odds)
        return float(math.log(1.0 + odds) + max(-margin, 0.0))
    top, own, mass = scores[0], scores[label], 0.0
    for output in range(1, outputs):
        top = max(top, scores[output])
    for output in range(outputs):
        scores[output] = math.exp(scores[output] - top)
        mass += scores[output]
    for output in range(outputs):
        scores[output] = (output == label) - scores[output] / mass
    return float(math.log(mass) + (top - own))


@kernel(*o.ROW_ARRAYS, *o.STATE_ARRAYS, writes(f8), writes(f8))
def learn(
    order: ndarray, dense: ndarray, starts: ndarray, positions: ndarray, values: ndarray, labels: ndarray,
    weights: ndarray, head: ndarray, table: ndarray, rates: ndarray, counters: ndarray, by_class: ndarray,
    units: ndarray, settings: ndarray, outputs: int, scores: ndarray, coefs: ndarray,
) -> None:  # fmt: skip
    """A step for each row in `order`. `coefs` has room for a row's tail."""
    width = dense.shape[1]
    per_column, per_rate, per_tail_rate = 1.0 / width, 1.0 / settings[o.RATE], 1.0 / settings[o.TAIL_RATE]
    for step in range(len(order)):
        fetch_ahead(step, order, dense, starts, positions, labels, weights, table)
        row = order[step]
        label, weight = labels[row], weights[row]
        first, stop = (starts[row], starts[row + 1]) if len(positions) else (0, 0)
        area, penalty, x = counters[o.AREA], _penalty(counters, settings), row * width
        for output in range(outputs):
            scores[output] = dot(dense, x, head, (o.PLANES * output + COEF) * width, width)
        for entry in range(first, stop):
            fields, value = fields_at(table, positions[entry]), value_at(values, entry)
            if abs(value) > fields[o.REACH] or fields[o.REACH] == 0:
                _widen(fields, value, outputs)
            at = (entry - first) * outputs
            _settle(fields, positions[entry], outputs, area, penalty, settings, coefs, at)
            count_value(fields, value, weight)
            for output in range(outputs):
                scores[output] += value * coefs[at + output]

        size = dot(dense, x, dense, x, width) * per_column
        counters[o.FAR_ROWS] += size > o.FAR
        count_row(counters, by_class, label, weight, _to_residuals(scores, outputs, label))
        # Later iterates are nearer the optimum, so they count for more.
        share = math.sqrt(counters[o.STEPS])
        counters[o.AREA] += share
        penalty = _penalty(counters, settings)
        l1, l2 = penalty * settings[o.L1], splat(penalty * settings[o.L2])
        for output in range(outputs):
            push, before = weight * scores[output], rates[output, GRADIENTS_ROOT]
            # The rate allows for this row's largest possible gradient, so it need not wait for the score.
            most = weight * weight * size
            if size > o.FAR:
                # One wild value must not stall the shared rate for good.
                most = min(most, max(o.FAR * weight * weight, 0.1 * rates[output, GRADIENTS]))
                push = math.copysign(min(abs(push), math.sqrt(most / size)), push)
            rates[output, GRADIENTS_ROOT] = root = max(before, math.sqrt(rates[output, GRADIENTS] + most))
            rates[output, GRADIENTS] += push * push * size
            added = (root - before) * per_rate
            stiffness, at = splat((settings[o.OFFSET] + root) * per_rate), o.PLANES * output * width
            for j in range(0, width, LANES):
                pull, coef = load(head, at + PULL * width + j), load(head, at + COEF * width + j)
                pull = multiply_add(splat(push), load(dense, x + j), multiply_add(splat(added), coef, pull))
                store(head, at + PULL * width + j, pull)
                unit = load(units, j)
                if l1 > 0:
                    within = greater(lesser(pull, multiply(splat(l1), unit)), multiply(splat(-l1), unit))
                    pull = subtract(pull, within)
                coef = multiply(pull, divide(splat(1.0), multiply_add(l2, multiply(unit, unit), stiffness)))
                store(head, at + COEF * width + j, coef)
                mean = at + o.AVERAGE * width + j
                store(head, mean, multiply_add(splat(share), coef, load(head, mean)))
            field = o.SHARED + o.PLANES * output
            for entry in range(first, stop):
                fields = fields_at(table, positions[entry])
                push, before = weight * scores[output] * value_at(values, entry), fields[field + ROOT]
                fields[field + ROOT] = root = math.sqrt(before * before + push * push)
                added = fields[o.REACH] * (root - before) * per_tail_rate
                fields[field + PULL] += push + added * coefs[(entry - first) * outputs + output]


@kernel(*o.SETTLE_ARRAYS)
def settle(table: ndarray, counters: ndarray, settings: ndarray, first: int, out: ndarray) -> None:
    outputs, penalty, flat = out.shape[1], _penalty(counters, settings), fields_at(out, 0)
    for row in range(len(table)):
        if table[row, o.REACH] > 0:
            _settle(
                fields_at(table, row), first + row, outputs, counters[o.AREA], penalty, settings, flat, row * outputs
            )
