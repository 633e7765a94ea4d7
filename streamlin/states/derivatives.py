"""What a pass gathers at given coefficients: the log loss and its derivatives, and the sums that judge a fit.

A matrix over all the scores is kept as one weighted Gram matrix for each pair of classes: see `losses.pair_products`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streamlin import losses
from streamlin.blocks import importance
from streamlin.blocks.block import Block
from streamlin.blocks.pair_grams import add_pair_grams
from streamlin.design.layout import Layout
from streamlin.kernels.logistic import binary_pass, softmax_pass
from streamlin.states.base import is_close
from streamlin.states.moments import check_side
from streamlin.storage import check_shape

# A class whose log-probability in a row is below this adds nothing to the derivatives, for values up to the limit.
_RULED_OUT = -250.0
LARGEST_RULED_OUT_VALUE = 1e45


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

    def covers(self, block: Block) -> bool:
        """Whether the block has no other levels or classes. If it has, the data has changed since the first pass."""
        wider = self.layout.union(block.layout)
        return wider.width == self.layout.width and len(wider.classes) == len(self.layout.classes)

    def softmax(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities, and their logarithms, of a block that is in this layout."""
        return losses.softmax(block.scores(self.centre, self.theta))

    def about(self, centre: np.ndarray, wider: Layout) -> Coefficients:
        """Return coefficients that give the same scores about another centre, with 0 for each new feature."""
        theta = self.layout.moved(self.theta, wider, "f-")
        return Coefficients(wider, centre, wider.recentred_coef(theta, centre - self.centre))


