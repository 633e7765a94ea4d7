"""A weighted distribution of numbers in a few megabytes, for ranks that hold at any scale.

Values are kept in sorted runs. Four runs of similar length become one, and a run with too many distinct
values is thinned to its quantiles (Munro and Paterson's scheme). Only ranks matter, so neither scale nor
clustering does; what is kept are values that occurred, so ties stay ties.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from streamlin.storage import check_shape

# Thinning moves a rank by at most 1 / (2 × this) of the run's weight, in no particular direction, and a value
# is thinned once each time that the rows grow fourfold.
RANK_POINTS = 1 << 15
_FEWEST_POINTS = 1 << 9
_RUNS_PER_TIER = 4


@dataclass(frozen=True, eq=False)
class Run:
    """Distinct values in rising order, each with its weight."""

    values: np.ndarray  # rising
    weights: np.ndarray
    added: int  # how many values it stands for

    def __post_init__(self) -> None:
        check_shape(self.values, len(self.weights))
        check_shape(self.weights, len(self.values))

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None, added: int, merging: bool = False) -> Run:
        if weights is None:
            values, weights = np.sort(values), np.ones(len(values))
        else:
            order = np.argsort(values, stable=merging)  # the stable sort is quick on what is partly in order
            values, weights = values[order], weights[order]
        if (ties := values[1:] == values[:-1]).any():
            starts = np.flatnonzero(np.concatenate([[True], ~ties]))
            values, weights = values[starts], np.add.reduceat(weights, starts)
        return cls(values, weights, added)

    @classmethod
    def joined(cls, runs: Sequence[Run]) -> Run:
        values = np.concatenate([np.zeros(0), *(run.values for run in runs)])
        weights = np.concatenate([np.zeros(0), *(run.weights for run in runs)])
        return cls.of(values, weights, sum(run.added for run in runs), merging=True)

    @property
    def tier(self) -> int:
        return (self.added.bit_length() - 1) // 2

    def thinned(self, points: int | None) -> Run:
        """Keep only the middle value of each of `points` slices of equal weight."""
        if points is None or len(self.values) <= points:
            return self
        below = np.cumsum(self.weights)
        step = below[-1] / points
        middles = np.diff(np.floor(below / step + 0.5), prepend=0)
        kept = np.flatnonzero(middles)
        return Run(self.values[kept], middles[kept] * step, self.added)

    def weight_below(self, values: np.ndarray, ties: bool) -> np.ndarray:
        below = np.concatenate([[0], np.cumsum(self.weights)])
        return below[np.searchsorted(self.values, values, "right" if ties else "left")]


@dataclass(frozen=True, eq=False)
class Distribution:
    """It is exact while it has seen at most `points` distinct values, and always if `points` is None."""

    points: int | None = RANK_POINTS
    runs: tuple[Run, ...] = ()

    def plus(self, values: np.ndarray, weights: np.ndarray | None) -> Distribution:
        if not len(values):
            return self
        return self._with([Run.of(values, weights, len(values)).thinned(self.points)])

    def merge(self, other: Distribution) -> Distribution:
        return self._with(other.runs)

    def coarser(self, halvings: int) -> Distribution:
        """Return the distribution in at most the usual memory, halved so many times."""
        points = max(RANK_POINTS >> halvings, _FEWEST_POINTS)
        return Distribution(points, tuple(run.thinned(points) for run in self.runs))

    def whole(self) -> Run:
        return Run.joined(self.runs)

    def _with(self, more: Iterable[Run]) -> Distribution:
        tiers: dict[int, list[Run]] = {}
        for run in (*self.runs, *more):
            while len(tiers.setdefault(run.tier, [])) == _RUNS_PER_TIER - 1:
                run = Run.joined([*tiers.pop(run.tier), run]).thinned(self.points)
            tiers[run.tier].append(run)
        return Distribution(self.points, tuple(run for runs in tiers.values() for run in runs))


@dataclass(frozen=True, eq=False)
class Ranking:
    """The scores of the rows outside a class, and of those in it."""

    negatives: Distribution = Distribution()
    positives: Distribution = Distribution()

    def plus(self, scores: np.ndarray, positive: np.ndarray, weights: np.ndarray | None) -> Ranking:
        def grown(distribution: Distribution, rows: np.ndarray) -> Distribution:
            return distribution.plus(scores.take(rows), None if weights is None else weights.take(rows))

        return Ranking(
            grown(self.negatives, np.flatnonzero(~positive)), grown(self.positives, np.flatnonzero(positive))
        )

    def merge(self, other: Ranking) -> Ranking:
        return Ranking(self.negatives.merge(other.negatives), self.positives.merge(other.positives))

    def coarser(self, halvings: int) -> Ranking:
        return Ranking(self.negatives.coarser(halvings), self.positives.coarser(halvings))

    def ks(self) -> float | None:
        """Return Kolmogorov and Smirnov's statistic: the widest gap between the two distribution functions."""
        if not (self.negatives.runs and self.positives.runs):
            return None
        runs = self.negatives.whole(), self.positives.whole()
        values = np.concatenate([run.values for run in runs])
        first, second = (run.weight_below(values, ties=True) / run.weights.sum() for run in runs)
        return min(float(np.abs(first - second).max()), 1.0)

    def auc(self) -> float | None:
        """Return the probability that a positive row outscores a negative one, with a tie counted as a half."""
        if not (self.negatives.runs and self.positives.runs):
            return None
        negatives, positives = self.negatives.whole(), self.positives.whole()
        beaten = sum(negatives.weight_below(positives.values, ties) for ties in (False, True)) / 2
        return min(float(np.average(beaten, weights=positives.weights) / negatives.weights.sum()), 1.0)
