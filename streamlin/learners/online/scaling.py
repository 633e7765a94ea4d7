"""How an online learner sees the dense columns. It is settled on the first rows, and then never changes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamlin.blocks.block import Block
from streamlin.blocks.tail import Tail
from streamlin.design.layout import Layout
from streamlin.design.naming import is_scaled
from streamlin.kernels import online
from streamlin.kernels.tiles import aligned_zeros
from streamlin.options import FitOptions
from streamlin.storage import check_shape

# Whitening costs p² a row, which past this is more than the step itself.
_WHITENED_COLUMNS = 128
_TINY, _UNSPANNED = 1e-150, 1e-11
# Among the first rows, a value is wild if it lies this many times further from the median than all but a hundredth
# of those that differ from it. It takes a few such values to tell.
_WILD_DISTANCE, _BULK, _FEWEST_VALUES = 100.0, 0.99, 20


def padded_width(columns: int) -> int:
    """Of a row that has these columns and the constant."""
    return -(-(1 + columns) // online.LINE) * online.LINE


def _standardized(layout: Layout, options: FitOptions) -> np.ndarray:
    """Which dense columns the penalty measures in standard deviations."""
    return is_scaled(layout)[1 : 1 + layout.dense] & options.standardize


def is_centred(layout: Layout, options: FitOptions) -> np.ndarray:
    """SGD's optimum does not depend on the centre. The perceptron's steps do, so it follows the options."""
    return (_standardized(layout, options) | (options.model != "perceptron")) & options.intercept


def without_wild_weights(first: Block) -> Block:
    """The first rows, with any weight that dwarfs those of its class cut down, so that it sets no scale."""
    if not first.weighted:
        return first
    weights = first.weights.copy()
    for label in np.unique(first.target):
        rows = first.target == label
        bulk = np.quantile(weights[rows], _BULK, method="lower")
        weights[rows] = np.minimum(weights[rows], online.WILD_WEIGHT * bulk)
    return replace(first, weights=weights)


def _blank_wild_values(values: np.ndarray) -> None:
    """Make them missing, in a row for each column. One would otherwise flatten all the others in its column."""
    for column in values:
        present = column[~np.isnan(column)]
        if len(present) < _FEWEST_VALUES:
            continue
        median = np.quantile(present, 0.5, method="lower")
        distances = np.abs(present[present != median] - median)
        if len(distances) >= _FEWEST_VALUES:
            limit = _WILD_DISTANCE * np.quantile(distances, _BULK, method="lower")
            column[np.abs(column - median) > limit] = np.nan


@dataclass(eq=False)
class Scaling:
    """A laid-out row is (constant, (active columns − shift) × factor), times the matrix if there is one.

    A column that was flat or null in the first rows has no scale. It is late: it joins the tail, whose steps
    need none.
    """

    centre: np.ndarray  # what a missing value becomes; NaN until a centred column has shown a value
    centred: np.ndarray  # bool: the shift is the centre, else 0
    active: np.ndarray  # bool
    spread: np.ndarray
    factor: np.ndarray
    matrix: np.ndarray
    units: np.ndarray  # the penalty's unit for each coordinate of a laid-out row; 0 for the constant
    constant: float
    row_weight: float  # the mean
    row_entries: float  # the mean number in the tail

    def __post_init__(self) -> None:
        for array in (self.centre, self.spread, self.factor):
            check_shape(array, len(self.centre))
        if any(mask.dtype != bool or mask.shape != self.centre.shape for mask in (self.centred, self.active)):
            raise ValueError("a mask does not match the columns")
        check_shape(self.units, self.width)
        check_shape(self.matrix, (1 + int(self.active.sum())) * bool(len(self.matrix)), self.width)

    @property
    def width(self) -> int:
        return padded_width(int(self.active.sum()))

    @property
    def shift(self) -> np.ndarray:
        return np.where(self.centred, self.centre, 0.0)

    @classmethod
    def of(cls, first: Block, options: FitOptions) -> Scaling:
        layout, shares = first.layout, first.weights / first.weight
        values = np.array(first.columns, dtype=np.float64).reshape(layout.dense, len(first))
        centred, standardized = is_centred(layout, options), _standardized(layout, options)
        if options.standardize or options.model != "perceptron":
            _blank_wild_values(values)
        # Measured from a value of its own, a flat column is exactly 0.
        centre = np.fmax.reduce(values, axis=1)
        values -= centre[:, None]
        missing = np.isnan(values)
        values[missing] = 0
        mean = (values * shares).sum(axis=1) / np.maximum((~missing * shares).sum(axis=1), _TINY)
        values -= mean[:, None]
        values[missing] = 0
        centre = np.where(np.isnan(centre) & ~centred, 0.0, centre + mean)
        spread = np.sqrt((values**2 * shares).sum(axis=1))
        offset = np.where(centred, 0.0, centre)
        size = np.hypot(spread, offset)
        active = size > _TINY
        unit = np.where(standardized & (spread > _TINY), spread, 1.0)
        factor = 1 / (unit if options.model == "perceptron" else np.where(active, size, 1.0))

        count = int(active.sum())
        units, matrix = np.zeros(padded_width(count)), np.zeros((0, padded_width(count)))
        units[1 : 1 + count] = np.minimum((unit * factor)[active], 1e100)
        has_l1 = options.l1_ratio > 0 and options.alpha != 0
        if options.model != "perceptron" and 1 < count <= _WHITENED_COLUMNS and not has_l1:
            scaled = ((values + offset[:, None]) * factor[:, None])[active] * np.sqrt(shares)
            matrix = np.eye(1 + count, len(units))
            matrix[1:, 1 : 1 + count], units[1 : 1 + count] = _whitening(scaled, units[1 : 1 + count])
        typical = first.weight / len(first), first.tail.entries / len(first)
        return cls(centre, centred, active, spread, factor, matrix, units, float(options.intercept), *typical)

    @cached_property
    def _maps(self) -> tuple[np.ndarray, ...]:
        """For the active columns, whose centres never change. A load across two cache lines would count double."""
        matrix = aligned_zeros(*self.matrix.shape)
        matrix[:] = self.matrix
        return self.centre[self.active], self.shift[self.active], self.factor[self.active], matrix

    def lay_out(self, block: Block, out: np.ndarray) -> None:
        """The active columns, a row at a time, at the start of `out`."""
        tile = aligned_zeros(out.shape[1] * online.STRIDE)
        tile[: online.TILE_ROWS] = self.constant
        online.lay_out(block.addresses[self.active], *self._maps, tile, out[: len(block)])

    def late_tail(self, blocks: Sequence[Block], order: np.ndarray) -> Tail | None:
        """The late columns' distances from their shift, where there are any."""
        positions, columns = [], []
        for index in np.flatnonzero(~self.active).tolist():
            values = np.concatenate([block.columns[index] for block in blocks], dtype=np.float64)
            missing = np.isnan(values)
            if np.isnan(self.centre[index]) and not missing.all():
                self.centre[index] = values[order[missing[order].argmin()]]
            values -= self.centre[index] if self.centred[index] else 0.0
            values[missing] = 0
            if values.any():
                positions.append(1 + index)
                columns.append(values)
        if not columns:
            return None
        values = np.column_stack(columns)
        rows, places = np.nonzero(values)
        starts = np.searchsorted(rows, np.arange(len(values) + 1)).astype(np.int64)
        return Tail(starts, np.array(positions, np.int32)[places], values[rows, places])

    def restore(self, head: np.ndarray, theta: np.ndarray) -> None:
        """Complete theta, which has the tail already, from the coefficients of a laid-out row."""
        active = np.flatnonzero(self.active)
        plain = self.matrix @ head if len(self.matrix) else head
        theta[1 + active] = plain[1 : 1 + len(active)] * self.factor[active, None]
        offsets = np.where(self.centred, 0.0, self.centre)
        theta[0] = self.constant * plain[0] + offsets @ theta[1 : 1 + len(offsets)]


def _whitening(scaled: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A basis in which the rows are white and the L2 penalty is still diagonal, and its units there."""
    variances, axes = np.linalg.eigh(scaled @ scaled.T)
    # A direction that these rows do not span may be spanned by later ones, so it is not stretched.
    white = axes / np.sqrt(np.where(variances > _UNSPANNED, variances, 1.0))
    _, new_units, turn = np.linalg.svd(units[:, None] * white)
    return white @ turn.T, new_units
