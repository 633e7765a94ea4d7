"""Small data is encoded once and kept. The blocks are those that reading would give, so no result changes."""

import threading
from collections.abc import Iterator

from streamlin.blocks.block import Block
from streamlin.design.layout import Layout
from streamlin.encoding.encoder import Encoder
from streamlin.encoding.tally import Tally
from streamlin.runners.scan import Leaf
from streamlin.runners.stream import Chunk
from streamlin.sources import Source

_ROW_BYTES = 20  # a label, a weight and the start of the tail
_LEVEL_BYTES = 100  # in a layout: its text, its key and its place in a look-up


def least_encoded_bytes(rows: int, layout: Layout) -> int:
    return rows * (_ROW_BYTES + 4 * max(layout.dense, len(layout.columns)))


def _size(block: Block | None) -> int:
    if block is None:
        return 0
    row_bytes = _ROW_BYTES + int(block.addresses[:, 1].sum())
    return row_bytes * len(block) + block.tail.positions.nbytes + block.tail.values.nbytes


class BlockCache:
    def __init__(self, allowance: int) -> None:
        self.allowance = allowance
        self._choice: object = None
        self._lock = threading.Lock()
        self._forget()

    def _forget(self) -> None:
        # By leaf, its chunks. One that has not been read to its end is None.
        self._leaves: dict[int, list[list[tuple[Block | None, Tally]] | None]] = {}
        self._bytes = 0

    def prepare(self, source: Source, encoder: Encoder) -> None:
        """Before each scan. Blocks outlive a change of layout, but not one of the rows or their weights."""
        choice = (source, encoder.design, encoder.subset, encoder.frozen, encoder.folds, encoder.class_weights)
        if (*choice, encoder.batch_rows) != self._choice:
            self._choice = (*choice, encoder.batch_rows)
            self._forget()
        self._encoder = encoder
        self._worthwhile = (
            source.rows is not None and least_encoded_bytes(source.rows, encoder.layout) <= self.allowance
        )

    def chunks(self, index: int, leaf: Leaf, skip: int) -> Iterator[Chunk]:
        """Yield what `leaf.chunks` would. Only whole leaves are kept."""
        kept = self._leaves.get(index)
        if skip:
            yield from leaf.chunks(self._encoder, skip)
        elif kept is not None and None not in kept:
            kept[:] = moved = [[self._moved(*each) for each in chunk or ()] for chunk in kept]
            yield from moved
        elif self._worthwhile and self._bytes <= self.allowance:
            kept = []
            for chunk in leaf.chunks(self._encoder):
                kept.append(None)
                yield self._recorded(chunk, kept, len(kept) - 1)
            self._leaves[index] = kept
        else:
            self._leaves.pop(index, None)
            yield from leaf.chunks(self._encoder)

    def _recorded(self, chunk: Chunk, kept: list[list[tuple[Block | None, Tally]] | None], place: int) -> Chunk:
        """Keeps the blocks as they pass, so that a scan that fills the cache runs like any other."""
        blocks = []
        layout = self._encoder.layout
        for block, tally in chunk:
            with self._lock:
                self._bytes += _size(block)
                if block is not None and block.layout.keys is not layout.keys:
                    layout = block.layout
                    self._bytes += _LEVEL_BYTES * len(layout.keys)
            if self._bytes <= self.allowance:
                blocks.append((block, tally))
            yield block, tally
        if self._bytes <= self.allowance:
            kept[place] = blocks

    def _moved(self, block: Block | None, tally: Tally) -> tuple[Block | None, Tally]:
        return block and block.within(self._encoder.layout.union(block.layout)), tally
