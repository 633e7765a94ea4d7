"""The sparse part of a block: levels, null indicators, hash buckets and sparse input, as compressed rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamlin.kernels import sparse

_ZEROS = np.zeros((1 << 16) + 1, np.int64)
_ZEROS.flags.writeable = False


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

    def explicit_values(self) -> np.ndarray:
        return self.values if len(self.values) else np.ones(self.entries)

    def moved(self, first: int, places: np.ndarray) -> Self:
        """With the positions from `first` on sent to `places`."""
        if not len(places):
            return self
        positions, moving = self.positions.copy(), np.flatnonzero(self.positions >= first)
        positions[moving] = places[positions[moving] - first]
        return replace(self, positions=positions)

    def take(self, rows: np.ndarray) -> "Tail":
        if not self.entries:
            return Tail.empty(len(rows))
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        entries = np.repeat(self.starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])
        return Tail(starts, self.positions[entries], self.values[entries] if len(self.values) else self.values)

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

    def reach(self) -> float:
        """The largest sum of absolute values in a row."""
        totals = np.concatenate([[0], np.cumsum(np.abs(self.values))])[self.starts] if len(self.values) else self.starts
        return float(np.diff(totals).max(initial=0))
