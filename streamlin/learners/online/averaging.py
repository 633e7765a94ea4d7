"""The weighted average of online states that continued from one start, each on rows of its own.

It only approximates one chain through all those rows, so it is not the exact `merge` that other states have.
"""

from copy import deepcopy

import numpy as np

from streamlin.kernels import online
from streamlin.learners.online.state import Online

# What was seen adds up over the parts. Everything else describes one chain, and is averaged.
_ADDED_COUNTERS = [online.ROWS, online.WEIGHT, online.LOSS, online.FAR_ROWS, online.REPEATS, online.WITHHELD]
_ADDED_FIELDS = [online.SUM, online.SQUARES]
# A part that never saw a feature has almost no weight in its average, or each rare feature would be averaged away.
_UNSEEN_WEIGHT = 1e-9


class StateAverage:
    def __init__(self, start: Online) -> None:
        self._start, self._mean = deepcopy(start), deepcopy(start)
        self._weight = 0.0
        self._feature_weights = np.zeros(start.layout.width)

    def add(self, part: Online) -> None:
        """Add a state to the average. The state is overwritten, and must not be used again."""
        before = self._mean.layout
        for state in (self._mean, self._start):
            _extend(state, part)
        # The part's features lie in another order, so they are moved one by one.
        width = self._mean.layout.width
        layout = self._mean.layout
        self._feature_weights = before.moved(self._feature_weights, layout, "f")
        (start, _), (mean, scaling), (chain, own) = self._start.started, self._mean.started, part.started
        weight = chain.counters[online.WEIGHT] - start.counters[online.WEIGHT]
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

        table = mean.table[:width]
        seen = chain.table[:, _ADDED_FIELDS] - start.table[:width, _ADDED_FIELDS]
        feature_weight = weight * np.where(seen[:, 1] > 0, 1.0, _UNSEEN_WEIGHT)
        self._feature_weights += feature_weight
        added = table[:, _ADDED_FIELDS] + seen
        reach = np.maximum(table[:, online.REACH], chain.table[:, online.REACH])
        chain.table -= table
        chain.table *= (feature_weight / self._feature_weights)[:, None]
        table += chain.table
        table[:, _ADDED_FIELDS] = added
        table[:, online.REACH] = reach
        table[:, online.SETTLED] = mean.counters[online.AREA]

    def result(self) -> Online:
        self._mean.note_loss()
        return self._mean


def _extend(state: Online, other: Online) -> None:
    state.widen(other.layout)
    for label in other.met:
        if label not in state.met:
            state.meet(label)
