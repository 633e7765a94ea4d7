"""The log loss of given coefficients, with its gradient and Hessian."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from streamlin.blocks.block import Block
from streamlin.design.layout import Layout
from streamlin.states.base import is_close
from streamlin.states.moments import check_side
from streamlin.storage import check_shape


def contrasts(outputs: int) -> np.ndarray:
    """A row c for each pair of classes. The Hessian is Σ ccᵀ ⊗ Zᵀ diag(weight · p_k · p_l) Z over the pairs."""
    if outputs == 1:
        return np.ones((1, 1))
    first, second = np.triu_indices(outputs, 1)
    return np.eye(outputs)[first] - np.eye(outputs)[second]


def count_pairs(outputs: int) -> int:
    return max(outputs * (outputs - 1) // 2, 1)


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Scores are Z theta, for Z = (1, dense − centre, tail): one score for two classes, else one a class."""

    layout: Layout
    centre: np.ndarray
    theta: np.ndarray

    def __post_init__(self) -> None:
        check_shape(self.centre, self.layout.dense)
        check_shape(self.theta, self.layout.width, self.theta.shape[-1])

    def agrees_with(self, other: Coefficients) -> bool:
        """Whether the other gives the same scores, though its layout may lack some features."""
        if self.layout.terms != other.layout.terms or self.layout.union(other.layout) is not self.layout:
            return False
        same_classes = self.layout.classes[: len(other.layout.classes)] == other.layout.classes
        theta = other.layout.moved(other.theta, self.layout, "f-")
        return same_classes and is_close(self.centre, other.centre) and is_close(self.theta, theta)

    def about(self, centre: np.ndarray, wider: Layout) -> Coefficients:
        """The same scores, with 0 for each new feature."""
        return Coefficients(
            wider, centre, wider.recentred_coef(self.layout.moved(self.theta, wider, "f-"), centre - self.centre)
        )


@dataclass(eq=False)
class Derivatives:
    """Weighted sums over the rows. Rows of a class that the coefficients lack are left out."""

    at: Coefficients
    loss: float
    weight: float
    gradient: np.ndarray | None
    half_grams: np.ndarray | None  # for each pair of classes, half of its Gram matrix, as `Moments` keeps one
    side_limit: int = 0  # a wider layout ends the Hessian
    insist: bool = False  # or, if this is set, the scan

    def __post_init__(self) -> None:
        width, outputs = self.at.theta.shape
        if self.gradient is not None:
            check_shape(self.gradient, width, outputs)
        if self.half_grams is not None:
            check_shape(self.half_grams, count_pairs(outputs), width, width)

    @classmethod
    def empty(cls, at: Coefficients, order: int, side_limit: int = 0, insist: bool = False) -> Derivatives:
        """`order` is 0 for the loss alone, 1 for the gradient too, 2 for the Hessian too."""
        width, outputs = at.theta.shape
        half_grams = np.zeros((count_pairs(outputs), width, width)) if order > 1 else None
        return cls(at, 0.0, 0.0, np.zeros((width, outputs)) if order else None, half_grams, side_limit, insist)

    @property
    def complete(self) -> bool:
        """Whether the coefficients had every class."""
        return len(self.at.layout.classes) == max(self.at.theta.shape[1], 2)

    def update(self, block: Block) -> None:
        layout = self.at.layout.union(block.layout)
        if layout is not self.at.layout:
            vars(self).update(vars(self.about(self.at.centre, layout)))
        block, centre, theta = block.within(layout), self.at.centre, self.at.theta
        if not self.complete:
            block = block.take(np.flatnonzero(block.target < max(theta.shape[1], 2)))
        self.weight += block.weight
        if len(block) and theta.shape[1] == 1:
            half = None if self.half_grams is None else self.half_grams[0]
            self.loss += block.binary_loss(centre, theta, self.gradient, half)
        elif len(block):
            self._add_softmax(block, block.scores(centre, theta))

    def _add_softmax(self, block: Block, scores: np.ndarray) -> None:
        own = block.target * np.intp(len(block)) + np.arange(len(block))
        shares = scores - scores.max(axis=0)
        losses = -shares.take(own)
        totals = np.exp(shares, out=shares).sum(axis=0)
        self.loss += float((losses + np.log(totals)) @ block.weights)
        if self.gradient is None:
            return
        residuals = shares * (block.weights / totals)
        if self.half_grams is not None:
            shares /= totals
            for half, (first, second) in zip(self.half_grams, combinations(range(len(shares)), 2), strict=True):
                block.add_gram(self.at.centre, residuals[first] * shares[second], half)
        residuals.ravel()[own] -= block.weights
        block.add_transpose_matvec(self.at.centre, residuals, self.gradient)

    def continues(self, start: Derivatives) -> bool:
        has_gradient = self.gradient is not None or start.gradient is None
        has_hessian = self.half_grams is not None or start.half_grams is None or self.at.layout.width > start.side_limit
        return self.at.agrees_with(start.at) and has_gradient and has_hessian

    def merge(self, other: Derivatives) -> Derivatives:
        layout = self.at.layout.union(other.at.layout)
        a, b = (each.about(each.at.centre, layout) for each in (self, other))
        gradient = None if a.gradient is None else a.gradient + b.gradient
        half_grams = None if a.half_grams is None or b.half_grams is None else a.half_grams + b.half_grams
        return replace(a, loss=a.loss + b.loss, weight=a.weight + b.weight, gradient=gradient, half_grams=half_grams)

    def about(self, centre: np.ndarray, wider: Layout) -> Derivatives:
        """In other coordinates; itself if they are the same. The classes must keep their order."""
        layout, shift = self.at.layout, centre - self.at.centre
        if wider is layout and not shift.any():
            return self
        if self.insist:
            check_side(wider, self.side_limit)
        gradient = None if self.gradient is None else layout.moved(self.gradient, wider, "f-")
        outgrown = wider.width > max(self.side_limit, layout.width)
        half_grams = None if self.half_grams is None or outgrown else layout.moved(self.half_grams, wider, "-ff")
        if shift.any():
            for sums in (gradient, *(() if half_grams is None else (*half_grams, *half_grams.transpose(0, 2, 1)))):
                if sums is not None:
                    wider.recentre(sums, shift)
        return replace(self, at=self.at.about(centre, wider), gradient=gradient, half_grams=half_grams)
