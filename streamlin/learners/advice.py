"""Warnings about a fit that stands, but is probably not the one that its user meant."""

from collections.abc import Iterator

import numpy as np

from streamlin.design import sentinels
from streamlin.design.columns import words_advice
from streamlin.design.filtering import filtered
from streamlin.design.first_rows import FirstRows
from streamlin.design.layout import Layout
from streamlin.design.lookalikes import alike, is_fold_name, is_free_text, look_like_codes, told_apart
from streamlin.design.targets import near_duplicates
from streamlin.learners.job import Job
from streamlin.learners.online.texts import penalty_share
from streamlin.learners.sampling import Sample, first_rows, read_column, sample_rows
from streamlin.model.fitted import Fitted
from streamlin.rules import Comparison, Rule
from streamlin.sources import Source
from streamlin.terms import Words
from streamlin.terms.primitives import Column
from streamlin.wording import counted, listed

_MOST_COLUMNS_READ = 8
_SHOWN = 4
# The log loss curves by at most 1/4, so at this total weight the default penalty takes 4% or more off a coefficient.
_SMALL_TOTAL_WEIGHT = 100
_SMALL_MEAN_WEIGHT = 0.1
_TEXT_ROWS = 200
# Ten rows for each coefficient is the usual minimum. A handful of features is too few to learn penalties from.
_ROWS_A_COEFFICIENT, _MANY_FEATURES = 5, 100


def advice(job: Job, model: Fitted, sample: Sample) -> Iterator[str]:
    """Yield the warnings for a job's model. `sample` is of the rows that this process encoded."""
    source = filtered(job.source, job.design.where)
    is_even = bool(sample) and not (job.runner.remote or job.checkpoint.resumed)
    if not is_even and job.source.repeatable and model.layout.plain_numbers.columns:
        sample = first_rows(source, model.design)
    # The user's generator, query or task graph is not run again for a closer look.
    can_read = job.source.repeatable and (job.source.parsed or job.source.rows is not None)
    yield from model_advice(model, sample, is_even, source if can_read else None)
    if job.options.hash_bits is not None and not job.design.hash_bits:
        yield "--hash-bits had no effect, since no column needed hashing. Name columns with --hash."


def model_advice(model: Fitted, sample: Sample, is_even: bool = False, source: Source | None = None) -> Iterator[str]:
    """Yield the warnings for a model. The sample is spread evenly over its rows, or else holds the first of them."""
    sample = {name: values for name, values in sample.items() if name in model.layout.dense_starts}
    yield from near_duplicates(model.layout.classes)
    yield from _alike_levels(model.layout)
    yield from _small_weights(model)
    yield from _too_many_coefficients(model)
    yield from _fold_as_feature(model)
    yield from _free_text(model, source)
    if sample_rows(sample):
        matrix = np.array(list(sample.values()))
        yield from _codes(list(sample), matrix)
        yield from _flattened(model, list(sample), matrix, is_even, source)


def _alike_levels(layout: Layout) -> Iterator[str]:
    # Words differ by accents and little else, and have been put in lower case already.
    judged = [term.name for term in layout.terms if not isinstance(term, Words)]
    found = {name: groups for name in judged if (groups := alike(layout.groups.get((name, "level"), ())))}
    if not found:
        return
    (name, groups), *others = found.items()
    message = f"The levels {told_apart(groups[0])} of {name!r} look alike but count as different levels."
    if more := sum(map(len, found.values())) - 1:
        names = [name for name, _ in others]
        if len(groups) > 1:
            names.insert(0, name)
        message += f" There {'is' if more == 1 else 'are'} {counted(more, 'more such group')}, in {listed(names)}."
    yield message


def _small_weights(model: Fitted) -> Iterator[str]:
    options, report = model.options, model.report
    if options.penalty.way != "inverse weight" or not report.alpha or options.half_life:
        return
    share = penalty_share(model.layout) if options.method.is_online else 1.0
    total = share / report.alpha
    if round(total) <= _SMALL_TOTAL_WEIGHT and total <= _SMALL_MEAN_WEIGHT * report.rows:
        yield (
            f"The weights of {counted(report.rows, 'row')} sum to {total:.3g}, so the default alpha, "
            f"{share:.3g} / that, is {report.alpha:.3g} and flattens the model. Scale them to a mean of 1, or give "
            f"--alpha {share / report.rows:.2g}."
        )


def _too_many_coefficients(model: Fitted) -> Iterator[str]:
    """Only a fit that took the default penalty, and could have taken one for each term, is told."""
    if model.options.preferring_per_term() is model.options:
        return
    features = int(np.count_nonzero(model.spread))
    coefficients = features * max(len(model.layout.classes) - 1, 1)
    if features >= _MANY_FEATURES and model.report.rows < _ROWS_A_COEFFICIENT * coefficients:
        yield (
            f"There are {coefficients:,} free coefficients for {counted(model.report.rows, 'row')}, too many for the "
            "default penalty to keep from fitting noise. --alpha per-term chooses each term's penalty from the rows."
        )


def _fold_as_feature(model: Fitted) -> Iterator[str]:
    rule = model.design.holdout
    features = model.design.feature_kinds()
    # A rule of several columns carves out a segment, in which each of them can still take its usual values.
    if not isinstance(rule, Rule) or len(rule.columns) > 1 or (name := rule.columns[0]) not in features:
        return
    if is_fold_name(name) or not all(_holds_out_an_end(each, model) for each in rule.comparisons):
        yield (
            f"{name!r} chooses the holdout and is also a feature, so the held-out rows are scored on a value "
            "that training never saw. If it only assigns rows to folds, --exclude it."
        )


