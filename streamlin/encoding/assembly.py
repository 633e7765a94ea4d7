"""Feature columns to the dense part and the tail of a block."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import assert_never

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.arrays import Coded
from streamlin.blocks.block import Block
from streamlin.blocks.dense_columns import DenseColumns
from streamlin.blocks.tail import Tail
from streamlin.design.layout import Group, Layout
from streamlin.encoding.dictionaries import distinct_part
from streamlin.encoding.levels import Clock, bucket_codes, category_codes, codes_beyond, known_texts
from streamlin.kernels import sparse as sparse_kernels
from streamlin.sources import ColumnError
from streamlin.terms.base import MISSING, Term
from streamlin.terms.primitives import (
    Buckets,
    CalendarPart,
    Column,
    Elements,
    Entries,
    Factor,
    Level,
    Levels,
    Lookup,
    Value,
)

# Squares of larger values, summed over many rows, would overflow.
_LARGEST = 1e140
# So few are as quickly found one by one.
_FEW_LEVELS = 200


@dataclass(frozen=True)
class RowNumbers:
    """Where the rows of a batch lie, for messages."""

    origin: str
    numbers: range | np.ndarray  # from 0

    def error(self, column: str, row: int | np.integer, problem: str) -> ColumnError:
        return ColumnError(f"{self.origin}, column {column!r}, row {self.numbers[int(row)] + 1:,}: {problem}", column)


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
        raise rows.error(column.name, wrong.argmax(), f"the list has {found} numbers, not {column.width}.")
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


def check_finite(values: np.ndarray, name: str, rows: RowNumbers) -> None:
    if (wild := np.abs(values) > np.float64(_LARGEST)).any():
        value = values[wild.argmax()]
        raise rows.error(name, wild.argmax(), f"{value} is too large to use. Make it null, or exclude the column.")


class Assembly:
    """Gathers one batch's features. A frozen layout ignores and counts what it lacks; any other grows."""

    def __init__(
        self, layout: Layout, frozen: bool, rows: RowNumbers, sparse_shift: int, places: Mapping[str, int]
    ) -> None:
        """`places` says where each column lies in a batch."""
        self._places = places
        self._clocks: dict[Column, Clock] = {}
        self._layout, self._frozen, self._rows, self._sparse_shift = layout, frozen, rows, sparse_shift
        self._dense = DenseColumns(layout.dense, len(rows.numbers))
        self._keyed: list[tuple[str, str, Coded]] = []
        # For a look-up whose first codes are levels that the layout has: their positions.
        self._known: dict[tuple[str, str], np.ndarray] = {}
        self._buckets: list[np.ndarray] = []
        self._sparse: Tail | None = None
        self._sparse_name = ""
        self.unseen: dict[str, int] = {}
        self.unseen_nulls: dict[str, int] = {}

    def block(self, features: pa.RecordBatch, target: np.ndarray, weights: np.ndarray) -> Block:
        """`features` begins with the layout's columns, in their order."""
        self._features = features
        numbers = self._layout.plain_numbers
        if to_convert := self._dense.borrow(features, numbers.columns, numbers.places):
            places = dict(zip(numbers.columns, numbers.places.tolist(), strict=True))
            for index in to_convert:
                self._dense.put(places[index], [arrays.floats(features.column(index))])
        for term in numbers.other_terms:
            self._add(term)
        block = Block(self._layout, self._dense, Tail.empty(len(weights)), target, weights)
        self._add_missing(block)
        if not (self._keyed or self._buckets or self._sparse):
            return block
        layout = self._layout if self._frozen else self._grown()
        return block.with_tail(self._tail(layout), layout)

    def _array(self, column: Column) -> pa.Array:
        return self._features.column(self._places[column.name])

    def _add(self, term: Term) -> None:
        codes = None
        for primitive in term.primitives:
            match primitive:
                case Value(column):
                    self._dense.put(self._layout.dense_starts[term.name] - 1, [arrays.floats(self._array(column))])
                case Elements(column):
                    elements = vector_values(self._array(column), column, self._rows)
                    self._dense.put(self._layout.dense_starts[term.name] - 1, list(elements))
                case Lookup(part, factor):
                    codes, levels = self._coded(factor, (term.name, part))
                    self._keyed.append((term.name, part, (codes, levels)))
                case Buckets(Levels(column)):
                    entries, to_rows = distinct_part(self._array(column))
                    codes = to_rows(bucket_codes(entries, column, self._layout.buckets))
                    self._buckets.append(codes)
                case Entries(column):
                    self._add_sparse(term.name, self._array(column))
                case _:
                    assert_never(primitive)
        if codes is not None:
            self._flag(term.name, None, codes < 0)

    def _coded(self, factor: Factor, group: tuple[str, str]) -> Coded:
        match factor:
            case Levels(column):
                entries, to_rows = distinct_part(self._array(column))
                codes, levels = self._category(column, entries, group)
                return to_rows(codes), levels
            case CalendarPart(column, part):
                if column not in self._clocks:
                    self._clocks[column] = Clock(self._array(column), column.zone)
                return self._clocks[column].codes(part)
            case _:
                assert_never(factor)

    def _category(self, column: Column, array: pa.Array, group: tuple[str, str]) -> Coded:
        levels = self._layout.groups.get(group)
        is_plain_text = pa.types.is_string(array.type) or pa.types.is_large_string(array.type)
        if (
            levels
            and is_plain_text
            and column.levels_are == "text"
            and _FEW_LEVELS < len(levels) <= len(self._rows.numbers)
        ):
            known = known_texts(levels)
            self._known[group] = known.positions
            return codes_beyond(known, array)
        return category_codes(array, column)

    def _flag(self, name: str, element: Level, missing: np.ndarray) -> None:
        if missing.any():
            self._keyed.append((name, MISSING, (np.subtract(missing, 1, dtype=np.int32), [element])))

    def _add_missing(self, block: Block) -> None:
        """The column sums tell which columns deserve a closer look."""
        suspect = ~(np.abs(block.sums) < _LARGEST)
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
        if (wild := ~(np.abs(values) <= _LARGEST)).any():
            row = np.searchsorted(starts, wild.argmax(), "right") - 1
            raise self._rows.error(name, row, f"sparse values must be finite, and one is {values[wild.argmax()]}.")
        self._sparse = Tail(
            starts, indices + np.int32(self._sparse_shift), values[:0] if (values == 1).all() else values
        )
        self._sparse_name = name

    def _grown(self) -> Layout:
        known = self._layout.groups
        keys = [
            (name, part, level)
            for name, part, (_, levels) in self._keyed
            if not known.get((name, part), {}).keys() >= set(levels)
            for level in levels
        ]
        if self._sparse is None or not self._sparse.entries:
            return self._layout.extended(keys)
        indices = self._sparse.positions
        return self._layout.extended(keys, sparse=range(int(indices.min()), int(indices.max()) + 1))

    def _tail(self, layout: Layout) -> Tail:
        rows = len(self._rows.numbers)
        room = Tail.slots(len(self._keyed) + len(self._buckets), rows)
        slots = room[:, :rows]
        for slot, (name, part, (codes, levels)) in zip(slots, self._keyed, strict=False):
            known = layout.groups.get((name, part), Group())
            positions = np.array([*(known.get(level, -2) for level in levels), -1], np.int32)
            if (name, part) in self._known:
                moved = self._known[name, part] + np.int32(layout.keys_start - self._layout.keys_start)
                positions = np.concatenate([moved, positions])
            sparse_kernels.look_up(positions, codes, slot)
            if part != MISSING and (positions == -2).any():
                self._count_unseen(name if part == "level" else f"{name}.{part}", slot == -2)
            # A missing number takes the mean, as it would have in training, so it is no surprise.
            elif part == MISSING and positions[0] == -2 and name not in layout.dense_starts:
                self.unseen_nulls[name] = int(np.count_nonzero(slot == -2))
        for slot, codes in zip(slots[len(self._keyed) :], self._buckets, strict=True):
            np.add(codes, (codes >= 0) * np.int32(layout.buckets_start), out=slot)
        tail = Tail.packed(room, rows) if len(slots) else Tail.empty(rows)
        if (sparse := self._sparse) is None:
            return tail
        if self._frozen and (beyond := sparse.positions >= layout.sparse_stop).any():
            self._count_unseen(self._sparse_name, beyond)
            sparse = sparse.kept(~beyond)
        return Tail(sparse.starts, sparse.positions + np.int32(layout.sparse_start), sparse.values).beside(tail)

    def _count_unseen(self, name: str, unseen: np.ndarray) -> None:
        self.unseen[name] = self.unseen.get(name, 0) + int(unseen.sum())
