"""What the charts of a report need beyond the metrics, in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from streamlin.encoding.conditions import uniform
from streamlin.losses import probabilities
from streamlin.metrics.distribution import Distribution, Ranking
from streamlin.metrics.sums import known_rows
from streamlin.model.scorer import Scorer
from streamlin.storage import check_shape

if TYPE_CHECKING:
    from streamlin.blocks.block import Block

_CURVE_POINTS = 2048
_SAMPLE_ROWS = 2000
# Equal steps of log-odds, which resolve the small probabilities of a rare class.
_BIN_EDGES = 1 / (1 + np.exp(-np.linspace(-12, 12, 481)))


@dataclass(eq=False)
class Curves:
    scorer: Scorer
    charted: tuple[int, ...]  # the classes that get a curve against the rest
    rankings: tuple[Ranking, ...]
    # For each bin of the forecast: its weight, and the weighted sums of the forecast and of the outcome. The
    # forecast is the probability of the second of two classes, or with more classes that of the predicted one.
    calibration: np.ndarray

    def __post_init__(self) -> None:
        check_shape(self.calibration, 3, len(_BIN_EDGES) + 1)

    @classmethod
    def empty(cls, scorer: Scorer, charted: tuple[int, ...]) -> Curves:
        ranking = Ranking(Distribution(_CURVE_POINTS), Distribution(_CURVE_POINTS))
        return cls(scorer, charted, (ranking,) * len(charted), np.zeros((3, len(_BIN_EDGES) + 1)))

    def update(self, block: Block) -> None:
        rows, labels = known_rows(self.scorer, block)
        scores, weights = self.scorer.scores(block)[:, rows], block.weights[rows]
        ranked = scores[[0] if len(scores) == 1 else list(self.charted)]
        binary = len(scores) == 1
        if self.scorer.has_probabilities:
            shares = probabilities(scores)
            ranked = ranked if binary else shares[list(self.charted)]
            forecast = shares[1] if binary else shares.max(axis=0)
            outcome = labels == (1 if binary else self.scorer.decisions(scores))
            bins = np.searchsorted(_BIN_EDGES, forecast)
            for sums, values in zip(self.calibration, (1, forecast, outcome), strict=True):
                sums += np.bincount(bins, weights * values, len(sums))
        weights_or_none = None if (weights == 1).all() else weights
        self.rankings = tuple(
            ranking.plus(values, labels == code, weights_or_none)
            for ranking, values, code in zip(self.rankings, ranked, self.charted, strict=True)
        )

    def merge(self, other: Curves) -> Curves:
        rankings = tuple(a.merge(b) for a, b in zip(self.rankings, other.rankings, strict=True))
        return replace(self, rankings=rankings, calibration=self.calibration + other.calibration)

    def reliability(self, groups: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean forecast and the mean outcome, in at most `groups` groups of about equal weight."""
        weights = self.calibration[0]
        middles = (np.cumsum(weights) - weights / 2) / weights.sum()
        places = np.minimum(middles * groups, groups - 1).astype(np.intp)
        weight, forecast, outcome = (np.bincount(places, sums) for sums in self.calibration)
        return forecast[weight > 0] / weight[weight > 0], outcome[weight > 0] / weight[weight > 0]


@dataclass(eq=False)
class Scatter:
    """A uniform sample of the rows. Each row draws a random number and the lowest are kept, so samples merge."""

    scorer: Scorer
    # A column for each row: its draw, its class or numeric target, and its scores.
    points: np.ndarray

    @classmethod
    def empty(cls, scorer: Scorer) -> Scatter:
        return cls(scorer, np.zeros((2 + scorer.theta.shape[1], 0)))

    def update(self, block: Block) -> None:
        scores = self.scorer.scores(block)
        draws = uniform(0, "scatter", 0, scores[0].view(np.uint64) + np.arange(len(block), dtype=np.uint64))
        self.points = _lowest(self.points, np.vstack([draws, block.target, scores]))

    def merge(self, other: Scatter) -> Scatter:
        return Scatter(self.scorer, _lowest(self.points, other.points))


def _lowest(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    points = np.hstack([first, second])
    return points[:, np.argsort(points[0])[:_SAMPLE_ROWS]]
