"""How well a model does on labelled rows, as sums that merge."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from streamlin.losses import log_losses, probabilities, softmax, softmax_losses
from streamlin.metrics.class_ranks import ClassRanks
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
    """The sums from which a classifier's figures follow."""

    scorer: Scorer
    rows: int = 0
    errors: int = 0
    loss_sum: float = 0.0
    # The confusion matrix, stored sparsely: a cell's value is truth × classes + decision.
    cells: Distribution = field(default_factory=lambda: Distribution(points=None))
    ranking: Ranking = field(default_factory=Ranking)  # for two classes
    unknown_labels: tuple[Level, ...] = ()  # labels that the model lacks; their rows are left out
    brier_sum: float = 0.0
    forecast_sum: float = 0.0  # of the probability of the second of two classes, or else of the predicted class
    class_ranks: ClassRanks | None = None  # for more than two classes
    top: int | None = None
    top_weight: float = 0.0  # of the rows whose class is among the `top` that score highest
    # The rows in the sums from `brier_sum` on, which a checkpoint of format 1 lacks.
    fully_summed: int = 0

    def update(self, block: Block) -> None:
        rows, labels = known_rows(self.scorer, block)
        if len(labels) < len(block):
            found = (block.layout.classes[code] for code in np.unique(np.delete(block.target, rows)))
            self.unknown_labels = _sorted_union(self.unknown_labels, tuple(found))
        if len(labels):
            self.add(self.scorer.scores(block)[:, rows], labels, block.weights[rows])

    def add(self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        classes = len(self.scorer.classes)
        decisions = self.scorer.decisions(scores)
        weights_or_none = None if (weights == 1).all() else weights
        self.rows += len(labels)
        self.fully_summed += len(labels)
        self.errors += int(np.count_nonzero(decisions != labels))
        ranked = self._add_forecasts(scores, labels, weights) if self.scorer.has_probabilities else scores
        if classes == 2:
            self.ranking = self.ranking.plus(scores[0], labels == 1, weights_or_none)
        else:
            self.class_ranks = self._class_ranks().plus(ranked, labels, weights)
        if self.top is not None:
            self.top_weight += float((_places(class_scores(scores), labels) < self.top) @ weights)
        cells = labels * np.intp(classes) + decisions
        if classes**2 <= _COUNTED_CELLS:
            totals = np.bincount(cells, weights_or_none).astype(np.float64)
            cells = np.flatnonzero(totals)
            weights_or_none = totals[cells]
        self.cells = self.cells.plus(cells.astype(np.float64), weights_or_none)

    def _add_forecasts(self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Add to the sums that need probabilities, and return those."""
        if len(scores) == 1:
            shares, losses = probabilities(scores), log_losses(scores, labels)
            forecasts, squares = shares[1], np.where(labels, shares[0], shares[1]) ** 2
        else:
            shares, logs = softmax(scores)
            losses, forecasts = softmax_losses(logs, labels), shares.max(axis=0)
            squares = np.einsum("kn,kn->n", shares, shares) - 2 * shares[labels, np.arange(len(labels))] + 1
        self.loss_sum += float(losses @ weights)
        self.brier_sum += float(squares @ weights)
        self.forecast_sum += float(forecasts @ weights)
        return shares

    def _class_ranks(self) -> ClassRanks:
        return self.class_ranks or ClassRanks(self.scorer)

    def coarser(self, halvings: int) -> Metrics:
        """Return the same sums, with the memory for ranks halved so many times."""
        if len(self.scorer.classes) == 2:
            return replace(self, ranking=self.ranking.coarser(halvings))
        # The ranks of many classes start about four times as large as those of two.
        return replace(self, class_ranks=self._class_ranks().coarser(halvings + 2))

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
            self.brier_sum + other.brier_sum,
            self.forecast_sum + other.forecast_sum,
            self._class_ranks().merge(other._class_ranks()) if len(self.scorer.classes) > 2 else None,
            self.top,
            self.top_weight + other.top_weight,
            self.fully_summed + other.fully_summed,
        )

    def confusion(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The true class, predicted class and weight of each cell that is not empty."""
        cells = self.cells.whole()
        truths, decisions = np.divmod(cells.values.astype(np.intp), len(self.scorer.classes))
        return truths, decisions, cells.weights


def known_rows(scorer: Scorer, block: Block) -> tuple[slice | np.ndarray, np.ndarray]:
    """Return the rows whose class the model has, and their labels in the model's codes."""
    if not scorer.classes or (codes := scorer.codes_of(block.layout)) is None:
        return slice(None), block.target
    rows = np.flatnonzero(codes[block.target] >= 0)
    return rows, codes[block.target[rows]]


def class_scores(scores: np.ndarray) -> np.ndarray:
    """Return a row of scores for each class, also where two classes have one, which is towards the second."""
    return np.vstack([-scores, scores]) if len(scores) == 1 else scores


def _places(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Count the classes that rank above each row's own. A tie goes to the earlier class, as in a prediction."""
    own = scores[labels, np.arange(len(labels))]
    earlier = np.arange(len(scores))[:, None] < labels
    return np.count_nonzero((scores > own) | ((scores == own) & earlier), axis=0)


def _sorted_union(first: tuple[Level, ...], second: tuple[Level, ...]) -> tuple[Level, ...]:
    return tuple(sorted({*first, *second}, key=level_order))


@dataclass(eq=False)
class Residuals:
    """The sums for a regression. The target is measured from the training mean, which is the baseline.

    Under an offset that is the mean of the target less the offset, and the baseline adds each row's offset to it.
    """

    scorer: Scorer
    rows: int = 0
    weight: float = 0.0
    square_sum: float = 0.0
    absolute_sum: float = 0.0
    target_mean: float = 0.0
    target_square_sum: float = 0.0  # about target_mean
    target_absolute_sum: float = 0.0
    residual_sum: float = 0.0
    offset_gain: float = 0.0  # by how much adding the offset lowers the baseline's sum of squares
    fully_summed: int = 0  # the rows in `residual_sum`, which a checkpoint of format 1 lacks

    def update(self, block: Block) -> None:
        self.add(self.scorer.scores(block), block.target, block.weights, block.offset)

    def add(self, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, offset: np.ndarray | None = None) -> None:
        residuals, weight = truth - scores[0], float(weights.sum())
        target = truth - self.scorer.target_mean
        mean = float(target @ weights) / weight
        added = Residuals(
            self.scorer,
            len(truth),
            weight,
            square_sum=float(residuals**2 @ weights),
            absolute_sum=float(np.abs(residuals) @ weights),
            target_mean=mean if np.ptp(target) else float(target[0]),
            target_square_sum=float((target - mean) ** 2 @ weights) if np.ptp(target) else 0.0,
            target_absolute_sum=float(np.abs(target if offset is None else target - offset) @ weights),
            residual_sum=float(residuals @ weights),
            offset_gain=0.0 if offset is None else float(offset * (2 * target - offset) @ weights),
            fully_summed=len(truth),
        )
        vars(self).update(vars(self.merge(added)))

    def coarser(self, halvings: int) -> Residuals:
        return replace(self)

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
            self.residual_sum + other.residual_sum,
            self.offset_gain + other.offset_gain,
            self.fully_summed + other.fully_summed,
        )


def new_metrics(scorer: Scorer, top: int | None = None) -> Metrics | Residuals:
    return Metrics(scorer, top=top) if scorer.classes else Residuals(scorer)
