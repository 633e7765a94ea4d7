"""A model taken apart by column, which is how every export spells it.

A row's scores are theta[0] plus one term for each column. Every coefficient is a row with one entry a score.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from streamlin.errors import UsageError
from streamlin.model.fitted import Fitted
from streamlin.terms.levels import level_text
from streamlin.terms.primitives import Column, Level
from streamlin.wording import listed

_EXACT_IN_FLOAT = 2**53
_LARGEST_INTEGER = 2**64


@dataclass(frozen=True)
class Table:
    """What each level adds."""

    levels: list[Level]
    coef: np.ndarray

    def with_levels(self, levels: Sequence[Level], coef: np.ndarray) -> Self:
        """With these levels too, each adding `coef`."""
        rows = dict(zip(self.levels, self.coef, strict=True)) | dict.fromkeys(levels, coef)
        return type(self)(list(rows), np.array(list(rows.values())))

    def with_float32_levels(self) -> Self:
        """For a format that has doubles only, where a float32 level of 0.1 arrives as 0.10000000149."""
        with np.errstate(over="ignore"):
            narrowed = np.array(self.levels, dtype=np.float64).astype(np.float32)
        known = set(self.levels)
        twins = [
            row
            for row, value in enumerate(narrowed)
            if float(str(value)) == self.levels[row] and float(value) not in known
        ]
        return type(self)(self.levels + narrowed[twins].tolist(), np.vstack([self.coef, self.coef[twins]]))


@dataclass(frozen=True)
class Term:
    column: Column
    missing: np.ndarray  # what a null or NaN adds; in a vector, when every element is one
    tables: dict[str, Table]  # by part: the level of a category; the month, weekday and hour of a time
    centre: np.ndarray  # of a number, a bool or each element of a vector; else empty
    coef: np.ndarray  # a row for each entry of `centre`, or for each sparse index
    element_missing: np.ndarray  # what each missing element of a vector adds, when some other is present
    # The values of a number or bool that count as missing. A category has them among its levels instead.
    missing_numbers: tuple[float, ...]

    def category(self, format_name: str) -> tuple[Literal["text", "number", "bool"], Table]:
        """The type in which a typed language can tell a category's levels apart, and its levels as such."""
        table = self.tables.get("level", Table([], self.coef))
        numbers = [level for level in table.levels if not isinstance(level, str)]
        has_words = len(numbers) < len(table.levels)
        too_long = any(_EXACT_IN_FLOAT < abs(number) < _LARGEST_INTEGER for number in numbers)
        if self.column.levels_are != "text" and not (has_words or too_long):
            return self.column.levels_are, table
        if any(type(number) is not int for number in numbers):
            raise refusal(format_name, "levels that mix words with fractions or bools", [self.column.name])
        return "text", Table([level_text(level) for level in table.levels], table.coef)


def terms(fitted: Fitted) -> list[Term]:
    return [_term(fitted, replace(t.columns[0], kind=t.role)) for t in fitted.layout.terms]  # type: ignore[arg-type]


def _term(fitted: Fitted, column: Column) -> Term:
    layout, theta = fitted.layout, fitted.theta
    start = layout.dense_starts.get(column.name)
    dense = np.arange(0) if start is None else start + np.arange(column.width or 1)
    sparse = slice(layout.sparse_start + layout.sparse_first, layout.keys_start)
    missing, element_missing = np.zeros(theta.shape[1]), np.zeros((len(dense), theta.shape[1]))
    for element, position in layout.groups.get((column.name, "missing"), {}).items():
        (missing if element is None else element_missing[element])[:] = theta[position]
    groups = {part: layout.groups.get((column.name, part)) for part in ("level", "month", "weekday", "hour")}
    tables = {part: Table(list(group), theta[list(group.values())]) for part, group in groups.items() if group}
    if not {np.inf, -np.inf}.isdisjoint(groups["level"] or ()):
        raise refusal("An export", "an infinite level", [column.name], "Make it null, and fit again.")
    coef = theta[sparse] if column.kind == "sparse" else theta[dense]
    reading = fitted.design.reading
    if reading.missing_numbers and "level" in tables and column.levels_are != "bool":
        whole = [int(number) if number.is_integer() else number for number in reading.missing_numbers]
        spellings = reading.missing_texts if column.levels_are == "text" else whole
        tables["level"] = tables["level"].with_levels(spellings, missing)
    numbers = _in_both_precisions(reading.missing_numbers) if column.kind in ("number", "bool") else ()
    return Term(column, missing, tables, fitted.centre[dense - 1], coef, element_missing, numbers)


def _in_both_precisions(numbers: Sequence[float]) -> tuple[float, ...]:
    """Exports compare doubles, among which a float32 -99.9 arrives as -99.90000153."""
    return tuple(Table(list(numbers), np.zeros((len(numbers), 1))).with_float32_levels().levels)


def refusal(format_name: str, what: str, names: list[str], advice: str = "Use --to json.") -> UsageError:
    return UsageError(f"{format_name} cannot express {what}: {listed(names)}. {advice}")


def refuse_hashing(fitted: Fitted, format_name: str) -> None:
    if hashed := [term.name for term in fitted.layout.terms if term.is_hashed]:
        raise refusal(format_name, "hashed columns", hashed, "Use --to json, or fit without hashing.")
