"""A model's coefficients as tables of text."""

import math

import numpy as np

from streamlin.design.naming import feature_names, positions_by_term, public_positions
from streamlin.model.fitted import Fitted
from streamlin.model.inference import CONFIDENCE, Inference, inference_of
from streamlin.reporting.buckets import bucket_note, with_values
from streamlin.reporting.effects import effect_rows, effects, named, strongest
from streamlin.reporting.typesetting import fits, number, paragraph, shortened, table, visible
from streamlin.wording import listed

_INTERCEPT = "(intercept)"
_LABEL_WIDTH = 20
# Columns are added to a table only while its names keep this much room.
_NAME_WIDTH = 24
_MOST_CLASSES = 30
_EFFECT = "coefficient × standard deviation"


def _towards(fitted: Fitted) -> str:
    classes = fitted.layout.classes
    return f", towards {visible(classes[1])}" if len(classes) == 2 else ""


def leading_lines(fitted: Fitted, count: int) -> list[str]:
    rows, sizes = effect_rows(fitted, count, _LABEL_WIDTH, digits=5)
    if not sizes:
        return ["Every coefficient is 0."]
    return [*paragraph(f"Largest effects ({_EFFECT}){_towards(fitted)}:"), *table(rows)]


def undrawn_lines(fitted: Fitted, count: int) -> list[str]:
    """List the largest effects among words, tags and hash buckets, which have no shape to draw."""
    layout = fitted.layout
    names = [term.name for term in layout.terms if term.bag or term.is_hashed]
    if not names:
        return []
    by_term = positions_by_term(layout)
    among = np.flatnonzero(np.bincount(np.concatenate([by_term[name] for name in names])))
    rows, sizes = effect_rows(fitted, count, _LABEL_WIDTH, digits=5, among=among)
    note = bucket_note(fitted) if any(name.startswith("hash[") for name, *_ in rows) else ""
    title = f"Largest effects ({_EFFECT}) within {listed(names)}{_towards(fitted)}. {note}"
    return [*paragraph(title), *table(rows)] if sizes else []


def coefficient_sections(fitted: Fitted, top: int | None) -> list[list[str]]:
    positions = public_positions(fitted.layout)
    title = f"Coefficients{_towards(fitted)}"
    total = len(positions)
    if top is not None and total > top:
        positions = strongest(fitted, top)
        names = named(fitted, positions)
        title += f": the {top:,} of {total:,} with the largest effect ({_EFFECT}); --all lists every one"
    else:
        names = with_values(fitted, positions, feature_names(fitted.layout))
    names = list(map(visible, names))
    if fitted.options.intercept:
        positions = np.append(0, positions)
        names.insert(0, _INTERCEPT)
    outputs = fitted.theta.shape[1]
    if top is not None and outputs > _MOST_CLASSES:
        outputs = _MOST_CLASSES
        title += f", for the first {outputs} classes"
    coef = fitted.raw_theta()[positions, :outputs]
    tests = inference_of(fitted)
    if tests and tests.odds_ratio is not None:
        title += ". OR is the odds ratio"
    heading = paragraph(f"{title}. {bucket_note(fitted)}")
    if tests:
        if fitted.report.std_errors == "robust":
            heading += paragraph("Standard errors are robust (the HC0 sandwich), with weights as sampling weights.")
        return [heading, *_inference_tables(fitted, tests, positions, names, coef)]
    reason = fitted.report.no_inference
    if reason and "standard error" not in reason.lower():
        reason = f"No standard errors. {reason}"
    closing = paragraph(reason or "")
    if fitted.theta.shape[1] > 1:
        labels = [shortened(visible(label), _LABEL_WIDTH) for label in fitted.layout.classes[:outputs]]
        columns = [[label, *map(number, values.tolist())] for label, values in zip(labels, coef.T, strict=False)]
        return [heading, *_tables_by_class(["feature", *names], columns), closing]
    sizes = np.where(positions == 0, np.nan, effects(fitted, positions)[:, 0])
    cells = zip(names, map(number, coef[:, 0].tolist()), (number(size, 3) for size in sizes.tolist()), strict=True)
    return [heading + table([("feature", "coef", "effect"), *cells]), closing]


def _tables_by_class(names: list[str], columns: list[list[str]]) -> list[list[str]]:
    """Spread the columns over as many tables as they need, each with the names of the features."""
    groups = [[names]]
    for column in columns:
        if len(groups[-1]) > 1 and not fits(list(zip(*groups[-1], column, strict=True)), _NAME_WIDTH):
            groups.append([names])
        groups[-1].append(column)
    return [table(list(zip(*group, strict=True))) for group in groups]


def _p_value(value: float) -> str:
    return "-" if math.isnan(value) else "<1e-15" if value < 1e-15 else f"{value:.{'0e' if value < 1e-3 else '3f'}}"


def _inference_tables(
    fitted: Fitted, tests: Inference, positions: np.ndarray, names: list[str], coef: np.ndarray
) -> list[list[str]]:
    classes = fitted.layout.classes
    percent = 50 * (1 - CONFIDENCE)
    sections = []
    any_fixed = False
    for output, values in enumerate(coef.T):
        if np.isnan(tests.std_error[:, output]).all() and len(classes) > 2:
            sections.append(paragraph(f"Class {visible(classes[output])} is the reference: its coefficients are 0."))
            continue
        any_fixed |= bool(np.isnan(tests.std_error[positions, output]).any())
        # A narrow interval needs more digits to tell its ends apart.
        digits = (3 + np.searchsorted([30, 300, 3000], np.abs(tests.statistic[positions, output]))).tolist()
        columns = [
            ["coef", *map(number, values)],
            ["std err", *(number(value, 4) for value in tests.std_error[positions, output])],
            [tests.statistic_name, *map(_statistic, tests.statistic[positions, output])],
            ["p", *map(_p_value, tests.p_value[positions, output])],
            [f"{percent:g}%", *map(number, tests.low[positions, output], digits)],
            [f"{100 - percent:g}%", *map(number, tests.high[positions, output], digits)],
        ]
        if tests.odds_ratio is not None:
            columns.append(["OR", *(number(value, 4) for value in tests.odds_ratio[positions, output])])
        rows = list(zip(["feature", *names], *columns, strict=True))
        # Rather than break the lines, the interval and the odds ratio move to a table of their own.
        parts = [rows] if fits(rows) else [[row[:5] for row in rows], [(row[0], *row[5:]) for row in rows]]
        tables = list(map(table, parts))
        if len(classes) > 2:
            tables[0][:0] = paragraph(f"Class {visible(classes[output])} against {visible(classes[-1])}:")
        sections += tables
    if any_fixed:
        note = "A coefficient with no standard error is held at 0: a reference level, or a redundant column."
        sections.append(paragraph(note))
    return sections


def _statistic(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 1000 else number(value, 4)
