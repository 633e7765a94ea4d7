"""The findings of `inspect`, as the object that `--json` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamlin.errors import DataError
from streamlin.features import arrays
from streamlin.features.conditions import kind_of, rule_codes
from streamlin.features.design import Design, column_of
from streamlin.features.layout import Column
from streamlin.features.roles import assign_roles, choose_features, find_column
from streamlin.features.undecodable import not_utf8
from streamlin.inspection.forecast import forecast
from streamlin.inspection.sample import Sample, draw_sample
from streamlin.inspection.signs import LeakTest, looks_sorted, ordinals
from streamlin.options import FitOptions, RunOptions
from streamlin.rules import Rule
from streamlin.sources import SPARSE_TYPE, Source

_SPARSE_CELLS = 64
_MOST_LEAKS = 5


def inspect(source: Source, options: FitOptions, run: RunOptions) -> dict[str, Any]:
    """Without a target there are still the columns; the classes and the plan are then None."""
    try:
        roles = assign_roles(source, options)
    except DataError as obstacle:
        if options.target is not None:
            raise
        return _without_target(source, options) | {"warnings": [f"A fit would stop here. {obstacle}"]}
    source = roles.source
    sample = _sample(source, list(roles.design.kinds()), roles.design.columns, roles.left_out)
    ahead = forecast(roles, sample, options, run)
    design = ahead.roles.design
    findings = _survey(source, sample, design.columns, _parts(design), roles.left_out)
    findings["sample"] |= {"skipped_rows": ahead.tally.skipped, "held_out_rows": ahead.tally.other_side}
    classes = [{"label": label, "rows": ahead.class_rows[label]} for label in ahead.layout.classes]
    leaks = _leaks(design, sample)
    return findings | {
        "target": str(design.target),
        "guessed_target": roles.guessed_target,
        "classes": None if design.response else classes,
        "leaks": leaks,
        "plan": ahead.plan,
        "warnings": [*ahead.warnings, *map(_leak_warning, leaks[:_MOST_LEAKS])],
    }


def _without_target(source: Source, options: FitOptions) -> dict[str, Any]:
    parts = {find_column(options.weight, source, "--weight"): "weight"} if options.weight else {}
    columns, left_out, _ = choose_features(source, options, {*parts})
    sample = _sample(source, [*(column.name for column in columns), *parts], columns, left_out)
    findings = _survey(source, sample, columns, parts, left_out)
    return findings | {"target": None, "guessed_target": False, "classes": None, "leaks": [], "plan": None}


def _sample(source: Source, used: list[str], features: Sequence[Column], left_out: Mapping[str, str]) -> Sample:
    """The columns in use come first, as the encoder needs. In text the others may be unreadable."""
    unused = [] if source.parsed else [name for name in left_out if kind_of(source.schema.field(name).type)]
    names = list(dict.fromkeys([*used, *unused]))
    further = sum(_SPARSE_CELLS if column.kind == "sparse" else column.width for column in features)
    return draw_sample(source, names, len(names) + further)


def _survey(
    source: Source, sample: Sample, features: Sequence[Column], parts: dict[str, str], left_out: dict[str, str]
) -> dict[str, Any]:
    roles = dict.fromkeys(left_out, "left out") | parts | {column.name: column.kind for column in features}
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
    return {
        "name": source.name,
        "rows": sample.source_rows,
        "bytes": source.size_bytes,
        "files": len({split.part for split in source.splits}) or 1,
        "sample": {"rows": sample.rows, "places": sample.places, "whole": sample.whole},
        "columns": columns,
        "sorted_by": sorted_by,
    }


def _parts(design: Design) -> dict[str, str]:
    """The columns with a job besides that of a feature."""
    holdout = design.holdout.column if isinstance(design.holdout, Rule) else None
    jobs = {holdout: "holdout", design.weight: "weight", column_of(design.target): "target"}
    return {name: job for name, job in jobs.items() if name is not None}


def _leaks(design: Design, sample: Sample) -> list[str]:
    labels = sample[column_of(design.target)]
    if isinstance(design.target, Rule):
        codes = rule_codes(design.target, labels)
        target = np.where(codes < 0, np.nan, codes)
    else:
        target = ordinals(labels).astype(np.float64)
    test = LeakTest(target, design.response, design.seed)
    names = [column.name for column in design.columns if column.kind not in ("vector", "sparse")]
    return [name for name in names if test.gives_away(ordinals(sample[name]))]


def _leak_warning(name: str) -> str:
    return (
        f"Column {name!r} alone predicts the target almost perfectly: a likely leak. "
        "If it will not be known when a prediction is made, --exclude it."
    )
