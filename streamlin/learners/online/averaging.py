"""The weighted average of online states that went on from one start, each on rows of its own.

It approximates a chain through all those rows, and is no merge.
"""

from copy import deepcopy

import numpy as np

from streamlin.kernels import online as o
from streamlin.learners.online.state import Online

# What was seen adds up over the parts. Everything else describes one chain, and is averaged.
_ADDED_COUNTERS = [o.ROWS, o.WEIGHT, o.LOSS, o.FAR_ROWS, o.REPEATS, o.WITHHELD]
_ADDED_FIELDS = [o.SUM, o.SQUARES]
# A part that never saw a feature has next to no say in it, or each rare feature would be averaged away.
_UNSEEN_SAY = 1e-9


class Blend:
    def __init__(self, start: Online) -> None:
        self._start, self._mean = deepcopy(start), deepcopy(start)
        self._weight, self._says = 0.0, np.zeros(start.layout.width)

    def add(self, part: Online) -> None:
        """The part is used up."""
        before = self._mean.layout
        for state in (self._mean, self._start):
            _extend(state, part)
        # The part's features lie in another order, so they are moved one by one.
        width, layout = self._mean.layout.width, self._mean.layout
        self._says = before.moved(self._says, layout, "f")
        (start, _), (mean, scaling), (chain, own) = self._start.started, self._mean.started, part.started
        weight = chain.counters[o.WEIGHT] - start.counters[o.WEIGHT]
        if weight <= 0:
            return
        chain.move_table(slice(part.layout.width), part.layout.positions_in(layout), width)
        part.layout = layout
        _extend(part, self._mean)
        if chain.classes > 2:
            chain.reorder_classes(np.array([part.met.index(label) for label in self._mean.met]))
        chain.settle(chain.table, 0, part.settings())
        scaling.centre = np.where(np.isnan(scaling.centre), own.centre, scaling.centre)

        self._weight += weight
        added = mean.counters[_ADDED_COUNTERS] + (chain.counters - start.counters)[_ADDED_COUNTERS]
        for ours, theirs in ((mean.head, chain.head), (mean.rates, chain.rates), (mean.counters, chain.counters)):
            ours += weight / self._weight * (theirs - ours)
        mean.counters[_ADDED_COUNTERS] = added
        mean.by_class += chain.by_class - start.by_class

        table, seen = mean.table[:width], chain.table[:, _ADDED_FIELDS] - start.table[:width, _ADDED_FIELDS]
        say = weight * np.where(seen[:, 1] > 0, 1.0, _UNSEEN_SAY)
        self._says += say
        added, reach = table[:, _ADDED_FIELDS] + seen, np.maximum(table[:, o.REACH], chain.table[:, o.REACH])
        chain.table -= table
        chain.table *= (say / self._says)[:, None]
        table += chain.table
        table[:, _ADDED_FIELDS], table[:, o.REACH], table[:, o.SETTLED] = added, reach, mean.counters[o.AREA]

    def result(self) -> Online:
        self._mean.note_loss()
        return self._mean


def _extend(state: Online, other: Online) -> None:
    state.widen(other.layout)
    for label in other.met:
        if label not in state.met:
            state.meet(label)
