"""A histogram of the offsets, from which the model with only an intercept can be fitted without further passes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streamlin.blocks.block import Block
from streamlin.losses import log_losses, probabilities
from streamlin.terms.primitives import Level

# Within a bin, a second-order expansion gives a row's loss to 1e-8. Beyond the outer bins the loss is a straight line.
_BINS_A_UNIT, _REACH = 64, 64
_BINS = 2 * _BINS_A_UNIT * _REACH + 1
_HALVINGS = 50


@dataclass(eq=False)
class OffsetHistogram:
    """For two classes, of which `positive` is the second. The offsets are taken about `centre`, a typical one."""

    positive: Level
    centre: float
    powers: np.ndarray  # by bin, the weighted sums of the offsets' powers 0, 1 and 2
    positives: np.ndarray  # the same sums of the powers 0 and 1, over all the rows of the second class

    @classmethod
    def empty(cls, positive: Level, centre: float) -> OffsetHistogram:
        return cls(positive, centre, np.zeros((3, _BINS)), np.zeros(2))

    def update(self, block: Block) -> None:
        assert block.offset is not None
        offsets = block.offset.astype(float) - self.centre
        near = np.clip(offsets, -_REACH, _REACH)
        bins = ((near + _REACH) * _BINS_A_UNIT).astype(np.intp)
        summands = block.weights, block.weights * offsets, block.weights * near**2
        self.powers += [np.bincount(bins, each, _BINS) for each in summands]
        is_positive = block.target == block.layout.class_codes.get(self.positive, -1)
        self.positives += [each @ is_positive for each in summands[:2]]

    def continues(self, start: OffsetHistogram) -> bool:
        return (self.positive, self.centre) == (start.positive, start.centre)

    def merge(self, other: OffsetHistogram) -> OffsetHistogram:
        return replace(self, powers=self.powers + other.powers, positives=self.positives + other.positives)

    def least_loss(self) -> float:
        """Return the summed log loss at the best intercept, which bisection finds."""
        weights, sums, squares = self.powers[:, self.powers[0] > 0]
        means = sums / weights
        scatters = np.maximum(squares - sums * means, 0)
        low, high = -2.0 * _REACH, 2.0 * _REACH
        for _ in range(_HALVINGS):
            intercept = (low + high) / 2
            against, shares = probabilities(means[None] + intercept)
            low, high = (intercept, high) if weights @ shares < self.positives[0] else (low, intercept)
        as_negatives = weights @ log_losses(means[None] + intercept, np.zeros(len(means), np.int32))
        return float(as_negatives + scatters @ (shares * against) / 2 - self.positives @ [intercept, 1])
