"""From encoded rows to scores, and from scores to decisions and probabilities.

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
        """Codes into `classes`. A tie goes to the earlier class."""
        return (scores[0] > self.cutoff).view(np.int8) if len(scores) == 1 else scores.argmax(axis=0)

    def codes_of(self, layout: Layout) -> np.ndarray | None:
        """The code of each of the layout's classes, -1 for a stranger; None if the codes are the same."""
        if layout.classes == self.classes:
            return None
        known = {label: code for code, label in enumerate(self.classes)}
        return np.array([known.get(label, -1) for label in layout.classes], np.int32)


def probabilities(scores: np.ndarray) -> np.ndarray:
    """A row per class. Each keeps its relative accuracy however small it is."""
    if len(scores) > 1:
        shares = np.exp(scores - scores.max(axis=0))
        return np.divide(shares, shares.sum(axis=0), out=shares)
    odds = np.empty((2, scores.shape[1]))
    with np.errstate(over="ignore", divide="ignore"):  # infinite odds against give exactly 0
        np.exp(scores[0], out=odds[0])
        np.divide(1, odds[0], out=odds[1])
    odds += 1
    return np.divide(1, odds, out=odds)


def log_losses(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """−log p(label), from the scores, so that a confident mistake costs what it should and not infinity."""
    if len(scores) == 1:
        against = scores[0] * (1 - 2 * labels)
        return np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))
    shifted = scores - scores.max(axis=0)
    return np.log(np.exp(shifted).sum(axis=0)) - shifted[labels, np.arange(len(labels))]