@dataclass(eq=False)
class Derivatives:
    """The weighted sum of the log loss, and its derivatives by theta. Rows of a class that theta lacks are left out."""

    at: Coefficients
    loss: float
    weight: float
    gradient: np.ndarray | None
    half_grams: np.ndarray | None  # the Hessian
    side_limit: int = 0  # a wider layout ends the Hessian
    insist: bool = False  # or, if this is set, the scan
    hessian_share: float = 1.0  # below 1, the Hessian is estimated from an importance sample of this share of the rows
    seed: int = 0  # of that sample

    def __post_init__(self) -> None:
        width, outputs = self.at.theta.shape
        if self.gradient is not None:
            check_shape(self.gradient, width, outputs)
        if self.half_grams is not None:
            check_shape(self.half_grams, losses.count_pairs(outputs), width, width)

    @classmethod
    def empty(
        cls,
        at: Coefficients,
        order: int,
        side_limit: int = 0,
        insist: bool = False,
        hessian_share: float = 1.0,
        seed: int = 0,
    ) -> Derivatives:
        """`order` is 0 for the loss alone, 1 for the gradient too, 2 for the Hessian too."""
        width, outputs = at.theta.shape
        half_grams = np.zeros((losses.count_pairs(outputs), width, width)) if order > 1 else None
        gradient = np.zeros((width, outputs)) if order else None
        return cls(at, 0.0, 0.0, gradient, half_grams, side_limit, insist, hessian_share, seed)

    @property
    def has_every_class(self) -> bool:
        return len(self.at.layout.classes) == max(self.at.theta.shape[1], 2)

    def update(self, block: Block) -> None:
        layout = self.at.layout.union(block.layout)
        if layout is not self.at.layout:
            vars(self).update(vars(self.about(self.at.centre, layout)))
        block = block.within(layout)
        theta = self.at.theta
        if not self.has_every_class:
            block = block.take(np.flatnonzero(block.target < max(theta.shape[1], 2)))
        self.weight += block.weight
        if len(block) and theta.shape[1] == 1:
            self._add_binary(block)
        elif len(block):
            self._add_softmax(block)

    def _add_binary(self, block: Block) -> None:
        centre = self.at.centre
        half_gram = None if self.half_grams is None else self.half_grams[0]
        fused_gram = half_gram if self.hessian_share == 1 else None
        loss, curvatures = block.fused_products(binary_pass, centre, self.at.theta, self.gradient, fused_gram)
        self.loss += loss
        if half_gram is not None and fused_gram is None:
            rows, chances = self._hessian_rows(block, curvatures)
            block.take(rows).add_gram(centre, curvatures[rows] / chances, half_gram)

    def _hessian_rows(self, block: Block, curvatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weight so far gives each block of a task another draw."""
        seed = [self.seed, int(np.float64(self.weight).view(np.uint64))]
        return importance.hessian_rows(replace(block, weights=curvatures), self.at.centre, self.hessian_share, seed)

    def _add_softmax(self, block: Block) -> None:
        loss, shares = block.fused_gradient(softmax_pass, self.at.centre, self.at.theta, self.gradient)
        self.loss += loss
        if self.half_grams is None:
            return
        rows, weights = None, block.weights
        if self.hessian_share < 1:
            rows, chances = self._hessian_rows(block, losses.sum_of_pair_products(shares) * weights)
            shares, weights = shares[:, rows], weights[rows] / chances
        add_pair_grams(block, rows, self.at.centre, shares, weights, self.half_grams)

    def continues(self, start: Derivatives) -> bool:
        has_gradient = self.gradient is not None or start.gradient is None
        has_hessian = self.half_grams is not None or start.half_grams is None or self.at.layout.width > start.side_limit
        is_alike = self.hessian_share == start.hessian_share and self.at.agrees_with(start.at)
        return is_alike and has_gradient and has_hessian

    def merge(self, other: Derivatives) -> Derivatives:
        layout = self.at.layout.union(other.at.layout)
        a, b = (each.about(each.at.centre, layout) for each in (self, other))
        gradient = None if a.gradient is None else a.gradient + b.gradient
        half_grams = None if a.half_grams is None or b.half_grams is None else a.half_grams + b.half_grams
        return replace(a, loss=a.loss + b.loss, weight=a.weight + b.weight, gradient=gradient, half_grams=half_grams)

    def about(self, centre: np.ndarray, wider: Layout) -> Derivatives:
        """Return these sums about another centre and in a wider layout, whose classes must keep their order."""
        layout, shift = self.at.layout, centre - self.at.centre
        if wider is layout and not shift.any():
            return self
        if self.insist:
            check_side(wider, self.side_limit)
        gradient = None if self.gradient is None else layout.moved(self.gradient, wider, "f-")
        outgrown = wider.width > max(self.side_limit, layout.width)
        half_grams = None if self.half_grams is None or outgrown else layout.moved(self.half_grams, wider, "-ff")
        if shift.any() and gradient is not None:
            wider.recentre(gradient, shift)
        if shift.any() and half_grams is not None:
            for sums in (*half_grams, *half_grams.transpose(0, 2, 1)):
                wider.recentre(sums, shift)
        return replace(self, at=self.at.about(centre, wider), gradient=gradient, half_grams=half_grams)


@dataclass(eq=False)
class Saturation:
    """A far row stops mattering once the model is certain of it. This measures a step by the rows that still do."""

    at: Coefficients
    before: Coefficients  # where the step began
    squares: np.ndarray  # the diagonal of ZᵀZ, with each row weighted by its curvature
    log_odds_change: float = 0.0  # the largest change in a row's log-odds between classes that are not ruled out

    def __post_init__(self) -> None:
        check_shape(self.squares, self.at.layout.width)

    @classmethod
    def empty(cls, at: Coefficients, before: Coefficients) -> Saturation:
        return cls(at, before, np.zeros(at.layout.width))

    def update(self, block: Block) -> None:
        if not (len(block) and self.at.covers(block)):
            return
        block = block.within(self.at.layout)
        shares, logs = self.at.softmax(block)
        earlier = self.before.softmax(block)[1]
        possible = np.maximum(logs, earlier) > _RULED_OUT
        changes = logs - earlier
        highest = changes.max(axis=0, where=possible, initial=-np.inf)
        lowest = changes.min(axis=0, where=possible, initial=np.inf)
        self.log_odds_change = max(self.log_odds_change, float((highest - lowest).max()))
        curved = replace(block, weights=block.weights * losses.sum_of_pair_products(shares))
        self.squares[0] += curved.weight
        self.squares[1 : 1 + len(block.columns)] += curved.spread(self.at.centre)[1]
        curved.add_tail_squares(self.squares)

    def continues(self, start: Saturation) -> bool:
        return self.at.agrees_with(start.at) and self.before.agrees_with(start.before)

    def merge(self, other: Saturation) -> Saturation:
        return replace(
            self, squares=self.squares + other.squares, log_odds_change=max(self.log_odds_change, other.log_odds_change)
        )
