"""The features as users see them: in the order of their terms, each under a name of its own."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple, assert_never

import numpy as np

from streamlin.design.layout import Layout
from streamlin.terms import Words
from streamlin.terms.base import BAG_PART, MISSING, Term
from streamlin.terms.primitives import Bag, Buckets, Elements, Entries, Level, Lookup, Value, simple_factors

INTERCEPT = "(intercept)"


class Feature(NamedTuple):
    position: int
    term: Term | None  # None for a hash bucket, which terms share
    part: str  # that of a key, and otherwise empty
    level: Level  # the level, or the index of an element, sparse entry or bucket


def feature_runs(layout: Layout) -> Iterator[tuple[int, Term | None, str, range | list[Level]]]:
    """Yield runs of neighbouring features, as (first position, term, part, levels)."""
    for term in layout.terms:
        for primitive in term.primitives:
            match primitive:
                case Value():
                    yield layout.dense_starts[term.name], term, "", [None]
                case Elements(column):
                    yield layout.dense_starts[term.name], term, "", range(column.width)
                case Entries():
                    indices = range(layout.sparse_first, layout.sparse_stop)
                    yield layout.sparse_start + indices.start, term, "", indices
                case Lookup(part):
                    yield from _keyed(layout, term, part)
                case Bag():
                    yield from _keyed(layout, term, BAG_PART)
                case Buckets():
                    pass
                case _:
                    assert_never(primitive)
        yield from _keyed(layout, term, MISSING)
    yield layout.buckets_start, None, "", range(layout.buckets)


def _keyed(layout: Layout, term: Term, part: str) -> Iterator[tuple[int, Term, str, list[Level]]]:
    if not (group := layout.groups.get((term.name, part))):
        return
    levels, places = group.in_order
    firsts = np.flatnonzero(np.diff(places, prepend=-2) != 1).tolist()
    for first, stop in pairwise([*firsts, len(levels)]):
        yield int(places[first]), term, part, levels[first:stop]


def features(layout: Layout) -> Iterator[Feature]:
    for first, term, part, levels in feature_runs(layout):
        for position, level in enumerate(levels, first):
            yield Feature(position, term, part, level)


def public_positions(layout: Layout) -> np.ndarray:
    firsts, lengths = np.array([(first, len(levels)) for first, _, _, levels in feature_runs(layout)]).T
    return np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def name_of(feature: Feature) -> str:
    if feature.term is None:
        return f"hash[{feature.level}]"
    return feature.term.feature_name(feature.part, feature.level)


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
    return distinct(map(name_of, features(layout)))


def names_at(layout: Layout, positions: Iterable[int]) -> list[str]:
    wanted = set(positions)
    if not wanted:
        return []
    runs = [run for run in feature_runs(layout) if len(run[3])]
    readers = Counter(column.name for term in layout.terms if term.bag for column in term.columns)
    found: list[Feature] = []
    for number, (first, term, part, levels) in enumerate(runs, 1):
        # A name depends only on earlier ones, so the last run, perhaps millions long, is not spelt out.
        # Nor is a vocabulary, unless another term can make the same names of its column.
        can_clash = number < len(runs) and not (isinstance(term, Words) and readers[term.column.name] == 1)
        spelt = can_clash or len(levels) < len(wanted)
        offsets = range(len(levels)) if spelt else sorted(position - first for position in wanted)
        found += [Feature(first + at, term, part, levels[at]) for at in offsets if 0 <= at < len(levels)]
    named = zip(found, distinct(map(name_of, found)), strict=True)
    return [name for feature, name in named if feature.position in wanted]


def reference_positions(layout: Layout) -> list[int]:
    """Return the positions of the reference levels, which an unpenalised fit holds at zero."""
    margins: set[frozenset[object]] = set()
    for term in layout.terms:
        margins.update(frozenset([lookup.factor]) for lookup in term.lookups)
        if (factor := term.factor) is not None:
            margins.add(frozenset(simple_factors(factor)))
    positions = []
    for term in layout.terms:
        for lookup in term.lookups:
            if levels := layout.groups.get((term.name, lookup.part)):
                positions += [levels[level] for level in term.references(lookup.part, levels, margins)]
    return positions


def positions_by_term(layout: Layout) -> dict[str, np.ndarray]:
    """Return each term's positions, in public order. Hashed terms may share theirs."""
    runs: dict[str, list[np.ndarray]] = {term.name: [np.zeros(0, np.intp)] for term in layout.terms}
    for first, term, _, levels in feature_runs(layout):
        if term is not None:
            runs[term.name].append(np.arange(first, first + len(levels)))
    for name, buckets in layout.bucket_ranges.items():
        runs[name].append(np.arange(buckets.start, buckets.stop))
    return {name: np.concatenate(parts) for name, parts in runs.items()}


def is_scaled(layout: Layout) -> np.ndarray:
    """Return which coordinates the penalty measures in standard deviations."""
    scaled = np.zeros(layout.width, dtype=bool)
    for term in layout.terms:
        if term.dense_width and term.is_standardized:
            start = layout.dense_starts[term.name]
            scaled[start : start + term.dense_width] = True
    return scaled
