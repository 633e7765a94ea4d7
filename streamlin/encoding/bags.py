"""The features of a bag: any number of words, tags or keys in a row, alone or crossed with other factors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from streamlin import arrays
from streamlin.blocks.tail import Tail
from streamlin.design.layout import Group, Layout, TooManyLevels
from streamlin.encoding.dictionaries import used_entries
from streamlin.encoding.expressions import Expressions
from streamlin.encoding.factors import LEVEL_HASHES, CodedFactor, Factors, Slot
from streamlin.encoding.items import CodedItems
from streamlin.errors import LimitError
from streamlin.kernels import sparse
from streamlin.limits import MAX_CROSSED_ITEMS, MAX_LEVELS
from streamlin.terms.base import BAG_PART, Term
from streamlin.terms.primitives import Bag, Cells, Factor, Items, Level


class EntryFactors(Factors):
    """The factors of a product with items, coded as if each combination of a row's items were a row of its own."""

    def __init__(self, by_row: Factors, cells: Cells) -> None:
        super().__init__(by_row.expressions)
        self._by_row = by_row
        self._rows = np.arange(by_row.count)
        self._entries: dict[Items, np.ndarray] = {}
        # The rows in which some factor that has been coded has no value.
        self.missing = np.zeros(by_row.count, bool)
        for factor in cells.factors:
            if isinstance(factor, Items):
                self._cross(factor)
                self.missing |= _null_rows(factor, self.expressions)
        self.count = len(self._rows)
        self.starts = np.searchsorted(self._rows, np.arange(by_row.count + 1))

    def _cross(self, items: Items) -> None:
        starts = self._by_row.items(items).starts
        lengths = np.diff(starts)[self._rows]
        if self._entries and lengths.sum() > MAX_CROSSED_ITEMS:
            raise LimitError(
                f"Crossing {items.column.name!r} with {next(iter(self._entries)).column.name!r} gives "
                f"{lengths.sum() // self._by_row.count:,} features in the average row, which is too many. "
                "Cross one of them with a category instead."
            )
        copies = np.repeat(np.arange(len(lengths)), lengths)
        self._entries = {earlier: entries[copies] for earlier, entries in self._entries.items()}
        self._entries[items] = np.arange(len(copies)) + (starts[self._rows] - np.cumsum(lengths) + lengths)[copies]
        self._rows = self._rows[copies]

    def _code(self, factor: Factor) -> CodedFactor:
        if isinstance(factor, Items):
            items, slot, used = self._of_items(factor)
            return CodedFactor([slot], items.levels(items.values(used)))
        slots, levels = self._by_row.coded(factor)
        return CodedFactor(self._repeated(slots), levels)

    def level_numbers(self, factor: Factor) -> tuple[list[Slot], list[np.ndarray]]:
        if isinstance(factor, Items):
            items, slot, used = self._of_items(factor)
            return [slot], [items.hashes(items.values(used), LEVEL_HASHES).view(np.uint32)[slot.codes]]
        slots, numbers = self._by_row.level_numbers(factor)
        return self._repeated(slots), [each[self._rows] for each in numbers]

    def _of_items(self, factor: Items) -> tuple[CodedItems, Slot, np.ndarray]:
        """Return the items, a slot whose codes count only those that occur, and the items' own codes for them."""
        items, entries = self._by_row.items(factor), self._entries[factor]
        used, to_entries = used_entries(items.codes[entries], len(items.known) + len(items.others))
        weights = None if items.weights is None else items.weights[entries]
        return items, Slot(to_entries(np.arange(len(used), dtype=np.int32)), weights), used

    def _repeated(self, slots: Sequence[Slot]) -> list[Slot]:
        self.missing |= slots[0].codes < 0
        return [Slot(codes[self._rows], None if weights is None else weights[self._rows]) for codes, weights in slots]


