"""ZᵀZ and ZᵀY, for class indicators or a numeric target Y: all that LDA and least squares need, in O(p² + Kp)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from streamlin.design.layout import Layout
from streamlin.errors import LimitError
from streamlin.limits import MAX_MATRIX_SIDE
from streamlin.storage import check_shape
from streamlin.terms.base import Term

if TYPE_CHECKING:
    from streamlin.blocks.block import Block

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
    """Return advice that names only the options which apply to these columns."""
    if any(term.hashed() for term in layout.terms):
        return "fewer features (--exclude, or --hash with few --hash-bits)"
    return "fewer features (--exclude, --hash-bits)" if layout.buckets else "fewer features (--exclude)"


def _narrower_methods(layout: Layout, limit: int) -> str:
    memory = "" if limit >= _AMPLE_SIDE else " and, if it is short, more --memory"
    return f"Have {fewer_features(layout)}. For classes, use --model logistic with --solver lbfgs or sgd{memory}."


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
    """Pool two means of each column. Where one has no weight, the result is exactly the other."""
    share = other_weight / np.where(weight > 0, weight + other_weight, 1)
    return np.where(weight > 0, mean + share * (other - mean), other)


@dataclass(frozen=True, eq=False)
class TargetMoments:
    """Weighted sums of a numeric target y, taken about a centre that follows its mean."""

    centre: float
    squares: float  # of y − centre
    products: np.ndarray  # Zᵀ(y − centre)

    def about(self, centre: float, sums: np.ndarray) -> TargetMoments:
        """Return a copy about another centre. `sums` are those of Z."""
        shift = centre - self.centre
        squares = self.squares + shift * (shift * sums[0] - 2 * self.products[0])
        return TargetMoments(centre, float(squares), self.products - shift * sums)


@dataclass(eq=False)
class Moments:
    """Weighted sums over the rows of Z = (1, dense − centre, tail).

    The centre follows the mean, so no digit is lost to an offset. Moving it is Chan's pairwise update.
    """

    layout: Layout
    centre: np.ndarray
    present: np.ndarray  # for each dense column, the weight of the rows that have a value
    half: np.ndarray  # ZᵀZ = half + halfᵀ, as `blocks.block` explains
    class_sums: np.ndarray
    side_limit: int = MAX_MATRIX_SIDE
    target: TargetMoments | None = None  # once there has been a row with a numeric target

    def __post_init__(self) -> None:
        width = self.layout.width
        check_shape(self.centre, self.layout.dense)
        check_shape(self.present, self.layout.dense)
        check_shape(self.half, width, width)
        check_shape(self.class_sums, width, len(self.layout.classes))
        if self.target is not None:
            check_shape(self.target.products, width)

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
        if layout.classes:
            block.within(layout).add_moments(self.centre, self.half, self.class_sums)
        else:
            self._add_numeric(block.within(layout))
        self.present = self.present + present

    def _add_numeric(self, block: Block) -> None:
        values = block.target if block.offset is None else block.target - block.offset
        mean = float(values @ block.weights) / block.weight
        target = self.target or TargetMoments(mean, 0.0, np.zeros(self.layout.width))
        share = block.weight / (self.weight + block.weight)
        target = target.about(target.centre + share * (mean - target.centre), self.sums)
        deviations = values - target.centre
        block.add_normal_equations(self.centre, deviations, self.half, target.products)
        self.target = replace(target, squares=target.squares + float(deviations**2 @ block.weights))

    def continues(self, start: Moments) -> bool:
        return self.layout.terms == start.layout.terms

    def merge(self, other: Moments) -> Moments:
        layout = self.layout.union(other.layout)
        centre = pooled_mean(self.centre, self.present, other.centre, other.present)
        merged, added = self.about(centre, layout), other.about(centre, layout)
        merged.target = _pooled_target(merged, added)
        merged.half += added.half
        merged.class_sums += added.class_sums
        merged.present = self.present + other.present
        return merged

    def about(self, centre: np.ndarray, wider: Layout) -> Moments:
        """Return a copy about another centre, in a layout that has all of this one's features and classes."""
        check_side(wider, self.side_limit)
        half = self.layout.moved(self.half, wider, "ff")
        class_sums = self.layout.moved(self.class_sums, wider, "fc")
        copy = Moments(wider, self.centre, self.present, half, class_sums, self.side_limit)
        if self.target is not None:
            copy.target = replace(self.target, products=self.layout.moved(self.target.products, wider, "f"))
        copy._recentre(centre)
        return copy

    def scaled(self, factor: float) -> Moments:
        """Return the moments as they would be if every weight were so many times as large."""
        target = self.target
        return replace(
            self,
            present=factor * self.present,
            half=factor * self.half,
            class_sums=factor * self.class_sums,
            target=target and replace(target, squares=factor * target.squares, products=factor * target.products),
        )

    def settled(self) -> Moments:
        """Return a copy in sorted order, about the means as exactly as the sums tell them."""
        drift = self.sums[1 : 1 + self.layout.dense] / np.where(self.present > 0, self.present, 1)
        copy = self.about(self.centre + drift, self.layout.sorted())
        copy.side_limit = MAX_MATRIX_SIDE
        if copy.target is not None:
            copy.target = copy.target.about(copy.target.centre + copy.target.products[0] / copy.weight, copy.sums)
        return copy

    def reordered(self, terms: tuple[Term, ...]) -> Moments:
        """Return the same sums with the same terms in another order."""
        if terms == self.layout.terms:
            return self
        old, order = self.layout, np.arange(self.layout.width)
        dense = [old.dense_starts[term.name] + offset for term in terms for offset in range(term.dense_width)]
        order[1 : 1 + len(dense)] = dense
        values = order[1 : 1 + old.dense] - 1
        return self.rearranged(replace(old, terms=terms), order, self.centre[values], self.present[values])

    def rearranged(self, layout: Layout, sources: np.ndarray, centre: np.ndarray, present: np.ndarray) -> Moments:
        """Return these sums in a layout whose coordinates are the `sources` here, or are all zero where that is −1."""
        check_side(layout, self.side_limit)

        def taken(sums: np.ndarray) -> np.ndarray:
            found = sums[sources]
            found[sources < 0] = 0
            return found

        target = self.target and replace(self.target, products=taken(self.target.products))
        half = taken(taken(self.half.T).T)
        return Moments(layout, centre, present, half, taken(self.class_sums), self.side_limit, target)

    def _recentre(self, centre: np.ndarray) -> None:
        shift = np.where(self.present > 0, centre - self.centre, 0)
        if shift.any():
            for sums in (self.half, self.half.T, self.class_sums):
                self.layout.recentre(sums, shift)
            if self.target is not None:
                self.layout.recentre(self.target.products, shift)
        self.centre = centre


def _pooled_target(first: Moments, second: Moments) -> TargetMoments | None:
    """Pool the targets of two moments that are in one layout and about one centre."""
    if first.target is None or second.target is None:
        return first.target or second.target
    share = second.weight / (first.weight + second.weight)
    centre = first.target.centre + share * (second.target.centre - first.target.centre)
    ours = first.target.about(centre, first.sums)
    theirs = second.target.about(centre, second.sums)
    return TargetMoments(centre, ours.squares + theirs.squares, ours.products + theirs.products)
