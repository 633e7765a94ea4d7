"""From encoded rows to scores, and from scores to decisions.

Scores have a row per output and a column per row of data. Two classes have one output, towards the second.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from streamlin.design.layout import Layout
from streamlin.states.base import is_close
from streamlin.storage import check_shape
from streamlin.terms.primitives import Level

if TYPE_CHECKING:
    from streamlin.blocks.block import Block


@dataclass(frozen=True, eq=False)
class Scorer:
    centre: np.ndarray
    theta: np.ndarray
    classes: tuple[Level, ...] = ()  # none for a numeric target
    has_probabilities: bool = False
    cutoff: float = 0.0  # the score above which the second of two classes is predicted
    target_mean: float = 0.0  # of a numeric target in training, which is the baseline

    def scores(self, block: Block) -> np.ndarray:
        check_shape(self.centre, block.layout.dense)
        check_shape(self.theta, block.layout.width, self.theta.shape[-1])
        return block.scores(self.centre, self.theta)

    def agrees_with(self, other: Scorer) -> bool:
        return is_close(self.theta, other.theta) and is_close(self.centre, other.centre)

    def decisions(self, scores: np.ndarray) -> np.ndarray:
        """Return codes into `classes`. A tie goes to the earlier class."""
        return (scores[0] > self.cutoff).view(np.int8) if len(scores) == 1 else scores.argmax(axis=0)

    def codes_of(self, layout: Layout) -> np.ndarray | None:
        """Return the code of each of the layout's classes, -1 for an unknown one, or None if the codes are the same."""
        if layout.classes == self.classes:
            return None
        known = {label: code for code, label in enumerate(self.classes)}
        return np.array([known.get(label, -1) for label in layout.classes], np.int32)
