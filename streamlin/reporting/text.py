"""What `fit` and `show` print about a model."""

import shlex
from dataclasses import fields

from streamlin.design.naming import public_positions
from streamlin.errors import UsageError
from streamlin.methods import Method
from streamlin.model.fitted import Fitted, Report
from streamlin.options import flag
from streamlin.read_options import CELL_OPTIONS
from streamlin.reporting.coefficients import coefficient_sections, leading_lines, undrawn_lines
from streamlin.reporting.evaluation import metrics_table, short_label
from streamlin.reporting.inference import deviance_sentences, why_no_errors
from streamlin.reporting.ranking import is_read_by_term, ranking_lines
from streamlin.reporting.terms_option import terms_option_lines, text_of
from streamlin.reporting.typesetting import (
    WIDTH,
    amount,
    joined,
    number,
    paragraph,
    paragraphs,
    share,
    table,
    width_of,
)
from streamlin.terms.building import has_auto
from streamlin.wording import counted

_LEADING = 5
_SHOWN = 30
_LEADING_TERMS = 10
_LISTED_CLASSES = 8


def fit_text(fitted: Fitted) -> str:
    if fitted.options.std_errors is not None or fitted.options.is_intercept_only:
        return joined([*_summary_sections(fitted), *coefficient_sections(fitted, _SHOWN)])
    leading = ranking_lines(fitted, _LEADING_TERMS) if is_read_by_term(fitted) else leading_lines(fitted, _LEADING)
    return joined(
        [*_summary_sections(fitted), leading, undrawn_lines(fitted, _LEADING) if is_read_by_term(fitted) else []]
    )


def check_top(top: int | None) -> None:
    if top is not None and not (isinstance(top, int) and top >= 1):
        raise UsageError(f"top must be a whole number from 1, or None for every feature, not {top!r}.")


def show_text(fitted: Fitted, top: int | None = _SHOWN) -> str:
    """Describe the model. Of more than `top` terms or features, only the most important are listed."""
    check_top(top)
    first, *rest = _summary_sections(fitted)
    warnings = paragraphs(f"Warning: {message}" for message in fitted.report.warnings)
    return joined([first + _options(fitted), *rest, *_term_and_coefficient_sections(fitted, top), warnings])


def _term_and_coefficient_sections(fitted: Fitted, top: int | None) -> list[list[str]]:
    """A few knots or cells out of many say little, so terms stand in for them unless they come with tests."""
    if not is_read_by_term(fitted):
        return coefficient_sections(fitted, top)
    features = len(public_positions(fitted.layout))
    if top is None or features <= top or fitted.std_error is not None:
        return [ranking_lines(fitted, top), *coefficient_sections(fitted, top)]
    advice = f"show --all lists the {features:,} coefficients; --report FILE.html draws the terms."
    return [ranking_lines(fitted, top), undrawn_lines(fitted, top), paragraphs([advice, why_no_errors(fitted)])]


def fit_sentences(fitted: Fitted) -> list[str]:
    """Say on how much the model was fitted, and how."""
    report = fitted.report
    sentences = [
        _extent(fitted),
        *_convergence(report, fitted.options.method),
        *_settings(fitted),
        *deviance_sentences(fitted),
    ]
    if remembered := fitted.design.reading.spelt(CELL_OPTIONS):
        sentences.append(f"Reads text with {remembered}")
    return sentences


def _summary_sections(fitted: Fitted) -> list[list[str]]:
    report = fitted.report
    holdout = [] if report.holdout is None else metrics_table("Holdout:", report.holdout)
    return [
        paragraphs([*report.notes, _subject(fitted), *fit_sentences(fitted)]),
        _chosen_terms(fitted),
        _alpha_path(report),
        holdout,
    ]


def _chosen_terms(fitted: Fitted) -> list[str]:
    if not has_auto(fitted.options.terms_text):
        return []
    terms = fitted.design.terms
    text = text_of(terms, fitted.options.terms_text)
    lines = ["Chosen terms:", *terms_option_lines(text)] if text else ["Chosen terms: the plain columns."]
    if fitted.options.penalty.is_per_term and not any(term.needs_own_penalty for term in terms):
        lines.append("  With --alpha per-term, which is not the default for these terms.")
    return lines


def title_of(fitted: Fitted) -> str:
    return f"{fitted.options.method.title} of {fitted.design.target}"


def class_list(fitted: Fitted) -> str:
    """List the classes with their shares, or count them if they are many."""
    classes = fitted.layout.classes
    if len(classes) > _LISTED_CLASSES:
        return counted(len(classes), "class")
    pairs = zip(classes, fitted.class_shares, strict=True)
    return ", ".join(f"{short_label(label)} ({100 * part:.3g}%)" for label, part in pairs)


def _subject(fitted: Fitted) -> str:
    classes = len(fitted.layout.classes)
    joint = ", with " if classes > _LISTED_CLASSES else ": " if classes else ""
    return f"{title_of(fitted)}{joint}{class_list(fitted)}."


def _extent(fitted: Fitted) -> str:
    report = fitted.report
    others = {"skipped": report.skipped_rows, "held out": report.held_out_rows, "filtered out": report.filtered_rows}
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
    if fitted.options.std_errors and fitted.options.alpha is None and fitted.options.method.penalised_by_default:
        sentences.append("Penalty: none, since --std-errors asks for inference.")
    elif fitted.options.penalty.is_per_term:
        freedom = sum(fit.df for fit in fitted.term_fits)
        left = f"; {freedom:,.1f} effective degrees of freedom" if fitted.term_fits else ""
        sentences.append(f"Penalty: per term, by marginal likelihood{left}.")
    elif report.alpha:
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
        if value != option.default and option.name != "terms":
            text = ",".join(value) if isinstance(value, tuple) else str(value).removesuffix(".0")
            words += [flag(option.name)] if isinstance(value, bool) else [flag(option.name), shlex.quote(text)]
    if not fitted.options.terms:
        return paragraph(f"Options: {' '.join(words) or 'the defaults.'}", "  ")
    lines = paragraph(f"Options: {' '.join(words)}", "  ")
    terms = terms_option_lines(fitted.options.terms_text)
    together = f"{lines[-1]} {terms[0].lstrip()}"
    return [*lines[:-1], together, *terms[1:]] if width_of(together) <= WIDTH else [*lines, *terms]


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
