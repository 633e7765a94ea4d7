"""Feature columns to the dense part and the tail of a block."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, assert_never

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.blocks.block import Block
from streamlin.blocks.bundles import BundledTail, CodedCategory
from streamlin.blocks.dense_columns import DenseColumns
from streamlin.blocks.tail import Tail
from streamlin.design.layout import Group, Layout, TooManyLevels
from streamlin.encoding.dictionaries import distinct_part
from streamlin.encoding.expressions import Expressions, RowNumbers, check_finite
from streamlin.encoding.factors import Factors, Slot
from streamlin.encoding.levels import codes_beyond, known_texts
from streamlin.kernels import sparse as sparse_kernels
from streamlin.limits import MAX_LEVELS
from streamlin.terms import Product
from streamlin.terms.base import BAG_PART, MISSING, Term
from streamlin.terms.primitives import (
    LARGEST_NUMBER,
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
    Value,
    grid_size,
)

if TYPE_CHECKING:
    from streamlin.encoding.bags import CodedBag

# So few are as quickly found one by one.
_FEW_LEVELS = 200
# The position of a level that a frozen layout lacks.
_UNSEEN = -2


def _list_offsets(array: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(array.type):
        return (np.arange(len(array) + 1) + array.offset) * array.type.list_size
    return arrays.raw(array.offsets).astype(np.int64)


def vector_values(array: pa.Array, column: Column, rows: RowNumbers) -> np.ndarray:
    """A row for each element of the vector; NaN where it, or the whole vector, is null."""
    if array.null_count == len(array):
        return np.full((column.width, len(array)), np.nan, np.float32)
    missing = arrays.nulls(array)
    lengths = np.diff(_list_offsets(array))
    wrong = lengths != column.width if missing is None else (lengths != column.width) & ~missing
    if wrong.any():
        found = lengths[wrong.argmax()]
        advice = " To fit lists of ids as tags, use --categorical." * pa.types.is_integer(array.type.value_type)
        raise rows.error(column.name, wrong.argmax(), f"the list has {found} numbers, not {column.width}.{advice}")
    present = arrays.floats(array.flatten()).reshape(-1, column.width)
    values = np.empty((column.width, len(present)), present.dtype)
    for start in range(0, len(present), 128):  # a few rows at a time stay in cache
        values[:, start : start + 128] = present[start : start + 128].T
    if missing is None:
        return values
    spread = np.full((column.width, len(array)), np.nan, present.dtype)
    spread[:, ~missing] = values
    return spread


def missing_rows(array: pa.Array, column: Column, rows: RowNumbers) -> np.ndarray:
    if column.kind == "vector":
        return np.isnan(vector_values(array, column, rows)).any(axis=0)
    array = arrays.plain(array)
    if pa.types.is_floating(array.type):
        return np.isnan(arrays.floats(array))
    missing = arrays.nulls(array)
    return np.zeros(len(array), bool) if missing is None else missing


class _Keyed(NamedTuple):
    """The levels that a batch has for one part of a term."""

    term: str
    part: str
    slots: list[Slot]
    levels: Sequence[Level]
    # The positions of the first codes, where those are levels that the layout has. `levels` has only the others.
    known: np.ndarray | None = None


class Assembly:
    """Gathers one batch's features. A frozen layout ignores and counts what it lacks; any other grows."""

    def __init__(self, layout: Layout, frozen: bool, expressions: Expressions, sparse_shift: int) -> None:
        self._layout = layout
        self._frozen = frozen
        self._expressions = expressions
        self._factors = Factors(expressions)
        self._rows = expressions.rows
        self._sparse_shift = sparse_shift
        self._dense = DenseColumns(layout.dense, len(self._rows.numbers))
        self._keyed: list[_Keyed] = []
        self._buckets: list[tuple[int, Slot]] = []  # each with the position of its first bucket
        self._bags: list[CodedBag] = []
        self._sparse: Tail | None = None
        self._sparse_name = ""
        self.unseen: dict[str, int] = {}
        self.unseen_nulls: dict[str, int] = {}
        self._counted_factors: set[Factor] = set()  # each once, however many products have it

    def block(self, features: pa.RecordBatch, target: np.ndarray, weights: np.ndarray, bundles: bool = False) -> Block:
        """`features` begins with the layout's columns, in their order."""
        numbers = self._layout.plain_numbers
        if to_convert := self._dense.borrow(features, numbers.columns, numbers.places):
            places = dict(zip(numbers.columns, numbers.places.tolist(), strict=True))
            for index in to_convert:
                self._dense.put(places[index], [arrays.floats(features.column(index))])
        for term in numbers.other_terms:
            self._add(term)
        block = Block(self._layout, self._dense, Tail.empty(len(weights)), target, weights)
        self._add_missing(block)
        if not (self._keyed or self._buckets or self._bags or self._sparse):
            return block
        layout = self._layout if self._frozen else self._grown()
        return block.with_tail((self._bundled(layout) if bundles else None) or self._tail(layout), layout)

    def _add(self, term: Term) -> None:
        array_of = self._expressions.array_of
        slots: list[Slot] = []
        for primitive in term.primitives:
            match primitive:
                case Value(Column(name)):
                    self._dense.put(self._layout.dense_starts[term.name] - 1, [arrays.floats(array_of(name))])
                case Value(expression):
                    self._dense.put(self._layout.dense_starts[term.name] - 1, [self._expressions.values(expression)])
                case Elements(column):
                    elements = vector_values(array_of(column.name), column, self._rows)
                    self._dense.put(self._layout.dense_starts[term.name] - 1, list(elements))
                case Lookup(part, factor):
                    self._keyed.append(self._looked_up(term, part, factor))
                    slots = self._keyed[-1].slots
                case Buckets(factor):
                    positions = self._layout.bucket_ranges[term.name]
                    slots = self._factors.buckets(factor, term.name, len(positions))
                    self._buckets += [(positions.start, slot) for slot in slots]
                case Entries(column):
                    self._add_sparse(term.name, array_of(column.name))
                case Bag():
                    from streamlin.encoding.bags import coded_bag

                    self._bags.append(coded_bag(term, primitive, self._factors, self._layout, self._frozen))
                    self._flag(term.name, None, self._bags[-1].missing)
                case _:
                    assert_never(primitive)
        if slots:
            self._flag(term.name, None, slots[0].codes < 0)

    def _looked_up(self, term: Term, part: str, factor: Factor) -> _Keyed:
        if not isinstance(factor, Cells):
            keyed = self._among_many_texts(term.name, part, factor)
            return keyed or _Keyed(term.name, part, *self._factors.coded(factor))
        if self._frozen:
            cells = self._factors.cells(factor.factors, known=self._layout.groups.get((term.name, part), Group()))
        else:
            cells = self._factors.cells(factor.factors, most=MAX_LEVELS)
        if cells is None:
            raise TooManyLevels.of([term])
        return _Keyed(term.name, part, *cells)

    def _among_many_texts(self, term: str, part: str, factor: Factor) -> _Keyed | None:
        """Let Arrow find the levels that the layout has, where there are too many to pass through Python."""
        levels = self._layout.groups.get((term, part), Group())
        if not (isinstance(factor, Levels) and _FEW_LEVELS < len(levels) <= len(self._rows.numbers)):
            return None
        if factor.column.levels_are != "text":
            return None
        entries, to_rows = distinct_part(self._expressions.array_of(factor.column.name))
        if not (pa.types.is_string(entries.type) or pa.types.is_large_string(entries.type)):
            return None
        known = known_texts(levels)
        codes, others = codes_beyond(known, entries)
        return _Keyed(term, part, [Slot(to_rows(codes))], others, known.positions)

    def _flag(self, name: str, element: Level, missing: np.ndarray) -> None:
        if missing.any():
            self._keyed.append(_Keyed(name, MISSING, [Slot(np.subtract(missing, 1, dtype=np.int32))], [element]))

    def _add_missing(self, block: Block) -> None:
        """The column sums tell which columns deserve a closer look."""
        suspect = ~(np.abs(block.sums) < LARGEST_NUMBER)
        if not suspect.any():
            return
        for term in self._layout.terms:
            first = self._layout.dense_starts.get(term.name, 0) - 1
            span = slice(first, first + term.dense_width)
            if first < 0 or not suspect[span].any():
                continue
            for values in block.columns[span]:
                check_finite(values, term.name, self._rows)
            missing = np.array([np.isnan(values) for values in block.columns[span]])
            whole = np.logical_and.reduce(missing)
            self._flag(term.name, None, whole)
            for element in range(term.dense_width):
                self._flag(term.name, element, missing[element] & ~whole)

    def _add_sparse(self, name: str, array: pa.Array) -> None:
        starts = _list_offsets(array)
        indices, values = map(arrays.raw, array.flatten().flatten())
        starts -= starts[0]
        if (wild := ~(np.abs(values) <= LARGEST_NUMBER)).any():
            row = np.searchsorted(starts, wild.argmax(), "right") - 1
            raise self._rows.error(name, row, f"sparse values must be finite, and one is {values[wild.argmax()]}.")
        self._sparse = Tail(
            starts, indices + np.int32(self._sparse_shift), values[:0] if (values == 1).all() else values
        )
        self._sparse_name = name

    def _grown(self) -> Layout:
        known = self._layout.groups
        keys = [
            (keyed.term, keyed.part, level)
            for keyed in self._keyed
            if not known.get((keyed.term, keyed.part), {}).keys() >= set(keyed.levels)
            for level in keyed.levels
        ]
        keys += [(bag.term.name, BAG_PART, level) for bag in self._bags for level in bag.levels_beyond(self._layout)]
        if self._sparse is None or not self._sparse.entries:
            return self._layout.extended(keys)
        indices = self._sparse.positions
        return self._layout.extended(keys, sparse=range(int(indices.min()), int(indices.max()) + 1))

    def _bundled(self, layout: Layout) -> BundledTail | None:
        """Only indicators of levels can be bundled. A frozen layout has unseen ones to count, row by row."""
        if self._frozen or self._buckets or self._bags or self._sparse:
            return None
        if any(len(keyed.slots) > 1 or keyed.slots[0].weights is not None for keyed in self._keyed):
            return None
        categories = [CodedCategory(keyed.slots[0].codes, self._positions(keyed, layout)) for keyed in self._keyed]
        return BundledTail.of(categories, len(self._rows.numbers))

    def _tail(self, layout: Layout) -> Tail:
        rows = len(self._rows.numbers)
        slots = [slot for keyed in self._keyed for slot in keyed.slots] + [slot for _, slot in self._buckets]
        room = Tail.slots(len(slots), rows)
        outputs = iter(room[:, :rows])
        for keyed in self._keyed:
            positions = self._positions(keyed, layout)
            for slot in keyed.slots:
                output = next(outputs)
                sparse_kernels.look_up(positions, slot.codes, output)
            if (positions == _UNSEEN).any():
                self._note_unseen(keyed, output == _UNSEEN)
        for (first, slot), output in zip(self._buckets, outputs, strict=True):
            np.add(slot.codes, (slot.codes >= 0) * np.int32(first), out=output)
        tail = _packed(room, slots, rows)
        for bag in self._bags:
            tail = tail.beside(self._tail_of(bag, layout))
        if (sparse := self._sparse) is None:
            return tail
        if self._frozen and (beyond := sparse.positions >= layout.sparse_stop).any():
            self._count_unseen(self._sparse_name, beyond)
            sparse = sparse.kept(~beyond)
        return Tail(sparse.starts, sparse.positions + np.int32(layout.sparse_start), sparse.values).beside(tail)

    def _tail_of(self, bag: "CodedBag", layout: Layout) -> Tail:
        """Only unseen tags are counted. Any text has new words, and a new tag makes new cells in all its products."""
        tail, unseen = bag.tail(layout)
        if unseen and bag.term.warns_of_new_items:
            self.unseen[bag.term.name] = unseen
        return tail

    def _positions(self, keyed: _Keyed, layout: Layout) -> np.ndarray:
        """Return the position of each code, and last that of the code −1."""
        group = layout.groups.get((keyed.term, keyed.part), Group())
        positions = np.array([*(group.get(level, _UNSEEN) for level in keyed.levels), -1], np.int32)
        if keyed.known is None:
            return positions
        return np.concatenate([keyed.known + np.int32(layout.keys_start - self._layout.keys_start), positions])

    def _note_unseen(self, keyed: _Keyed, unseen: np.ndarray) -> None:
        term = self._layout.terms_by_name[keyed.term]
        if keyed.part == MISSING:
            # A missing number takes the mean, as it would have in training, so it is no surprise.
            if not term.dense_width:
                self._count_unseen_nulls(term, unseen)
            return
        if isinstance(term, Product):
            self._note_unseen_levels(term)
        else:
            self._count_unseen(keyed.term if keyed.part == "level" else f"{keyed.term}.{keyed.part}", unseen)

    def _note_unseen_levels(self, product: Product) -> None:
        """Count the new levels of the factors that no other term counts. A new cell of known levels is no surprise."""
        alone = {lookup.factor for term in self._layout.terms for lookup in term.lookups}
        for term, factor in zip(product.factors, product.cells.factors, strict=True):
            if grid_size(factor) is None and factor not in alone and factor not in self._counted_factors:
                self._counted_factors.add(factor)
                known = _levels_in_products(self._layout, factor)
                (slot,), levels = self._factors.coded(factor)
                is_new = np.array([*(level not in known for level in levels), False])
                if (unseen := is_new[slot.codes]).any():
                    self._count_unseen(term.name, unseen)

    def _count_unseen_nulls(self, term: Term, missing: np.ndarray) -> None:
        """Count by column, however many terms read it. A row may also be missing because a number is undefined."""
        for column in term.columns:
            nulls = missing & missing_rows(self._expressions.array_of(column.name), column, self._rows)
            if nulls.any():
                self.unseen_nulls[column.name] = int(np.count_nonzero(nulls))

    def _count_unseen(self, name: str, unseen: np.ndarray) -> None:
        self.unseen[name] = self.unseen.get(name, 0) + int(unseen.sum())


def _levels_in_products(layout: Layout, factor: Factor) -> set[Level]:
    levels: set[Level] = set()
    for term in layout.terms:
        if isinstance(term, Product) and factor in term.cells.factors:
            index = term.cells.factors.index(factor)
            levels.update(cell[index] for cell in layout.groups.get((term.name, "level"), Group()))
    return levels


def _packed(room: np.ndarray, slots: Sequence[Slot], rows: int) -> Tail:
    """`room` holds the position of each slot in each row."""
    if not slots:
        return Tail.empty(rows)
    if all(slot.weights is None for slot in slots):
        return Tail.packed(room, rows)
    weights = np.empty(room.shape)
    for slot, output in zip(slots, weights[:, :rows], strict=True):
        output[:] = 1 if slot.weights is None else slot.weights
    return Tail.packed_with(room, weights, rows)
