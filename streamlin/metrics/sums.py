"""How well a model does on labelled rows, as sums that merge."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from streamlin.losses import log_losses
from streamlin.metrics.distribution import Distribution, Ranking
from streamlin.model.scorer import Scorer
from streamlin.terms.levels import level_order
from streamlin.terms.primitives import Level

if TYPE_CHECKING:
    from streamlin.blocks.block import Block

# Up to this many cells, a confusion matrix is cheaper counted whole than sorted.
_COUNTED_CELLS = 4096


@dataclass(eq=False)
class Metrics:
    """The sums from which a classifier's accuracy, log loss, AUC and confusion matrix follow."""

    scorer: Scorer
    rows: int = 0
    errors: int = 0
    loss_sum: float = 0.0
    # The confusion matrix, stored sparsely: a cell's value is truth × classes + decision.
    cells: Distribution = field(default_factory=lambda: Distribution(points=None))
    ranking: Ranking = field(default_factory=Ranking)  # for two classes
    unknown_labels: tuple[Level, ...] = ()  # labels that the model lacks; their rows are left out

    def update(self, block: Block) -> None:
        scores, labels, weights = self.scorer.scores(block), block.target, block.weights
        if (codes := self.scorer.codes_of(block.layout)) is not None:
            known = codes[labels] >= 0
            found = (block.layout.classes[code] for code in np.unique(labels[~known]))
            self.unknown_labels = _sorted_union(self.unknown_labels, tuple(found))
            scores, labels, weights = scores[:, known], codes[labels[known]], weights[known]
        self.add(scores, labels, weights)

    def add(self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        classes = len(self.scorer.classes)
        decisions = self.scorer.decisions(scores)
        weights_or_none = None if (weights == 1).all() else weights
        self.rows += len(labels)
        self.errors += int(np.count_nonzero(decisions != labels))
        if self.scorer.has_probabilities:
            self.loss_sum += float(log_losses(scores, labels) @ weights)
        if classes == 2:
            self.ranking = self.ranking.plus(scores[0], labels == 1, weights_or_none)
        cells = labels * np.intp(classes) + decisions
        if classes**2 <= _COUNTED_CELLS:
            totals = np.bincount(cells, weights_or_none).astype(np.float64)
            cells = np.flatnonzero(totals)
            weights_or_none = totals[cells]
        self.cells = self.cells.plus(cells.astype(np.float64), weights_or_none)

    def continues(self, start: Metrics) -> bool:
        return self.scorer.agrees_with(start.scorer)

    def merge(self, other: Metrics) -> Metrics:
        return Metrics(
            self.scorer,
            self.rows + other.rows,
            self.errors + other.errors,
            self.loss_sum + other.loss_sum,
            self.cells.merge(other.cells),
            self.ranking.merge(other.ranking),
            _sorted_union(self.unknown_labels, other.unknown_labels),
        )

    def confusion(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The true class, predicted class and weight of each cell that is not empty."""
        cells = self.cells.whole()
        truths, decisions = np.divmod(cells.values.astype(np.intp), len(self.scorer.classes))
        return truths, decisions, cells.weights


def _sorted_union(first: tuple[Level, ...], second: tuple[Level, ...]) -> tuple[Level, ...]:
    return tuple(sorted({*first, *second}, key=level_order))


@dataclass(eq=False)
class Residuals:
    """The sums for a regression. The target is measured from the training mean, which is the baseline."""

    scorer: Scorer
    rows: int = 0
    weight: float = 0.0
    square_sum: float = 0.0
    absolute_sum: float = 0.0
    target_mean: float = 0.0
    target_square_sum: float = 0.0  # about target_mean
    target_absolute_sum: float = 0.0

    def update(self, block: Block) -> None:
        truth, weights = block.target, block.weights
        residuals = truth - self.scorer.scores(block)[0]
        target = truth - self.scorer.target_mean
        mean = float(target @ weights) / block.weight
        added = Residuals(
            self.scorer,
            len(block),
            block.weight,
            square_sum=float(residuals**2 @ weights),
            absolute_sum=float(np.abs(residuals) @ weights),
            target_mean=mean if np.ptp(target) else float(target[0]),
            target_square_sum=float((target - mean) ** 2 @ weights) if np.ptp(target) else 0.0,
            target_absolute_sum=float(np.abs(target) @ weights),
        )
        vars(self).update(vars(self.merge(added)))

    def continues(self, start: Residuals) -> bool:
        return self.scorer.agrees_with(start.scorer)

    def merge(self, other: Residuals) -> Residuals:
        weight = self.weight + other.weight
        gap = other.target_mean - self.target_mean
        share = other.weight / weight if weight else 0.0
        return Residuals(
            self.scorer,
            self.rows + other.rows,
            weight,
            self.square_sum + other.square_sum,
            self.absolute_sum + other.absolute_sum,
            self.target_mean + gap * share,
            self.target_square_sum + other.target_square_sum + gap**2 * self.weight * share,
            self.target_absolute_sum + other.target_absolute_sum,
        )


def new_metrics(scorer: Scorer) -> Metrics | Residuals:
    return Metrics(scorer) if scorer.classes else Residuals(scorer)
