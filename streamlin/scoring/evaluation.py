"""A model against labelled data, in one scan."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from streamlin.design.design import column_of
from streamlin.design.filtering import FilteredSource, NoRowMatches
from streamlin.design.roles import find_column
from streamlin.design.targets import named_target, rule_for
from streamlin.encoding.binding import bind, matched, time_warnings
from streamlin.encoding.encoder import Encoder, batch_rows_for
from streamlin.encoding.tally import Tally, bad_row_warnings
from streamlin.errors import DataError, UsageError
from streamlin.files import PathLike, check_writable
from streamlin.listener import Listener
from streamlin.metrics.results import results_by, results_of
from streamlin.metrics.segments import Segments
from streamlin.metrics.sums import Metrics, Residuals, new_metrics
from streamlin.model.fitted import Fitted
from streamlin.model.scorer import Scorer
from streamlin.model.scoring import scorer_of
from streamlin.model.unseen_values import unseen_warnings
from streamlin.options import RunOptions
from streamlin.rules import Compound, Rule
from streamlin.runners.base import Runner
from streamlin.runners.budget import Needs
from streamlin.runners.opening import open_runner
from streamlin.runners.scan import Scan
from streamlin.scoring.held_out import check_own_data, require_holdout, unchecked
from streamlin.scoring.segmenting import SegmentingEncoder, segmenting
from streamlin.scoring.top import checked_top
from streamlin.sources import Source
from streamlin.sources.columns import unique_name
from streamlin.states.base import Many
from streamlin.wording import counted, listed

# The ranks of two classes, those of many, and those of all the segments together.
_RANKING_BYTES, _CLASS_RANKS_BYTES, _SEGMENTS_BYTES = 2_000_000, 10_000_000, 32_000_000


def evaluate(
    fitted: Fitted,
    source: Source,
    run: RunOptions,
    listener: Listener,
    *,
    target: str | None = None,
    where: str | None = None,
    threshold: float | None = None,
    top: int | None = None,
    by: str | None = None,
    held_out: bool = False,
    report: PathLike | None = None,
) -> dict[str, Any]:
    """Return the figures of `streamlin evaluate`. With `report`, also write a page of charts to that path."""
    scorer = scorer_of(fitted, threshold)
    top = checked_top(fitted, top)
    charts = None
    if report is not None:
        from streamlin.reporting import html, page

        page.require_matplotlib()
        check_writable(report, source.paths())
        charts = html.state_factory(fitted, scorer)
    if held_out:
        require_holdout(fitted)
    encoder, warnings = _encoder(fitted, source, target, held_out)
    if where is not None:
        encoder = _narrowed(encoder, source, where)
    encoder, typed = bind(encoder, source)
    if by is not None:
        encoder, typed = segmenting(encoder, typed, by)
    typed = _pruned(typed, encoder)
    warnings += time_warnings(fitted.design, typed)
    for warning in warnings:
        listener.warn(warning)
    # Other labels, or fewer rows, do not give the figures by which the model's data is recognised.
    checks_apart = held_out and (target is not None or where is not None)
    found: list[str] = []
    with open_runner(run, typed) as runner:
        runner.budget.reserve(Needs.of(typed, encoder, _state_bytes(scorer, by)))
        if checks_apart:
            found += _checked_apart(fitted, source, runner, listener)
        scanned = runner.scan(typed, Scan(encoder, partial(_start, scorer, top, by, charts)), "Evaluating", listener)
    (whole, *segments), tally = scanned.state.parts, scanned.tally
    results = results_of(fitted, whole.parts[0], tally, encoder.design.weight)
    results["skipped_rows"] += tally.bad_rows
    if threshold is not None:
        results["threshold"] = float(threshold)
    if isinstance(typed, FilteredSource):
        results["filtered_rows"] = tally.filtered + typed.pruned_rows
        if tally.filtered == tally.read:
            raise NoRowMatches.of(source.name, typed.rule)
    if where is not None:
        results["where"] = where
    if held_out:
        results["held_out"] = True
        found += [] if checks_apart else check_own_data(fitted, source.name, results, tally)
    _require_rows(tally, typed, encoder)
    if isinstance(encoder, SegmentingEncoder):
        each = results_by(fitted, segments[0], encoder.design.weight, bool(results["skipped_rows"]))
        found += encoder.segmentation.warnings(segments[0])
        value_of = encoder.segmentation.value_of
        results |= {"by_column": by, "by": [one | {"value": value_of(one["value"])} for one in each]}
    found += [
        *bad_row_warnings(tally.bad_rows),
        *unseen_warnings([fitted], tally),
        *_constant_rule_warnings(results, encoder),
        *_unknown_label_warnings(whole.parts[0], tally),
    ]
    for warning in found:
        listener.warn(warning)
    results |= {"warnings": [*warnings, *found]}
    if report is not None:
        html.write_report(report, fitted, source.name, results, whole)
    return results


def _start(scorer: Scorer, top: int | None, by: str | None, charts: Callable[[], Many] | None) -> Many:
    """Return the empty state: the metrics with what any charts need, and then any segments."""
    whole = Many((new_metrics(scorer, top), *(() if charts is None else charts().parts)))
    return Many((whole,) if by is None else (whole, Segments(scorer, by, top)))


def _narrowed(encoder: Encoder, source: Source, where: str) -> Encoder:
    """Return the encoder of only those of its rows for which the rule holds."""
    if not isinstance(where, str):
        raise UsageError(f"where must be a rule such as 'year >= 2020', not {where!r}.")
    design = encoder.design
    # A column that the model reads keeps the model's spelling, so that it is found only once.
    spellings = {found: name for name, found in matched(list(encoder.kinds), source).items()}
    rule = _respelt(rule_for(where, source, lambda name: find_column(name, source, "--where")), spellings)
    both = rule if design.where is None else Compound("and", (design.where, rule))
    return replace(encoder, design=replace(design, where=both))


def _pruned(source: Source, encoder: Encoder) -> Source:
    """Return the source without the splits in which a bound encoder's rule can hold for no row."""
    if encoder.design.where is None:
        return source
    return FilteredSource(source, _respelt(encoder.design.where, encoder.source_names), encoder.finds_missing_numbers)