def _holds_out_an_end(rule: Comparison, model: Fitted) -> bool:
    """`month >= 11` and `year == 2024` test on the future, in which the column is still a fair feature."""
    if rule.is_ordering or rule.kind == "time":
        return True
    position = model.layout.dense_starts.get(rule.column)
    if position is None or rule.kind != "number" or rule.operator not in ("==", "in"):
        return False
    return bool(min(rule.values) > model.centre[position - 1] + model.spread[position])


def _free_text(model: Fitted, source: Source | None) -> Iterator[str]:
    names = []
    for term in model.design.terms:
        column = term.columns[0]
        if term.bag:
            continue
        if is_free_text(model.layout.groups.get((term.name, "level"), ()), model.report.rows):
            names.append(term.name)
        elif term.is_hashed and term.name == column.name and column.levels_are == "text" and source is not None:
            codes, levels = FirstRows(source, [column.name], _TEXT_ROWS).level_codes(column.name)
            # Even a few thousand names seldom repeat in so few rows, so hardly any repeat is allowed.
            rows = int(np.count_nonzero(codes >= 0))
            if len(levels) >= 0.99 * rows and is_free_text(levels, rows):
                names.append(column.name)
    if names:
        yield (
            f"Free text, fitted as nearly one level a row, which says nothing about new rows: {listed(names)}. "
            f"--exclude leaves it out, and {words_advice([Column(name, 'category') for name in names])}."
        )


def _codes(names: list[str], matrix: np.ndarray) -> Iterator[str]:
    found = []
    # Most columns of fractions show it at once, and need no further look.
    start = matrix[:, :16]
    for index in np.flatnonzero(~(np.floor(start) < start).any(axis=1)).tolist():
        values = matrix[index][~np.isnan(matrix[index])]
        if (np.floor(values) == values).all() and look_like_codes(names[index], values):
            found.append(names[index])
    if found:
        yield (
            f"Fitted as magnitudes, though they look like codes: the integers in {listed(found)}. "
            "If they are codes, use --categorical or --exclude."
        )


def _flattened(
    model: Fitted, names: list[str], matrix: np.ndarray, is_even: bool, source: Source | None
) -> Iterator[str]:
    spreads = model.spread[[model.layout.dense_starts[name] for name in names]]
    findings: dict[str, str] = {}
    for index in np.flatnonzero(sentinels.may_be_flattened(matrix, spreads)).tolist():
        name, values = names[index], matrix[index][~np.isnan(matrix[index])]
        if finding := _far_values(model, name, values, is_even, source if len(findings) < _MOST_COLUMNS_READ else None):
            findings[name] = f"{name!r} holds {finding}"
    if findings:
        shown, rest = list(findings.values())[:_SHOWN], list(findings)[_SHOWN:]
        also = f"; likewise {listed(rest)}" if rest else ""
        yield (
            f"Far values flatten a column's coefficient: {'; '.join(shown)}{also}. "
            "If they stand for missing values, make them null (in text, with --na)."
        )


def _far_values(model: Fitted, name: str, values: np.ndarray, is_even: bool, source: Source | None) -> str | None:
    """Describe the values that flatten a column. It is read again, to name them, only once its sample proves some."""
    position = model.layout.dense_starts[name]
    mean, spread = model.centre[position - 1], model.spread[position]
    if model.options.method.is_online:
        # Its spread is that of the rows that set the scaling, which may have missed what the sample holds.
        spread = max(spread, values.std())
    found = sentinels.sentinels_in(values, spread)
    distance = None
    if not found:
        distance = sentinels.unseen_distance(values, mean, spread, model.report.rows)
        if distance is None or not (is_even or sentinels.is_steady(values)):
            return None
    targets = None
    if source is not None:
        more, their_targets = read_column(source, model.design, model.layout, name)
        if len(more) and (named := sentinels.sentinels_in(more, spread)):
            values, targets, found = more, their_targets, named
    is_far = np.isin(values, found)
    usual = values[~is_far]
    offsets = values[is_far] - usual.mean() if found else np.array([distance])
    if _are_harmless(model, position, offsets, None if targets is None else targets[is_far], usual.std()):
        return None
    if found:
        return f"{' and '.join(map(sentinels.number_text, found))} beside its usual {_span(usual)}"
    return f"values some {distance:.2g} or more from its usual {_span(usual)}"


def _are_harmless(model: Fitted, position: int, offsets: np.ndarray, targets: np.ndarray | None, usual: float) -> bool:
    """Say whether far rows lie so far on their own class's side that the log loss ignores them.

    Such a row pulls on the coefficient by offset · exp(−margin), and an ordinary row by about the `usual` deviation.
    A penalty on the standardised column flattens it all the same. Rows of unknown class are taken to be on their side.
    """
    method = model.options.method
    if not method.fits_log_loss or method.is_online or (model.options.standardize and model.report.alpha):
        return False
    slopes = model.theta[position]
    scores = np.outer(offsets, slopes if len(slopes) > 1 else [0, slopes[0]])
    if targets is not None and (scores.argmax(axis=1) != targets).any():
        return False
    ranked = np.sort(scores, axis=1)
    return bool((np.abs(offsets) * np.exp(ranked[:, -2] - ranked[:, -1]) < usual).all())


def _span(values: np.ndarray) -> str:
    return f"{values.min():.4g} to {values.max():.4g}"
