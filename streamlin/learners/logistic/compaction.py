"""A fit on only those hash buckets and sparse indices that occur, where most do not.

Every array of a fit is as long as its layout is wide, times the classes. So one pass finds the features in use, an
encoder renumbers them, and the model gets its full layout back at the end.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from streamlin.blocks.block import Block
from streamlin.design.layout import Layout
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.encoding.tally import Tally
from streamlin.errors import DataError
from streamlin.learners.job import Job
from streamlin.runners.scan import Scan

# Compaction is worth its pass where the features are this many, and at most this share of them is expected to occur.
_MANY, _SHARE = 1 << 16, 0.25
_CHANGED = "The data changed between passes: it has features that it had not. Fit a copy that stays as it is."
# A layout remembers where its levels are, so each compact one keeps the full one that it was made from.
_FULL_LAYOUTS: WeakKeyDictionary[Layout, Layout] = WeakKeyDictionary()


@dataclass(eq=False)
class _Occupancy:
    """Which buckets and sparse indices occur. They lie before the keys, so their positions never move."""

    occurs: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    sparse_first: int = 1

    def update(self, block: Block) -> None:
        stop, positions = block.layout.keys_start, block.tail.expanded().positions
        self.occurs = np.pad(self.occurs, (0, max(stop - len(self.occurs), 0)))
        self.occurs[positions[positions < stop]] = True
        self.sparse_first = min(self.sparse_first, block.layout.sparse_first)

    def merge(self, other: _Occupancy) -> _Occupancy:
        shorter, longer = sorted((self.occurs, other.occurs), key=len)
        occurs = longer | np.pad(shorter, (0, len(longer) - len(shorter)))
        return _Occupancy(occurs, min(self.sparse_first, other.sparse_first))


@dataclass(frozen=True, eq=False)
class Compaction:
    full: Layout  # without keys and classes, like the next
    compact: Layout
    used: np.ndarray  # positions in the full layout
    places: np.ndarray  # of the same features in the compact one

    @classmethod
    def of(cls, empty: Layout, occurs: np.ndarray, sparse_first: int) -> Compaction:
        """Terms that have buckets of their own keep equal shares of them."""
        start = empty.sparse_start
        indices = start + np.flatnonzero(occurs[start:])
        full = replace(empty, sparse_first=sparse_first, sparse_stop=len(occurs) - start)
        ranges = dict.fromkeys(full.bucket_ranges.values())
        used = [each.start + np.flatnonzero(occurs[each.start : each.stop]) for each in ranges]
        buckets = max(1, *map(len, used)) << (len(used) - 1).bit_length() if used else 0
        compact = replace(empty, buckets=buckets, sparse_first=0, sparse_stop=len(indices))
        firsts = [*(each.start for each in dict.fromkeys(compact.bucket_ranges.values())), compact.sparse_start]
        places = [first + np.arange(len(own)) for first, own in zip(firsts, [*used, indices], strict=True)]
        return cls(full, compact, np.concatenate([*used, indices]), np.concatenate(places))

    def full_layout(self, layout: Layout) -> Layout:
        if layout not in _FULL_LAYOUTS:
            _FULL_LAYOUTS[layout] = replace(self.full, keys=layout.keys, classes=layout.classes)
        return _FULL_LAYOUTS[layout]

    def full_positions(self, layout: Layout) -> np.ndarray:
        """Return where each coordinate of a compact layout lies in the full one, or −1 for a spare bucket."""
        positions = np.arange(layout.width)
        positions[layout.buckets_start : layout.keys_start] = -1
        positions[self.places] = self.used
        positions[layout.keys_start :] += self.full.keys_start - layout.keys_start
        return positions

    def expanded(self, layout: Layout, by_coordinate: np.ndarray) -> np.ndarray:
        positions = self.full_positions(layout)
        full = np.zeros((self.full.keys_start + len(layout.keys), *by_coordinate.shape[1:]))
        full[positions[positions >= 0]] = by_coordinate[positions >= 0]
        return full

    def compacted(self, block: Block, known: Layout) -> Block:
        """`known` is a compact layout, which the block keeps unless it has more keys or classes."""
        if block.layout.keys_start != self.full.keys_start:
            raise DataError(_CHANGED)
        if block.layout is not self.full_layout(known):
            known = replace(self.compact, keys=block.layout.keys, classes=block.layout.classes)
            _FULL_LAYOUTS[known] = block.layout
        tail = block.tail.expanded()
        old, stop = tail.positions, self.full.keys_start
        positions = np.where(old < stop, self._table[np.minimum(old, stop - 1)], old - (stop - known.keys_start))
        if positions.min(initial=0) < 0:
            raise DataError(_CHANGED)
        return block.with_tail(replace(tail, positions=positions.astype(np.int32)), known)

    @cached_property
    def _table(self) -> np.ndarray:
        table = np.full(self.full.keys_start, -1, np.int32)
        table[self.used] = self.places
        return table


@dataclass(frozen=True, kw_only=True, eq=False)
class CompactingEncoder(Encoder):
    """Its layout, and those of its blocks, are compact."""

    compaction: Compaction

    def encode(self, piece: Piece, layout: Layout | None = None) -> tuple[Block | None, Tally]:
        layout = layout or self.layout
        block, tally = super().encode(piece, self.compaction.full_layout(layout))
        return (None if block is None else self.compaction.compacted(block, layout)), tally


def is_mostly_unused(pilot: Block, rows: int | None) -> bool:
    """Each further row is taken to bring as many new features as those of the pilot did."""
    layout, positions = pilot.layout, pilot.tail.expanded().positions
    size = layout.keys_start - layout.buckets_start
    if size < _MANY or rows is None:
        return False
    used = int(np.count_nonzero(np.bincount(positions)[: layout.keys_start]))
    return bool(used * rows / len(pilot) <= _SHARE * size)


def compacting_encoder(job: Job) -> CompactingEncoder:
    """Make the pass that finds the features in use."""

    def occupancy() -> tuple[np.ndarray, int]:
        found = job.runner.scan(job.source, Scan(job.encoder, _Occupancy), "Finding features", job.listener).state
        return found.occurs, found.sparse_first

    compaction = Compaction.of(job.design.empty_layout(), *job.checkpoint.once("occupancy", occupancy))
    settings: dict[str, Any] = {each.name: getattr(job.encoder, each.name) for each in fields(Encoder)}
    settings["layout"] = compaction.compact
    return CompactingEncoder(**settings, compaction=compaction)
