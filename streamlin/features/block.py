"""Encoded rows, and the three products through which every exact method sees them: Zv, Zᵀs and ZᵀDZ.

Z has a row (1, dense − centre, tail) for each row of data, in the coordinates of the block's layout.
A missing dense value is NaN here and counts as the centre.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from streamlin.features.layout import Layout
from streamlin.features.tail import Tail
from streamlin.kernels import dense, sparse
from streamlin.storage import storable

_NO_ROOTS = np.zeros(0)
# Up to this many classes, their sums are products with indicator rows; more are cheaper one row at a time.
_FEW_CLASSES = 16
# From this many dense columns on, BLAS forms the Gram matrix faster than our tiles do.
_BLAS_COLUMNS = 192


@storable("block")
@dataclass(frozen=True, eq=False)
class Block:
    layout: Layout
    columns: Sequence[np.ndarray]  # contiguous float32 or float64
    tail: Tail
    labels: np.ndarray  # int32 codes into layout.classes
    weights: np.ndarray
    folds: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def addresses(self) -> np.ndarray:
        table = [(column.__array_interface__["data"][0], column.itemsize) for column in self.columns]
        return np.array(table, dtype=np.int64).reshape(-1, 2)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "addresses"}

    @cached_property
    def weight(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def sums(self) -> np.ndarray:
        """The weighted sum of each dense column; not finite where it holds a NaN or an infinity."""
        sums = np.empty(len(self.columns))
        dense.weighted_sums(self.addresses, self.weights, sums)
        return sums

    def observed(self) -> tuple[np.ndarray, np.ndarray]:
        """For each dense column, the weight of the rows that have a value, and their mean."""
        sums, weights = self.sums.copy(), np.full(len(self.columns), self.weight)
        for index in np.flatnonzero(np.isnan(sums)).tolist():
            present = ~np.isnan(self.columns[index])
            sums[index] = self.weights[present] @ self.columns[index][present]
            weights[index] = self.weights[present].sum()
        return weights, sums / np.where(weights > 0, weights, 1)

    def with_tail(self, tail: Tail, layout: Layout) -> Self:
        changed = replace(self, tail=tail, layout=layout)
        vars(changed).update({name: value for name, value in vars(self).items() if name not in vars(changed)})
        return changed

    def within(self, wider: Layout) -> Self:
        """The same rows in the coordinates of a layout that has all their features and classes."""
        if wider is self.layout:
            return self
        tail = self.tail.moved(self.layout.positions_in(wider)) if self.layout.keys else self.tail
        if wider.classes[: len(self.layout.classes)] == self.layout.classes:
            return self.with_tail(tail, wider)
        return replace(self, layout=wider, tail=tail, labels=self.layout.codes_in(wider)[self.labels])

    def take(self, rows: np.ndarray) -> "Block":
        columns = [column[rows] for column in self.columns]
        folds = None if self.folds is None else self.folds[rows]
        return Block(self.layout, columns, self.tail.take(rows), self.labels[rows], self.weights[rows], folds)

    @staticmethod
    def joined(blocks: Sequence["Block"], layout: Layout) -> "Block":
        parts = [block.within(layout) for block in blocks]
        if len(parts) == 1:
            return parts[0]
        return Block(
            layout,
            [np.concatenate(pieces) for pieces in zip(*(part.columns for part in parts), strict=True)],
            Tail.stacked([part.tail for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.weights for part in parts]),
            None if parts[0].folds is None else np.concatenate([np.asarray(part.folds) for part in parts]),
        )

    def centred(self, centre: np.ndarray) -> np.ndarray:
        """The dense part as float64, a row per column."""
        out = np.empty((len(self.columns), len(self)))
        dense.centred(self.addresses, centre, out)
        return out

    def spread(self, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each dense column about its centre: the weighted sum, sum of squares and furthest value."""
        sums, squares, furthest = np.zeros((3, len(self.columns)))
        dense.spread(self.addresses, centre, self.weights, dense.new_tile(1), sums, squares, furthest)
        return sums, squares, np.sqrt(furthest)

    def scores(self, centre: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """(Z coef)ᵀ: a row per column of `coef`."""
        count, outputs = len(self.columns), coef.shape[1]
        slopes = np.zeros((count, 1 if outputs == 1 else dense.padded(outputs)))
        slopes[:, :outputs] = coef[1 : 1 + count]
        out = np.empty((slopes.shape[1], -(-len(self) // dense.TILE_ROWS) * dense.TILE_ROWS))
        dense.scores(self.addresses, centre, len(self), slopes, dense.new_tile(count), out)
        if self.tail.entries:
            sparse.add_scores(*self.tail.arrays, coef, out)
        scores = out[:outputs, : len(self)]
        scores += coef[0][:, None]
        return scores

    def add_sums(self, centre: np.ndarray, sides: np.ndarray, sums: np.ndarray) -> None:
        """sums += Zᵀ sidesᵀ."""
        sums[: 1 + len(self.columns)] += self._dense_products(centre, sides)
        self.add_tail_sums(sides, sums)

    def add_tail_sums(self, sides: np.ndarray, sums: np.ndarray) -> None:
        if self.tail.entries:
            sparse.add_sums(*self.tail.arrays, sides, sums)

    def add_gram(self, centre: np.ndarray, sides: np.ndarray, half: np.ndarray) -> np.ndarray:
        """half + halfᵀ grows by Zᵀ diag(sides[0]) Z. Returns the dense rows of Zᵀ sidesᵀ, a by-product."""
        weights, stop = sides[0], 1 + len(self.columns)
        roots = _NO_ROOTS if (weights[:1] == 1).all() and (weights == 1).all() else np.sqrt(weights)
        by_blas = len(self.columns) >= _BLAS_COLUMNS
        values = self.centred(centre) if by_blas or self.tail.entries else np.zeros((0, 0))
        if self.tail.entries:
            sparse.add_half_gram(*self.tail.arrays, values, weights, np.empty(stop), half)
        if by_blas:
            sums = np.vstack([sides.sum(axis=1), values @ sides.T])
            if len(roots):
                values *= roots
            gram = values @ values.T
        else:
            gram = np.zeros((dense.padded(stop - 1),) * 2)
            sums = self._dense_products(centre, sides, roots, gram)
            gram = gram[: stop - 1, : stop - 1]
        lower = np.tril(gram)
        lower[np.diag_indices(stop - 1)] /= 2
        half[1:stop, 1:stop] += lower
        half[1:stop, 0] += sums[1:, 0]
        half[0, 0] += sums[0, 0] / 2
        return sums

    def add_moments(self, centre: np.ndarray, half: np.ndarray, class_sums: np.ndarray) -> None:
        """The weighted Gram matrix, as `add_gram` keeps it, and the weighted sum of Z in each class."""
        if class_sums.shape[1] <= _FEW_CLASSES:
            sides = self._class_sides(class_sums.shape[1])
            class_sums[: 1 + len(self.columns)] += self.add_gram(centre, sides, half)[:, 1:]
            self._add_tail_class_sums(class_sums)
        else:
            self.add_gram(centre, self.weights[None], half)
            self.add_class_sums(centre, class_sums)

    def add_class_sums(self, centre: np.ndarray | None, class_sums: np.ndarray) -> None:
        """The weighted sum of Z in each class. Without a centre, the dense columns are skipped."""
        classes = class_sums.shape[1]
        if centre is not None and classes <= _FEW_CLASSES:
            class_sums[: 1 + len(self.columns)] += self._dense_products(centre, self._class_sides(classes)[1:])
        else:
            for position, values in enumerate([1.0, *(() if centre is None else self.centred(centre))]):
                class_sums[position] += np.bincount(self.labels, self.weights * values, classes)
        self._add_tail_class_sums(class_sums)

    def add_tail_squares(self, squares: np.ndarray) -> None:
        if self.tail.entries:
            starts, positions, values = self.tail.arrays
            sparse.add_sums(starts, positions, values**2, self.weights[None], squares[:, None])

    def _class_sides(self, classes: int) -> np.ndarray:
        """The weights, then those of each class's rows alone."""
        sides = np.empty((1 + classes, len(self)))
        sides[0] = self.weights
        np.multiply(self.labels == np.arange(classes, dtype=np.int32)[:, None], self.weights, out=sides[1:])
        return sides

    def _add_tail_class_sums(self, class_sums: np.ndarray) -> None:
        if class_sums.shape[1] and self.tail.entries:
            sparse.add_class_sums(*self.tail.arrays, self.labels, self.weights, class_sums)

    def _dense_products(
        self, centre: np.ndarray, sides: np.ndarray, roots: np.ndarray = _NO_ROOTS, gram: np.ndarray | None = None
    ) -> np.ndarray:
        count = len(self.columns)
        cross = np.zeros((dense.padded(len(sides)), dense.padded(count)))
        tiles = dense.new_tile(count), dense.new_tile(len(sides))
        dense.products(self.addresses, centre, sides, roots, *tiles, cross, np.zeros((0, 0)) if gram is None else gram)
        return np.vstack([sides.sum(axis=1), cross[: len(sides), :count].T])
