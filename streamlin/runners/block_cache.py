"""Rows are decoded and encoded once, and kept for later scans: in memory if they are few, and otherwise on disk.

The blocks are those that reading would give, so no result changes. Whatever finds no room is read again.
"""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from streamlin.blocks.block import Block
from streamlin.design.layout import Layout
from streamlin.encoding.encoder import Encoder
from streamlin.encoding.tally import Tally
from streamlin.runners.block_file import BlockFile, Placement, StoredBlock, disk_allowance
from streamlin.runners.scan import Leaf
from streamlin.runners.stream import Chunk
from streamlin.sources import Source
from streamlin.sources.footprint import file_split

_ROW_BYTES = 20  # a label, a weight and the start of the tail
_LEVEL_BYTES = 100  # in a layout: its text, its key and its place in a look-up
_STORED_BLOCK_BYTES = 1000  # what memory holds of a block on disk, besides ten bytes a column
# Writing plain floats out costs about as much as decoding them, and most of their fits end within this many scans.
_FLOAT_SCANS_UNKEPT = 3


def least_encoded_bytes(rows: int, layout: Layout) -> int:
    return rows * (_ROW_BYTES + 4 * max(layout.dense, len(layout.columns)))


def _size(block: Block) -> int:
    row_bytes = _ROW_BYTES + int(block.addresses[:, 1].sum())
    row_bytes += sum(each.itemsize for each in (block.offset, block.group) if each is not None)
    return row_bytes * len(block) + block.tail.nbytes


def _is_quick_to_read(source: Source, layout: Layout) -> bool:
    """Floats on this machine are used as Arrow decodes them."""
    if layout.plain_numbers.other_terms:
        return False
    if any(split and split.file.filesystem for split in map(file_split, source.splits)):
        return False
    return all(pa.types.is_floating(source.schema.field(column.name).type) for column in layout.columns)


@dataclass
class _KeptChunk:
    """Its blocks' layouts each extend the one before, so one placement serves all those on disk."""

    blocks: list[tuple[Block | StoredBlock | None, Tally]]
    placement: Placement | None
    layout_bytes: int  # that it holds until it is moved to a scan's own layout


class BlockCache:
    def __init__(self) -> None:
        self.allowance = 0  # of memory
        self._choice: object = None
        self._lock = threading.Lock()
        # By leaf, its chunks. One that has not been read to its end is None.
        self._leaves: dict[int, list[_KeptChunk | None]] = {}
        self._bytes = self._scans = 0
        self._file: BlockFile | None = None

    def clear(self) -> None:
        if self._file is not None:
            self._file.close()
        self._choice = self._file = None
        self._leaves = {}
        self._bytes = self._scans = 0

    def shed(self, room: int) -> None:
        """Keep no further blocks, and none at all if they take more memory than `room`."""
        self.allowance = 0
        if self._bytes > room:
            self.clear()

    def prepare(self, source: Source, encoder: Encoder) -> None:
        """Before each scan. Blocks outlive a change of layout, but not one of the rows or their weights."""
        rows = (source, encoder.design, encoder.subset, encoder.frozen, encoder.folds, encoder.class_weights)
        choice = (*rows, type(encoder), encoder.batch_rows, encoder.bundles)
        if choice != self._choice:
            self.clear()
            self._choice = choice
        self._in_memory = source.rows is not None and least_encoded_bytes(source.rows, encoder.layout) <= self.allowance
        self._scans += 1
        may_write = self._file is None and self.allowance and encoder.subset == "train"
        if may_write and (self._scans > _FLOAT_SCANS_UNKEPT or not _is_quick_to_read(source, encoder.layout)):
            self._file = BlockFile(disk_allowance())
        # A later scan may need the groups of the blocks that this one keeps.
        self._encoder = replace(encoder, with_groups=True) if self._is_keeping else encoder

    @property
    def _is_keeping(self) -> bool:
        return self._in_memory or (self._file is not None and not self._file.is_full)

    def chunks(self, index: int, leaf: Leaf, skip: int) -> Iterator[Chunk]:
        """Yield what `leaf.chunks` would. Only whole leaves are kept."""
        kept = self._leaves.get(index)
        if skip:
            yield from leaf.chunks(self._encoder, skip)
        elif kept is not None and None not in kept:
            yield from (self._replayed(chunk) for chunk in kept if chunk)
        elif self._is_keeping:
            kept = []
            for chunk in leaf.chunks(self._encoder):
                kept.append(None)
                yield self._recorded(chunk, kept, len(kept) - 1)
            self._leaves[index] = kept
        else:
            self._leaves.pop(index, None)
            yield from leaf.chunks(self._encoder)

    def _recorded(self, chunk: Chunk, kept: list[_KeptChunk | None], place: int) -> Chunk:
        """Keep the blocks as they pass, so that a scan that fills the cache runs like any other."""
        blocks: list[tuple[Block | StoredBlock | None, Tally]] = []
        is_whole = True
        known = layout = self._encoder.layout
        keys_starts = set()  # of the stored blocks
        for block, tally in chunk:
            if block is None:
                blocks.append((None, tally))
            elif is_whole:
                held = self._held(block, 0 if block.layout.keys is layout.keys else len(block.layout.keys))
                layout = block.layout
                is_whole = held is not None
                blocks.append((held, tally))
                if isinstance(held, StoredBlock) and layout.keys:
                    keys_starts.add(layout.keys_start)
            yield block, tally
        # A sparse range that grows moves the keys, and such a chunk is kept by the next scan instead.
        if not is_whole or keys_starts - {layout.keys_start}:
            return
        if not any(isinstance(held, StoredBlock) for held, _ in blocks):
            kept[place] = _KeptChunk(blocks, None, 0)
            return
        layout_bytes = 8 * len(layout.keys) + _LEVEL_BYTES * (len(layout.keys) - len(known.keys))
        if self._reserve(layout_bytes + 4 * len(layout.keys), self.allowance):
            kept[place] = _KeptChunk(blocks, Placement.of(layout), layout_bytes)

    def _held(self, block: Block, levels: int) -> Block | StoredBlock | None:
        """Blocks in memory leave a little of the allowance to the records of those on disk."""
        if self._in_memory and self._reserve(_size(block) + _LEVEL_BYTES * levels, 0.95 * self.allowance):
            return block
        if self._file and self._reserve(_STORED_BLOCK_BYTES + 10 * len(block.columns), self.allowance):
            return self._file.store(block)
        return None

    def _reserve(self, size: int, limit: float) -> bool:
        with self._lock:
            fits = self._bytes + size <= limit
            if fits:
                self._bytes += size
            return fits

    def _replayed(self, kept: _KeptChunk) -> Chunk:
        known = self._encoder.layout
        if kept.placement is not None and kept.placement.layout is not known:
            kept.placement = kept.placement.within(known.union(kept.placement.layout))
            if kept.placement.layout is known:
                self._reserve(-kept.layout_bytes, math.inf)
                kept.layout_bytes = 0
        for place, (held, tally) in enumerate(kept.blocks):
            if isinstance(held, StoredBlock):
                assert self._file is not None and kept.placement is not None
                yield self._file.load(held, kept.placement), tally
            else:
                moved = None if held is None else held.within(known.union(held.layout))
                kept.blocks[place] = moved, tally
                yield moved, tally
