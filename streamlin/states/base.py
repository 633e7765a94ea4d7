"""The protocol of a state, and states made of other states."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from streamlin.storage import storable

if TYPE_CHECKING:
    from streamlin.blocks.block import Block


class State(Protocol):
    def update(self, block: Block) -> None:
        """Absorb the rows. The block's layout may have other levels and classes than the state's."""

    def merge(self, other: Self) -> Self:
        """The state of both sets of rows. Neither input changes, so a merge can be repeated after a failure."""


@storable("many")
@dataclass(frozen=True)
class Many:
    """Several states that share one scan."""

    parts: tuple[Any, ...]

    def update(self, block: Block) -> None:
        for part in self.parts:
            part.update(block)

    def merge(self, other: Many) -> Many:
        return Many(tuple(a.merge(b) for a, b in zip(self.parts, other.parts, strict=True)))


@storable("folds")
@dataclass(frozen=True)
class Folds:
    """A state for each fold of the rows. The last also takes every later fold."""

    parts: tuple[Any, ...]

    def update(self, block: Block) -> None:
        assert block.folds is not None
        folds = np.minimum(block.folds, len(self.parts) - 1)
        for fold, part in enumerate(self.parts):
            if len(rows := np.flatnonzero(folds == fold)):
                part.update(block.take(rows))

    def merge(self, other: Folds) -> Folds:
        return Folds(Many(self.parts).merge(Many(other.parts)).parts)


def started(kind: Callable[[tuple[Any, ...]], State], starts: Sequence[Callable[[], State]]) -> State:
    """A `Many` or `Folds` of empty states. Unlike a lambda, a `partial` of this pickles."""
    return kind(tuple(start() for start in starts))
