"""A tail of indicators, with several categories taken as one.

A bundle is a few categories, and its cells are the combinations of their levels that the block's rows have. A row lies
in one cell of each bundle, so products visit three or four cells where they would visit eight or ten levels. The sums
by cell then go to the cells' levels, once a block.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from streamlin.blocks.tail import Tail, dense_products_width, fold_dense_products
from streamlin.kernels import bundles, sparse
from streamlin.kernels.simd import LANES
from streamlin.kernels.tiles import aligned_zeros, new_tile

# The pairs of two bundles' cells then stay in the second-level cache.
_BUNDLE_CELLS = 128
# A Gram matrix visits every pair of cells once a block, which must stay a small part of its work.
_PAIRS_A_ROW = 4
_LEAST_ROWS = 4096
# Bundles pay if they are at most this share of the categories.
_LARGEST_SHARE = 2 / 3
_NO_LABELS = np.zeros(0, np.int32)


class CodedCategory(NamedTuple):
    codes: np.ndarray  # int32, for each row
    positions: np.ndarray  # of each code, and last of the code −1; negative for none


class _Bundle(NamedTuple):
    categories: tuple[CodedCategory, ...]
    cells: np.ndarray  # for each row
    first_rows: np.ndarray  # for each cell

    def with_category(self, category: CodedCategory, most_cells: int) -> "_Bundle | None":
        table = np.full((len(self.first_rows), len(category.positions)), -1, np.int32)
        cells, first_rows = np.empty_like(self.cells), np.empty(most_cells, np.int64)
        count = bundles.split_cells(self.cells, category.codes, table, cells, first_rows)
        return _Bundle((*self.categories, category), cells, first_rows[:count]) if count else None

    def members(self) -> Tail:
        count = len(self.first_rows)
        slots = Tail.slots(len(self.categories), count)
        for category, output in zip(self.categories, slots[:, :count], strict=True):
            sparse.look_up(category.positions, category.codes[self.first_rows], output)
        return Tail.packed(slots, count)


def _bundles_of(categories: Sequence[CodedCategory], rows: int) -> list[_Bundle] | None:
    """Each category joins the first bundle that has room for it."""
    room, most = math.isqrt(_PAIRS_A_ROW * rows), int(_LARGEST_SHARE * len(categories))
    empty = _Bundle((), np.zeros(rows, np.uint16), np.zeros(1, np.int64))
    # One with too many levels shows it within a few rows, before any work is spent on the others.
    if any(len(each.positions) > room and empty.with_category(each, room) is None for each in categories):
        return None
    found: list[_Bundle] = []
    for category in categories:
        for place, bundle in enumerate(found):
            if joined := bundle.with_category(category, _BUNDLE_CELLS):
                found[place] = joined
                break
        else:
            if len(found) == most or (alone := empty.with_category(category, room)) is None:
                return None
            found.append(alone)
        if sum(len(bundle.first_rows) for bundle in found) > room:
            return None
    return found


@dataclass(frozen=True, eq=False)
class BundledTail:
    """It has the products of a `Tail`. Whatever else needs the rows' entries asks for `expanded`."""

    cells: np.ndarray  # uint16, by bundle and row
    bounds: np.ndarray  # the first cell of each bundle, and last the number of cells
    members: Tail  # a row for each cell, with the positions of its levels

    @classmethod
    def of(cls, categories: Sequence[CodedCategory], rows: int) -> Self | None:
        """Return None where bundles would not pay.

        Cells are numbered as they occur. So no sum depends on the codes, which differ from one pass to the next.
        """
        if rows < _LEAST_ROWS or not (found := _bundles_of(categories, rows)):
            return None
        bounds = np.cumsum([0, *(len(bundle.first_rows) for bundle in found)])
        cells = np.empty((len(found), rows), np.uint16)
        for bundle, first, output in zip(found, bounds.tolist(), cells, strict=False):
            np.add(bundle.cells, first, out=output)
        return cls(cells, bounds, Tail.stacked([bundle.members() for bundle in found]))

    @property
    def nbytes(self) -> int:
        return self.cells.nbytes + self.members.starts.nbytes + self.members.nbytes

    @property
    def _count(self) -> int:
        return int(self.bounds[-1])

    def expanded(self) -> Tail:
        return self._entries_in(self.cells)

    def take(self, rows: np.ndarray) -> Tail:
        return self._entries_in(self.cells.take(rows, axis=1))

    def slice(self, start: int, stop: int) -> Tail:
        return self._entries_in(self.cells[:, start:stop])

    def _entries_in(self, cells: np.ndarray) -> Tail:
        counts, rows = np.diff(self.members.starts), cells.shape[1]
        width = -(-int(counts.max()) // bundles.MEMBERS_AT_ONCE) * bundles.MEMBERS_AT_ONCE
        padded = np.zeros((len(counts), width), np.int32)
        padded[np.arange(width) < counts[:, None]] = self.members.positions
        starts, positions = np.zeros(rows + 1, np.int64), np.empty(rows * int(self.reach()) + width, np.int32)
        bundles.expand(np.ascontiguousarray(cells), padded, counts, starts, positions)
        return Tail(starts, positions[: starts[-1]])

    def _cells_as_tail(self) -> Tail:
        count, rows = self.cells.shape
        return Tail(np.arange(rows + 1) * count, self.cells.T.astype(np.int32, order="C").ravel())

    def moved(self, first: int, places: np.ndarray) -> Self:
        return replace(self, members=self.members.moved(first, places))

    def squared(self) -> Self:
        return self

    def reach(self) -> float:
        """No row has more entries than this."""
        return float(np.maximum.reduceat(np.diff(self.members.starts), self.bounds[:-1]).sum())

    def _by_cell(self, coef: np.ndarray) -> np.ndarray:
        sums = np.zeros((coef.shape[1], self._count))
        self.members.add_matvec(coef, sums)
        return np.ascontiguousarray(sums.T)

    def add_matvec(self, coef: np.ndarray, out: np.ndarray) -> None:
        if coef.shape[1] == 1:
            bundles.add_cell_values(self.cells, _NO_LABELS, self._by_cell(coef), out[0])
        else:
            self._cells_as_tail().add_matvec(self._by_cell(coef), out)

    def add_transpose_matvec(self, vectors: np.ndarray, sums: np.ndarray) -> None:
        by_cell = np.zeros((self._count, len(vectors)))
        if len(vectors) == 1:
            bundles.add_cell_sums(self.cells, _NO_LABELS, vectors[0], by_cell)
        else:
            self._cells_as_tail().add_transpose_matvec(vectors, by_cell)
        self.members.add_transpose_matvec(by_cell.T, sums)

    def add_class_sums(self, labels: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
        by_cell = np.zeros((self._count, sums.shape[1]))
        bundles.add_cell_sums(self.cells, labels, weights, by_cell)
        self.members.add_transpose_matvec(by_cell.T, sums)

    add_class_squares = add_class_sums

    def add_row_squares(self, labels: np.ndarray, coef: np.ndarray, out: np.ndarray) -> None:
        bundles.add_cell_values(self.cells, labels, self._by_cell(coef), out)

    def add_gram(self, addresses: np.ndarray, centre: np.ndarray, weights: np.ndarray, half_gram: np.ndarray) -> None:
        dense, width = len(addresses), dense_products_width(len(addresses))
        by_cell, pairs = aligned_zeros(self._count, width), self._by_earlier_cell(self._count)
        bundles.add_cell_products(self.cells, addresses, centre, weights, new_tile(width), by_cell, pairs)
        products = aligned_zeros(len(half_gram), width)
        sparse.add_sums(*self.members.arrays, by_cell, products)
        fold_dense_products(products, dense, half_gram)
        sparse.add_half_gram(*self.members.arrays, by_cell[:, dense].copy(), half_gram)
        places, levels = np.unique(self.members.positions, return_inverse=True)
        by_level = self._by_earlier_cell(len(places))
        bundles.add_pairs(pairs, self.bounds, self.members.starts, levels, places, by_level, half_gram)

    def _by_earlier_cell(self, rows: int) -> np.ndarray:
        """Return zeros with a column for each cell of all bundles but the last, in whole vectors."""
        return aligned_zeros(rows, -(-int(self.bounds[-2]) // LANES) * LANES)
