"""What `fit` and `show` print about a model."""

import shlex
from dataclasses import fields

from streamlin.design.naming import public_positions
from streamlin.errors import UsageError
from streamlin.methods import Method
from streamlin.model.fitted import Fitted, Report
from streamlin.options import flag
from streamlin.read_options import CELL_OPTIONS
from streamlin.reporting.coefficients import coefficient_sections, leading_lines
from streamlin.reporting.evaluation import metrics_table, short_label
from streamlin.reporting.typesetting import (
    amount,
    joined,
    number,
    paragraph,
    paragraphs,
    share,
    table,
)
from streamlin.wording import counted

_LEADING = 5
_LISTED_CLASSES = 8


def fit_text(fitted: Fitted) -> str:
    return joined([*_summary_sections(fitted), leading_lines(fitted, _LEADING)])


def show_text(fitted: Fitted, top: int | None = 30) -> str:
    """Describe the model. Of more than `top` features, only those with the largest effects are listed."""
    if top is not None and not (isinstance(top, int) and top >= 1):
        raise UsageError(f"top must be a whole number from 1, or None for every feature, not {top!r}.")
    first, *rest = _summary_sections(fitted)
    warnings = paragraphs(f"Warning: {message}" for message in fitted.report.warnings)
    return joined([first + _options(fitted), *rest, *coefficient_sections(fitted, top), warnings])


def _summary_sections(fitted: Fitted) -> list[list[str]]:
    report = fitted.report
    sentences = [
        *report.notes,
        _subject(fitted),
        _extent(fitted),
        *_convergence(report, fitted.options.method),
        *_settings(fitted),
    ]
    if remembered := fitted.design.reading.spelt(CELL_OPTIONS):
        sentences.append(f"Reads text with {remembered}")
    holdout = [] if report.holdout is None else metrics_table("Holdout:", report.holdout)
    return [paragraphs(sentences), _alpha_path(report), holdout]


def _subject(fitted: Fitted) -> str:
    subject = f"{fitted.options.method.title} of {fitted.design.target}"
    classes = fitted.layout.classes
    if len(classes) > _LISTED_CLASSES:
        return f"{subject}, with {counted(len(classes), 'class')}."
    shares = (
        f"{short_label(label)} ({100 * part:.3g}%)" for label, part in zip(classes, fitted.class_shares, strict=True)
    )
    return f"{subject}: {', '.join(shares)}." if classes else f"{subject}."


def _extent(fitted: Fitted) -> str:
    report = fitted.report
    others = {"skipped": report.skipped_rows, "held out": report.held_out_rows}
    aside = ", ".join(f"{rows:,} {fate}" for fate, rows in others.items() if rows)
    features = counted(len(public_positions(fitted.layout)), "feature")
    return f"{counted(report.rows, 'row')}{f' ({aside})' if aside else ''}, {features}."


def _convergence(report: Report, method: Method) -> list[str]:
    effort = f"{counted(report.passes, 'pass')} of {report.solver}"
    if method.is_one_pass:
        verdict = f"Solved exactly in {counted(report.passes, 'pass')}" if report.passes else "Solved from moments"
    elif report.converged is None:
        verdict = f"Trained by {effort}"
    else:
        verdict = f"Converged in {effort}" if report.converged else f"NOT converged after {effort}"
    verdict += f", {report.seconds:,.2f} s"
    if report.resumed:
        verdict += " since resuming"
    if report.distance is not None and report.converged is False:
        verdict += f"; about {number(report.distance, 2)} standard errors from the optimum"
    if report.progressive_loss is None:
        return [f"{verdict}."]
    loss = method.progressive_measure
    return [f"{verdict}.", f"Progressive {loss} {share(report.progressive_loss)}, on each row before it was learnt."]


def _settings(fitted: Fitted) -> list[str]:
    report = fitted.report
    sentences = []
    if report.alpha:
        mix = report.l1_ratio
        kind = "L2" if not mix else "L1" if mix == 1 else f"elastic net, L1 ratio {number(mix)}"
        sentences.append(f"Penalty: {kind}, alpha {number(report.alpha, 4)}.")
    if report.shrinkage:
        sentences.append(f"Shrinkage: {number(report.shrinkage, 4)}.")
    if fitted.fisher_shares is not None and len(fitted.fisher_shares) > 1:
        shares = ", ".join(f"{part:.1%}" for part in fitted.fisher_shares[:_LEADING])
        ending = ", ..." if len(fitted.fisher_shares) > _LEADING else "."
        sentences.append(f"Between-class variance along Fisher's directions: {shares}{ending}")
    return sentences


def _options(fitted: Fitted) -> list[str]:
    """List the options that are not at their defaults, as they would be typed."""
    words = []
    for option in fields(fitted.options):
        value = getattr(fitted.options, option.name)
        if value != option.default:
            text = ",".join(value) if isinstance(value, tuple) else str(value).removesuffix(".0")
            words += [flag(option.name)] if isinstance(value, bool) else [flag(option.name), shlex.quote(text)]
    return paragraph(f"Options: {' '.join(words) or 'the defaults.'}", "  ")


def _alpha_path(report: Report) -> list[str]:
    if not report.path:
        return []
    rows = [["", *(name.replace("_", " ") for name in report.path[0])]]
    for step in report.path:
        cells = (
            amount(value) if name == "nonzeros" else number(value, 4 if name == "alpha" else 6)
            for name, value in step.items()
        )
        rows.append(["chosen" if step["alpha"] == report.alpha else "", *cells])
    return ["The path of --alpha auto, with the loss on rows kept out of each fit:", *table(rows)]
