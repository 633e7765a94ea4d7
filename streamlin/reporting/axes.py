"""A factor as the axis of a chart: its title, its levels in order, and what each is called."""

import calendar
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import assert_never

import numpy as np

from streamlin.reporting.typesetting import visible
from streamlin.terms.expression import expression_text
from streamlin.terms.levels import level_order
from streamlin.terms.primitives import (
    OTHER,
    CalendarPart,
    Cells,
    Column,
    Days,
    Expression,
    Factor,
    Hats,
    Intervals,
    Items,
    Level,
    Levels,
    Pooled,
    Slope,
)

# Levels without an order each need a line for their name. Ordered ones need only a few ticks.
_MOST_NAMED, _MOST_ORDERED = 16, 400
# A category of more numbers than this more likely holds codes than amounts.
_MOST_AMOUNTS = 60
_SECONDS_A_DAY = 86_400
_FEW_DAYS = 10
_LATEST_DAY = 1e9


@dataclass(frozen=True)
class Axis:
    title: str
    levels: Sequence[Level]  # those that are shown
    labels: Sequence[str]
    all_levels: int
    is_ordered: bool = True
    hats: Hats | None = None  # where the levels are the knots of a curve

    def __len__(self) -> int:
        return len(self.levels)


def axis_of(factor: Factor, weights: Mapping[Level, float]) -> Axis:
    """`weights` tells how common each level is. Of too many, the commonest are kept."""
    match factor:
        case Hats(expression, knots):
            labels = number_labels(expression, knots)
            return Axis(title_of(expression), range(len(knots)), labels, len(knots), hats=factor)
        case Intervals(expression, edges):
            return Axis(title_of(expression), range(len(edges) + 1), _bin_labels(expression, edges), len(edges) + 1)
        case Slope(expression):
            return Axis(title_of(expression), [0], [""], 1)
        case CalendarPart(column, part):
            levels = sorted(_commonest(weights, _MOST_ORDERED))
            labels = [_calendar_label(part, level) for level in levels]
            return Axis(f"{part} of {title_of(column)}", levels, labels, len(weights))
        case Levels(column) | Pooled(Levels(column)) | Items(column):
            is_ordered = len(weights) <= _MOST_AMOUNTS and all(type(level) in (int, float) for level in weights)
            levels = sorted(weights, key=level_order) if is_ordered else _commonest(weights, _MOST_NAMED)
            labels = ["(other)" if level is OTHER else visible(level) for level in levels]
            return Axis(title_of(column), levels, labels, len(weights), is_ordered)
        case Cells():
            raise ValueError("a product has an axis for each of its factors")
        case _:
            assert_never(factor)


def title_of(expression: Expression) -> str:
    if isinstance(expression, Days):
        return title_of(expression.column)
    return visible(expression.name if isinstance(expression, Column) else expression_text(expression))


def number_labels(expression: Expression, values: Sequence[float]) -> list[str]:
    """Spell rising values of an expression with as few digits as tell them apart, and those of a time as dates."""
    if isinstance(expression, Days) and len(values) and np.abs(values).max() < _LATEST_DAY:
        times = (np.array(values) * _SECONDS_A_DAY).round().astype("datetime64[s]")
        spelt = np.datetime_as_string(times, "D" if values[-1] - values[0] > _FEW_DAYS else "m")
        return [text.replace("T", " ") for text in spelt.tolist()]
    for digits in range(3, 18):
        labels = [_rounded(value, digits) for value in values]
        if len(set(labels)) == len(labels):
            break
    return labels


def _rounded(value: float, digits: int) -> str:
    """A number of four digits may be a year, so it keeps them all and gets no comma."""
    if 1e3 <= abs(value) < 1e4:
        digits = max(digits, 4)
    grouping = "," if abs(value) >= 1e4 else ""
    return f"{float(f'{value:.{digits}g}') + 0.0:{grouping}.{max(digits, 9)}g}"


def _commonest(weights: Mapping[Level, float], most: int) -> list[Level]:
    return sorted(weights, key=lambda level: -weights[level])[:most]


def _bin_labels(expression: Expression, edges: Sequence[float]) -> list[str]:
    if not edges:
        return ["all"]
    bounds = number_labels(expression, edges)
    inner = (f"[{low}, {high})" for low, high in pairwise(bounds))
    return [f"< {bounds[0]}", *inner, f"≥ {bounds[-1]}"]


def _calendar_label(part: str, level: int) -> str:
    if part == "month":
        return calendar.month_abbr[level]
    if part == "weekday":
        return calendar.day_abbr[level]
    return str(np.datetime64(level, "D") if part == "date" else level)
