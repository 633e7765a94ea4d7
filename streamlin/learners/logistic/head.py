"""Which coefficients of a wide problem get a matrix of their own, and the two-level Hessian that follows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from streamlin.blocks.block import Block
from streamlin.design.layout import Layout
from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.limits import MAX_HEAD_CELLS_FOR_LEVELS
from streamlin.solvers.marginal_likelihood import Prior
from streamlin.solvers.two_level import TwoLevelHessian
from streamlin.states.derivatives import Coefficients
from streamlin.states.head_curvature import HeadCurvature

# Aggregates take no more than this share of a matrix's side.
_AGGREGATE_SHARE = 0.25
# A sample for the matrices has this many rows, this many with each feature, and this many a class and coordinate.
_ROWS, _ROWS_A_FEATURE, _ROWS_A_COORDINATE = 131_072, 64, 16


def side_for(cells: int, layout: Layout) -> int:
    classes = len(layout.classes)
    return max(math.isqrt(cells // (classes if classes > 2 else 1)), 4)


@dataclass(frozen=True, eq=False)
class Head:
    likelihood: Likelihood
    members: np.ndarray  # among the free coefficients
    aggregates: np.ndarray  # as `TwoLevelHessian` has them
    count: int  # of the aggregates
    has_dense: bool

    @classmethod
    def of(cls, likelihood: Likelihood, priors: Sequence[Prior], cells: int) -> Self:
        """Take the dense columns if they fit, then the groups of knots, smallest first, then the commonest features."""
        layout, free = likelihood.layout, likelihood.parametrization.free
        room = side_for(cells, layout)
        has_dense = layout.dense < room
        is_member = free <= (layout.dense if has_dense else 0)
        is_level = free > layout.dense
        room -= int(np.count_nonzero(is_member))
        coupled = [prior.positions for prior in priors if prior.positions.shape[1] > 1]
        for positions in sorted(coupled, key=np.size):
            is_level[positions] = False
            if positions.size <= room:
                is_member[positions] = True
                room -= positions.size
        side = side_for(min(cells, MAX_HEAD_CELLS_FOR_LEVELS), layout)
        levels = np.flatnonzero(is_level)
        by_size = np.argsort(-likelihood.summary.squares[free[levels]], kind="stable")
        is_member[levels[by_size[: min(room, side)]]] = True
        aggregates, count = _aggregates(layout, free, is_level & ~is_member, int(_AGGREGATE_SHARE * side))
        return cls(likelihood, np.flatnonzero(is_member), aggregates, count, has_dense)

    def hessian(self, found: HeadCurvature) -> TwoLevelHessian:
        """Express the curvature by the free coefficients, on the optimisers' scale."""
        parametrization, scale = self.likelihood.parametrization, self.likelihood.scale
        free = parametrization.free
        own = np.concatenate([self.places[free[self.members]], self._first_aggregate + np.arange(self.count)])
        grams = found.half_grams + found.half_grams.transpose(0, 2, 1)
        # A sample may have missed the few rows that give a feature most of its curvature.
        kept = np.flatnonzero(self.places < self._first_aggregate)
        places = self.places[kept]
        grams[:, places, places] += np.maximum(found.diagonal[kept].T - 2 * grams[:, places, places], 0)
        diagonal = found.diagonal[free].T
        if (row := parametrization.intercept_row) is not None:
            diagonal = diagonal + np.outer(found.diagonal[0], row**2)
            through_constant = np.zeros(grams.shape[1])
            through_constant[own[: len(self.members)]] = row[self.members]
            grams += through_constant[:, None] * grams[:, :1, :]
            grams += through_constant * grams[:, :, :1]
        matrices = scale * grams[:, own[:, None], own]
        return TwoLevelHessian(self.members, self.aggregates, matrices, np.ascontiguousarray(scale * diagonal))

    def estimated(self, at: Coefficients, pilot: Block) -> TwoLevelHessian:
        """Estimate the Hessian from a pilot. It lacks most rare levels, so each row counts as an average one there."""
        summary = self.likelihood.summary
        found = HeadCurvature.empty(at, self.places, self.has_dense)
        found.update(pilot)
        if len(pilot) == summary.rows:
            return self.hessian(found)
        diagonal = np.outer(summary.squares, found.diagonal[0] / pilot.weight)
        half_grams = found.half_grams * (summary.weight / pilot.weight)
        return self.hessian(replace(found, diagonal=diagonal, half_grams=half_grams))

    @cached_property
    def places(self) -> np.ndarray:
        """The constant and any dense columns come first, then the other members, the aggregates, and all the rest."""
        layout, free = self.likelihood.layout, self.likelihood.parametrization.free
        places = np.full(layout.width, self._first_aggregate + self.count, np.int32)
        places[free] = self._first_aggregate + self.aggregates
        places[self._in_matrix] = np.arange(self._first_aggregate)
        return places

    @cached_property
    def stride(self) -> int:
        likelihood = self.likelihood
        summary = likelihood.summary
        squares = summary.squares[self._in_matrix[self._in_matrix > likelihood.layout.dense]]
        rarest = likelihood.scale * squares[squares > 0].min(initial=summary.weight)
        smallest_class = summary.rows * likelihood.shares.min()
        limits = (
            summary.rows / _ROWS,
            rarest / _ROWS_A_FEATURE,
            smallest_class / _ROWS_A_COORDINATE / len(self._in_matrix),
        )
        return 1 if likelihood.extremes.has_heavy_weights else max(int(min(limits)), 1)

    @cached_property
    def _in_matrix(self) -> np.ndarray:
        first = np.arange(1 + self.likelihood.layout.dense if self.has_dense else 1)
        return np.union1d(first, self.likelihood.parametrization.free[self.members])

    @property
    def _first_aggregate(self) -> int:
        return len(self._in_matrix)


def _aggregates(layout: Layout, free: np.ndarray, is_rare: np.ndarray, most: int) -> tuple[np.ndarray, int]:
    """Give an aggregate to each of the look-ups and ranges of buckets that have the most rare coefficients."""
    columns = np.zeros(layout.width, np.intp)  # 0 is the sparse range
    ranges = dict.fromkeys(layout.bucket_ranges.values())
    for number, buckets in enumerate(ranges, 1):
        columns[buckets.start : buckets.stop] = number
    for number, levels in enumerate(layout.groups.values(), 1 + len(ranges)):
        columns[list(levels.values())] = number
    columns = columns[free]
    sizes = np.bincount(columns[is_rare], minlength=columns.max(initial=0) + 1)
    chosen = np.argsort(-sizes, kind="stable")[: min(most, np.count_nonzero(sizes > 1))]
    numbers = np.full(len(sizes), len(chosen))
    numbers[chosen] = np.arange(len(chosen))
    return np.where(is_rare, numbers[columns], len(chosen)), len(chosen)
