"""Samples of the rows, gathered in a scan."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from streamlin.blocks.block import Block
from streamlin.blocks.importance import sample_of
from streamlin.design.layout import Layout

# A level that is rare overall may be common enough in a block of sorted data. So a block gives this many times its
# share of rows by leverage, and those that prove to be ordinary are thinned out as states merge.
_OVERSAMPLING = 8
_MOST_BLOCKS = 64


@dataclass
class UniformSample:
    share: float
    seed: int
    blocks: tuple[Block, ...] = ()

    def update(self, block: Block) -> None:
        draws = np.random.default_rng([self.seed, len(self.blocks)]).random(len(block))
        if len(rows := np.flatnonzero(draws < self.share)):
            self.blocks += (block.take(rows),)

    def merge(self, other: UniformSample) -> UniformSample:
        return replace(self, blocks=in_one_layout([*self.blocks, *other.blocks]))


@dataclass
class ImportanceSample:
    """Weighted rows that stand for all those seen. There are about `share` of them, and up to `spare_rows` more."""

    share: float
    spare_rows: int
    seed: int
    seen_rows: int = 0
    blocks: tuple[Block, ...] = ()

    def update(self, block: Block) -> None:
        self.seen_rows += len(block)
        half = self.share / 2
        self.blocks += (sample_of(block, half, half * _OVERSAMPLING, [self.seed, self.seen_rows]),)
        self.blocks = self._within_bounds().blocks

    def continues(self, start: ImportanceSample) -> bool:
        return (self.share, self.spare_rows, self.seed) == (start.share, start.spare_rows, start.seed)

    def merge(self, other: ImportanceSample) -> ImportanceSample:
        blocks = in_one_layout([*self.blocks, *other.blocks])
        return replace(self, seen_rows=self.seen_rows + other.seen_rows, blocks=blocks)._within_bounds()

    def thinned_to(self, rows: float) -> Block:
        block = joined(self.blocks)
        half = rows / 2 / max(len(block), 1)
        return block if len(block) <= rows else sample_of(block, half, half, [self.seed, self.seen_rows, 1])

    def _within_bounds(self) -> ImportanceSample:
        room = self.share * self.seen_rows + self.spare_rows
        if sum(map(len, self.blocks)) > 1.5 * room or len(self.blocks) > _MOST_BLOCKS:
            return replace(self, blocks=(self.thinned_to(room),))
        return self


def joined(blocks: Sequence[Block]) -> Block:
    return Block.joined(blocks, reduce(Layout.union, (block.layout for block in blocks)))


def in_one_layout(blocks: Iterable[Block]) -> tuple[Block, ...]:
    """Move each block to a shared layout as it comes. With many levels, its own layout far outweighs its rows."""
    held: list[Block] = []
    for block in blocks:
        known = held[0].layout if held else block.layout
        layout = known.union(block.layout)
        if layout.keys_start != known.keys_start:
            held = [each.within(layout) for each in held]
        elif layout is not known:  # levels and classes are appended, so no position has moved
            held = [each.with_tail(each.tail, layout) for each in held]
        held.append(block.within(layout))
    return tuple(held)
