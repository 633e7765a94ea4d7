"""The sums of a scan as the figures that `evaluate` reports."""

import math
from typing import Any

import numpy as np

from streamlin.encoding.tally import Tally
from streamlin.metrics.sums import Metrics, Residuals
from streamlin.model.fitted import Fitted

# Beyond this, the matrix as lists would outweigh everything else in the process.
CONFUSION_CLASSES = 2048


def results_of(
    fitted: Fitted,
    state: Metrics | Residuals,
    tally: Tally,
    weight: str | None,
    confusion_classes: int = CONFUSION_CLASSES,
) -> dict[str, Any]:
    """Return the figures, with None for what is undefined. `weight` names the column that weighted the rows."""
    counts = {"rows": state.rows, "skipped_rows": tally.skipped + tally.used - state.rows, "weight": weight}
    if isinstance(state, Residuals):
        return counts | _of_residuals(state)
    return counts | _of_classes(fitted, state, weight is not None, confusion_classes)


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 and math.isfinite(part) else None


def _of_classes(fitted: Fitted, metrics: Metrics, weighted: bool, confusion_classes: int) -> dict[str, Any]:
    classes, shares = fitted.layout.classes, fitted.class_shares
    truths, decisions, weights = metrics.confusion()
    support = np.bincount(truths, weights, len(classes))
    predicted = np.bincount(decisions, weights, len(classes))
    right = np.bincount(truths, np.where(truths == decisions, weights, 0.0), len(classes))
    total = support.sum()
    count_type = float if weighted else int
    confusion = None
    if len(classes) <= confusion_classes:
        confusion = np.zeros((len(classes),) * 2, count_type)
        confusion[truths, decisions] = weights
    with np.errstate(divide="ignore"):
        baseline_loss = -support[support > 0] @ np.log(shares[support > 0])
    return {
        "errors": metrics.errors,
        "accuracy": _ratio(right.sum(), total),
        "log_loss": _ratio(metrics.loss_sum, total) if fitted.has_probabilities else None,
        "auc": metrics.ranking.auc(),
        "classes": list(classes),
        "confusion": None if confusion is None else confusion.tolist(),
        "precision": list(map(_ratio, right, predicted)),
        "recall": list(map(_ratio, right, support)),
        "support": support.astype(count_type).tolist(),
        "baseline": {"accuracy": _ratio(support[shares.argmax()], total), "log_loss": _ratio(baseline_loss, total)},
    }


def _of_residuals(sums: Residuals) -> dict[str, Any]:
    def figures(squares: float, absolutes: float) -> dict[str, float | None]:
        mean_square, unexplained = _ratio(squares, sums.weight), _ratio(squares, sums.target_square_sum)
        return {
            "rmse": None if mean_square is None else math.sqrt(mean_square),
            "mae": _ratio(absolutes, sums.weight),
            "r2": None if unexplained is None else 1 - unexplained,
        }

    about_training_mean = sums.target_square_sum + sums.weight * sums.target_mean**2
    baseline = figures(about_training_mean, sums.target_absolute_sum)
    return {**figures(sums.square_sum, sums.absolute_sum), "baseline": baseline}
