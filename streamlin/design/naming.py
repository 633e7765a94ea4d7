"""The features as users see them: in the order of their columns, each under a name of its own."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamlin.design.layout import Column, Group, Layout, Level, level_order

LEVEL_PARTS = ("level", "month", "weekday", "hour")


class Feature(NamedTuple):
    position: int
    column: str  # empty for a hash bucket
    part: str  # "value", "element", "sparse", "bucket", or the part of a key
    level: Level  # the level, or the index of an element, sparse entry or bucket


def level_text(level: Level) -> str:
    return str(level).lower() if isinstance(level, bool) else str(level)


def _runs(layout: Layout) -> Iterator[tuple[int, str, str, range | list[Level]]]:
    """Runs of features, as (first position, column, part, levels); a sparse range is one run."""
    for column in layout.columns:
        name = column.name
        if column.kind == "vector":
            yield layout.dense_starts[name], name, "element", range(column.width)
        elif column.kind == "sparse":
            indices = range(layout.sparse_first, layout.sparse_stop)
            yield layout.sparse_start + indices.start, name, "sparse", indices
        elif name in layout.dense_starts:
            yield layout.dense_starts[name], name, "value", [None]
        for part in (*LEVEL_PARTS, "missing"):
            positions = layout.groups.get((name, part), Group())
            for level in sorted(positions, key=level_order):
                yield positions[level], name, part, [level]
    yield layout.buckets_start, "", "bucket", range(layout.buckets)


def features(layout: Layout) -> Iterator[Feature]:
    for first, column, part, levels in _runs(layout):
        for position, level in enumerate(levels, first):
            yield Feature(position, column, part, level)


def public_positions(layout: Layout) -> np.ndarray:
    firsts, lengths = np.array([(first, len(levels)) for first, _, _, levels in _runs(layout)]).T
    return np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def _name(feature: Feature) -> str:
    _, column, part, level = feature
    match part:
        case "value":
            return column
        case "element":
            return f"{column}[{level}]"
        case "sparse":
            return f"{column}{level}"
        case "bucket":
            return f"hash[{level}]"
        case "level":
            return f"{column}={level_text(level)}"
        case "missing":
            return f"{column}:missing" if level is None else f"{column}[{level}]:missing"
    return f"{column}.{part}={level}"


def distinct(names: Iterable[str], ignore_case: bool = False) -> list[str]:
    """The names, with #2, #3, ... after any that an earlier one has taken."""
    fold = str.lower if ignore_case else str
    result, taken = [], set()
    for name in names:
        candidate, copy = name, 1
        while fold(candidate) in taken:
            copy += 1
            candidate = f"{name}#{copy}"
        taken.add(fold(candidate))
        result.append(candidate)
    return result


def feature_names(layout: Layout) -> list[str]:
    return distinct(map(_name, features(layout)))


def names_at(layout: Layout, positions: Iterable[int]) -> list[str]:
    wanted = set(positions)
    if not wanted:
        return []
    runs = [run for run in _runs(layout) if len(run[3])]
    found: list[Feature] = []
    for number, (first, column, part, levels) in enumerate(runs, 1):
        # A name depends only on earlier ones, so the last run, perhaps millions long, is not spelt out.
        offsets = range(len(levels)) if number < len(runs) else sorted(position - first for position in wanted)
        found += [Feature(first + at, column, part, levels[at]) for at in offsets if 0 <= at < len(levels)]
    named = zip(found, distinct(map(_name, found)), strict=True)
    return [name for feature, name in named if feature.position in wanted]


def reference_positions(layout: Layout) -> list[int]:
    """The first level of each category, which an unpenalised fit holds at zero."""
    groups = (layout.groups.get((column.name, part)) for column in layout.columns for part in LEVEL_PARTS)
    return [levels[min(levels, key=level_order)] for levels in groups if levels]


def is_scaled(layout: Layout) -> np.ndarray:
    """Which coordinates the penalty measures in standard deviations."""

    def span(column: Column) -> slice:
        start = layout.dense_starts[column.name]
        return slice(start, start + (column.width or 1))

    scaled = np.zeros(layout.width, dtype=bool)
    for column in layout.columns:
        if column.kind in ("number", "vector"):
            scaled[span(column)] = True
    return scaled
