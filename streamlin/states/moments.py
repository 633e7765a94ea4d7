"""ZᵀZ and each class's sum of Z: all that LDA and least squares need, in O(p² + Kp)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from streamlin.design.layout import Column, Layout
from streamlin.errors import LimitError
from streamlin.limits import MAX_MATRIX_SIDE
from streamlin.storage import check_shape, storable

if TYPE_CHECKING:
    from streamlin.blocks.block import Block

WAY_OUT = "Use --model logistic with --solver lbfgs or sgd, or have fewer features (--exclude, --hash, --hash-bits)."
# With room for a matrix of this side, there is also room for the solvers that need none.
_AMPLE_SIDE = 2048


class TooWide(LimitError):
    def __init__(self, message: str, large_categories: Sequence[str]) -> None:
        """The levels of each of `large_categories` take a good share of the room."""
        super().__init__(message, large_categories)  # as pickle will call this
        self.large_categories = large_categories

    def __str__(self) -> str:
        return str(self.args[0])


def fewer_features(layout: Layout) -> str:
    """Advice that names only the options which apply to these columns."""
    kinds = {column.kind for column in layout.columns}
    if "category" in kinds:
        return "fewer features (--exclude, or --hash with few --hash-bits)"
    return "fewer features (--exclude, --hash-bits)" if "hashed" in kinds else "fewer features (--exclude)"


def _narrower_methods(layout: Layout, limit: int) -> str:
    if layout.response:
        return f"Have {fewer_features(layout)}."
    memory = "" if limit >= _AMPLE_SIDE else " and, if it is short, more --memory"
    return f"Use --model logistic with --solver lbfgs or sgd{memory}, or have {fewer_features(layout)}."


def check_side(layout: Layout, limit: int) -> None:
    if layout.width > limit:
        large = [name for (name, part), at in layout.groups.items() if part == "level" and 10 * len(at) > limit]
        raise TooWide(
            f"This method holds square matrices of all the features. There are {layout.width - 1:,} or more, and "
            f"room for {max(limit - 1, 0):,} (within --memory, and a side of {MAX_MATRIX_SIDE:,}). "
            + _narrower_methods(layout, limit),
            large,
        )


def pooled_mean(mean: np.ndarray, weight: np.ndarray, other: np.ndarray, other_weight: np.ndarray) -> np.ndarray:
    """A column that one side never saw takes the other's mean."""
    share = other_weight / np.where(weight > 0, weight + other_weight, 1)
    return np.where(weight > 0, mean + share * (other - mean), other)


@storable("moments")
@dataclass(eq=False)
class Moments:
    """Weighted sums over the rows of Z = (1, dense − centre, tail).

    The centre follows the mean, so no digit is lost to an offset. Moving it is Chan's pairwise update.
    """

    layout: Layout
    centre: np.ndarray
    present: np.ndarray  # for each dense column, the weight of the rows that have a value
    half: np.ndarray  # ZᵀZ = half + halfᵀ, which lets a kernel add each product once, wherever it falls
    class_sums: np.ndarray
    side_limit: int = MAX_MATRIX_SIDE

    def __post_init__(self) -> None:
        width = self.layout.width
        check_shape(self.centre, self.layout.dense)
        check_shape(self.present, self.layout.dense)
        check_shape(self.half, width, width)
        check_shape(self.class_sums, width, len(self.layout.classes))

    @classmethod
    def empty(cls, layout: Layout, side_limit: int = MAX_MATRIX_SIDE) -> Moments:
        width = layout.width
        check_side(layout, side_limit)
        half, class_sums = np.zeros((width, width)), np.zeros((width, len(layout.classes)))
        return cls(layout, np.zeros(layout.dense), np.zeros(layout.dense), half, class_sums, side_limit)

    @property
    def weight(self) -> float:
        return float(2 * self.half[0, 0])

    @property
    def sums(self) -> np.ndarray:
        """The first row of ZᵀZ."""
        return self.half[0] + self.half[:, 0]

    @property
    def squares(self) -> np.ndarray:
        """The diagonal of ZᵀZ."""
        return 2 * self.half.diagonal()

    def gram(self) -> np.ndarray:
        return self.half + self.half.T

    def update(self, block: Block) -> None:
        layout = self.layout.union(block.layout)
        if layout is not self.layout:
            vars(self).update(vars(self.about(self.centre, layout)))
        present, means = block.observed()
        self._recentre(pooled_mean(self.centre, self.present, means, present))
        block.within(layout).add_moments(self.centre, self.half, self.class_sums)
        self.present = self.present + present

    def merge(self, other: Moments) -> Moments:
        layout = self.layout.union(other.layout)
        centre = pooled_mean(self.centre, self.present, other.centre, other.present)
        merged, added = self.about(centre, layout), other.about(centre, layout)
        merged.half += added.half
        merged.class_sums += added.class_sums
        merged.present = self.present + other.present
        return merged

    def about(self, centre: np.ndarray, wider: Layout) -> Moments:
        """A copy about another centre, in a layout that has all of this one's features and classes."""
        check_side(wider, self.side_limit)
        half = self.layout.moved(self.half, wider, "ff")
        class_sums = self.layout.moved(self.class_sums, wider, "fc")
        copy = Moments(wider, self.centre, self.present, half, class_sums, self.side_limit)
        copy._recentre(centre)
        return copy

    def settled(self) -> Moments:
        """A copy in sorted order, about the means as exactly as the sums tell them."""
        drift = self.sums[1 : 1 + self.layout.dense] / np.where(self.present > 0, self.present, 1)
        copy = self.about(self.centre + drift, self.layout.sorted())
        copy.side_limit = MAX_MATRIX_SIDE
        return copy

    def with_columns(self, columns: tuple[Column, ...]) -> Moments:
        """The same sums with the same columns in another order."""
        if columns == self.layout.columns:
            return self
        old, order = self.layout, np.arange(self.layout.width)
        starts = [(old.dense_starts[c.name], c.width or 1) for c in columns if c.name in old.dense_starts]
        dense = [position for start, width in starts for position in range(start, start + width)]
        order[1 : 1 + len(dense)] = dense
        values = order[1 : 1 + old.dense] - 1
        layout, half = replace(old, columns=columns), self.half[np.ix_(order, order)]
        return Moments(layout, self.centre[values], self.present[values], half, self.class_sums[order])

    def _recentre(self, centre: np.ndarray) -> None:
        shift = np.where(self.present > 0, centre - self.centre, 0)
        if shift.any():
            for sums in (self.half, self.half.T, self.class_sums):
                self.layout.recentre(sums, shift)
        self.centre = centre
