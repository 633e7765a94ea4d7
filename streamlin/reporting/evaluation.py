"""The results of an evaluation as tables of text, which the terminal and the HTML report share."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from streamlin.reporting.typesetting import amount, fits, joined, number, paragraph, share, shortened, table, visible
from streamlin.terms.primitives import Level
from streamlin.wording import counted

# Each metric has a name and a number of decimal places. None stands for six significant digits.
_METRICS = {
    "accuracy": ("accuracy", 4),
    "log_loss": ("log loss", 6),
    "auc": ("AUC", 4),
    "rmse": ("RMSE", None),
    "mae": ("MAE", None),
    "r2": ("R²", 6),
}
_TABLED_CLASSES = 30
_LABEL_WIDTH = 24


def short_label(label: Level) -> str:
    return shortened(visible(label), _LABEL_WIDTH)


def largest(amounts: Sequence[float] | np.ndarray, most: int) -> list[int]:
    """Return the positions of the `most` largest amounts, in rising order of position."""
    return sorted(np.argsort(-np.asarray(amounts), kind="stable")[:most].tolist())


def evaluation_text(results: Mapping[str, Any]) -> str:
    sections = [metrics_table("Evaluated", results)]
    if results.get("classes"):
        labels = list(map(short_label, results["classes"]))
        by_class = table(class_rows(labels, results, _TABLED_CLASSES))
        if len(labels) > _TABLED_CLASSES:
            by_class.append(f"{len(labels) - _TABLED_CLASSES:,} smaller classes are in the JSON.")
        sections += [by_class, _confusion(labels, results["confusion"])]
    return joined(sections)


def metric_rows(results: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """Return the name, the value and the baseline's value of each metric that is defined."""
    baseline = {"auc": 0.5, **results["baseline"]}
    rows = []
    for key, (name, places) in _METRICS.items():
        if results.get(key) is not None:
            shown = partial(number, digits=6) if places is None else partial(share, places=places)
            rows.append((name, shown(results[key]), shown(baseline[key])))
    return rows


def extent_of(results: Mapping[str, Any]) -> str:
    facts = [counted(results["rows"], "row")]
    if results["skipped_rows"]:
        facts[0] += f" ({results['skipped_rows']:,} skipped)"
    facts += [counted(results["errors"], "error")] if "errors" in results else []
    facts += [] if results.get("weight") is None else [f"weighted by {results['weight']}"]
    facts += [] if results.get("threshold") is None else [f"at threshold {number(results['threshold'])}"]
    return ", ".join(facts)


def metrics_table(title: str, results: Mapping[str, Any]) -> list[str]:
    rows = metric_rows(results)
    heading = paragraph(f"{title} {extent_of(results)}.")
    return heading + table([("", "model", "baseline"), *rows]) if rows else heading


def _confusion(labels: list[str], confusion: list[list[float]] | None) -> list[str]:
    if confusion is None:
        return []
    if len(labels) <= _TABLED_CLASSES:
        cells = [list(map(amount, row)) for row in confusion]
        numbers = [f"#{code + 1}" for code in range(len(labels))]
        numbered = [f"{code} {label}" for code, label in zip(numbers, labels, strict=True)]
        for top, left in ((labels, labels), (numbers, numbered)):
            rows = [["", *top], *([label, *row] for label, row in zip(left, cells, strict=True))]
            if fits(rows):
                return ["Confusion: a row for each true class, a column for each predicted one.", *table(rows)]
    return ["The confusion matrix is too wide to print; it is in the JSON."]


def class_rows(labels: list[str], results: Mapping[str, Any], most: int) -> list[tuple[str, ...]]:
    """Return a table, with its heading, of the precision and recall of the `most` largest classes."""
    precision, recall, support = results["precision"], results["recall"], results["support"]
    heading = ("class", "precision", "recall", "weight" if results.get("weight") else "rows")
    codes = largest(support, most)
    return [heading, *((labels[k], share(precision[k]), share(recall[k]), amount(support[k])) for k in codes)]
