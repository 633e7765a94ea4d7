"""A model against labelled data, in one scan."""

from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from streamlin.design.design import column_of
from streamlin.design.roles import find_column
from streamlin.design.targets import named_target
from streamlin.encoding.binding import bind, matched, time_warnings
from streamlin.encoding.encoder import Encoder, batch_rows_for
from streamlin.encoding.tally import Tally, bad_row_warnings
from streamlin.errors import DataError, UsageError
from streamlin.files import PathLike, check_writable
from streamlin.listener import Listener
from streamlin.metrics.results import results_of
from streamlin.metrics.sums import new_metrics
from streamlin.model.fitted import Fitted
from streamlin.model.scoring import scorer_of
from streamlin.model.unseen_values import unseen_warnings
from streamlin.options import RunOptions
from streamlin.rules import Rule
from streamlin.runners.budget import Needs
from streamlin.runners.opening import open_runner
from streamlin.runners.scan import Scan
from streamlin.sources import Source
from streamlin.sources.columns import unique_name
from streamlin.wording import counted

_STATE_BYTES = 2_000_000


def evaluate(
    fitted: Fitted,
    source: Source,
    run: RunOptions,
    listener: Listener,
    *,
    target: str | None = None,
    threshold: float | None = None,
    report: PathLike | None = None,
) -> dict[str, Any]:
    """Return the figures of `streamlin evaluate`. With `report`, also write a page of charts to that path."""
    scorer = scorer_of(fitted, threshold)
    start: Any = partial(new_metrics, scorer)
    if report is not None:
        from streamlin.reporting import html

        html.require_matplotlib()
        check_writable(report, source.paths())
        start = html.state_factory(fitted, scorer)
    encoder, warnings = _encoder(fitted, source, target)
    encoder, source = bind(encoder, source)
    warnings += time_warnings(fitted.design, source)
    for warning in warnings:
        listener.warn(warning)
    with open_runner(run, source) as runner:
        runner.budget.reserve(Needs.of(source, encoder, _STATE_BYTES))
        scanned = runner.scan(source, Scan(encoder, start), "Evaluating", listener)
    _require_rows(scanned.tally, source, encoder)
    metrics = scanned.state if report is None else scanned.state.parts[0]
    results = results_of(fitted, metrics, scanned.tally, encoder.design.weight)
    results["skipped_rows"] += scanned.tally.bad_rows
    found = [
        *bad_row_warnings(scanned.tally.bad_rows),
        *unseen_warnings([fitted], scanned.tally),
        *_constant_rule_warnings(results, encoder),
    ]
    for warning in found:
        listener.warn(warning)
    results |= {"warnings": [*warnings, *found]}
    if threshold is not None:
        results["threshold"] = float(threshold)
    if report is not None:
        html.write_report(report, fitted, source.name, results, scanned.state)
    return results


def _encoder(fitted: Fitted, source: Source, named: str | None) -> tuple[Encoder, list[str]]:
    """Return an encoder of every labelled row, and warnings about how it reads the labels."""
    design, classes = fitted.design, fitted.layout.classes
    target = _target(fitted, source, named)
    weighted = design.weight is not None and matched([design.weight], source)
    design = replace(
        design,
        target=target,
        weight=design.weight if weighted else None,
        holdout=None,
        nulls="drop" if design.nulls == "drop" else "impute",
    )
    encoder = Encoder(
        design=design, layout=fitted.layout, batch_rows=batch_rows_for(fitted.layout), subset="all", frozen=True
    )
    if not isinstance(target, Rule) or (len(classes) == 2 and isinstance(classes[0], bool)):
        return encoder, []
    if len(classes) != 2:
        has = "predicts a number" if design.numeric_target else f"has {len(classes):,}"
        raise UsageError(f"A --target rule gives two classes, and this model {has}. Name a column.")
    mapping = f"Rows where {str(target)!r} count as {classes[1]!r}, and the others as {classes[0]!r}."
    return replace(encoder, rule_classes=(classes[0], classes[1])), [mapping]


def _target(fitted: Fitted, source: Source, named: str | None) -> str | Rule:
    trained, given = fitted.design.target, source.label_column
    if named is not None:
        if not isinstance(named, str):
            raise UsageError(f"target must be a column's name or a rule, not {named!r}. Give labels as y.")
        return named_target(named, source, lambda name: find_column(name, source, "--target"))
    if given is None:
        return trained
    # Labels given beside the data are classes, unless they are what the model's rule was written for.
    if isinstance(trained, Rule) and trained.column == given:
        are_outcomes = pa.types.is_boolean(source.schema.field(given).type) and trained.kind != "bool"
        return given if are_outcomes else trained
    # A bare X takes the names of the model's features, and one of them may be what y is called so far.
    return unique_name(given, set(fitted.design.feature_kinds()))


def _require_rows(tally: Tally, source: Source, encoder: Encoder) -> None:
    if not tally.read:
        raise DataError(f"{source.name} has no rows.")
    if tally.unlabelled == tally.read:
        raise DataError(
            f"{source.name} has no labels: {column_of(encoder.design.target)!r} is missing in every row. "
            "Name the labels with --target, or use predict."
        )
    if not tally.used:
        raise DataError(
            f"{source.name} has no row to evaluate: each of its {counted(tally.read, 'row')} lacks a label, "
            "has weight 0, or has a null feature, which this model drops."
        )


def _constant_rule_warnings(results: dict[str, Any], encoder: Encoder) -> list[str]:
    """Warn if the target's rule holds in every row or in none, as it does with a misspelt value."""
    target = encoder.design.target
    if not isinstance(target, Rule) or all(results["support"]):
        return []
    return [f"The rule {str(target)!r} holds in {'no' if results['support'][0] else 'every'} row."]
