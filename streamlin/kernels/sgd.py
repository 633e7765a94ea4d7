"""Logistic regression by FTRL-proximal (McMahan et al. 2013), with averaged iterates.

A coefficient is soft(pull, l1) / (stiffness + l2). `pull` sums the negative gradients and the proximal terms,
and the stiffness is AdaGrad's inverse rate. The penalties grow with the weight seen but are never applied to
anything stored, so a step costs the row's non-zeros and L1's zeros are exact.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels import online as o
from streamlin.kernels import simd_math as lanes
from streamlin.kernels.jit import Function, f8, inline, kernel, reads, writes
from streamlin.kernels.online import bounded_weight, count_row, count_value, dot, fetch_ahead, fields_at, is_wild
from streamlin.kernels.simd import LANES, codes_at, doubles_at, load, multiply_add, splat, store
from streamlin.kernels.simd_math import divide, greater, lesser, multiply, subtract

# The head keeps its coefficients, as all share a rate; the table keeps the root of the squared gradients.
PULL, COEF, ROOT = 0, 1, 1
# `rates` has a row for each output: its squared gradients, their root, and the area at which it began.
GRADIENTS, GRADIENTS_ROOT, BORN, RATE_FIELDS = range(4)
_LEAST_REACH = 1e-100


@inline
def _penalty(counters: ndarray, settings: ndarray) -> float:
    return float(max(settings[o.LEAST_PENALTY], settings[o.ALPHA] * counters[o.CLOCK]))


@inline
def _tail_rules(counters: ndarray, settings: ndarray) -> Any:
    """As values, which stay in registers: the compiler must assume that writing to the table changes an array."""
    penalty, rate = _penalty(counters, settings), settings[o.TAIL_RATE]
    l1, l2 = penalty * settings[o.L1], rate * penalty * settings[o.L2]
    return counters[o.AREA], l1, l2, rate, settings[o.TAIL_OFFSET], int(settings[o.SCALED_STOP])


@inline
def _settle(fields: Any, position: int, outputs: int, rules: Any, out: Any, at: int) -> None:
    """Write a feature's coefficients, and add them to its averages for the time since it was last seen."""
    (area, l1, l2, rate, offset, scaled_stop), reach = rules, fields[o.REACH]
    if position < scaled_stop:
        l1, l2 = l1 * reach, l2 * reach * reach
    elapsed, fields[o.SETTLED] = area - fields[o.SETTLED], area
    for output in range(outputs):
        field = o.SHARED + o.PLANES * output
        pull, stiffness = fields[field + PULL], reach * (offset * reach + fields[field + ROOT])
        if l1 > 0:
            pull -= max(-l1, min(pull, l1))
        out[at + output] = coef = rate * pull / (stiffness + l2)
        fields[field + o.AVERAGE] += elapsed * coef


@inline
def _widen(fields: Any, value: float, outputs: int) -> None:
    """Steps are measured against a feature's largest value, so that its units do not matter."""
    reach = max(abs(value), _LEAST_REACH)
    for output in range(outputs):
        fields[o.SHARED + o.PLANES * output + o.AVERAGE] *= fields[o.REACH] / reach
    fields[o.REACH] = reach


@inline
def _residual_and_loss(score: float, label: int) -> Any:
    """Of two classes. The next row waits for this, and a call to libm would spill every register."""
    sign = 2.0 * label - 1.0
    odds = lanes.exp_of_negative(splat(-abs(score)))
    wrong = lanes.first_lane(odds) if sign * score > 0 else 1.0
    loss = lanes.first_lane(lanes.log1p_of_fraction(odds)) + max(-sign * score, 0.0)
    return divide(sign * wrong, 1.0 + lanes.first_lane(odds)), loss


@inline
def _to_residuals(scores: ndarray, outputs: int, label: int) -> float:
    """Replace the scores by the label's indicator less its probability. Returns the log loss."""
    top, own, mass = scores[0], scores[label], 0.0
    for output in range(1, outputs):
        top = max(top, scores[output])
    for output in range(outputs):
        scores[output] = math.exp(scores[output] - top)
        mass += scores[output]
    for output in range(outputs):
        scores[output] = (output == label) - scores[output] / mass
    return float(math.log(mass) + (top - own))


