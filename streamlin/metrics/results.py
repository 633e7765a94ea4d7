"""The sums of a scan as the figures that `evaluate` reports."""

import math
from typing import Any

import numpy as np

from streamlin.encoding.tally import Tally
from streamlin.metrics.gains import gains_of
from streamlin.metrics.segments import Segments
from streamlin.metrics.sums import Metrics, Residuals
from streamlin.model.fitted import Fitted
from streamlin.terms.levels import level_order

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


def results_by(fitted: Fitted, segments: Segments, weight: str | None, any_skipped: bool) -> list[dict[str, Any]]:
    """Return the figures of each segment with its `value`, in order of value and with the nulls last."""
    values = sorted(segments.parts, key=lambda value: (value is None, level_order(value)))
    confusion_classes = math.isqrt(CONFUSION_CLASSES**2 // max(len(values), 1))
    return [
        {"value": value}
        | results_of(fitted, segments.parts[value], Tally(), weight, confusion_classes)
        | {"skipped_rows": None if any_skipped else 0}  # Skipped rows are counted only for the whole.
        for value in values
    ]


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
    binary, forecasts = len(classes) == 2, fitted.has_probabilities and metrics.fully_summed == metrics.rows
    # Brier's score adds the squared errors of all the classes, but is by custom that of one class where there are two.
    baseline_brier = (total * (1 + shares @ shares) - 2 * support @ shares) / (2 if binary else 1)
    results: dict[str, Any] = {
        "errors": metrics.errors,
        "accuracy": _ratio(right.sum(), total),
        "log_loss": _ratio(metrics.loss_sum, total) if fitted.has_probabilities else None,
        "brier": _ratio(metrics.brier_sum, total) if forecasts else None,
        **_of_ranks(metrics, weighted),
        "calibration": {
            "predicted": _ratio(metrics.forecast_sum, total) if forecasts else None,
            "observed": _ratio(support[1] if binary else right.sum(), total),
        },
        "classes": list(classes),
        "confusion": None if confusion is None else confusion.tolist(),
        "precision": list(map(_ratio, right, predicted)),
        "recall": list(map(_ratio, right, support)),
        "support": support.astype(count_type).tolist(),
        "baseline": {
            "accuracy": _ratio(support[shares.argmax()], total),
            "log_loss": _ratio(baseline_loss, total),
            "brier": _ratio(baseline_brier, total),
        },
    }
    if metrics.top is not None:
        results |= {"top_k": metrics.top, "top_k_accuracy": _ratio(min(metrics.top_weight, total), total)}
        commonest = np.argsort(-shares, kind="stable")[: metrics.top]
        results["baseline"]["top_k_accuracy"] = _ratio(support[commonest].sum(), total)
    return results


def _of_ranks(metrics: Metrics, weighted: bool) -> dict[str, Any]:
    classes, ranking = len(metrics.scorer.classes), metrics.ranking
    if classes == 2:
        gains = gains_of(ranking, weighted, metrics.scorer.has_probabilities)
        return {"auc": ranking.auc(), "ks": ranking.ks(), "gains": gains}
    ranks = metrics.class_ranks if metrics.fully_summed == metrics.rows else None
    aucs = [None] * classes if ranks is None else ranks.aucs()
    defined = [auc for auc in aucs if auc is not None]
    return {"auc": _ratio(sum(defined), len(defined)), "class_auc": aucs, "ks": None, "gains": None}


def _of_residuals(sums: Residuals) -> dict[str, Any]:
    def figures(squares: float, absolutes: float) -> dict[str, float | None]:
        mean_square, unexplained = _ratio(squares, sums.weight), _ratio(squares, sums.target_square_sum)
        return {
            "rmse": None if mean_square is None else math.sqrt(mean_square),
            "mae": _ratio(absolutes, sums.weight),
            "r2": None if unexplained is None else 1 - unexplained,
        }

    about_training_mean = sums.target_square_sum + sums.weight * sums.target_mean**2
    baseline = figures(max(about_training_mean - sums.offset_gain, 0.0), sums.target_absolute_sum)
    observed = sums.scorer.target_mean + sums.target_mean
    predicted = _ratio(observed * sums.weight - sums.residual_sum, sums.weight)
    calibration = {
        "predicted": predicted if sums.fully_summed == sums.rows else None,
        "observed": observed if sums.weight else None,
    }
    return {**figures(sums.square_sum, sums.absolute_sum), "calibration": calibration, "baseline": baseline}
