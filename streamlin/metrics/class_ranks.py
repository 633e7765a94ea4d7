"""Each class ranked against the rest, for the AUC of many classes in bounded memory.

A `Ranking` for each class would cost a sort for each class in every batch. Here the scores are kept while they are
few, and after that counted in bins. The bins widen with the distance from the score of a central row, as floating-point
numbers do, so they suit a model whose scores barely vary as well as a confident one.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streamlin.losses import probabilities
from streamlin.metrics.distribution import Distribution, Ranking
from streamlin.model.scorer import Scorer

# How many numbers are held, whether scores or counts.
_CELLS = 1 << 20
# What the arrays of one batch cost, however few its rows.
_BATCH_CELLS = 64
# Each doubling of the distance is cut into 2 ** bits bins.
_FEWEST_BITS, _MOST_BITS = 2, 8
_LEAST_DISTANCE = np.float32(2.0**-22)
_MANTISSA_BITS = 23


@dataclass(frozen=True, eq=False)
class ClassRanks:
    scorer: Scorer
    cells: int = _CELLS
    kept: tuple[tuple[np.ndarray, np.ndarray, np.ndarray], ...] = ()  # the values, labels and weights of some batches
    counts: np.ndarray | None = None  # the weight by class, by whether the row is of that class, and by bin

    def plus(self, values: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> ClassRanks:
        """`values` are the probabilities of the classes or, if the model has none, their scores."""
        return replace(self, kept=(*self.kept, (values, labels, weights)))._bounded()

    def merge(self, other: ClassRanks) -> ClassRanks:
        merged = replace(self, cells=min(self.cells, other.cells), kept=self.kept + other.kept, counts=None)
        counts = [merged._rebinned(each.counts) for each in (self, other) if each.counts is not None]
        return replace(merged, counts=sum(counts[1:], counts[0]) if counts else None)._bounded()

    def coarser(self, halvings: int) -> ClassRanks:
        """Return the ranks in at most the usual memory, halved so many times."""
        return self.merge(ClassRanks(self.scorer, _CELLS >> halvings))

    def aucs(self) -> list[float | None]:
        """Return each class's AUC against the rest, or None if the rows hold none of it or nothing else."""
        if self.counts is None:
            ranking = Ranking(Distribution(None), Distribution(None))
            if not self.kept:
                return [None] * len(self.scorer.classes)
            values, labels, weights = self._rows()
            return [ranking.plus(own, labels == code, weights).auc() for code, own in enumerate(values)]
        negatives, positives = self._all_counted().swapaxes(0, 1)
        wins = (positives * (np.cumsum(negatives, axis=1) - negatives / 2)).sum(axis=1)
        pairs = negatives.sum(axis=1) * positives.sum(axis=1)
        return [min(float(won / total), 1.0) if total else None for won, total in zip(wins, pairs, strict=True)]

    @property
    def _doublings(self) -> int:
        """Log-odds end before 2 ** 10, but a perceptron's scores have the scale of the data."""
        return 32 if self.scorer.has_probabilities else 64

    @property
    def _bits(self) -> int:
        room = self.cells // (4 * self._doublings * len(self.scorer.classes))
        return min(max(room.bit_length() - 1, _FEWEST_BITS), _MOST_BITS)

    @property
    def _bins(self) -> int:
        return 2 * self._doublings << self._bits

    def _rebinned(self, counts: np.ndarray) -> np.ndarray:
        return counts if counts.shape[2] == self._bins else counts.reshape(len(counts), 2, self._bins, -1).sum(axis=3)

    def _bounded(self) -> ClassRanks:
        held = sum(values.size + 2 * len(labels) + _BATCH_CELLS for values, labels, _ in self.kept)
        if held <= (self.cells if self.counts is None else self.cells // 4):
            return self
        return replace(self, kept=(), counts=self._all_counted())

    def _rows(self) -> tuple[np.ndarray, ...]:
        return tuple(np.concatenate(parts, axis=-1) for parts in zip(*self.kept, strict=True))

    def _all_counted(self) -> np.ndarray:
        if not self.kept and self.counts is not None:
            return self.counts
        values, labels, weights = self._rows()
        places = self._bins_of(values)
        places += 2 * self._bins * np.arange(len(values), dtype=np.int32)[:, None]
        places[labels, np.arange(len(labels))] += self._bins
        each_weight = None if (weights == 1).all() else np.tile(weights, len(values))
        counts = np.bincount(places.ravel(), each_weight, len(values) * 2 * self._bins).reshape(len(values), 2, -1)
        return counts + (0.0 if self.counts is None else self.counts)

    def _bins_of(self, values: np.ndarray) -> np.ndarray:
        centre = self.scorer.theta[:1].T
        if self.scorer.has_probabilities:
            values, centre = _log_odds(values), np.clip(_log_odds(probabilities(centre)), -30, 30)
        with np.errstate(over="ignore"):
            distances = (values - centre).astype(np.float32)
        # A positive float's bits, read as an integer, rise with it.
        steps = (np.abs(distances) + _LEAST_DISTANCE).view(np.int32) - _LEAST_DISTANCE.view(np.int32)
        half = self._bins // 2
        steps = np.minimum(steps >> (_MANTISSA_BITS - self._bits), half - 1)
        return half + np.where(distances < 0, ~steps, steps)


def _log_odds(shares: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(shares / (1 - shares))
