"""What the fitted probabilities of the rows say about a logistic fit, beyond its derivatives."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from streamlin.blocks.block import Block
from streamlin.states.derivatives import Coefficients, count_pairs
from streamlin.storage import check_shape

# A class whose log-probability in a row is below this adds nothing to the derivatives, for values up to the limit.
_RULED_OUT = -250.0
LARGEST_RULED_OUT_VALUE = 1e45


def _log_probabilities(block: Block, at: Coefficients) -> np.ndarray:
    """A row for each class. The block is in the layout of the coefficients."""
    scores = block.scores(at.centre, at.theta)
    if len(scores) == 1:
        scores = np.vstack([np.zeros(len(block)), scores])
    scores = scores - scores.max(axis=0)
    return scores - np.log(np.exp(scores).sum(axis=0))


def _is_known(block: Block, at: Coefficients) -> bool:
    """Rows with other levels or classes mean that the data has changed, which the caller finds out and reports."""
    wider = at.layout.union(block.layout)
    return (wider.width, len(wider.classes)) == (at.layout.width, len(at.layout.classes))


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
        if not (len(block) and _is_known(block, self.at)):
            return
        block = block.within(self.at.layout)
        logs, earlier = _log_probabilities(block, self.at), _log_probabilities(block, self.before)
        possible, changes = np.maximum(logs, earlier) > _RULED_OUT, logs - earlier
        highest = changes.max(axis=0, where=possible, initial=-np.inf)
        lowest = changes.min(axis=0, where=possible, initial=np.inf)
        self.log_odds_change = max(self.log_odds_change, float((highest - lowest).max()))
        # Summed over pairs of classes, because 1 − p loses every digit where p is near 1.
        shares = np.exp(logs)
        curvatures = (shares[1:] * np.cumsum(shares[:-1], axis=0)).sum(axis=0)
        curved = replace(block, weights=block.weights * curvatures)
        self.squares[0] += curved.weight
        self.squares[1 : 1 + len(block.columns)] += curved.spread(self.at.centre)[1]
        curved.add_tail_squares(self.squares)

    def continues(self, start: Saturation) -> bool:
        return self.at.agrees_with(start.at) and self.before.agrees_with(start.before)

    def merge(self, other: Saturation) -> Saturation:
        return replace(
            self, squares=self.squares + other.squares, log_odds_change=max(self.log_odds_change, other.log_odds_change)
        )


@dataclass(eq=False)
class ScoreProducts:
    """Σ ssᵀ over the rows, where s is the gradient of a row's weighted loss: the middle of the sandwich estimator.

    A row's residuals r add up to zero, so rrᵀ is the sum over pairs of classes of −r_k r_l ccᵀ. The products are
    therefore kept as `Derivatives` keeps a Hessian.
    """

    at: Coefficients
    half_grams: np.ndarray

    def __post_init__(self) -> None:
        width, outputs = self.at.theta.shape
        check_shape(self.half_grams, count_pairs(outputs), width, width)

    @classmethod
    def empty(cls, at: Coefficients) -> ScoreProducts:
        width, outputs = at.theta.shape
        return cls(at, np.zeros((count_pairs(outputs), width, width)))

    def update(self, block: Block) -> None:
        if not (len(block) and _is_known(block, self.at)):
            return
        block = block.within(self.at.layout)
        residuals = np.exp(_log_probabilities(block, self.at))
        own = block.target, np.arange(len(block))
        residuals[own] = 0
        residuals[own] = -residuals.sum(axis=0)
        residuals *= block.weights
        for half, (first, second) in zip(self.half_grams, combinations(residuals, 2), strict=True):
            products = -first * second
            # A Gram matrix takes no negative weights.
            block.add_gram(self.at.centre, np.maximum(products, 0), half)
            if (products < 0).any():
                negative = np.zeros_like(half)
                block.add_gram(self.at.centre, np.maximum(-products, 0), negative)
                half -= negative

    def continues(self, start: ScoreProducts) -> bool:
        return self.at.agrees_with(start.at)

    def merge(self, other: ScoreProducts) -> ScoreProducts:
        return replace(self, half_grams=self.half_grams + other.half_grams)