@dataclass(frozen=True, eq=False)
class CodedBag:
    """Codes count the term's first levels, then `levels`, then `buckets`."""

    term: Term
    starts: np.ndarray  # row i has the entries starts[i] to starts[i + 1] of each slot
    slots: Sequence[Slot]
    missing: np.ndarray  # the rows that have no value
    levels: Sequence[Level] = ()
    buckets: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))

    def levels_beyond(self, layout: Layout) -> Sequence[Level]:
        """Return at least the levels that the layout lacks."""
        group, first = layout.groups.get((self.term.name, BAG_PART), Group()), self.term.first_levels
        if len(group) < len(first):
            return [*first, *self.levels]
        return () if group.keys() >= set(self.levels) else self.levels

    def tail(self, layout: Layout) -> tuple[Tail, int]:
        """Return the features, and how many entries were left out because the layout lacks their level."""
        codes = _interleaved([slot.codes for slot in self.slots])
        weights = [slot.weights for slot in self.slots if slot.weights is not None]
        values = _interleaved(weights).astype(np.float64, copy=False) if weights else np.zeros(0)
        positions = np.empty(len(codes), np.int32)
        sparse.look_up(self._positions(layout), codes, positions)
        tail = Tail(self.starts * len(self.slots), positions, values)
        if positions.min(initial=0) >= 0:
            return tail, 0
        return tail.kept(positions >= 0), int(np.count_nonzero((positions < 0) & (codes >= 0))) // len(self.slots)

    def _positions(self, layout: Layout) -> np.ndarray:
        """Return the position of each code, and last that of the code −1."""
        group = layout.groups.get((self.term.name, BAG_PART), Group())
        first, listed = _first_positions(self.term, group), _positions_in(group, self.levels)
        first_bucket = layout.bucket_ranges.get(self.term.name, range(0)).start
        return np.concatenate([first, listed, self.buckets + first_bucket, [-1]], dtype=np.int32)


def _positions_in(group: Group, levels: Sequence[Level]) -> np.ndarray:
    return np.fromiter(map(group.get, levels, repeat(-1)), np.int32, len(levels))


def _first_positions(term: Term, group: Group) -> np.ndarray:
    if group.lookup is None:
        group.lookup = _positions_in(group, term.first_levels)
    return np.asarray(group.lookup)


def coded_bag(term: Term, bag: Bag, factors: Factors, layout: Layout, frozen: bool) -> CodedBag:
    buckets = len(layout.bucket_ranges[term.name]) if bag.hashes else 0
    if isinstance(bag.factor, Items):
        items, missing = factors.items(bag.factor), _null_rows(bag.factor, factors.expressions)
        slots = [Slot(items.codes, items.weights)]
        if len(group := layout.groups.get((term.name, BAG_PART), Group())) >= len(term.first_levels):
            # Every layout that grows from this one inherits them, so a vocabulary is looked up only once.
            _first_positions(term, group)
        if buckets:
            return CodedBag(term, items.starts, slots, missing, buckets=items.hashes(items.others, buckets))
        if len(items.others) > term.most_levels and not frozen:
            raise TooManyLevels.of([term])
        return CodedBag(term, items.starts, slots, missing, items.levels(items.others))
    entries = EntryFactors(factors, bag.factor)
    if buckets:
        slots = entries.buckets(bag.factor, term.name, buckets)
        return CodedBag(term, entries.starts, slots, entries.missing, buckets=np.arange(buckets, dtype=np.int32))
    if frozen:
        cells = entries.cells(bag.factor.factors, known=layout.groups.get((term.name, BAG_PART), Group()))
    else:
        cells = entries.cells(bag.factor.factors, most=MAX_LEVELS)
    if cells is None:
        raise TooManyLevels.of([term])
    return CodedBag(term, entries.starts, cells.slots, entries.missing, cells.levels)


def _null_rows(items: Items, expressions: Expressions) -> np.ndarray:
    array = expressions.array_of(items.column.name)
    missing = arrays.nulls(arrays.plain(array))
    return np.zeros(len(array), bool) if missing is None else missing


def _interleaved(slots: Sequence[np.ndarray]) -> np.ndarray:
    return slots[0] if len(slots) == 1 else np.stack(slots, axis=1).ravel()
