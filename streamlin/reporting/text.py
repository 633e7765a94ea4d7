"""What `fit`, `show` and `evaluate` print."""

import shlex
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from typing import Any

from streamlin.design.naming import public_positions
from streamlin.errors import UsageError
from streamlin.methods import Method
from streamlin.model.fitted import Fitted, Report
from streamlin.options import flag
from streamlin.read_options import CELL_OPTIONS
from streamlin.reporting.coefficients import coefficient_sections, leading_lines
from streamlin.reporting.comparison import comparison_json, comparison_text
from streamlin.reporting.typesetting import amount, fits, joined, number, paragraph, share, shortened, table, visible
from streamlin.wording import counted

__all__ = ["comparison_json", "comparison_text", "evaluation_text", "fit_text", "show_text"]

# For each metric: its name, and the decimal places that it deserves (none: significant digits).
_METRICS = {
    "accuracy": ("accuracy", 4),
    "log_loss": ("log loss", 6),
    "auc": ("AUC", 4),
    "rmse": ("RMSE", None),
    "mae": ("MAE", None),
    "r2": ("R²", 6),
}
_LEADING, _LISTED_CLASSES, _TABLED_CLASSES, _LABEL_WIDTH = 5, 8, 30, 24


def fit_text(fitted: Fitted) -> str:
    return joined([*_account(fitted), leading_lines(fitted, _LEADING)])


def show_text(fitted: Fitted, top: int | None = 30) -> str:
    """With more than `top` features, only those with the largest effect."""
    if top is not None and not (isinstance(top, int) and top >= 1):
        raise UsageError(f"top must be a whole number from 1, or None for every feature, not {top!r}.")
    first, *rest = _account(fitted)
    warnings = [line for message in fitted.report.warnings for line in paragraph(f"Warning: {message}", "  ")]
    return joined([first + _options(fitted), *rest, *coefficient_sections(fitted, top), warnings])


def evaluation_text(results: Mapping[str, Any]) -> str:
    sections = [_scoreboard("Evaluated", results)]
    if results.get("classes"):
        labels = [shortened(visible(label), _LABEL_WIDTH) for label in results["classes"]]
        sections += [_by_class(labels, results), _confusion(labels, results["confusion"])]
    return joined(sections)


def _account(fitted: Fitted) -> list[list[str]]:
    report = fitted.report
    sentences = [
        *report.notes,
        _subject(fitted),
        _extent(fitted),
        *_verdict(report, fitted.options.method),
        *_settings(fitted),
    ]
    if remembered := fitted.design.reading.spelt(CELL_OPTIONS):
        sentences.append(f"Reads text with {remembered}")
    holdout = [] if report.holdout is None else _scoreboard("Holdout:", report.holdout)
    return [[line for sentence in sentences for line in paragraph(sentence, "  ")], _path(report), holdout]


def _subject(fitted: Fitted) -> str:
    subject, classes = f"{fitted.options.method.title} of {fitted.design.target}", fitted.layout.classes
    if len(classes) > _LISTED_CLASSES:
        return f"{subject}, with {counted(len(classes), 'class')}."
    shares = (
        f"{shortened(visible(label), _LABEL_WIDTH)} ({100 * part:.3g}%)"
        for label, part in zip(classes, fitted.class_shares, strict=True)
    )
    return f"{subject}: {', '.join(shares)}." if classes else f"{subject}."


def _extent(fitted: Fitted) -> str:
    report = fitted.report
    others = {"skipped": report.skipped_rows, "held out": report.held_out_rows}
    aside = ", ".join(f"{rows:,} {fate}" for fate, rows in others.items() if rows)
    features = counted(len(public_positions(fitted.layout)), "feature")
    return f"{counted(report.rows, 'row')}{f' ({aside})' if aside else ''}, {features}."


def _verdict(report: Report, method: Method) -> list[str]:
    effort = f"{counted(report.passes, 'pass')} of {report.solver}"
    if method.is_one_pass:
        verdict = f"Solved exactly in {counted(report.passes, 'pass')}" if report.passes else "Solved from moments"
    elif report.converged is None:
        verdict = f"Trained by {effort}"
    else:
        verdict = f"Converged in {effort}" if report.converged else f"NOT converged after {effort}"
    verdict += f", {report.seconds:,.2f} s" + " since resuming" * report.resumed
    if report.distance is not None and report.converged is False:
        verdict += f"; about {number(report.distance, 2)} standard errors from the optimum"
    if report.progressive_loss is None:
        return [f"{verdict}."]
    loss = method.progressive_measure
    return [f"{verdict}.", f"Progressive {loss} {share(report.progressive_loss)}, on each row before it was learnt."]


