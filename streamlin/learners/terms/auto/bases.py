"""The features of one term on the sample, in coordinates whose prior is spherical.

Coefficients are indexed by output, group and member. Groups share no row, or are treated as if they did not, so a
Hessian has a block for each output and group.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from streamlin.blocks.block import Block
from streamlin.blocks.tail import Tail
from streamlin.kernels import screening

# The roughest directions of a fine surface have next to no prior variance, and are left out.
_MOST_DIRECTIONS = 128
# The constant's prior is this many times as wide as that of a standardised number.
_CONSTANT_WIDTH = 10.0
_KNOWN_RIDGE = 1.0
_NO_AXIS = np.zeros(0, np.int32), np.zeros(0)


class Basis(Protocol):
    @property
    def width(self) -> int:
        """How many features it stands for."""

    def derivatives(self, residuals: np.ndarray, curvatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the blocks of the Hessian, given the loss's derivatives by each score."""

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Return a row of scores for each output."""


class Axis(NamedTuple):
    """Where each row lies among a curve's knots."""

    lefts: np.ndarray
    fractions: np.ndarray
    root: np.ndarray  # times its own transpose, it is the prior covariance of the heights


class GridBasis:
    """For each level a constant, a curve or a surface, as there are no axes, one or two.

    What the model's other terms can do already is taken out of its features, under the curvatures of the first call
    for derivatives. Otherwise a product would pay for freedom that it does not add.
    """

    def __init__(self, levels: np.ndarray, count: int, axes: Sequence[Axis], known: np.ndarray | None = None) -> None:
        """Each column of `known` has the heights of a function that the model can fit for each level already."""
        self._known = known
        self._count = count
        places = [*(axis[:2] for axis in axes), _NO_AXIS, _NO_AXIS]
        self._arrays = levels, *places[0], *places[1], len(axes[-1].root) if axes else 0
        root: np.ndarray = np.ones((1, 1))
        for axis in axes:
            root = np.kron(root, axis.root)
        self._root = root[:, np.argsort(-(root**2).sum(axis=0), kind="stable")[:_MOST_DIRECTIONS]]
        self._points = len(root)
        self.width = count * self._points

    def derivatives(self, residuals: np.ndarray, curvatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradient = np.zeros((len(residuals), self._count, self._points))
        upper = np.zeros((*gradient.shape, self._points))
        for sums in zip(residuals, curvatures, gradient, upper, strict=True):
            screening.add_grid_sums(*self._arrays, *sums)
        if self._points == 1:
            return gradient, upper
        hessian = upper + np.triu(upper, 1).swapaxes(-1, -2)
        if self._known is not None:
            self._root, self._known = _orthogonal(self._root, self._known, hessian), None
        return (gradient[..., None, :] @ self._root)[..., 0, :], self._root.swapaxes(-1, -2) @ hessian @ self._root

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        scores = np.empty((len(coefficients), len(self._arrays[0])))
        for heights, out in zip((self._root @ coefficients[..., None])[..., 0], scores, strict=True):
            screening.grid_scores(*self._arrays, heights, out)
        return scores


def _orthogonal(root: np.ndarray, known: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """Return for each output and level what is left of the root's columns after a ridge regression on the known."""
    cross = known.T @ hessian
    return root - known @ np.linalg.solve(cross @ known + _KNOWN_RIDGE * np.eye(known.shape[1]), cross @ root)


class DenseBasis:
    """A constant and some standardised numbers, in one group, since backfitting is slow where numbers correlate."""

    def __init__(self, block: Block, terms: Sequence[str]) -> None:
        """`terms` names the term of each of the block's dense columns."""
        self.members = {term: member for member, term in enumerate(terms, 1)}
        self.width = 1 + len(terms)
        self._block = replace(block, tail=Tail.empty(len(block)))
        weights, self._centre = self._block.observed()
        spread = np.sqrt(self._block.spread(self._centre)[1] / np.where(weights > 0, weights, 1))
        varies = spread > 1e-12 * np.abs(self._centre)
        self._scales = np.concatenate([[_CONSTANT_WIDTH], varies / np.where(varies, spread, 1)])

    def without(self, member: int) -> "DenseBasis":
        basis = copy(self)
        basis._scales = np.where(np.arange(len(self._scales)) == member, 0, self._scales)
        return basis

    def feature(self, member: int) -> np.ndarray:
        return np.nan_to_num((self._block.columns[member - 1] - self._centre[member - 1]) * self._scales[member])

    def derivatives(self, residuals: np.ndarray, curvatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        width = len(self._scales)
        sums, halves = np.zeros((width, len(residuals))), np.zeros((len(residuals), width, width))
        self._block.add_transpose_matvec(self._centre, residuals, sums)
        for weights, half in zip(curvatures, halves, strict=True):
            self._block.add_gram(self._centre, weights, half)
        hessian = (halves + halves.swapaxes(1, 2)) * self._scales * self._scales[:, None]
        return (sums.T * self._scales)[:, None], hessian[:, None]

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        return self._block.matvec(self._centre, np.ascontiguousarray((coefficients[:, 0] * self._scales).T))


@dataclass(frozen=True)
class SparseBasis:
    """Any sparse features, each in a group of its own. That is exact for levels, and near enough for the others."""

    tail: Tail
    width: int

    @classmethod
    def of(cls, tail: Tail) -> "SparseBasis":
        """Only the features that occur get a coordinate, so a million hash buckets cost nothing."""
        occurs = np.bincount(tail.positions) > 0
        positions = (np.cumsum(occurs, dtype=np.int32) - 1)[tail.positions]
        values = tail.values / (np.abs(tail.values).max(initial=0) or 1)
        return cls(Tail(tail.starts, positions, values), int(occurs.sum()))

    def derivatives(self, residuals: np.ndarray, curvatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradient, diagonal = np.zeros((2, self.width, len(residuals)))
        self.tail.add_transpose_matvec(residuals, gradient)
        self.tail.squared().add_transpose_matvec(curvatures, diagonal)
        return gradient.T[..., None], diagonal.T[..., None, None]

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(coefficients), len(self.tail.starts) - 1))
        self.tail.add_matvec(np.ascontiguousarray(coefficients[..., 0].T), scores)
        return scores
