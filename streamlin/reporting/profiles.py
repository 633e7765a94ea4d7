"""A term's coefficients laid out along its factors, which is what a chart or a sparkline shows."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamlin.design.layout import Group
from streamlin.model.fitted import Fitted
from streamlin.reporting.axes import Axis, axis_of
from streamlin.terms.base import MISSING, Term
from streamlin.terms.primitives import Level, Lookup, Slope, simple_factors

# The levels that a product keeps of each of its factors can have far more combinations than it has cells.
_MOST_CELLS = 1_000_000


class Missing(NamedTuple):
    """The rows in which a term has no value."""

    share: float
    heights: np.ndarray  # for each output


@dataclass(frozen=True)
class Profile:
    """One look-up of a term. The arrays have a dimension for each axis, and all but `shares` then one for the outputs.

    A height is a coefficient less their mean over the rows that have a value. Where plain numbers are among the
    factors, they get no axis, and a height is the slope per unit of their product.
    """

    axes: tuple[Axis, ...]
    heights: np.ndarray  # NaN for a cell that the model lacks
    errors: np.ndarray | None  # the heights' standard errors
    shares: np.ndarray  # of the training rows; for slopes, of the number's sum of squares
    per_unit_of: str
    missing: Missing | None


def profile_of(fitted: Fitted, means: np.ndarray, term: Term, lookup: Lookup) -> Profile | None:
    """Return None if no training row had a value, or if the cells are too scattered to lay out."""
    group = fitted.layout.groups.get((term.name, lookup.part), Group())
    factors = simple_factors(lookup.factor)
    cells = [level if len(factors) > 1 else (level,) for level in group]
    positions = np.array(list(group.values()), np.intp)
    is_slope = [isinstance(factor, Slope) for factor in factors]
    shares = means[positions]
    if any(is_slope):
        squares = fitted.spread[positions] ** 2 + shares**2
        shares = squares / (squares.sum() or 1)
    if not shares.any():
        return None
    axes = [axis_of(factor, _margin(cells, shares, index)) for index, factor in enumerate(factors)]
    shape = [len(axis) for axis, slope in zip(axes, is_slope, strict=True) if not slope]
    if np.prod(shape, dtype=float) > _MOST_CELLS:
        return None
    places = np.array([_places(cells, axis, index) for index, axis in enumerate(axes) if not is_slope[index]])
    shown = (places >= 0).all(axis=0)

    def laid_out(values: np.ndarray, absent: float) -> np.ndarray:
        grid = np.full((*shape, *values.shape[1:]), absent)
        grid[tuple(places[:, shown])] = values[shown]
        return grid

    baseline = 0.0 if any(is_slope) else shares @ fitted.theta[positions] / shares.sum()
    errors = fitted.std_error if any(is_slope) else fitted.band
    if errors is not None and not (errors[positions] > 0).any():
        errors = None
    missing = fitted.layout.groups.get((term.name, MISSING), Group()).get(None)
    return Profile(
        axes=tuple(axis for axis, slope in zip(axes, is_slope, strict=True) if not slope),
        heights=laid_out(fitted.theta[positions] - baseline, np.nan),
        errors=None if errors is None else laid_out(np.nan_to_num(errors[positions]), 0.0),
        shares=laid_out(shares, 0.0),
        per_unit_of=" × ".join(axis.title for axis, slope in zip(axes, is_slope, strict=True) if slope),
        missing=None if missing is None else Missing(float(means[missing]), fitted.theta[missing] - baseline),
    )


def _margin(cells: list[tuple[Level, ...]], shares: np.ndarray, index: int) -> dict[Level, float]:
    totals: dict[Level, float] = defaultdict(float)
    for cell, share in zip(cells, shares.tolist(), strict=True):
        totals[cell[index]] += share
    return totals


def _places(cells: list[tuple[Level, ...]], axis: Axis, index: int) -> list[int]:
    """Return each cell's place on the axis, or −1 if its level is not shown."""
    places = {level: place for place, level in enumerate(axis.levels)}
    return [places.get(cell[index], -1) for cell in cells]
