"""Finding the target, and refusing one that the model cannot learn."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import pyarrow as pa

from streamlin.arrays import kind_of
from streamlin.design.design import Design
from streamlin.design.finding import find_column
from streamlin.design.first_rows import FirstRows
from streamlin.design.lookalikes import alike, folded, told_apart
from streamlin.design.truth import mismatch
from streamlin.errors import DataError, UsageError
from streamlin.options import FitOptions
from streamlin.rules import Comparison, Rule, ValueKind, iso_time, looks_like_rule, parse_rule
from streamlin.sources import Source
from streamlin.terms.primitives import Level
from streamlin.wording import listed

_USUAL_NAMES = ("label", "target", "class", "y")
_FEW, _MANY = 30, 100
_CANDIDATES_TRIED = 200

Finder = Callable[[str], str]


def rule_for(text: str, source: Source, find: Finder) -> Rule:
    """Return the rule, with each comparison checked against the type of its column."""
    return parse_rule(text, source.schema.names).mapped(lambda each: _typed(each, find(each.column), source))


def _typed(rule: Comparison, column: str, source: Source) -> Comparison:
    rule = replace(rule, column=column)
    kind = source.schema.field(column).type
    found = cast("ValueKind | None", kind_of(kind))
    if not rule.operator:
        if found != "bool":
            raise UsageError(
                f"{column!r} alone is not a rule, since it holds {kind} and not true or false. "
                "Compare it with a value, by one of == != < <= > >=."
            )
        return replace(rule, operator="==")
    if rule.tests_null:
        return replace(rule, kind=found or "text")
    if found == "time" and rule.kind in ("text", "time") and all(moments := list(map(iso_time, rule.values))):
        if len({moment.tzinfo is None for moment in moments if moment}) > 1:
            raise UsageError(f"In the rule {str(rule)!r}, give every time a zone, or none.")
        return replace(rule, kind="time")
    if found == "text" and rule.kind == "time":
        return replace(rule, kind="text")
    if not (pa.types.is_null(kind) or found == rule.kind or {found, rule.kind} == {"number", "bool"}):
        raise mismatch(rule, kind)
    return rule if rule.kind in ("text", "time") else replace(rule, kind="bool" if found == "bool" else "number")


def where_rule(text: str | None, source: Source) -> Rule | None:
    return None if text is None else rule_for(text, source, lambda name: find_column(name, source, "--where"))


def named_target(text: str, source: Source, find: Finder) -> str | Rule:
    is_rule = looks_like_rule(text) and text.lower() not in map(str.lower, source.schema.names)
    return rule_for(text, source, find) if is_rule else find(text)


def find_target(
    source: Source, options: FitOptions, excluded: Collection[str | None], find: Finder
) -> tuple[str | Rule, bool]:
    """The target, and whether it is a guess."""
    if options.target is not None:
        return named_target(options.target, source, find), False
    if source.label_column is not None:
        return source.label_column, False
    names = [name for name in source.schema.names if name not in excluded]
    usual = [name for name in names if name.lower() in _USUAL_NAMES]
    if len(usual) > 1:
        raise DataError(f"{source.name}: any of {listed(usual)} could be the target. Choose one with --target.")
    if usual:
        return usual[0], False
    if source.rows == 0:
        raise DataError(f"{source.name} has no rows.")
    if options.method.has_numeric_target:
        raise DataError(f"{source.name}: name the number to predict with --target. It has {listed(names, 20)}.")
    if names and _holds_classes(source, names[-1], least=1):
        return names[-1], True
    candidates = [name for name in names[-_CANDIDATES_TRIED:] if _is_candidate(source, name)]
    advice = (
        f"These hold a few distinct values: {listed(candidates)}." if candidates else f"It has {listed(names, 20)}."
    )
    raise DataError(f"{source.name}: name the column to predict, or a rule such as 'x > 0', with --target. {advice}")


def _is_candidate(source: Source, name: str) -> bool:
    try:
        return _holds_classes(source, name, least=2)
    except DataError:
        return False


def _holds_classes(source: Source, name: str, least: int) -> bool:
    if kind_of(source.schema.field(name).type) in (None, "time"):
        return False
    first = FirstRows(source, [name])
    _, values = first.level_codes(name)
    return least <= len(values) <= min(_FEW, max(first.rows // 2, 2)) and not _has_fractions(values)


def _has_fractions(values: Sequence[Level]) -> bool:
    return any(isinstance(value, float) and not value.is_integer() for value in values)


def check_target(source: Source, design: Design, screen: bool) -> str | None:
    """Refuses what cannot be a target. Returns a warning about what may not be meant as one."""
    name = design.target
    if isinstance(name, Rule):
        if design.numeric_target:
            raise UsageError("--model linear predicts a number, not a rule. Name a column, or use least-squares.")
        return None
    kind = source.schema.field(name).type
    if kind_of(kind) is None or (design.numeric_target and kind_of(kind) not in ("number", "bool")):
        wanted = "numbers, which --model linear needs" if design.numeric_target else "labels"
        raise DataError(f"{source.name}: the target {name!r} holds {kind}, not {wanted}.")
    if design.numeric_target or kind_of(kind) != "number":
        return None
    first = FirstRows(source, [name])
    _, values = first.level_codes(name)
    most = 10 if _has_fractions(values) else _MANY if screen and pa.types.is_floating(kind) else np.inf
    continuous = len(values) > most or (screen and first.is_distinct(name, 0.95))
    if not continuous and not (screen and len(values) > _MANY):
        return None
    found = f"{len(values):,} values in its first {first.rows:,} rows"
    advice = f"--model linear, or a rule such as --target '{name} > {np.median(values):g}'"
    if continuous:
        raise DataError(f"{source.name}: the target {name!r} looks continuous, with {found}. Use {advice}.")
    return f"The target {name!r} has {found}, and each becomes a class. If it is a quantity, use {advice}."


def near_duplicates(classes: Sequence[Level]) -> list[str]:
    """Warnings about labels that differ only in letter case, Unicode form, spaces or closing punctuation."""
    groups = alike(classes, _bare_label)
    return [f"The labels {told_apart(group)} look alike but count as different classes." for group in groups]


def _bare_label(label: str) -> str:
    return re.sub(r"\s+|[.,;:!]+\s*$", "", folded(label)).strip("'\"")
