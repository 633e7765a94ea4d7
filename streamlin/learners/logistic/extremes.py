"""How far the extreme values and weights of a table are from its ordinary ones, which a sample shows.

A few far values set a column's mean and variance. Once the model is certain of their rows, those say nothing about
the curvature of the loss, and a solver that trusted them would stop early.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamlin.blocks.block import Block
from streamlin.design.naming import is_scaled
from streamlin.states.summary import Summary

_SAMPLE_ROWS = 4096
# A column has far values, and a table has heavy weights, if they make its scale this many times the ordinary one.
_INFLATED = 10.0
# Ordinary values reach up to about this many times their usual size.
_ORDINARY_REACH = 100.0
# A pilot does without a row that lies this many usual distances from a median.
_FAR_ROW = 1e4


def thinned(block: Block) -> Block:
    """Return evenly spaced rows, enough to tell what is ordinary."""
    return block.take(np.arange(0, len(block), len(block) // _SAMPLE_ROWS + 1))


def _medians_and_distances(sample: Block) -> tuple[np.ndarray, np.ndarray]:
    """Return each dense column's median, and the median distance of other values from it (infinite without any)."""
    medians, distances = np.zeros(len(sample.columns)), np.full(len(sample.columns), np.inf)
    for index, column in enumerate(sample.columns):
        values = np.sort(column[~np.isnan(column)]).astype(np.float64)
        if len(values):
            medians[index] = values[len(values) // 2]
            others = np.sort(np.abs(values[values != medians[index]] - medians[index]))
            if len(others):
                distances[index] = others[(len(others) - 1) // 2]
    return medians, distances


def without_far_rows(pilot: Block) -> Block:
    """Drop rows with far values. The fit of the others is the optimum if it classifies the far ones correctly."""
    far = np.zeros(len(pilot), bool)
    for column, median, distance in zip(pilot.columns, *_medians_and_distances(thinned(pilot)), strict=True):
        far |= np.abs(column - median) > _FAR_ROW * distance
    return pilot.take(np.flatnonzero(~far)) if far.any() and not far.all() else pilot


def centred_on_ordinary_rows(summary: Summary, sample: Block | None) -> Summary:
    """Centre a column on its median where far values drag the mean so far that sums about it would lose digits.

    A column with missing values keeps its mean, because they stand for it.
    """
    if sample is None:
        return summary
    medians, distances = _medians_and_distances(sample)
    dragged = np.abs(summary.centre - medians) > _INFLATED * distances
    dragged &= np.isclose(summary.present, summary.weight, rtol=1e-13, atol=0)
    if not dragged.any():
        return summary
    moved = summary.about(np.where(dragged, medians, summary.centre), summary.layout)
    moved.moments = moved.moments and moved.moments.about(moved.centre, moved.layout)
    return moved


@dataclass(frozen=True)
class Extremes:
    usual: np.ndarray  # each coordinate's root mean square on ordinary rows
    inflation: np.ndarray  # how many times larger it is on all the rows
    heaviness: float  # the mean weight over the median one, or 1 if that is more
    rows: int

    @classmethod
    def of(cls, summary: Summary, sample: Block | None) -> Self:
        layout, actual = summary.layout, np.sqrt(np.maximum(summary.squares, 0) / summary.weight)
        usual, heaviness = actual.copy(), 1.0
        if sample is not None:
            dense, sparse = slice(1, 1 + layout.dense), slice(layout.sparse_start, layout.keys_start)
            distances = _medians_and_distances(sample)[1]
            usual[dense] = np.where(is_scaled(layout)[dense] & np.isfinite(distances), distances, actual[dense])
            if sample.tail.expanded().values.any():
                usual[sparse] = _usual_tail_sizes(sample.within(layout))[sparse]
            usual_weight = float(np.median(sample.weights)) if sample.weighted else 1.0
            heaviness = max(summary.weight / summary.rows / usual_weight, 1.0)
        return cls(usual, actual / np.where(usual > 0, usual, 1), heaviness, summary.rows)

    @property
    def far(self) -> np.ndarray:
        """Which coordinates have far values."""
        return self.inflation > _INFLATED

    @property
    def has_heavy_weights(self) -> bool:
        return self.heaviness > _INFLATED

    @property
    def present(self) -> bool:
        return self.has_heavy_weights or bool(self.far.any())

    @property
    def leverage(self) -> float:
        """At most how many times harder one row can pull on a coefficient than ordinary rows do."""
        if not self.far.any():
            return self.heaviness
        return self.heaviness * max(float(self.inflation.max() * np.sqrt(self.rows)) / _ORDINARY_REACH, 1.0)


def _usual_tail_sizes(sample: Block) -> np.ndarray:
    """Return the geometric mean of each feature's values, times the root of the share of rows that have one.

    The median of all the features' values counts as one more value of each, for those that the sample lacks.
    """
    tail, width = sample.tail.expanded(), sample.layout.width
    stored = tail.values != 0
    positions, logs = tail.positions[stored], np.log(np.abs(tail.values[stored]))
    counts = np.bincount(positions, minlength=width) + 1
    return np.exp((np.bincount(positions, logs, width) + np.median(logs)) / counts) * np.sqrt(counts / len(sample))
