"""Encoded rows, and the three products through which every exact method sees them: Zv, Zᵀs and ZᵀDZ.

Z has a row (1, dense − centre, tail) for each row of data, in the coordinates of the block's layout.
A missing dense value is NaN here and counts as the centre.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from streamlin.features.dense_columns import addresses_of
from streamlin.features.layout import Layout
from streamlin.features.tail import Tail
from streamlin.kernels import dense, sparse
from streamlin.storage import storable

Value = TypeVar("Value")

# Up to this many classes, their sums are products with indicator rows; more are cheaper one row at a time.
_FEW_CLASSES = 16
_ONES = np.ones(1 << 16)
_ONES.flags.writeable = False


def unit_weights(rows: int) -> np.ndarray:
    """Ones that a block recognises without reading them."""
    return _ONES[:rows] if rows <= len(_ONES) else np.ones(rows)


class _cached(cached_property[Value]):
    """Without the lock that Python 3.11 shares among all instances, which would let one thread work at a time."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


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

    @_cached
    def addresses(self) -> np.ndarray:
        return addresses_of(self.columns)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "addresses"}

    @_cached
    def weight(self) -> float:
        return float(self.weights.sum()) if self.weighted else float(len(self))

    @_cached
    def weighted(self) -> bool:
        return self.weights.base is not _ONES and bool((self.weights != 1).any())

    @_cached
    def sums(self) -> np.ndarray:
        """The weighted sum of each dense column; not finite where it holds a NaN or an infinity."""
        sums = np.empty(len(self.columns))
        dense.weighted_sums(self.addresses, self.weights, self.weighted, sums)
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
        tail = self.tail.moved(*self.layout.moves_to(wider))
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

    def spread(self, centre: np.ndarray) -> np.ndarray:
        """For the dense columns about their centres: a row of weighted sums, of squares, and of furthest values."""
        out = np.empty((3, len(self.columns)))
        dense.spread(self.addresses, centre, self.weights, self.weighted, dense.new_tile(1), out)
        return out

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

    def add_gram(
        self, centre: np.ndarray, sides: np.ndarray, half: np.ndarray, classes: int = 0, weighted: bool = True
    ) -> np.ndarray:
        """half + halfᵀ grows by Zᵀ diag(sides[0]) Z. Returns what `_dense_products` does, a by-product."""
        count = len(self.columns)
        if self.tail.entries:
            sparse.add_half_gram(*self.tail.arrays, self.centred(centre), sides[0], np.empty(1 + count), half)
        gram = np.zeros((dense.padded(count),) * 2)
        sums = self._dense_products(centre, sides, classes, gram, weighted)
        dense.add_half(gram, sums, half)
        return sums

    def add_moments(self, centre: np.ndarray, half: np.ndarray, class_sums: np.ndarray) -> None:
        """The weighted Gram matrix, as `add_gram` keeps it, and the weighted sum of Z in each class."""
        classes = class_sums.shape[1]
        sums = self.add_gram(centre, self.weights[None], half, classes * (classes <= _FEW_CLASSES), self.weighted)
        if classes <= _FEW_CLASSES:
            class_sums[: len(sums)] += sums[:, 1:]
            self._add_tail_class_sums(class_sums)
        else:
            self.add_class_sums(centre, class_sums)

    def add_class_sums(self, centre: np.ndarray | None, class_sums: np.ndarray) -> None:
        """The weighted sum of Z in each class. Without a centre, the dense columns are skipped."""
        classes, block = class_sums.shape[1], replace(self, columns=[]) if centre is None else self
        centre = np.zeros(0) if centre is None else centre
        if classes <= _FEW_CLASSES:
            class_sums[: 1 + len(centre)] += block._dense_products(centre, self.weights[None], classes)[:, 1:]
        else:
            for position, values in enumerate([1.0, *block.centred(centre)]):
                class_sums[position] += np.bincount(self.labels, self.weights * values, classes)
        self._add_tail_class_sums(class_sums)

    def add_tail_squares(self, squares: np.ndarray) -> None:
        if self.tail.entries:
            starts, positions, values = self.tail.arrays
            sparse.add_sums(starts, positions, values**2, self.weights[None], squares[:, None])

    def _add_tail_class_sums(self, class_sums: np.ndarray) -> None:
        if class_sums.shape[1] and self.tail.entries:
            sparse.add_class_sums(*self.tail.arrays, self.labels, self.weights, class_sums)

    def _dense_products(
        self,
        centre: np.ndarray,
        sides: np.ndarray,
        classes: int = 0,
        gram: np.ndarray | None = None,
        weighted: bool = True,
    ) -> np.ndarray:
        """The constant's and the dense rows of Zᵀ sidesᵀ, then a column for the first side within each class."""
        count, totals = len(self.columns), np.zeros(len(sides) + classes)
        cross = np.zeros((dense.padded(len(totals)), dense.padded(count)))
        gram = np.zeros((0, 0)) if gram is None else gram
        tiles = dense.new_tile(count), dense.new_tile(len(totals))
        dense.products(self.addresses, centre, sides, self.labels, weighted, *tiles, totals, cross, gram)
        sums = np.empty((1 + count, len(totals)))
        sums[0], sums[1:] = totals, cross[: len(totals), :count].T
        return sums
