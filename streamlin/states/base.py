"""The protocol of a state, and states made of other states."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

if TYPE_CHECKING:
    from streamlin.blocks.block import Block


class State(Protocol):
    def update(self, block: Block) -> None:
        """Absorb the rows. The block's layout may have other levels and classes than the state's."""

    def merge(self, other: Self) -> Self:
        """Return the state of both sets of rows. Neither changes, so a merge can be repeated after a failure."""


def continues(saved: Any, start: Any) -> bool:
    """Whether a state from a checkpoint is what the empty state `start` would have become on the same rows.

    A state says so by a method `continues(start)`. One without it is gathered afresh.
    """
    return type(saved) is type(start) and hasattr(saved, "continues") and saved.continues(start)


def is_close(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays differ by no more than the rounding of another release or processor."""
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-10, atol=1e-12)


@dataclass(frozen=True)
class Many:
    """Several states that share one scan."""

    parts: tuple[Any, ...]

    def update(self, block: Block) -> None:
        for part in self.parts:
            part.update(block)

    def continues(self, start: Many) -> bool:
        return len(self.parts) == len(start.parts) and all(map(continues, self.parts, start.parts))

    def merge(self, other: Many) -> Many:
        return Many(tuple(a.merge(b) for a, b in zip(self.parts, other.parts, strict=True)))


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

    def continues(self, start: Folds) -> bool:
        return Many(self.parts).continues(Many(start.parts))

    def merge(self, other: Folds) -> Folds:
        return Folds(Many(self.parts).merge(Many(other.parts)).parts)


def started(kind: Callable[[tuple[Any, ...]], State], starts: Sequence[Callable[[], State]]) -> State:
    """Make a `Many` or `Folds` of empty states. Unlike a lambda, a `partial` of this pickles."""
    return kind(tuple(start() for start in starts))