def _learner(binary: bool) -> Function:
    """Two classes get a kernel of their own, in which the loops over outputs are compiled away."""

    def learn(
        order: ndarray, dense: ndarray, starts: ndarray, positions: ndarray, values: ndarray, labels: ndarray,
        weights: ndarray, head: ndarray, table: ndarray, rates: ndarray, counters: ndarray, by_class: ndarray,
        units: ndarray, settings: ndarray, outputs: int, scores: ndarray, coefs: ndarray, offsets: ndarray,
    ) -> None:  # fmt: skip
        """A step for each row in `order`. `coefs` has room for a row's tail. `offsets` may be empty."""
        width, outputs = dense.shape[1], 1 if binary else outputs
        row_coefs = doubles_at(np.int64(coefs.ctypes.data))
        per_column, per_rate = divide(1.0, float(width)), divide(1.0, settings[o.RATE])
        per_tail_rate, valued = divide(1.0, settings[o.TAIL_RATE]), len(values) > 0
        for step in range(len(order)):
            fetch_ahead(step, order, dense, starts, positions, labels, weights, table)
            row = order[step]
            label = labels[row]
            weight = bounded_weight(weights[row], math.inf, label, counters, by_class, settings)
            first, stop = (starts[row], starts[row + 1]) if len(positions) else (0, 0)
            rules, x = _tail_rules(counters, settings), row * width
            score = dot(dense, x, head, COEF * width, width)
            for output in range(1, outputs):
                scores[output] = dot(dense, x, head, (o.PLANES * output + COEF) * width, width)
            row_positions, tail_score = codes_at(np.int64(positions.ctypes.data) + 4 * first), 0.0
            row_values = doubles_at(np.int64(values.ctypes.data) + 8 * first)
            for entry in range(stop - first):
                position, value = row_positions[entry], row_values[entry] if valued else 1.0
                fields = fields_at(table, position)
                if (abs(value) > fields[o.REACH] or fields[o.REACH] == 0) and not is_wild(fields, value, weight):
                    _widen(fields, value, outputs)
                count_value(fields, value, weight)
                _settle(fields, position, outputs, rules, row_coefs, entry * outputs)
                tail_score += value * row_coefs[entry * outputs]
                for output in range(1, outputs):
                    scores[output] += value * row_coefs[entry * outputs + output]
            if binary:
                if len(offsets):
                    score += offsets[row]
                residual, loss = _residual_and_loss(score + tail_score, label)
            else:
                scores[0] = score + tail_score
                loss = _to_residuals(scores, outputs, label)

            size = multiply(dot(dense, x, dense, x, width), per_column)
            counters[o.FAR_ROWS] += size > o.FAR
            count_row(counters, by_class, label, weight, loss)
            # Later iterates are nearer the optimum, so they count for more.
            share = math.sqrt(counters[o.STEPS])
            counters[o.AREA] += share
            penalty = _penalty(counters, settings)
            l1, l2 = penalty * settings[o.L1], splat(penalty * settings[o.L2])
            for output in range(outputs):
                push = whole_push = weight * (residual if binary else scores[output])
                before = rates[output, GRADIENTS_ROOT]
                # The rate allows for this row's largest possible gradient, so it need not wait for the score.
                most = weight * weight * size
                if size > o.FAR:
                    # One wild value must not stall the shared rate for good.
                    most = min(most, max(o.FAR * weight * weight, 0.1 * rates[output, GRADIENTS]))
                    push = math.copysign(min(abs(push), math.sqrt(most / size)), push)
                rates[output, GRADIENTS_ROOT] = root = max(before, math.sqrt(rates[output, GRADIENTS] + most))
                rates[output, GRADIENTS] += push * push * size
                added = multiply(root - before, per_rate)
                stiffness, at = splat(multiply(settings[o.OFFSET] + root, per_rate)), o.PLANES * output * width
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
                for entry in range(stop - first):
                    fields = fields_at(table, row_positions[entry])
                    push, before = whole_push, fields[field + ROOT]
                    if valued:
                        value = row_values[entry]
                        if abs(value) > fields[o.REACH]:  # Only a wild value is still out of reach.
                            value = math.copysign(fields[o.REACH], value)
                            fields[o.REACH] *= 1 + o.WIDENING * abs(whole_push) / weight
                        push *= value
                    fields[field + ROOT] = root = math.sqrt(before * before + push * push)
                    added = multiply(fields[o.REACH] * (root - before), per_tail_rate)
                    fields[field + PULL] += push + added * row_coefs[entry * outputs + output]

    # The names keep them apart in the cache.
    learn.__name__ = "learn_binary" if binary else "learn_softmax"
    return kernel(*o.ROW_ARRAYS, *o.STATE_ARRAYS, writes(f8), writes(f8), reads(f8))(learn)


learn_binary, learn_softmax = _learner(binary=True), _learner(binary=False)


@kernel(*o.SETTLE_ARRAYS)
def settle(table: ndarray, counters: ndarray, settings: ndarray, first: int, out: ndarray) -> None:
    outputs, rules, flat = out.shape[1], _tail_rules(counters, settings), fields_at(out, 0)
    for row in range(len(table)):
        if table[row, o.REACH] > 0:
            _settle(fields_at(table, row), first + row, outputs, rules, flat, row * outputs)
