"""How an online learner centres, scales and whitens the dense columns. It is estimated once, from the first rows."""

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
from streamlin.kernels.tiles import aligned_zeros, in_whole_lines
from streamlin.options import FitOptions
from streamlin.storage import check_shape

# Whitening costs p² a row, which past this is more than the step itself.
_WHITENED_COLUMNS = 128
_TINY = 1e-150
_UNSPANNED = 1e-11
# Among the first rows, a value is an outlier if it lies this many times further from the median than 99% of the
# values that differ from the median. Fewer than _FEWEST_VALUES of those are too few to judge by.
_OUTLIER_DISTANCE = 100.0
_BULK_QUANTILE = 0.99
_FEWEST_VALUES = 20


def padded_width(columns: int) -> int:
    """Return the width of a row of these columns and the constant, rounded up to whole cache lines."""
    return in_whole_lines(1 + columns)


def _standardized(layout: Layout, options: FitOptions) -> np.ndarray:
    """Which dense columns the penalty measures in standard deviations."""
    return is_scaled(layout)[1 : 1 + layout.dense] & options.standardize


def is_centred(layout: Layout, options: FitOptions) -> np.ndarray:
    """SGD's optimum does not depend on the centre. The perceptron's steps do, so it follows the options."""
    return (_standardized(layout, options) | (options.method.fits_log_loss)) & options.intercept


def with_weights_capped(first: Block) -> Block:
    """Cap any weight that dwarfs those of its class, so that one row cannot set the scaling."""
    if not first.weighted:
        return first
    weights = first.weights.copy()
    for label in np.unique(first.target):
        rows = first.target == label
        bulk = np.quantile(weights[rows], _BULK_QUANTILE, method="lower")
        weights[rows] = np.minimum(weights[rows], online.WILD_WEIGHT * bulk)
    return replace(first, weights=weights)


def _blank_outliers(values: np.ndarray) -> None:
    """Replace outliers with NaN, as one would inflate its column's scale. `values` has a row for each column."""
    for column in values:
        present = column[~np.isnan(column)]
        if len(present) < _FEWEST_VALUES:
            continue
        median = np.quantile(present, 0.5, method="lower")
        distances = np.abs(present[present != median] - median)
        if len(distances) >= _FEWEST_VALUES:
            limit = _OUTLIER_DISTANCE * np.quantile(distances, _BULK_QUANTILE, method="lower")
            column[np.abs(column - median) > limit] = np.nan


