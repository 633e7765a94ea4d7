"""Encoded rows, and their products: Zv (matvec), Zᵀv (transpose matvec) and ZᵀDZ (a weighted Gram matrix).

Z has a row (1, dense − centre, tail) for each row of data, in the coordinates of the block's layout. The tail is the
sparse part. A missing dense value is NaN here and counts as the centre.

A Gram matrix is accumulated as a `half_gram`: any matrix A for which it equals A + Aᵀ. That lets a kernel add the
product of two features once, on whichever side of the diagonal it falls.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from streamlin.blocks.bundles import BundledTail
from streamlin.blocks.dense_columns import addresses_of
from streamlin.blocks.tail import Tail
from streamlin.design.layout import Layout
from streamlin.kernels import dense, tiles

Value = TypeVar("Value")

# Up to this many classes, their sums are products with indicator rows; more are cheaper one row at a time.
_FEW_CLASSES = 16
_NO_LABELS = np.zeros(0, np.int32)
_ONES = np.ones(1 << 16)
_ONES.flags.writeable = False


def unit_weights(rows: int) -> np.ndarray:
    """Return ones that a block recognises without reading them."""
    return _ONES[:rows] if rows <= len(_ONES) else np.ones(rows)


class _cached(cached_property[Value]):
    """Without the lock that Python 3.11 shares among all instances, which would let one thread work at a time."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


class _Products:
    """Where a kernel adds the products of some vectors with the dense columns, and perhaps their Gram matrix."""

    def __init__(self, columns: int, vectors: int, with_gram: bool) -> None:
        padded = tiles.padded(columns)
        self._columns = columns
        self._totals = np.zeros(vectors)
        self._cross = np.zeros((vectors + vectors % 2, padded))
        self.gram = np.zeros((padded, padded) if with_gram else (0, 0))
        self.arrays = self._totals, self._cross, self.gram

    def sums(self) -> np.ndarray:
        """Return the rows of Zᵀ vectorsᵀ that belong to the constant and the dense columns."""
        sums = np.empty((1 + self._columns, len(self._totals)))
        sums[0] = self._totals
        sums[1:] = self._cross[: len(self._totals), : self._columns].T
        return sums


