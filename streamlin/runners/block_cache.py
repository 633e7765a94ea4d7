"""Small data is encoded once and kept. The blocks are those that reading would give, so no result changes."""

from collections.abc import Iterator

from streamlin.features.block import Block
from streamlin.features.encoder import Encoder
from streamlin.features.layout import Layout
from streamlin.features.tally import Tally
from streamlin.runners.scan import Chunk, Leaf
from streamlin.sources import Source

_ROW_BYTES = 20  # a label, a weight and the start of the tail


def least_encoded_bytes(rows: int, layout: Layout) -> int:
    return rows * (_ROW_BYTES + 4 * max(layout.dense, len(layout.columns)))


def _size(block: Block | None) -> int:
    if block is None:
        return 0
    return _ROW_BYTES * len(block) + sum(array.nbytes for array in (*block.columns, *block.tail.arrays[1:]))


class BlockCache:
    def __init__(self, allowance: int) -> None:
        self.allowance = allowance
        self._choice: object = None
        self._leaves: dict[int, list[list[tuple[Block | None, Tally]]]] = {}
        self._sizes: list[int] = []

    def prepare(self, source: Source, encoder: Encoder) -> None:
        """Before each scan. Blocks outlive a change of layout, but not a change in the rows or their weights."""
        choice = (source, encoder.design, encoder.side, encoder.frozen, encoder.folds, encoder.class_weights)
        if (*choice, encoder.batch_rows) != self._choice:
            self._choice, self._leaves, self._sizes = (*choice, encoder.batch_rows), {}, []
        self._encoder = encoder
        self._worthwhile = (
            source.rows is not None and least_encoded_bytes(source.rows, encoder.layout) <= self.allowance
        )

    def chunks(self, index: int, leaf: Leaf) -> Iterator[Chunk]:
        if index in self._leaves:
            self._leaves[index] = [[self._moved(*each) for each in chunk] for chunk in self._leaves[index]]
        elif self._worthwhile:
            self._fill(index, leaf)
        return iter(self._leaves[index]) if index in self._leaves else leaf.chunks(self._encoder)

    def _fill(self, index: int, leaf: Leaf) -> None:
        kept: list[list[tuple[Block | None, Tally]]] = []
        for chunk in leaf.chunks(self._encoder):
            kept.append([])
            for block, tally in chunk:
                kept[-1].append((block, tally))
                self._sizes.append(_size(block))
                if sum(self._sizes) > self.allowance:
                    self._worthwhile, self.allowance = False, 0
                    return
        self._leaves[index] = kept

    def _moved(self, block: Block | None, tally: Tally) -> tuple[Block | None, Tally]:
        return block and block.within(self._encoder.layout.union(block.layout)), tally
