"""Moments under --half-life: a row's weight halves after so many later rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlin.states.base import Folds, continues
from streamlin.states.moments import Moments
from streamlin.terms.primitives import Level

if TYPE_CHECKING:
    from streamlin.blocks.block import Block

# No one step halves a weight more often than this, since products that underflow are slow and may leave a sum of 0.
_MOST_HALVINGS = 600
# A class with less than this share of the weight has been forgotten.
FORGOTTEN_SHARE = 2.0**-500


def share_left(later_rows: Any, half_life: float | None) -> Any:
    """Return what is left of a weight of 1 after so many rows. It never exceeds 1, so no count can overflow it."""
    return 1.0 if half_life is None else np.exp2(-np.minimum(later_rows / half_life, _MOST_HALVINGS))


def aged(moments: Moments, later_rows: int, half_life: float | None) -> Moments:
    """Return the moments as they count after so many later rows. Those that are given do not change."""
    if half_life is None or not later_rows:
        return moments
    return moments.scaled(float(share_left(later_rows, half_life)))


def remembered_classes(moments: Moments) -> list[Level]:
    return list(compress(moments.layout.classes, moments.class_sums[0] > FORGOTTEN_SHARE * moments.weight))


def with_classes(moments: Moments, classes: Collection[Level]) -> Moments:
    """Return the moments without the sums of any other class, whose rows must have faded away."""
    kept = [code for label, code in moments.layout.class_codes.items() if label in classes]
    layout = replace(moments.layout, classes=tuple(moments.layout.classes[code] for code in kept))
    return replace(moments, layout=layout, class_sums=moments.class_sums.take(kept, axis=1))


def with_blocks(moments: Moments, blocks: Iterable[Block], half_life: float | None) -> Moments:
    """Return the moments after these rows. Those that are given may be used up."""
    fading = Fading(moments, half_life)
    for block in blocks:
        fading.update(block)
    after: Moments = fading.inner
    return after


@dataclass(eq=False)
class Fading:
    """Moments, or folds of them, in which the last row has its own weight and each earlier one less.

    Weights are measured from the end of the rows, so no task needs to know where in the data it lies.
    """

    inner: Any
    half_life: float | None  # without one, nothing fades
    rows: int = 0

    @classmethod
    def empty(cls, start: Callable[[], Moments | Folds], half_life: float | None) -> Fading:
        return cls(start(), half_life)

    def update(self, block: Block) -> None:
        if self.half_life is not None:
            block = replace(block, weights=block.weights * share_left(np.arange(len(block))[::-1], self.half_life))
        inner = self._after(len(block))
        inner.update(block)
        self.inner, self.rows = inner, self.rows + len(block)

    def merge(self, other: Fading) -> Fading:
        """The other's rows are the later ones, as they are in every merge of a scan."""
        return Fading(self._after(other.rows).merge(other.inner), self.half_life, self.rows + other.rows)

    def continues(self, start: Fading) -> bool:
        return self.half_life == start.half_life and continues(self.inner, start.inner)

    def _after(self, rows: int) -> Any:
        if isinstance(self.inner, Folds):
            return Folds(tuple(aged(part, rows, self.half_life) for part in self.inner.parts))
        return aged(self.inner, rows, self.half_life)