def _settings(fitted: Fitted) -> list[str]:
    report, sentences = fitted.report, []
    if report.alpha:
        mix = report.l1_ratio
        kind = "L2" if not mix else "L1" if mix == 1 else f"elastic net, L1 ratio {number(mix)}"
        sentences.append(f"Penalty: {kind}, alpha {number(report.alpha, 4)}.")
    if report.shrinkage:
        sentences.append(f"Shrinkage: {number(report.shrinkage, 4)}.")
    if fitted.fisher_shares is not None and len(fitted.fisher_shares) > 1:
        shares = ", ".join(f"{part:.1%}" for part in fitted.fisher_shares[:_LEADING])
        more = ", ..." * (len(fitted.fisher_shares) > _LEADING)
        sentences.append(f"Between-class variance along Fisher's directions: {shares}{more or '.'}")
    return sentences


def _options(fitted: Fitted) -> list[str]:
    """As they would be typed."""
    words = []
    for option in fields(fitted.options):
        value = getattr(fitted.options, option.name)
        if value != option.default:
            text = ",".join(value) if isinstance(value, tuple) else str(value).removesuffix(".0")
            words += [flag(option.name)] if isinstance(value, bool) else [flag(option.name), shlex.quote(text)]
    return paragraph(f"Options: {' '.join(words) or 'the defaults.'}", "  ")


def _path(report: Report) -> list[str]:
    if not report.path:
        return []
    rows = [["", *(name.replace("_", " ") for name in report.path[0])]]
    for step in report.path:
        cells = (
            amount(value) if name == "nonzeros" else number(value, 4 if name == "alpha" else 6)
            for name, value in step.items()
        )
        rows.append(["chosen" * (step["alpha"] == report.alpha), *cells])
    return ["The path of --alpha auto, with the loss on rows kept out of each fit:", *table(rows)]


def metric_rows(results: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """Each metric that is defined: its name, its value and the baseline's."""
    baseline, rows = {"auc": 0.5, **results["baseline"]}, []
    for key, (name, places) in _METRICS.items():
        if results.get(key) is not None:
            shown = partial(number, digits=6) if places is None else partial(share, places=places)
            rows.append((name, shown(results[key]), shown(baseline[key])))
    return rows


def extent_of(results: Mapping[str, Any]) -> str:
    facts = [
        counted(results["rows"], "row") + f" ({results['skipped_rows']:,} skipped)" * bool(results["skipped_rows"])
    ]
    facts += [counted(results["errors"], "error")] if "errors" in results else []
    facts += [] if results.get("weight") is None else [f"weighted by {results['weight']}"]
    facts += [] if results.get("threshold") is None else [f"at threshold {number(results['threshold'])}"]
    return ", ".join(facts)


def _scoreboard(title: str, results: Mapping[str, Any]) -> list[str]:
    rows = metric_rows(results)
    heading = paragraph(f"{title} {extent_of(results)}.")
    return heading + table([("", "model", "baseline"), *rows]) if rows else heading


def _by_class(labels: list[str], results: Mapping[str, Any]) -> list[str]:
    support = results["support"]
    shown = sorted(sorted(range(len(labels)), key=lambda code: -support[code])[:_TABLED_CLASSES])
    rows = [("class", "precision", "recall", "weight" if results.get("weight") else "rows")]
    rows += [
        (labels[k], share(results["precision"][k]), share(results["recall"][k]), amount(support[k])) for k in shown
    ]
    rest = len(labels) - len(shown)
    return table(rows) + [f"{rest:,} smaller classes are in the JSON."] * bool(rest)


def _confusion(labels: list[str], confusion: list[list[float]] | None) -> list[str]:
    if confusion is None:
        return []
    if len(labels) <= _TABLED_CLASSES:
        cells = [list(map(amount, row)) for row in confusion]
        numbers = [f"#{code + 1}" for code in range(len(labels))]
        numbered = [f"{code} {label}" for code, label in zip(numbers, labels, strict=True)]
        for top, side in ((labels, labels), (numbers, numbered)):
            rows = [["", *top], *([label, *row] for label, row in zip(side, cells, strict=True))]
            if fits(rows):
                return ["Confusion: a row for each true class, a column for each predicted one.", *table(rows)]
    return ["The confusion matrix is too wide to print; it is in the JSON."]