@dataclass(eq=False)
class Scaling:
    """A scaled row is (constant, (active columns − shift) × factor), times the matrix if there is one.

    A column that was flat or null in the first rows has no scale, so it is not active. Its later values
    join the sparse tail, whose steps need no scale.
    """

    centre: np.ndarray  # what a missing value becomes; NaN until a centred column has shown a value
    centred: np.ndarray  # bool: the shift is the centre, else 0
    active: np.ndarray  # bool
    spread: np.ndarray
    factor: np.ndarray
    matrix: np.ndarray
    units: np.ndarray  # the penalty's unit for each coordinate of a scaled row; 0 for the constant
    constant: float
    row_weight: float  # the mean
    row_entries: float  # the mean number in the tail

    def __post_init__(self) -> None:
        for array in (self.centre, self.spread, self.factor):
            check_shape(array, len(self.centre))
        if any(mask.dtype != bool or mask.shape != self.centre.shape for mask in (self.centred, self.active)):
            raise ValueError("a mask does not match the columns")
        check_shape(self.units, self.width)
        check_shape(self.matrix, 1 + int(self.active.sum()) if len(self.matrix) else 0, self.width)

    @property
    def width(self) -> int:
        return padded_width(int(self.active.sum()))

    @property
    def shift(self) -> np.ndarray:
        return np.where(self.centred, self.centre, 0.0)

    @classmethod
    def of(cls, first: Block, options: FitOptions) -> Scaling:
        layout = first.layout
        shares = first.weights / first.weight
        values = np.array(first.columns, dtype=np.float64).reshape(layout.dense, len(first))
        centred = is_centred(layout, options)
        if options.standardize or options.method.fits_log_loss:
            _blank_outliers(values)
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
        plain = cls.given(
            layout, options, centre, spread, first.tail.expanded().entries / len(first), first.weight / len(first)
        )
        count, units = int(plain.active.sum()), plain.units.copy()
        has_l1 = options.l1_ratio > 0 and not options.penalty.is_zero
        if has_l1 or not (options.method.fits_log_loss and 1 < count <= _WHITENED_COLUMNS):
            return plain
        offset = np.where(centred, 0.0, centre)
        scaled = ((values + offset[:, None]) * plain.factor[:, None])[plain.active] * np.sqrt(shares)
        matrix = np.eye(1 + count, len(units))
        matrix[1:, 1 : 1 + count], units[1 : 1 + count] = _whitening(scaled, units[1 : 1 + count])
        return replace(plain, matrix=matrix, units=units)

    @classmethod
    def given(
        cls,
        layout: Layout,
        options: FitOptions,
        centre: np.ndarray,
        spread: np.ndarray,
        row_entries: float,
        row_weight: float = 1.0,
    ) -> Scaling:
        """Return the scaling of columns with these means and standard deviations. It does not whiten them."""
        centred = is_centred(layout, options)
        size = np.hypot(spread, np.where(centred, 0.0, centre))
        active = size > _TINY
        unit = np.where(_standardized(layout, options) & (spread > _TINY), spread, 1.0)
        factor = 1 / (np.where(active, size, 1.0) if options.method.fits_log_loss else unit)
        count = int(active.sum())
        units = np.zeros(padded_width(count))
        units[1 : 1 + count] = np.minimum((unit * factor)[active], 1e100)
        matrix, constant = np.zeros((0, len(units))), float(options.intercept)
        return cls(
            centre.copy(), centred, active, spread.copy(), factor, matrix, units, constant, row_weight, row_entries
        )

    @cached_property
    def _maps(self) -> tuple[np.ndarray, ...]:
        """The kernel's arguments for the active columns. The matrix is aligned to cache lines, for speed."""
        matrix = aligned_zeros(*self.matrix.shape)
        matrix[:] = self.matrix
        return self.centre[self.active], self.shift[self.active], self.factor[self.active], matrix

    def lay_out(self, block: Block, out: np.ndarray) -> None:
        """Write the scaled rows of the block to the start of `out`."""
        tile = aligned_zeros(out.shape[1] * online.STRIDE)
        tile[: online.TILE_ROWS] = self.constant
        online.lay_out(block.addresses[self.active], *self._maps, tile, out[: len(block)])

    def late_tail(self, blocks: Sequence[Block], order: np.ndarray) -> Tail | None:
        """Return the inactive columns, less their shift, as sparse entries, or None if all are 0."""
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

    def scaled_coefficients(self, theta: np.ndarray) -> np.ndarray:
        """Undo `restore`, for a scaling that does not whiten."""
        active = np.flatnonzero(self.active)
        head = np.zeros((self.width, theta.shape[1]))
        head[1 : 1 + len(active)] = theta[1 + active] / self.factor[active, None]
        offsets = np.where(self.centred, 0.0, self.centre)
        head[0] = self.constant * (theta[0] - offsets @ theta[1 : 1 + len(offsets)])
        return head

    def restore(self, head: np.ndarray, theta: np.ndarray) -> None:
        """Complete theta, which has the tail already, from the coefficients of a scaled row."""
        active = np.flatnonzero(self.active)
        plain = self.matrix @ head if len(self.matrix) else head
        theta[1 + active] = plain[1 : 1 + len(active)] * self.factor[active, None]
        offsets = np.where(self.centred, 0.0, self.centre)
        theta[0] = self.constant * plain[0] + offsets @ theta[1 : 1 + len(offsets)]


def _whitening(scaled: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a basis that whitens the rows and keeps the L2 penalty diagonal, and the penalty's units in it."""
    variances, axes = np.linalg.eigh(scaled @ scaled.T)
    # A direction that these rows do not span may be spanned by later ones, so it is not stretched.
    white = axes / np.sqrt(np.where(variances > _UNSPANNED, variances, 1.0))
    _, new_units, turn = np.linalg.svd(units[:, None] * white)
    return white @ turn.T, new_units
