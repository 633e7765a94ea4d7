"""Each feature's mean, variance and range, and its sum in each class: the moments without their p² part."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from streamlin.features.layout import Layout
from streamlin.states.moments import pooled_mean
from streamlin.storage import check_shape, storable

if TYPE_CHECKING:
    from streamlin.features.block import Block


@storable("summary")
@dataclass(eq=False)
class Summary:
    """Weighted sums over the rows of Z = (1, dense − centre, tail), where the centre is the mean so far."""

    layout: Layout
    centre: np.ndarray
    present: np.ndarray  # for each dense column, the weight of the rows that have a value
    squares: np.ndarray  # the diagonal of ZᵀZ
    # The sums of Z in each class. The dense rows are gathered only if `dense_by_class`; otherwise they are 0.
    class_sums: np.ndarray
    reach: np.ndarray  # no dense value lies further than this from its centre
    tail_reach: float = 0.0  # nor do a row's tail values add up to more than this
    dense_by_class: bool = False

    def __post_init__(self) -> None:
        for array in (self.centre, self.present, self.reach):
            check_shape(array, self.layout.dense)
        check_shape(self.squares, self.layout.width)
        check_shape(self.class_sums, self.layout.width, len(self.layout.classes))

    @classmethod
    def empty(cls, layout: Layout, dense_by_class: bool = False) -> Summary:
        centre, present, reach = np.zeros((3, layout.dense))
        class_sums = np.zeros((layout.width, len(layout.classes)))
        return cls(layout, centre, present, np.zeros(layout.width), class_sums, reach, 0.0, dense_by_class)

    @property
    def weight(self) -> float:
        return float(self.squares[0])

    @property
    def means(self) -> np.ndarray:
        """Of Z: 1 for the constant, 0 for the dense columns."""
        means = self.class_sums.sum(axis=1) / self.weight
        means[1 : 1 + self.layout.dense] = 0
        return means

    def update(self, block: Block) -> None:
        layout = self.layout.union(block.layout)
        block = block.within(layout)
        present, means = block.observed()
        vars(self).update(vars(self.about(pooled_mean(self.centre, self.present, means, present), layout)))
        squares, furthest = block.spread(self.centre)
        self.squares[0] += block.weight
        self.squares[1 : 1 + layout.dense] += squares
        block.add_tail_squares(self.squares)
        block.add_class_sums(self.centre if self.dense_by_class else None, self.class_sums)
        self.present, self.reach = self.present + present, np.maximum(self.reach, furthest)
        self.tail_reach = max(self.tail_reach, block.tail.reach() if block.tail.entries else 0.0)

    def merge(self, other: Summary) -> Summary:
        layout = self.layout.union(other.layout)
        centre = pooled_mean(self.centre, self.present, other.centre, other.present)
        merged, added = self.about(centre, layout), other.about(centre, layout)
        merged.squares += added.squares
        merged.class_sums += added.class_sums
        merged.present, merged.reach = self.present + other.present, np.maximum(merged.reach, added.reach)
        merged.tail_reach = max(self.tail_reach, other.tail_reach)
        return merged

    def about(self, centre: np.ndarray, wider: Layout) -> Summary:
        """A copy about another centre, in a layout that has all of this one's features and classes."""
        shift = np.where(self.present > 0, centre - self.centre, 0)
        squares, class_sums = self.layout.moved(self.squares, wider, "f"), self.layout.moved(self.class_sums, wider, "fc")
        squares[1 : 1 + wider.dense] += self.present * shift**2
        if self.dense_by_class:
            wider.recentre(class_sums, shift)
        reach = self.reach + np.abs(shift)
        return replace(self, layout=wider, centre=centre, squares=squares, class_sums=class_sums, reach=reach)

    def settled(self) -> Summary:
        """A copy in sorted order."""
        return self.about(self.centre, self.layout.sorted())
