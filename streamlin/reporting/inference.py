"""Standard errors, tests and intervals as the cells of tables, for the terminal, the report and notebooks alike."""

import math
from collections.abc import Sequence

import numpy as np

from streamlin.design.naming import positions_by_term
from streamlin.model.covariance import JointTest, joint_tests
from streamlin.model.deviance import deviance_figures
from streamlin.model.fitted import Fitted
from streamlin.model.inference import CONFIDENCE, Inference
from streamlin.reporting.typesetting import number, visible
from streamlin.terms.building import has_auto
from streamlin.wording import counted

Row = Sequence[str]
_DEVIANCES = {"deviance": "Deviance", "null_deviance": "null deviance", "aic": "AIC", "bic": "BIC"}


def deviance_sentences(fitted: Fitted) -> list[str]:
    figures = deviance_figures(fitted)
    parts = [
        f"{_DEVIANCES[name]} {f'{value:,.1f}' if 100 <= abs(value) < 1e12 else number(value)}"
        for name, value in figures.items()
        if value is not None
    ]
    return [f"{', '.join(parts)}."] if parts else []


def why_no_errors(fitted: Fitted) -> str:
    reason = fitted.report.no_inference or ""
    return f"No standard errors. {reason}" if reason and "standard error" not in reason.lower() else reason


def how_to_read_tests(fitted: Fitted, tests: Inference) -> str:
    report, options = fitted.report, fitted.options
    sentences = []
    if tests.odds_ratio is not None:
        sentences.append("OR is the odds ratio, and the interval is its own.")
    weighting = ", with weights as sampling weights" if options.weight or options.class_weight else ""
    if report.std_errors == "robust":
        sentences.append(f"Standard errors are robust (the HC0 sandwich){weighting}.")
    elif report.groups is not None:
        groups = counted(report.groups, "group")
        sentences.append(f"Standard errors are clustered by {fitted.design.group!r} ({groups}){weighting}.")
    elif options.group is not None:
        sentences.append("Standard errors take the rows to be independent, whatever their group.")
    elif options.weight is not None:
        sentences.append("Standard errors take weights as counts of rows; for sampling weights, see --std-errors.")
    if has_auto(options.terms_text):
        sentences.append("The terms were chosen on these same rows, so their p-values are too small.")
    return " ".join(sentences)


def _notes(fitted: Fitted, tests: Inference, positions: np.ndarray, has_joint_rows: bool) -> list[str]:
    outputs = max(len(fitted.layout.classes) - 1, 1)
    lacks = np.isnan(tests.std_error[positions, :outputs])
    is_zero = fitted.raw_theta()[positions, :outputs] == 0
    notes = []
    if has_joint_rows:
        over = ", for every class" if outputs > 1 else ""
        notes.append(f"A joint row has Wald's χ² for the test that all of a term's estimates are 0{over}.")
    if (lacks & is_zero).any():
        notes.append(
            "A coefficient of 0 with no standard error is held there: a reference level, or a redundant column."
        )
    if (lacks & ~is_zero).any():
        notes.append("A large coefficient with no standard error has no finite estimate, and is in no joint test.")
    return notes


def inference_tables(
    fitted: Fitted,
    tests: Inference,
    positions: np.ndarray,
    names: Sequence[str],
    top: int | None,
    most_classes: int | None,
) -> tuple[list[tuple[str, list[Row]]], list[str]]:
    """Return the tables, each with its caption, and the notes that follow them.

    Two classes or a number have one table, in which a term's joint test follows its coefficients.
    """
    classes, coef = fitted.layout.classes, fitted.raw_theta()
    tested = positions[np.isfinite(tests.std_error[positions, 0])]
    joint = _joint_rows(fitted, tested, top, 3 if tests.odds_ratio is not None else 2)
    notes = _notes(fitted, tests, positions, bool(joint))
    if len(classes) <= 2:
        head, *rows = _coefficient_rows(tests, coef, positions, names, 0)
        return [("", [head, *_interleaved(fitted, positions, rows, joint)])], notes
    tables = [
        (
            f"Class {visible(label)} against {visible(classes[-1])}:",
            _coefficient_rows(tests, coef, positions, names, at),
        )
        for at, label in enumerate(classes[:-1][:most_classes])
    ]
    if joint:
        rows = [(row[0], *row[2:5]) for row in joint.values()]
        tables.append(("Terms, over all the classes:", [("term", "", "χ²", "p"), *rows]))
    return tables, [f"Class {visible(classes[-1])} is the reference: its coefficients are 0.", *notes]


