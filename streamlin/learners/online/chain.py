"""A chain of steps by SGD or the perceptron: the arrays that their kernels update, and how those grow."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamlin.blocks.tail import Tail
from streamlin.kernels import online, perceptron, sgd
from streamlin.kernels.tiles import LINE, aligned_zeros
from streamlin.storage import check_shape

# One call of a kernel makes about this many multiplications, since Ctrl-C has to wait for it to return.
_CALL_WORK = 1 << 24
_SETTLED_CELLS = 1 << 19


class ScaledRows(NamedTuple):
    """Rows as the kernels take them, and the order in which to learn them."""

    order: np.ndarray
    dense: np.ndarray
    tail: Tail
    labels: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray = np.zeros(0)  # towards the chain's second class; empty where the rows have none


def outputs_for(classes: int) -> int:
    return classes if classes > 2 else 1


def table_fields(classes: int) -> int:
    return max(online.SHARED + online.PLANES * outputs_for(classes), LINE)


@dataclass(eq=False)
class Chain:
    """The arrays are described in `kernels.online`. Classes are numbered in the order in which they were met."""

    is_perceptron: bool
    head: np.ndarray
    table: np.ndarray  # it may have spare rows
    rates: np.ndarray
    counters: np.ndarray
    by_class: np.ndarray

    def __post_init__(self) -> None:
        check_shape(self.by_class, self.classes, 2)
        check_shape(self.head, self.outputs, online.PLANES, self.head.shape[-1])
        check_shape(self.table, len(self.table), table_fields(self.classes))
        check_shape(self.rates, self.outputs, sgd.RATE_FIELDS)
        if self.counters.shape == (online.WITHHELD,):  # Release 1.0.0 stored no such counter.
            self.counters = np.append(self.counters, 0.0)
        check_shape(self.counters, online.COUNTERS)

    @classmethod
    def empty(cls, is_perceptron: bool, width: int, coordinates: int, classes: int) -> Chain:
        outputs = outputs_for(classes)
        counters = np.zeros(online.COUNTERS)
        counters[online.LAST_LABEL] = -1
        head = aligned_zeros(outputs, online.PLANES, width)
        table = aligned_zeros(coordinates, table_fields(classes))
        return cls(is_perceptron, head, table, np.zeros((outputs, sgd.RATE_FIELDS)), counters, np.zeros((classes, 2)))

    @property
    def classes(self) -> int:
        return len(self.by_class)

    @property
    def outputs(self) -> int:
        return outputs_for(self.classes)

    def tail_planes(self, table: np.ndarray) -> np.ndarray:
        """A view of the table, or of some of its rows, as [coordinate, output, plane]."""
        return table[:, online.SHARED : online.SHARED + online.PLANES * self.outputs].reshape(
            -1, self.outputs, online.PLANES
        )

    def learn(self, rows: ScaledRows, steps: range, units: np.ndarray, settings: np.ndarray) -> None:
        longest = int(np.diff(rows.tail.starts).max()) if rows.tail.entries else 0
        scratch = np.empty(self.outputs), np.empty(longest * self.outputs)
        state = (self.head, self.table, self.rates, self.counters, self.by_class, units, settings)
        stride = max(_CALL_WORK // (self.outputs * (len(units) + longest)), 1)
        learn = perceptron.learn if self.is_perceptron else sgd.learn_softmax if self.outputs > 1 else sgd.learn_binary
        for start in steps[::stride]:
            order = rows.order[start : min(start + stride, steps.stop)]
            data = (order, rows.dense, *rows.tail.arrays, rows.labels, rows.weights)
            learn(*data, *state, self.outputs, *scratch, *(() if self.is_perceptron else (rows.offsets,)))

    def start_intercepts(self, outputs: slice, intercepts: np.ndarray, settings: np.ndarray) -> None:
        """Set SGD's starting intercepts for outputs that have taken no step."""
        self.head[outputs, sgd.COEF, 0] = intercepts
        self.head[outputs, sgd.PULL, 0] = intercepts * settings[online.OFFSET] / settings[online.RATE]

    def add_class(self) -> None:
        """Add a class with coefficients of 0. With the third, the one output for two classes becomes one for each."""
        grown = Chain.empty(self.is_perceptron, self.head.shape[-1], len(self.table), self.classes + 1)
        grown.counters = self.counters
        grown.by_class[:-1] = self.by_class
        grown.table[:, : online.SHARED] = self.table[:, : online.SHARED]
        kept = max(grown.outputs - 1, 1)
        planes = grown.tail_planes(grown.table)
        grown.head[:kept] = self.head
        grown.rates[:kept] = self.rates
        planes[:, :kept] = self.tail_planes(self.table)
        grown.rates[kept:, sgd.BORN] = 0 if self.is_perceptron else self.counters[online.AREA]
        if grown.classes == 3:
            signs = np.array([[-1.0], [1.0]]) * (1 if self.is_perceptron else 0.5)
            grown.head[:2] *= signs[:, :, None]
            planes[:, :2] *= signs
            if not self.is_perceptron:
                planes[:, :2, sgd.ROOT] = self.tail_planes(self.table)[:, :, sgd.ROOT]
        vars(self).update(vars(grown))

    def reorder_classes(self, order: np.ndarray) -> None:
        """Permute the outputs. It needs three or more classes, since two share one output."""
        self.head, self.rates, self.by_class = self.head[order], self.rates[order], self.by_class[order]
        self.tail_planes(self.table)[:] = self.tail_planes(self.table)[:, order]

    def move_table(self, sources: slice | np.ndarray, places: slice | np.ndarray, coordinates: int) -> None:
        table = aligned_zeros(coordinates, self.table.shape[1])
        table[places] = self.table[sources]
        self.table = table

    def settle(self, table: np.ndarray, first: int, settings: np.ndarray) -> np.ndarray:
        """Apply the deferred updates to the table's rows from position `first` on, and return their coefficients."""
        latest = np.zeros((len(table), self.outputs))
        (perceptron if self.is_perceptron else sgd).settle(table, self.counters, settings, first, latest)
        return latest

    def seen(self) -> np.ndarray:
        """Return the positions of the features that some row has had."""
        return np.flatnonzero(self.table[:, online.REACH])

    def settled_parts(
        self, settings: np.ndarray, positions: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield some of those features at a time: their positions, settled copies of their rows, and coefficients."""
        positions = self.seen() if positions is None else positions
        stride, stop = max(_SETTLED_CELLS // self.table.shape[1], 1), int(settings[online.SCALED_STOP])
        # The numeric columns come first, and are settled by a rule of their own.
        scaled = int(np.count_nonzero(positions < stop))
        for first, span in ((0, positions[:scaled]), (stop, positions[scaled:])):
            for start in range(0, len(span), stride):
                table = self.table[part := span[start : start + stride]]
                yield part, table, self.settle(table, first, settings)

    def coefficients(self, coordinates: int, settings: np.ndarray, average: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients of the scaled dense columns and of the tail, with a column for each output."""
        area = self.counters[online.AREA] - self.rates[:, sgd.BORN]
        has_l1 = settings[online.L1] > 0 and max(settings[online.ALPHA], settings[online.LEAST_PENALTY]) > 0

        def chosen(latest: np.ndarray, sums: np.ndarray) -> np.ndarray:
            if not average:
                return latest
            mean = np.divide(sums, area, out=latest.copy(), where=area > 0)
            # An average would undo L1's zeros.
            return np.where(latest == 0, 0.0, mean) if has_l1 else mean

        latest = self.head[:, (perceptron if self.is_perceptron else sgd).COEF].T
        sums = self.head[:, online.AVERAGE].T
        head = chosen(latest, sums).copy()
        if average:  # The intercept is not penalised, so L1 cannot have made it 0.
            np.divide(sums[0], area, out=head[0], where=area > 0)
        tail = np.empty((coordinates, self.outputs))
        stride = max(_SETTLED_CELLS // self.table.shape[1], 1)
        for first in range(0, coordinates, stride):
            part = self.table[first : min(first + stride, coordinates)].copy()
            latest = self.settle(part, first, settings)
            tail[first : first + stride] = chosen(latest, self.tail_planes(part)[:, :, online.AVERAGE])
        return head, tail