def _respelt(rule: Rule, names: Mapping[str, str]) -> Rule:
    return rule.mapped(lambda each: replace(each, column=names.get(each.column, each.column)))


def _state_bytes(scorer: Scorer, by: str | None) -> int:
    whole = _CLASS_RANKS_BYTES if len(scorer.classes) > 2 else _RANKING_BYTES
    return whole + (_SEGMENTS_BYTES if by is not None and scorer.classes else 0)


def _checked_apart(fitted: Fitted, source: Source, runner: Runner, listener: Listener) -> list[str]:
    """Check that this is the model's own data, in a scan of its own."""
    if not source.repeatable:
        return unchecked(source.name, "it can be read only once")
    encoder, _ = _encoder(fitted, source, None, held_out=True)
    if not matched([column_of(encoder.design.target)], source) and source.label_column is None:
        return unchecked(source.name, f"it lacks the column {column_of(encoder.design.target)!r}")
    encoder, typed = bind(encoder, source)
    scan = Scan(encoder, partial(new_metrics, scorer_of(fitted)))
    scanned = runner.scan(_pruned(typed, encoder), scan, "Checking the holdout", listener)
    results = results_of(fitted, scanned.state, scanned.tally, encoder.design.weight, confusion_classes=0)
    return check_own_data(fitted, source.name, results, scanned.tally)


def _encoder(fitted: Fitted, source: Source, named: str | None, held_out: bool) -> tuple[Encoder, list[str]]:
    """Return an encoder of the labelled rows, and warnings about how it reads the labels."""
    design, classes = fitted.design, fitted.layout.classes
    target = _target(fitted, source, named)
    weighted = design.weight is not None and matched([design.weight], source)
    design = replace(
        design,
        target=target,
        weight=design.weight if weighted else None,
        where=design.where if held_out else None,
        holdout=design.holdout if held_out else None,
        nulls="drop" if design.nulls == "drop" else "impute",
    )
    encoder = Encoder(
        design=design,
        layout=fitted.layout,
        batch_rows=batch_rows_for(fitted.layout),
        subset="holdout" if held_out else "all",
        frozen=True,
        admits_classes=held_out and named is None,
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
    if isinstance(trained, Rule) and trained.columns == (given,):
        are_outcomes = pa.types.is_boolean(source.schema.field(given).type) and trained.comparisons[0].kind != "bool"
        return given if are_outcomes else trained
    # A bare X takes the names of the model's features, and one of them may be what y is called so far.
    return unique_name(given, set(fitted.design.feature_kinds()))


def _require_rows(tally: Tally, source: Source, encoder: Encoder) -> None:
    if not tally.read:
        raise DataError(f"{source.name} has no rows.")
    chosen = tally.used + tally.skipped
    if not chosen:
        raise DataError(f"{source.name} has no held-out rows.")
    if tally.unlabelled == chosen:
        raise DataError(
            f"{source.name} has no labels: {column_of(encoder.design.target)!r} is missing in every row. "
            "Name the labels with --target, or use predict."
        )
    if not tally.used:
        raise DataError(
            f"{source.name} has no row to evaluate: each of its {counted(chosen, 'row')} lacks a label, "
            "has weight 0, or has a null feature, which this model drops."
        )


def _constant_rule_warnings(results: dict[str, Any], encoder: Encoder) -> list[str]:
    """Warn if the target's rule holds in every row or in none, as it does with a misspelt value."""
    target = encoder.design.target
    if not isinstance(target, Rule) or all(results["support"]):
        return []
    return [f"The rule {str(target)!r} holds in {'no' if results['support'][0] else 'every'} row."]


def _unknown_label_warnings(state: Metrics | Residuals, tally: Tally) -> list[str]:
    """Only a holdout admits labels that the model lacks."""
    if isinstance(state, Residuals) or not state.unknown_labels:
        return []
    left_out = counted(tally.used - state.rows, "such row")
    return [f"The model cannot predict {listed(state.unknown_labels)}. Its figures leave out {left_out}."]