def _coefficient_rows(
    tests: Inference, coef: np.ndarray, positions: np.ndarray, names: Sequence[str], output: int
) -> list[Row]:
    def shown(values: np.ndarray) -> np.ndarray:
        return values[positions, output]

    percent = 50 * (1 - CONFIDENCE)
    columns = [
        ["feature", *names],
        ["coef", *map(number, shown(coef))],
        ["std err", *(number(value, 4) for value in shown(tests.std_error))],
        [tests.statistic_name, *map(_statistic, shown(tests.statistic))],
        ["p", *map(_p_value, shown(tests.p_value))],
    ]
    # A narrow interval needs more digits to tell its ends apart.
    if tests.odds_ratio is None:
        low, high = tests.low, tests.high
        digits = 3 + np.searchsorted([30, 300, 3000], np.abs(shown(tests.statistic)))
    else:
        low, high = tests.odds_interval
        digits = 7 - np.searchsorted([3e-5, 3e-4, 3e-3, 3e-2], shown(tests.std_error))
        digits = np.where(np.abs(shown(coef)) > 4, 3, digits)
        columns.append(["OR", *map(number, shown(tests.odds_ratio), digits.tolist())])
    columns.append([f"{percent:g}%", *map(number, shown(low), digits.tolist())])
    columns.append([f"{100 - percent:g}%", *map(number, shown(high), digits.tolist())])
    return list(zip(*columns, strict=True))


def _joint_rows(fitted: Fitted, tested: np.ndarray, top: int | None, blanks: int) -> dict[str, Row]:
    """The test of a term with one coefficient is in that coefficient's row, if that is among those `tested`.

    Where the knots or levels of a few terms crowd that row out, the term would otherwise vanish from the table.
    """
    every, by_term = joint_tests(fitted), positions_by_term(fitted.layout)
    has_room = top is not None and len(every) <= top
    several: dict[str, JointTest] = {
        name: test
        for name, test in every.items()
        if test.df > 1 or (has_room and not np.isin(by_term[name], tested).any())
    }
    kept = set(sorted(several, key=lambda name: (several[name].p_value, -several[name].chi2))[:top])
    return {
        name: (
            f"{visible(name)} (joint)",
            "",
            f"{test.df:,} df",
            _statistic(test.chi2),
            _p_value(test.p_value),
            *[""] * blanks,
        )
        for name, test in several.items()
        if name in kept
    }


def _interleaved(fitted: Fitted, positions: np.ndarray, rows: Sequence[Row], joint: dict[str, Row]) -> list[Row]:
    """Put each joint row after the last row of its term, or at the end if the term has none."""
    by_term = positions_by_term(fitted.layout)
    places = list(map(float, range(len(rows))))
    for name in joint:
        own = np.flatnonzero(np.isin(positions, by_term[name]))
        places.append(own[-1] + 0.5 if len(own) else math.inf)
    everything = [*rows, *joint.values()]
    return [everything[index] for index in np.argsort(places, kind="stable")]


def _p_value(value: float) -> str:
    return "-" if math.isnan(value) else "<1e-15" if value < 1e-15 else f"{value:.{'0e' if value < 1e-3 else '3f'}}"


def _statistic(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 1000 else f"{value:.0f}" if abs(value) < 1e7 else number(value, 3)