@dataclass(frozen=True, eq=False)
class Block:
    layout: Layout
    columns: Sequence[np.ndarray]  # contiguous float32 or float64
    tail: Tail | BundledTail
    target: np.ndarray  # int32 codes into layout.classes or, where there are none, float64 numbers
    weights: np.ndarray
    folds: np.ndarray | None = None
    offset: np.ndarray | None = None  # what each row adds to its score, with coefficient 1
    group: np.ndarray | None = None  # equal for rows that are not independent of each other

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
        """Return for each dense column the weight of the rows that have a value, and their mean."""
        sums, weights = self.sums.copy(), np.full(len(self.columns), self.weight)
        if (gappy := np.isnan(sums)).any():
            found = np.empty((2, np.count_nonzero(gappy)))
            dense.observed(self.addresses[gappy], self.weights, found)
            weights[gappy], sums[gappy] = found
        return weights, sums / np.where(weights > 0, weights, 1)

    def with_tail(self, tail: Tail | BundledTail, layout: Layout) -> Self:
        changed = replace(self, tail=tail, layout=layout)
        vars(changed).update({name: value for name, value in vars(self).items() if name not in vars(changed)})
        return changed

    def within(self, wider: Layout) -> Self:
        """Return the same rows in the coordinates of a layout that has all their features and classes."""
        if wider is self.layout:
            return self
        tail = self.tail.moved(*self.layout.moves_to(wider))
        if wider.classes[: len(self.layout.classes)] == self.layout.classes:
            return self.with_tail(tail, wider)
        return replace(self, layout=wider, tail=tail, target=self.layout.codes_in(wider)[self.target])

    def take(self, rows: np.ndarray) -> "Block":
        columns = [column.take(rows) for column in self.columns]
        by_row = {name: values[rows] for name, values in self._by_row().items()}
        return Block(self.layout, columns, self.tail.take(rows), **by_row)

    def slice(self, start: int, stop: int) -> "Block":
        """Return a view of consecutive rows."""
        columns = [column[start:stop] for column in self.columns]
        by_row = {name: values[start:stop] for name, values in self._by_row().items()}
        return Block(self.layout, columns, self.tail.slice(start, stop), **by_row)

    def _by_row(self) -> dict[str, np.ndarray]:
        """Return the fields that hold one value a row, where they are given."""
        names = ("target", "weights", "folds", "offset", "group")
        return {name: values for name in names if (values := getattr(self, name)) is not None}

    @staticmethod
    def joined(blocks: Sequence["Block"], layout: Layout) -> "Block":
        parts = [block.within(layout) for block in blocks]
        if len(parts) == 1:
            return parts[0]
        return Block(
            layout,
            [np.concatenate(pieces) for pieces in zip(*(part.columns for part in parts), strict=True)],
            Tail.stacked([part.tail.expanded() for part in parts]),
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._by_row()},
        )

    def dense_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the dense values of these rows, which must be in range, with a row for each column."""
        out = np.empty((len(self.columns), len(rows)))
        dense.gather_rows(self.addresses, np.ascontiguousarray(rows, np.int64), out)
        return out

    def centred(self, centre: np.ndarray) -> np.ndarray:
        """Return the dense part as float64, a row per column."""
        out = np.empty((len(self.columns), len(self)))
        dense.centred(self.addresses, centre, out)
        return out

    def spread(self, centre: np.ndarray) -> np.ndarray:
        """Return the dense columns' weighted sums, sums of squares and largest sizes, all about their centres."""
        out = np.empty((3, len(self.columns)))
        dense.spread(self.addresses, centre, self.weights, self.weighted, tiles.new_tile(1), out)
        return out

    def scores(self, centre: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """Return the linear predictor, which is the matvec plus the offset."""
        product = self.matvec(centre, coef)
        return product if self.offset is None else product + self.offset

    def matvec(self, centre: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """Return (Z coef)ᵀ, which has a row for each column of `coef`."""
        count, outputs = len(self.columns), coef.shape[1]
        if outputs == 1:
            out = self._matvec_without_dense(coef, 1)[:, : len(self)]
            dense.add_score(self.addresses, centre, coef[1 : 1 + count, 0].copy(), out[0])
            return out
        slopes = self._padded_slopes(coef)
        out = self._matvec_without_dense(coef, slopes.shape[1])
        dense.add_scores(self.addresses, centre, len(self), slopes, tiles.new_tile(count), out)
        return out[:outputs, : len(self)]

    def _padded_slopes(self, coef: np.ndarray) -> np.ndarray:
        slopes = np.zeros((len(self.columns), tiles.padded(coef.shape[1])))
        slopes[:, : coef.shape[1]] = coef[1 : 1 + len(self.columns)]
        return slopes

    def _matvec_without_dense(self, coef: np.ndarray, room: int) -> np.ndarray:
        """Return the constant's and the tail's part of the product, in the first of `room` rows of whole tiles."""
        out = np.empty((room, -(-len(self) // tiles.TILE_ROWS) * tiles.TILE_ROWS))
        out[: coef.shape[1]], out[coef.shape[1] :] = coef[0][:, None], 0
        self.tail.add_matvec(coef, out)
        return out

    def fused_products(
        self,
        kernel: Callable[..., float],
        centre: np.ndarray,
        coef: np.ndarray,
        gradient: np.ndarray | None,
        half_gram: np.ndarray | None,
    ) -> tuple[float, np.ndarray]:
        """Sum a function of each row's one score, and add the sum's gradient and Hessian to those given.

        Return the sum, and each row's second derivative by its score.
        `kernel` holds the function, and forms all three products while a tile of rows is in the processor's cache.
        It replaces the partial scores by their second and first derivatives, as `kernels.logistic.binary_pass` does.
        """
        count = len(self.columns)
        by_row = self._matvec_without_dense(coef, 2)
        if self.offset is not None:
            by_row[0, : len(self)] += self.offset
        found = _Products(count, 0 if gradient is None else 2, half_gram is not None)
        rows = self.addresses, centre, coef[1 : 1 + count], self.target, self.weights
        total = kernel(*rows, tiles.new_tile(count), tiles.new_tile(3), *found.arrays, by_row)
        if gradient is not None:
            sums = found.sums()
            gradient[: 1 + count] += sums[:, 1:]
            self.tail.add_transpose_matvec(by_row[1:], gradient)
            if half_gram is not None:
                self._add_gram(centre, by_row[0], found.gram, sums[:, 0], half_gram)
        return total, by_row[0, : len(self)]

    def fused_gradient(
        self, kernel: Callable[..., float], centre: np.ndarray, coef: np.ndarray, gradient: np.ndarray | None
    ) -> tuple[float, np.ndarray]:
        """As `fused_products`, for a function of several scores and without its Hessian.

        Return the sum, and what `kernel` leaves in place of the scores, as `kernels.logistic.softmax_pass` does.
        """
        count, outputs, slopes = len(self.columns), coef.shape[1], self._padded_slopes(coef)
        scores = self._matvec_without_dense(coef, slopes.shape[1])
        found = _Products(count, 0 if gradient is None else outputs, with_gram=False)
        has_tail = gradient is not None and self.tail.nbytes > 0
        derivatives = np.empty((outputs if has_tail else 0, scores.shape[1]))
        rows = self.addresses, centre, slopes, self.target, self.weights, outputs
        room = tiles.new_tile(count), tiles.new_tile(outputs), tiles.new_tile(3)
        total = kernel(*rows, *room, *found.arrays[:2], scores, derivatives)
        if gradient is not None:
            gradient[: 1 + count] += found.sums()
            self.tail.add_transpose_matvec(derivatives[:, : len(self)], gradient)
        return total, scores[:outputs, : len(self)]

    def add_transpose_matvec(self, centre: np.ndarray, vectors: np.ndarray, sums: np.ndarray) -> None:
        """Add Zᵀ vectorsᵀ to `sums`. Each vector has a value for each row."""
        sums[: 1 + len(self.columns)] += self._dense_products(centre, vectors).sums()
        self.tail.add_transpose_matvec(vectors, sums)

    def add_gram(self, centre: np.ndarray, weights: np.ndarray, half_gram: np.ndarray) -> None:
        """Add Zᵀ diag(weights) Z, for weights that are not negative."""
        found = self._dense_products(centre, weights[None], with_gram=True)
        self._add_gram(centre, weights, found.gram, found.sums()[:, 0], half_gram)

    def _add_gram(
        self, centre: np.ndarray, weights: np.ndarray, gram: np.ndarray, sums: np.ndarray, half_gram: np.ndarray
    ) -> None:
        dense.add_half(gram, np.ascontiguousarray(sums), half_gram)
        self.tail.add_gram(self.addresses, centre, weights, half_gram)

    def add_moments(self, centre: np.ndarray, half_gram: np.ndarray, class_sums: np.ndarray) -> None:
        """Add the weighted Gram matrix and the weighted sum of Z in each class, in one visit to the rows."""
        classes = class_sums.shape[1]
        few = classes if classes <= _FEW_CLASSES else 0
        found = self._dense_products(centre, None, few, with_gram=True)
        sums = found.sums()
        self._add_gram(centre, self.weights, found.gram, sums.sum(axis=1), half_gram)
        if few:
            class_sums[: len(sums)] += sums
            self._add_tail_class_sums(class_sums)
        else:
            self.add_class_sums(centre, class_sums)

    def add_normal_equations(
        self, centre: np.ndarray, y: np.ndarray, half_gram: np.ndarray, products: np.ndarray
    ) -> None:
        """Add the weighted Gram matrix and the weighted Zᵀy, in one visit to the rows."""
        vectors = np.stack([self.weights, self.weights * y])
        found = self._dense_products(centre, vectors, with_gram=True, weighted=self.weighted)
        sums = found.sums()
        self._add_gram(centre, self.weights, found.gram, sums[:, 0], half_gram)
        products[: len(sums)] += sums[:, 1]
        self.tail.add_transpose_matvec(vectors[1:], products[:, None])

    def add_class_sums(self, centre: np.ndarray | None, class_sums: np.ndarray) -> None:
        """Add the weighted sum of Z in each class. Without a centre, the dense columns are skipped."""
        classes, block = class_sums.shape[1], replace(self, columns=[]) if centre is None else self
        centre = np.zeros(0) if centre is None else centre
        if 0 < classes <= _FEW_CLASSES:
            class_sums[: 1 + len(centre)] += block._dense_products(centre, None, classes).sums()
        elif classes:
            for position, values in enumerate([1.0, *block.centred(centre)]):
                class_sums[position] += np.bincount(self.target, self.weights * values, classes)
        self._add_tail_class_sums(class_sums)

    def add_tail_squares(self, squares: np.ndarray) -> None:
        self.tail.squared().add_transpose_matvec(self.weights[None], squares[:, None])

    def _add_tail_class_sums(self, class_sums: np.ndarray) -> None:
        if class_sums.shape[1]:
            self.tail.add_class_sums(self.target, self.weights, class_sums)

    def _dense_products(
        self,
        centre: np.ndarray,
        vectors: np.ndarray | None,
        classes: int = 0,
        with_gram: bool = False,
        weighted: bool = True,
    ) -> _Products:
        """Without `vectors`, the one vector is the weights or, given `classes`, there is one for each class."""
        if vectors is None:
            vectors = self.weights[None]
            weighted = self.weighted
        count = len(self.columns)
        found = _Products(count, classes or len(vectors), with_gram)
        labels = self.target if classes else _NO_LABELS
        room = tiles.new_tile(count), tiles.new_tile(classes or len(vectors)), np.zeros(tiles.TILE_ROWS)
        dense.products(self.addresses, centre, vectors, labels, weighted, *room, *found.arrays)
        return found
