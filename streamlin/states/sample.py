"""A sample of the rows, with every level and class that the rows have."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from streamlin.blocks.block import Block
from streamlin.blocks.importance import sample_of


@dataclass
class Sample:
    """It is uniform or, if `by_importance`, weighted so that it stands for all the rows."""

    share: float
    seed: int
    by_importance: bool = False
    blocks: tuple[Block, ...] = ()

    def update(self, block: Block) -> None:
        seed = [self.seed, len(self.blocks)]
        if self.by_importance:
            self.blocks += (sample_of(block, self.share, seed),)
        elif len(rows := np.flatnonzero(np.random.default_rng(seed).random(len(block)) < self.share)):
            self.blocks += (block.take(rows),)

    def continues(self, start: Sample) -> bool:
        return (self.share, self.seed, self.by_importance) == (start.share, start.seed, start.by_importance)

    def merge(self, other: Sample) -> Sample:
        blocks = in_one_layout([*self.blocks, *other.blocks])
        # They are joined, or their number would grow with the rows.
        return replace(self, blocks=(Block.joined(blocks, blocks[0].layout),) if blocks else ())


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
