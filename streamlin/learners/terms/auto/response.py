"""The target of the sample, and its negative log likelihood: multinomial for classes, and normal for a number.

Every classifier chooses its terms by the log loss. Scores have a row for each output, and two classes have one.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from streamlin import losses

# Of the target's variance. Below this, what is left of an exact fit is only the backfitting's own error.
_LEAST_NOISE = 1e-5
_MISTAKE_CURVATURE = 0.1


class Response(Protocol):
    @property
    def outputs(self) -> int: ...

    def null_scores(self) -> np.ndarray: ...

    def loss(self, scores: np.ndarray) -> float: ...

    def derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the second derivative of the loss by each score."""

    def bend(self, residuals: np.ndarray, curvatures: np.ndarray, change: np.ndarray) -> float:
        """Return the second derivative of the loss along a change of all the scores."""

    def rescaled(self, scores: np.ndarray) -> "Response":
        """Return the response with its noise estimated from these scores."""

    def excess_noise(self, scores: np.ndarray, change: np.ndarray) -> float:
        """Return how many times noisier than the likelihood assumes the rows are that a change moves, at least 1."""


@dataclass(frozen=True)
class Classes:
    labels: np.ndarray
    weights: np.ndarray
    count: int
    offset: np.ndarray | float = 0.0

    @property
    def outputs(self) -> int:
        return self.count if self.count > 2 else 1

    @cached_property
    def _observed(self) -> np.ndarray:
        """The weight of each row, in the place of its class."""
        return (self.labels == np.arange(self.count)[-self.outputs :, None]) * self.weights

    @cached_property
    def _curvature_floor(self) -> np.ndarray:
        return _MISTAKE_CURVATURE / np.maximum(self.weights, 1e-100)

    def null_scores(self) -> np.ndarray:
        logs = np.log(np.bincount(self.labels, self.weights))
        scores = np.repeat((logs - logs[0])[-self.outputs :, None], len(self.labels), axis=1)
        return scores + (self.offset - np.mean(self.offset))

    def loss(self, scores: np.ndarray) -> float:
        return float(self.weights @ losses.log_losses(scores, self.labels))

    def derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares = losses.probabilities(scores)[-self.outputs :]
        expected = shares * self.weights
        residuals = expected - self._observed
        # A confident mistake has next to no curvature, so a quadratic would promise to gain more than its whole loss.
        return residuals, np.maximum(expected * (1 - shares), residuals**2 * self._curvature_floor)

    def bend(self, residuals: np.ndarray, curvatures: np.ndarray, change: np.ndarray) -> float:
        if self.outputs == 1:
            return float(np.vdot(curvatures * change, change))
        weighted = (residuals + self._observed) * change
        return float(np.vdot(weighted, change) - (weighted.sum(axis=0) ** 2 / self.weights).sum())

    def rescaled(self, scores: np.ndarray) -> "Classes":
        return self

    def excess_noise(self, scores: np.ndarray, change: np.ndarray) -> float:
        return 1.0


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # standardised
    weights: np.ndarray
    noise: float = 1.0
    outputs: int = 1

    def null_scores(self) -> np.ndarray:
        return np.zeros((1, len(self.values)))

    def loss(self, scores: np.ndarray) -> float:
        return float(self.weights @ (scores[0] - self.values) ** 2) / (2 * self.noise)

    def derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        curvatures = self.weights[None] / self.noise
        return curvatures * (scores - self.values), curvatures

    def bend(self, residuals: np.ndarray, curvatures: np.ndarray, change: np.ndarray) -> float:
        return float(np.vdot(curvatures * change, change))

    def rescaled(self, scores: np.ndarray) -> "Numbers":
        return replace(
            self, noise=max(float(np.average((scores[0] - self.values) ** 2, None, self.weights)), _LEAST_NOISE)
        )

    def excess_noise(self, scores: np.ndarray, change: np.ndarray) -> float:
        """Without this, a term could earn its place by following outliers, or the noise where that is largest."""
        moved = self.weights * change[0] ** 2
        return max(float(moved @ (scores[0] - self.values) ** 2 / (self.noise * (moved.sum() or 1))), 1.0)
