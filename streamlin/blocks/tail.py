"""The sparse part of a block: levels, null indicators, hash buckets and sparse input, as compressed rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamlin.kernels import sparse
from streamlin.kernels.simd import LANES
from streamlin.kernels.tiles import aligned_zeros, new_tile

_ZEROS = np.zeros((1 << 16) + 1, np.int64)
_ZEROS.flags.writeable = False


def dense_products_width(columns: int) -> int:
    """Return the room for a feature's products with the dense columns and then the constant, in whole vectors."""
    return (columns // LANES + 1) * LANES


def fold_dense_products(products: np.ndarray, columns: int, half_gram: np.ndarray) -> None:
    """Add those products to the Gram matrix, in which the constant comes first."""
    half_gram[:, 0] += products[:, columns]
    half_gram[:, 1 : 1 + columns] += products[:, :columns]


@dataclass(frozen=True, eq=False)
class Tail:
    starts: np.ndarray  # int64; row i has the entries starts[i] to starts[i + 1]
    positions: np.ndarray  # int32 coordinates
    values: np.ndarray = field(default_factory=lambda: np.zeros(0))  # empty where all are 1

    @classmethod
    def empty(cls, rows: int) -> Self:
        starts = _ZEROS[: rows + 1] if rows < len(_ZEROS) else np.zeros(rows + 1, np.int64)
        return cls(starts, np.zeros(0, np.int32))

    @staticmethod
    def slots(count: int, rows: int) -> np.ndarray:
        """Room for `packed`. With rows a power of two, unpadded slots would all compete for one cache set."""
        return np.empty((count, rows + 16), np.int32)

    @classmethod
    def packed(cls, slots: np.ndarray, rows: int) -> Self:
        """From a position per slot and row, negative where the row has none."""
        starts, positions = np.zeros(rows + 1, np.int64), np.empty(len(slots) * rows + 1, np.int32)
        sparse.pack(slots, starts, positions)
        used = positions[: starts[-1]]
        return cls(starts, used if 2 * len(used) > len(positions) else used.copy())

    @classmethod
    def packed_with(cls, slots: np.ndarray, values: np.ndarray, rows: int) -> Self:
        """As `packed`, with a value for each position. Zeros are left out."""
        starts = np.zeros(rows + 1, np.int64)
        positions, kept = np.empty(len(slots) * rows + 1, np.int32), np.empty(len(slots) * rows + 1)
        sparse.pack_weighted(slots, values, starts, positions, kept)
        return cls(starts, positions[: starts[-1]].copy(), kept[: starts[-1]].copy())

    @classmethod
    def stacked(cls, tails: Sequence["Tail"], room: np.ndarray | None = None) -> Self:
        """The rows of each, one after another. The positions go into `room`, if there is one."""
        offsets = np.cumsum([0] + [tail.entries for tail in tails])
        starts = [tail.starts[:-1] + offset for tail, offset in zip(tails, offsets, strict=False)]
        valued = any(len(tail.values) for tail in tails)
        return cls(
            np.concatenate([*starts, offsets[-1:]]),
            np.concatenate([tail.positions for tail in tails], out=None if room is None else room[: offsets[-1]]),
            np.concatenate([tail.explicit_values() if valued else tail.values for tail in tails]),
        )

    @property
    def entries(self) -> int:
        return len(self.positions)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.starts, self.positions, self.values

    @property
    def nbytes(self) -> int:
        return self.positions.nbytes + self.values.nbytes

    def expanded(self) -> Self:
        return self

    def explicit_values(self) -> np.ndarray:
        return self.values if len(self.values) else np.ones(self.entries)

    def moved(self, first: int, places: np.ndarray) -> Self:
        """With the positions from `first` on sent to `places`."""
        if not len(places):
            return self
        positions = np.empty_like(self.positions)
        sparse.move(self.positions, first, places.astype(np.int32, copy=False), positions)
        return replace(self, positions=positions)

    def take(self, rows: np.ndarray) -> "Tail":
        if not self.entries:
            return Tail.empty(len(rows))
        starts = np.zeros(len(rows) + 1, np.int64)
        np.cumsum(self.starts[1:][rows] - self.starts[rows], out=starts[1:])
        taken = Tail(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1] if len(self.values) else 0))
        sparse.take_rows(*self.arrays, np.ascontiguousarray(rows, np.int64), *taken.arrays)
        return taken

    def slice(self, start: int, stop: int) -> "Tail":
        first, last = self.starts[start], self.starts[stop]
        return Tail(self.starts[start : stop + 1] - first, self.positions[first:last], self.values[first:last])

    def kept(self, entries: np.ndarray) -> "Tail":
        """Only the entries where a mask is true."""
        starts = np.concatenate([[0], np.cumsum(entries)])[self.starts]
        return Tail(starts, self.positions[entries], self.values[entries] if len(self.values) else self.values)

    def beside(self, other: "Tail") -> "Tail":
        """Each row's entries, followed by those of the same row in `other`."""
        if not (self.entries and other.entries):
            return self if self.entries else other
        rows = len(self.starts) - 1
        both = Tail.stacked([self, other]).take(np.arange(2 * rows).reshape(2, rows).T.ravel())
        return replace(both, starts=both.starts[::2].copy())

    def add_matvec(self, coef: np.ndarray, out: np.ndarray) -> None:
        """Add (Z coef)ᵀ to the first rows of `out`."""
        if not self.entries:
            return
        outputs = coef.shape[1]
        if outputs == 1:
            sparse.add_score(*self.arrays, coef[:, 0], out[0])
            return
        if padding := self._padding(coef):
            coef = np.pad(coef, ((0, 0), (0, padding)))
        sparse.add_scores(*self.arrays, coef, np.empty(coef.shape[1]), out[:outputs])

    def add_transpose_matvec(self, vectors: np.ndarray, sums: np.ndarray) -> None:
        """Add Zᵀ vectorsᵀ to `sums`."""
        if not self.entries:
            return
        outputs = len(vectors)
        if outputs == 1:
            sparse.add_sum(*self.arrays, vectors[0], sums[:, 0])
            return
        padding = self._padding(sums)
        by_row = np.zeros((vectors.shape[1], outputs + padding))
        by_row[:, :outputs] = vectors.T
        if padding:
            padded = aligned_zeros(len(sums), outputs + padding)
            sparse.add_sums(*self.arrays, by_row, padded)
            sums += padded[:, :outputs]
        else:
            sparse.add_sums(*self.arrays, by_row, sums)

    def add_class_sums(self, labels: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
        if self.entries:
            sparse.add_class_sums(*self.arrays, labels, weights, sums)

    def add_class_squares(self, labels: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
        if self.entries:
            sparse.add_class_squares(*self.arrays, labels, weights, sums)

    def add_row_squares(self, labels: np.ndarray, coef: np.ndarray, out: np.ndarray) -> None:
        """Add each row's squared values, times the column of `coef` that its label names."""
        if self.entries:
            sparse.add_row_squares(*self.arrays, labels, coef, out)

    def add_gram(self, addresses: np.ndarray, centre: np.ndarray, weights: np.ndarray, half_gram: np.ndarray) -> None:
        """Add the weighted products with the constant, with these dense columns, and with itself."""
        if not self.entries:
            return
        products = aligned_zeros(len(half_gram), dense_products_width(len(addresses)))
        sparse.add_dense_products(*self.arrays, addresses, centre, weights, new_tile(products.shape[1]), products)
        fold_dense_products(products, len(addresses), half_gram)
        sparse.add_half_gram(*self.arrays, weights, half_gram)

    def _padding(self, by_feature: np.ndarray) -> int:
        """Return how many more columns would fill whole vectors, unless copying them costs more than that saves."""
        return -by_feature.shape[1] % LANES if 8 * len(by_feature) < self.entries else 0

    def squared(self) -> Self:
        return replace(self, values=self.values**2)

    def reach(self) -> float:
        """The largest sum of absolute values in a row."""
        if len(self.values):
            return float(sparse.largest_row_total(self.starts, self.values))
        return float(np.diff(self.starts).max()) if self.entries else 0.0
