"""The results of an evaluation as tables of text, which the terminal and the HTML report share."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from streamlin.reporting.typesetting import (
    amount,
    fits,
    joined,
    number,
    paragraph,
    share,
    shortened,
    table,
    visible,
    width_of,
)
from streamlin.terms.primitives import Level
from streamlin.wording import counted

# Each metric has a name and a number of decimal places. None stands for six significant digits.
_METRICS = {
    "accuracy": ("accuracy", 4),
    "top_k_accuracy": ("top-{top_k} accuracy", 4),
    "log_loss": ("log loss", 6),
    "brier": ("Brier", 6),
    "auc": ("AUC", 4),
    "ks": ("KS", 4),
    "rmse": ("RMSE", None),
    "mae": ("MAE", None),
    "r2": ("R²", 6),
}
# A fit's summary leaves these to `evaluate`.
_FURTHER_METRICS = ("brier", "ks")
# The table of segments takes these, for as long as it has room.
_SEGMENT_METRICS = ("auc", "top_k_accuracy", "accuracy", "log_loss", "ks", "brier", "rmse", "mae", "r2")
_TABLED_SEGMENTS = 100
_TABLED_CLASSES = 30
_LABEL_WIDTH = 24
_HEADING_WIDTH = 12


def short_label(label: Level) -> str:
    return shortened(visible(label), _LABEL_WIDTH)


def largest(amounts: Sequence[float] | np.ndarray, most: int) -> list[int]:
    """Return the positions of the `most` largest amounts, in rising order of position."""
    return sorted(np.argsort(-np.asarray(amounts), kind="stable")[:most].tolist())


def evaluation_text(results: Mapping[str, Any]) -> str:
    sections = [metrics_table("Evaluated", results, left_out=())]
    if results.get("classes"):
        labels = list(map(short_label, results["classes"]))
        by_class = table(class_rows(labels, results, _TABLED_CLASSES))
        if len(labels) > _TABLED_CLASSES:
            by_class.append(f"These are the {_TABLED_CLASSES} largest of {len(labels):,} classes; --json has all.")
        sections += [by_class, _confusion(labels, results["confusion"])]
    if gains := gains_rows(results):
        sections.append([*paragraph(_gains_heading(results)), *table(gains)])
    if results.get("by"):
        sections.append(_segments(results))
    return joined(sections)


def metric_rows(results: Mapping[str, Any], left_out: Sequence[str] = ()) -> list[tuple[str, str, str]]:
    """Return the name, the value and the baseline's value of each metric that is defined."""
    baseline = {"auc": 0.5, "ks": 0.0, **results["baseline"]}
    rows = []
    for key, (name, places) in _METRICS.items():
        if results.get(key) is not None and key not in left_out:
            shown = partial(number, digits=6) if places is None else partial(share, places=places)
            rows.append((name.format_map(results), shown(results[key]), shown(baseline[key])))
    return rows


def extent_of(results: Mapping[str, Any]) -> str:
    facts = [counted(results["rows"], "held-out row" if results.get("held_out") else "row")]
    if results.get("where"):
        facts[0] += f" where {results['where']}"
    if results["skipped_rows"]:
        facts[0] += f" ({results['skipped_rows']:,} skipped)"
    facts += [counted(results["errors"], "error")] if "errors" in results else []
    facts += [] if results.get("weight") is None else [f"weighted by {results['weight']}"]
    facts += [] if results.get("threshold") is None else [f"at threshold {number(results['threshold'])}"]
    return ", ".join(facts)


def metrics_table(title: str, results: Mapping[str, Any], left_out: Sequence[str] = _FURTHER_METRICS) -> list[str]:
    rows = metric_rows(results, left_out)
    heading = paragraph(f"{title} {extent_of(results)}.")
    return heading + table([("", "model", "baseline"), *rows]) if rows else heading


def _gains_heading(results: Mapping[str, Any]) -> str:
    return f"Gains for the class {short_label(results['classes'][1])}, from the highest scores down."


def gains_rows(results: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """Return the gains table with its heading, or nothing unless the rows hold both of two classes."""
    if not results.get("gains") or results["auc"] is None:
        return []
    forecasts = results["calibration"]["predicted"] is not None
    columns: dict[str, tuple[str, Callable[[Any], str]]] = {
        "weight" if results.get("weight") else "rows": ("rows", amount),
        "positives": ("positives", amount),
        "lowest p" if forecasts else "lowest score": ("lowest", share),
        **({"predicted": ("predicted", share)} if forecasts else {}),
        "observed": ("observed", share),
        "lift": ("lift", partial(share, places=2)),
        "captured": ("captured", "{:.1%}".format),
    }
    rows = [
        (str(place), *(shown(group[key]) for key, shown in columns.values()))
        for place, group in enumerate(results["gains"], 1)
        if group["rows"]
    ]
    return [("tenth", *columns), *rows]


def segment_label(value: Level | None) -> str:
    return "(null)" if value is None else short_label(value) or '""'


def segment_rows(results: Mapping[str, Any], most: int = _TABLED_SEGMENTS) -> list[tuple[str, ...]]:
    """Return a table, with its heading, of the `most` largest segments. Its columns fit a terminal."""
    segments = [results["by"][place] for place in largest([each["rows"] for each in results["by"]], most)]
    shown: Callable[[Any], str] = share if "classes" in results else number
    by = visible(results["by_column"])
    many = len(results.get("classes", ())) > 2
    columns = [
        [by if width_of(by) <= _HEADING_WIDTH else "", *(segment_label(each["value"]) for each in segments)],
        ["rows", *(amount(each["rows"]) for each in segments)],
    ]
    for key, name in (
        ("predicted", "confidence" if many else "predicted"),
        ("observed", "accuracy" if many else "observed"),
    ):
        if results["calibration"][key] is not None:
            columns.append([name, *(shown(each["calibration"][key]) for each in segments)])
    for key in _SEGMENT_METRICS:
        if results.get(key) is not None and not (many and key == "accuracy"):
            name = _METRICS[key][0].format_map(results).removesuffix(" accuracy")
            column = [name, *((share if key == "r2" else shown)(each[key]) for each in segments)]
            if fits(list(zip(*columns, column, strict=True))):
                columns.append(column)
    return list(zip(*columns, strict=True))


def _segments(results: Mapping[str, Any]) -> list[str]:
    heading = f"By {results['by_column']}."
    if len(results.get("classes", ())) == 2:
        heading += f" Observed is the share of the class {short_label(results['classes'][1])}."
    lines = [*paragraph(heading), *table(segment_rows(results))]
    if (rest := len(results["by"]) - _TABLED_SEGMENTS) > 0:
        lines.append(f"{counted(rest, 'smaller segment')} {'is' if rest == 1 else 'are'} in the JSON.")
    return lines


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
    return ["The confusion matrix is too wide to print; --json has it."]


def class_rows(labels: list[str], results: Mapping[str, Any], most: int) -> list[tuple[str, ...]]:
    """Return a table, with its heading, of the precision and recall of the `most` largest classes."""
    precision, recall, support = results["precision"], results["recall"], results["support"]
    heading = ("class", "precision", "recall", "weight" if results.get("weight") else "rows")
    codes = largest(support, most)
    return [heading, *((labels[k], share(precision[k]), share(recall[k]), amount(support[k])) for k in codes)]
