"""Each feature's mean, variance and range, and its sum in each class: the moments without their p² part."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from streamlin.design.layout import Layout
from streamlin.states.moments import Moments, pooled_mean
from streamlin.storage import check_shape

if TYPE_CHECKING:
    from streamlin.blocks.block import Block


@dataclass(eq=False)
class Summary:
    """Weighted sums over the rows of Z = (1, dense − centre, tail). The centre follows the mean."""

    layout: Layout
    centre: np.ndarray
    present: np.ndarray  # for each dense column, the weight of the rows that have a value
    drift: np.ndarray  # the sum of each dense column, which only rounding keeps from 0
    reach: np.ndarray  # no dense value lies further than this from its centre
    squares: np.ndarray  # the diagonal of ZᵀZ
    class_sums: np.ndarray  # its dense rows stay 0 unless `dense_by_class`
    dense_by_class: bool = False
    tail_reach: float = 0.0  # a row's tail values add up to no more than this
    rows: int = 0
    moments: Moments | None = None  # gathered too, until the layout outgrows their limit
    lightest: float | None = None  # the least weight of a row

    def __post_init__(self) -> None:
        for array in (self.centre, self.present, self.drift, self.reach):
            check_shape(array, self.layout.dense)
        check_shape(self.squares, self.layout.width)
        check_shape(self.class_sums, self.layout.width, len(self.layout.classes))

    @classmethod
    def empty(cls, layout: Layout, dense_by_class: bool = False, moments_limit: int = 0) -> Summary:
        centre, present, drift, reach = np.zeros((4, layout.dense))
        squares, class_sums = np.zeros(layout.width), np.zeros((layout.width, len(layout.classes)))
        moments = Moments.empty(layout, moments_limit) if layout.width <= moments_limit else None
        return cls(layout, centre, present, drift, reach, squares, class_sums, dense_by_class, moments=moments)

    @property
    def weight(self) -> float:
        return float(self.squares[0])

    @property
    def sums(self) -> np.ndarray:
        sums = self.class_sums.sum(axis=1)
        sums[0], sums[1 : 1 + self.layout.dense] = self.weight, self.drift
        return sums

    def update(self, block: Block) -> None:
        layout = self.layout.union(block.layout)
        block = block.within(layout)
        if layout is not self.layout:
            vars(self).update(vars(self.about(self.centre, layout)))
        present, means = block.observed()
        self._recentre(pooled_mean(self.centre, self.present, means, present))
        drift, squares, furthest = block.spread(self.centre)
        self.squares[0] += block.weight
        self.squares[1 : 1 + layout.dense] += squares
        block.add_tail_squares(self.squares)
        block.add_class_sums(self.centre if self.dense_by_class else None, self.class_sums)
        self._add_counts(present, drift, furthest, block.tail.reach(), len(block))
        if len(block):
            self._note_weight(float(block.weights.min()) if block.weighted else 1.0)
        if self.moments is not None:
            self.moments.update(block)

    def continues(self, start: Summary) -> bool:
        has_enough = self.moments is not None or start.moments is None or self.layout.width > start.moments.side_limit
        return self.layout.terms == start.layout.terms and self.dense_by_class == start.dense_by_class and has_enough

    def merge(self, other: Summary) -> Summary:
        layout = self.layout.union(other.layout)
        centre = pooled_mean(self.centre, self.present, other.centre, other.present)
        merged, added = self.about(centre, layout), other.about(centre, layout)
        merged.squares += added.squares
        merged.class_sums += added.class_sums
        merged._add_counts(added.present, added.drift, added.reach, added.tail_reach, added.rows)
        if added.lightest is not None:
            merged._note_weight(added.lightest)
        merged.moments = merged.moments and added.moments and merged.moments.merge(added.moments)
        return merged

    def about(self, centre: np.ndarray, wider: Layout) -> Summary:
        """Return a copy about another centre, in a layout that has all of this one's features and classes."""
        squares = self.layout.moved(self.squares, wider, "f")
        class_sums = self.layout.moved(self.class_sums, wider, "fc")
        moments = self.moments if self.moments and wider.width <= self.moments.side_limit else None
        copy = replace(self, layout=wider, squares=squares, class_sums=class_sums, moments=moments)
        copy._recentre(centre)
        return copy

    def settled(self) -> Summary:
        """Return a copy, moments included, in sorted order and about the means as exactly as the sums tell them."""
        copy = self.about(self.centre + self.drift / np.where(self.present > 0, self.present, 1), self.layout.sorted())
        copy.moments = copy.moments and copy.moments.about(copy.centre, copy.layout)
        return copy

    def _note_weight(self, weight: float) -> None:
        self.lightest = weight if self.lightest is None else min(self.lightest, weight)

    def _add_counts(
        self, present: np.ndarray, drift: np.ndarray, reach: np.ndarray, tail_reach: float, rows: int
    ) -> None:
        self.present, self.drift, self.rows = self.present + present, self.drift + drift, self.rows + rows
        self.reach, self.tail_reach = np.maximum(self.reach, reach), max(self.tail_reach, tail_reach)

    def _recentre(self, centre: np.ndarray) -> None:
        shift = np.where(self.present > 0, centre - self.centre, 0)
        self.squares[1 : 1 + self.layout.dense] += shift * (self.present * shift - 2 * self.drift)
        if self.dense_by_class:
            self.layout.recentre(self.class_sums, shift)
        self.centre, self.drift, self.reach = (centre, self.drift - self.present * shift, self.reach + np.abs(shift))
