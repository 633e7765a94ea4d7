"""A chain of steps by SGD or the perceptron: the arrays that their kernels update, and how those grow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamlin.blocks.tail import Tail
from streamlin.kernels import online as o
from streamlin.kernels import perceptron, sgd
from streamlin.kernels.tiles import aligned_zeros
from streamlin.storage import check_shape

# Products in one call of a kernel, which Ctrl-C has to wait for.
_CALL_WORK = 1 << 24
_SETTLED_CELLS = 1 << 19


class Rows(NamedTuple):
    """Laid-out rows, and the order in which to learn them."""

    order: np.ndarray
    dense: np.ndarray
    tail: Tail
    labels: np.ndarray
    weights: np.ndarray


def outputs_for(classes: int) -> int:
    return classes if classes > 2 else 1


def table_fields(classes: int) -> int:
    return max(o.SHARED + o.PLANES * outputs_for(classes), o.LINE)


@dataclass(eq=False)
class Chain:
    """See `kernels.online` for the arrays. Classes count in the order in which they were met."""

    is_perceptron: bool
    head: np.ndarray
    table: np.ndarray  # it may have spare rows
    rates: np.ndarray
    counters: np.ndarray
    by_class: np.ndarray

    def __post_init__(self) -> None:
        check_shape(self.by_class, self.classes, 2)
        check_shape(self.head, self.outputs, o.PLANES, self.head.shape[-1])
        check_shape(self.table, len(self.table), table_fields(self.classes))
        check_shape(self.rates, self.outputs, sgd.RATE_FIELDS)
        if self.counters.shape == (o.WITHHELD,):  # Release 1.0.0 stored no such counter.
            self.counters = np.append(self.counters, 0.0)
        check_shape(self.counters, o.COUNTERS)

    @classmethod
    def empty(cls, is_perceptron: bool, width: int, coordinates: int, classes: int) -> Chain:
        outputs, counters = outputs_for(classes), np.zeros(o.COUNTERS)
        counters[o.LAST_LABEL] = -1
        head, table = (aligned_zeros(outputs, o.PLANES, width), aligned_zeros(coordinates, table_fields(classes)))
        return cls(is_perceptron, head, table, np.zeros((outputs, sgd.RATE_FIELDS)), counters, np.zeros((classes, 2)))

    @property
    def classes(self) -> int:
        return len(self.by_class)

    @property
    def outputs(self) -> int:
        return outputs_for(self.classes)

    def tail_planes(self, table: np.ndarray) -> np.ndarray:
        """A view of the table, or of some of its rows, as [coordinate, output, plane]."""
        return table[:, o.SHARED : o.SHARED + o.PLANES * self.outputs].reshape(-1, self.outputs, o.PLANES)

    def learn(self, rows: Rows, steps: range, units: np.ndarray, settings: np.ndarray) -> None:
        longest = int(np.diff(rows.tail.starts).max()) if rows.tail.entries else 0
        scratch = np.empty(self.outputs), np.empty(longest * self.outputs)
        state = (self.head, self.table, self.rates, self.counters, self.by_class, units, settings)
        stride = max(_CALL_WORK // (self.outputs * (len(units) + longest)), 1)
        learn = perceptron.learn if self.is_perceptron else sgd.learn_softmax if self.outputs > 1 else sgd.learn_binary
        for start in steps[::stride]:
            order = rows.order[start : min(start + stride, steps.stop)]
            data = (order, rows.dense, *rows.tail.arrays, rows.labels, rows.weights)
            learn(*data, *state, self.outputs, *scratch)

    def start_intercepts(self, outputs: slice, intercepts: np.ndarray, settings: np.ndarray) -> None:
        """Where SGD begins, for outputs that have taken no step."""
        self.head[outputs, sgd.COEF, 0] = intercepts
        self.head[outputs, sgd.PULL, 0] = intercepts * settings[o.OFFSET] / settings[o.RATE]

    def add_class(self) -> None:
        """Its coefficients are 0. With the third, the one output for two classes becomes one for each."""
        old, grown = (self, Chain.empty(self.is_perceptron, self.head.shape[-1], len(self.table), self.classes + 1))
        grown.counters, grown.by_class[:-1] = old.counters, old.by_class
        grown.table[:, : o.SHARED] = old.table[:, : o.SHARED]
        kept, planes = max(grown.outputs - 1, 1), grown.tail_planes(grown.table)
        grown.head[:kept], grown.rates[:kept], planes[:, :kept] = (old.head, old.rates, old.tail_planes(old.table))
        grown.rates[kept:, sgd.BORN] = 0 if self.is_perceptron else self.counters[o.AREA]
        if grown.classes == 3:
            sides = np.array([[-1.0], [1.0]]) * (1 if self.is_perceptron else 0.5)
            grown.head[:2] *= sides[:, :, None]
            planes[:, :2] *= sides
            if not self.is_perceptron:
                planes[:, :2, sgd.ROOT] = old.tail_planes(old.table)[:, :, sgd.ROOT]
        vars(self).update(vars(grown))

    def reorder_classes(self, order: np.ndarray) -> None:
        """For three or more."""
        self.head, self.rates, self.by_class = self.head[order], self.rates[order], self.by_class[order]
        self.tail_planes(self.table)[:] = self.tail_planes(self.table)[:, order]

    def move_table(self, sources: slice | np.ndarray, places: slice | np.ndarray, coordinates: int) -> None:
        table = aligned_zeros(coordinates, self.table.shape[1])
        table[places] = self.table[sources]
        self.table = table

    def settle(self, table: np.ndarray, first: int, settings: np.ndarray) -> np.ndarray:
        """Bring rows of the table, from position `first` on, up to date. Returns their coefficients."""
        latest = np.zeros((len(table), self.outputs))
        (perceptron if self.is_perceptron else sgd).settle(table, self.counters, settings, first, latest)
        return latest

    def coefficients(self, coordinates: int, settings: np.ndarray, average: bool) -> tuple[np.ndarray, np.ndarray]:
        """Those of a laid-out row and those of the tail, a column an output. The chain is unchanged."""
        area = self.counters[o.AREA] - self.rates[:, sgd.BORN]
        has_l1 = settings[o.L1] > 0 and max(settings[o.ALPHA], settings[o.LEAST_PENALTY]) > 0

        def chosen(latest: np.ndarray, sums: np.ndarray) -> np.ndarray:
            if not average:
                return latest
            mean = np.divide(sums, area, out=latest.copy(), where=area > 0)
            # An average would undo L1's zeros.
            return np.where(latest == 0, 0.0, mean) if has_l1 else mean

        latest, sums = (
            self.head[:, plane].T for plane in ((perceptron if self.is_perceptron else sgd).COEF, o.AVERAGE)
        )
        head = chosen(latest, sums).copy()
        if average:  # the intercept is free, so a 0 there is chance
            np.divide(sums[0], area, out=head[0], where=area > 0)
        tail, stride = np.empty((coordinates, self.outputs)), max(_SETTLED_CELLS // self.table.shape[1], 1)
        for first in range(0, coordinates, stride):
            part = self.table[first : min(first + stride, coordinates)].copy()
            latest = self.settle(part, first, settings)
            tail[first : first + stride] = chosen(latest, self.tail_planes(part)[:, :, o.AVERAGE])
        return head, tail
