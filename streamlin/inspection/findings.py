"""The findings of `inspect`, as the object that `--json` prints."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamlin import arrays
from streamlin.arrays import kind_of
from streamlin.design.columns import choose_features
from streamlin.design.design import Design, columns_read_by
from streamlin.design.filtering import FilteredSource, NoRowMatches, filtered
from streamlin.design.finding import find_column
from streamlin.design.layout import Layout, columns_of
from streamlin.design.roles import assign_roles
from streamlin.design.targets import named_target, where_rule
from streamlin.design.truth import rule_codes
from streamlin.design.undecodable import not_utf8
from streamlin.design.written import is_usual
from streamlin.encoding.encoder import bad_rows_in
from streamlin.encoding.tally import bad_row_warnings
from streamlin.errors import DataError
from streamlin.inspection.forecast import forecast
from streamlin.inspection.sample import Sample, draw_sample
from streamlin.inspection.signs import LeakTest, looks_sorted, ordinals
from streamlin.options import FitOptions, RunOptions
from streamlin.rules import Rule
from streamlin.sources import BAD_ROWS, SPARSE_TYPE, ColumnError, Source
from streamlin.terms.base import Term

_MOST_LEAKS = 5


def inspect(source: Source, options: FitOptions, run: RunOptions) -> dict[str, Any]:
    """Without a target there are still the columns; the classes and the plan are then None.

    A column at which a fit would stop is set aside with the reason, and the others are described.
    """
    target = None
    if options.target is not None:
        target = named_target(options.target, source, lambda name: find_column(name, source, "--target"))
    unusable: dict[str, str] = {}
    needed = False
    while True:
        try:
            findings = _without_target(source, options) if needed else _findings(source, options, run)
            break
        except ColumnError as error:
            # One that fails though it is excluded is the target, the weight or the column of the holdout.
            if error.column in unusable and needed:
                raise
            needed = needed or error.column in unusable
            unusable[error.column] = str(error)
            options = _excluding(options, error.column)
    for column in findings["columns"]:
        if column["name"] in unusable:
            column["role"] = "unusable"
        elif column["name"] == target:  # It has no role yet where a fit would stop for another reason.
            column["role"] = "target"
    if unusable:
        findings["plan"] = None
    findings["warnings"][:0] = [f"A fit would stop here. {reason}" for reason in unusable.values()]
    return findings


def _excluding(options: FitOptions, name: str) -> FitOptions:
    return replace(
        options,
        exclude=(*options.exclude, name),
        categorical=tuple(other for other in options.categorical if other != name),
        hash=tuple(other for other in options.hash if other != name),
        weight=None if options.weight == name else options.weight,
    )


def _findings(source: Source, options: FitOptions, run: RunOptions) -> dict[str, Any]:
    try:
        roles = assign_roles(source, options)
    except (ColumnError, NoRowMatches):
        raise
    except DataError as obstacle:
        findings = _without_target(source, options)
        findings["warnings"].insert(0, f"A fit would stop here. {obstacle}")
        return findings
    source = roles.source
    sample = _sample(source, list(roles.design.kinds()), roles.design.terms, roles.left_out)
    ahead = forecast(roles, sample, options, run)
    design = ahead.roles.design
    findings = _described(source, sample, design.terms, _parts(design), roles.left_out)
    findings["sample"] |= {"skipped_rows": ahead.tally.skipped, "held_out_rows": ahead.tally.other_side}
    classes = [{"label": label, "rows": ahead.class_rows[label]} for label in ahead.layout.classes]
    leaks = _leaks(design, sample)
    return findings | {
        "target": str(design.target),
        "guessed_target": roles.guessed_target,
        "classes": None if design.numeric_target else classes,
        "leaks": leaks,
        "terms": _built_terms(ahead.layout),
        "plan": ahead.plan,
        "warnings": [*findings["warnings"], *ahead.warnings, *map(_leak_warning, leaks[:_MOST_LEAKS])],
    }


def _built_terms(layout: Layout) -> list[dict[str, Any]]:
    """The terms that are no bare column. A hashed one has the buckets that it can reach."""
    features = Counter({term.name: term.dense_width for term in layout.terms})
    features.update({name: len(buckets) for name, buckets in layout.bucket_ranges.items()})
    for (name, _), positions in layout.groups.items():
        features[name] += len(positions)
    return [{"name": term.text, "features": features[term.name]} for term in layout.terms if not is_usual(term)]


def _without_target(source: Source, options: FitOptions) -> dict[str, Any]:
    where = where_rule(options.where, source)
    source = filtered(source, where)
    named = {"group": options.group, "offset": options.offset, "weight": options.weight}
    parts = {find_column(name, source, f"--{role}"): role for role, name in named.items() if name}
    terms, left_out, _ = choose_features(source, options, {*parts})
    sample = _sample(source, [*(column.name for column in columns_of(terms)), *parts], terms, left_out)
    findings = _described(source, sample, terms, parts, left_out)
    return findings | {"target": None, "guessed_target": False, "classes": None, "leaks": [], "terms": [], "plan": None}


def _sample(source: Source, used: list[str], terms: Sequence[Term], left_out: Mapping[str, str]) -> Sample:
    """The columns in use come first, as the encoder needs. In text the others may be unreadable."""
    unused = [] if source.parsed else [name for name in left_out if kind_of(source.schema.field(name).type)]
    names = list(dict.fromkeys([*used, *unused]))
    if source.reading and source.reading.skip_bad_rows:
        names.append(BAD_ROWS)
    further = sum(term.cost.kept for term in terms) - len(terms)
    return draw_sample(source, names, len(names) + further)


def _described(
    source: Source, sample: Sample, terms: Sequence[Term], parts: dict[str, str], left_out: dict[str, str]
) -> dict[str, Any]:
    roles = (
        dict.fromkeys(left_out, "left out")
        | parts
        # A column's own term comes before the products and expressions that also read it.
        | {column.name: term.role for term in reversed(terms) for column in term.columns}
    )
    read, columns, sorted_by = set(sample.columns), [], []
    for field in source.schema:
        name, role, kind = field.name, roles.get(field.name, "excluded"), kind_of(field.type)
        nulls = levels = None
        if name in read and kind:
            try:
                values = ordinals(sample[name])
            except UnicodeDecodeError as error:
                raise not_utf8(error, source.name, (piece.batch for piece in sample.pieces)) from error
            nulls = int(np.count_nonzero(np.isnan(values)))
            if kind == "text" or role in ("category", "hashed"):
                levels = len(arrays.level_codes(sample[name])[1])
            sorted_by += [name] * (name not in left_out and looks_sorted(values))
        elif name in read:
            nulls = sum(piece.batch[name].null_count for piece in sample.pieces)
        type_name = "sparse" if field.type == SPARSE_TYPE else str(field.type)
        counts = {"nulls": nulls, "levels": levels}
        columns.append({"name": name, "type": type_name, "role": role, "reason": left_out.get(name), **counts})
    bad_rows = sum(bad_rows_in(piece.batch) for piece in sample.pieces) if BAD_ROWS in read else 0
    return {
        "name": source.name,
        "rows": sample.source_rows,
        **({"where": str(source.rule)} if isinstance(source, FilteredSource) else {}),
        "bytes": source.size_bytes,
        "files": len({split.part for split in source.splits}) or 1,
        "sample": {"rows": sample.rows, "places": sample.places, "whole": sample.whole},
        "columns": columns,
        "sorted_by": sorted_by,
        "warnings": bad_row_warnings(bad_rows),
    }


def _parts(design: Design) -> dict[str, str]:
    """The columns with a job besides that of a feature."""
    roles = {job: getattr(design, job) for job in ("where", "holdout", "group", "offset", "weight", "target")}
    return {name: job for job, role in roles.items() if isinstance(role, str | Rule) for name in columns_read_by(role)}


def _leaks(design: Design, sample: Sample) -> list[str]:
    if isinstance(design.target, Rule):
        codes = rule_codes(design.target, sample.__getitem__)
        target = np.where(codes < 0, np.nan, codes)
    else:
        target = ordinals(sample[design.target]).astype(np.float64)
    test = LeakTest(target, design.numeric_target, design.seed)
    names = [column.name for column in design.columns if column.kind not in ("vector", "sparse", "tags", "map")]
    return [name for name in names if test.gives_away(ordinals(sample[name]))]


def _leak_warning(name: str) -> str:
    return (
        f"Column {name!r} alone predicts the target almost perfectly: a likely leak. "
        "If it will not be known when a prediction is made, --exclude it."
    )
