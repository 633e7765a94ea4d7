"""A model taken apart by primitive, which is how every export spells it.

A row's scores are theta[0] plus one addend for each primitive. Every coefficient is a row with one entry a score.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import assert_never

import numpy as np

from streamlin.design.layout import Group
from streamlin.errors import UsageError
from streamlin.model.fitted import Fitted
from streamlin.terms.base import BAG_PART, MISSING, Term
from streamlin.terms.primitives import (
    Bag,
    Buckets,
    Cells,
    Column,
    Elements,
    Entries,
    Factor,
    Level,
    Levels,
    Lookup,
    Pooled,
    Primitive,
    Value,
)
from streamlin.wording import listed


@dataclass(frozen=True)
class Addend:
    """One primitive of a term, with its coefficients."""

    term: str
    primitive: Primitive
    coef: np.ndarray  # a row for each dense value, level, bucket or sparse index
    missing: np.ndarray  # what a row without a value adds; in a vector, one without any element
    levels: Sequence[Level] = ()  # of a look-up or a bag, whose buckets follow them in `coef`
    centre: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of each dense value
    # What each missing element of a vector adds, when some other is present.
    element_missing: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))


def addends_of(fitted: Fitted) -> list[Addend]:
    addends = [addend for term in fitted.layout.terms for addend in _of_term(fitted, term)]
    category_levels = levels_by_column(addends)
    if infinite := [name for name, levels in category_levels.items() if not {np.inf, -np.inf}.isdisjoint(levels)]:
        raise refusal("An export", "an infinite level", infinite, "Make it null, and fit again.")
    kinds = {column.name: column.kind for column in fitted.layout.columns}
    # Such levels are the text of a time, which every program spells in its own way.
    if times := [name for name in category_levels if kinds[name] == "time"]:
        raise refusal("An export", "a timestamp that is also a category", times, "Use date(t) or hour(t) for levels.")
    return addends


def _of_term(fitted: Fitted, term: Term) -> Iterator[Addend]:
    """Of a term's factors, the encoder asks only the last whether the row has a value."""
    addends = [_addend(fitted, term.name, primitive) for primitive in term.primitives]
    of_factors = [addend for addend in addends if isinstance(addend.primitive, Lookup | Buckets)]
    for addend in addends:
        is_silent = any(addend is earlier for earlier in of_factors[:-1])
        yield replace(addend, missing=np.zeros_like(addend.missing)) if is_silent else addend


def _addend(fitted: Fitted, term: str, primitive: Primitive) -> Addend:
    layout, theta = fitted.layout, fitted.theta
    indicators = layout.groups.get((term, MISSING), Group())

    def missing(element: int | None = None) -> np.ndarray:
        return theta[indicators[element]] if element in indicators else np.zeros(theta.shape[1])

    def dense(width: int) -> Addend:
        positions = layout.dense_starts[term] + np.arange(width)
        by_element = np.array([missing(element) for element in range(width)])
        centre = fitted.centre[positions - 1]
        return Addend(term, primitive, theta[positions], missing(), centre=centre, element_missing=by_element)

    match primitive:
        case Value():
            return dense(1)
        case Elements(column):
            return dense(column.width)
        case Lookup(part):
            group = layout.groups.get((term, part), Group())
            return Addend(term, primitive, theta[list(group.values())], missing(), list(group))
        case Buckets():
            buckets = layout.bucket_ranges[term]
            return Addend(term, primitive, theta[buckets.start : buckets.stop], missing())
        case Entries():
            entries = theta[layout.sparse_start + layout.sparse_first : layout.keys_start]
            return Addend(term, primitive, entries, missing())
        case Bag():
            group = layout.groups.get((term, BAG_PART), Group())
            positions = [*group.values(), *layout.bucket_ranges.get(term, ())]
            return Addend(term, primitive, theta[positions], missing(), list(group))
        case _:
            assert_never(primitive)


def offset_column(fitted: Fitted) -> Column | None:
    """Return the column that is added to the score as it is. A row that lacks it has no score."""
    if (name := fitted.design.offset) is None:
        return None
    is_bool = any("bool" in (each.kind, each.levels_are) for each in fitted.layout.columns if each.name == name)
    return Column(name, "bool" if is_bool else "number")


def input_columns(fitted: Fitted) -> list[Column]:
    """Return the columns that a score needs, each once."""
    columns = {column.name: column for column in fitted.layout.columns}
    if offset := offset_column(fitted):
        columns.setdefault(offset.name, offset)
    return list(columns.values())


def levels_by_factor(factor: Factor, levels: Sequence[Level]) -> Iterator[tuple[Factor, Sequence[Level]]]:
    """Yield a factor with its levels and, if they are cells, each of its own factors with their part of them."""
    yield factor, levels
    if isinstance(factor, Cells):
        for index, inner in enumerate(factor.factors):
            yield from levels_by_factor(inner, [cell[index] for cell in levels])


def levels_by_column(addends: Iterable[Addend]) -> dict[str, set[Level]]:
    """Return the levels that any look-up knows of each category."""
    found: dict[str, set[Level]] = {}
    for addend in addends:
        if isinstance(addend.primitive, Lookup | Buckets):
            for factor, levels in levels_by_factor(addend.primitive.factor, addend.levels):
                if isinstance(factor, Levels):
                    found.setdefault(factor.column.name, set()).update(levels)
                elif isinstance(factor, Pooled):
                    found.setdefault(factor.levels.column.name, set()).update(factor.kept)
    return found


def refusal(format_name: str, what: str, names: list[str], advice: str = "Use --to json.") -> UsageError:
    return UsageError(f"{format_name} cannot express {what}: {listed(names)}. {advice}")
