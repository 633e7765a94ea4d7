"""The shape of a scan: its tasks, and the order in which their states merge.

Both follow from the data alone, so the result is the same to the bit on any number of threads or workers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from streamlin.blocks.block import Block
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.encoding.tally import Tally
from streamlin.sources import Source, Split, gathered
from streamlin.sources.lengths import BATCH_TEXT_BYTES, text_bytes
from streamlin.states.base import State
from streamlin.storage import digest

_CHUNK_BATCHES = 2
# A split is cut into chunks if it is huge, or if it is large and too few others keep the cores busy.
_HUGE_ROWS, _LARGE_BATCHES, _FEW_SPLITS = 1 << 22, 8, 16

Chunk = Iterable[tuple[Block | None, Tally]]


@dataclass(frozen=True)
class Scanned:
    state: Any
    tally: Tally

    def merge(self, other: "Scanned") -> "Scanned":
        return Scanned(self.state.merge(other.state), self.tally.merge(other.tally))


@dataclass(frozen=True)
class Scan:
    encoder: Encoder
    start: Callable[[], State]  # makes an empty state; it must pickle

    def digest(self, source: Source) -> str:
        """Of all that an unfinished scan must share with the one that resumes it.

        The same command may not: `--memory` shapes the state, and text has other splits where it is spooled.
        """
        encoder, splits = self.encoder, [split.rows for split in source.splits]
        return digest([self.start(), encoder.design, encoder.layout, encoder.batch_rows, splits])

    def absorb(self, chunk: Chunk) -> Scanned:
        state, total = self.start(), Tally()
        for block, tally in chunk:
            if block is not None:
                state.update(block)
            total = total.merge(tally)
        return Scanned(state, total)


def pieces(splits: Iterable[Split], encoder: Encoder, join: bool = True) -> Iterator[Piece]:
    """The splits' rows in order. `join` gathers a stream's tiny batches, which each cost a fixed time."""
    for split in splits:
        first_row, batches = split.first_row, split.coding(encoder.categories).read(encoder.inputs, encoder.batch_rows)
        for batch in gathered(batches, encoder.batch_rows) if join else batches:
            yield Piece(batch, split.origin, split.part, first_row)
            first_row += batch.num_rows


def encoded(found: Iterable[Piece], encoder: Encoder) -> Chunk:
    """Lazy, so the work falls to whichever thread consumes it."""
    layout = encoder.layout
    for piece in found:
        block, tally = encoder.encode(piece, layout)
        layout = layout if block is None else block.layout
        yield block, tally


@dataclass(frozen=True)
class Leaf:
    """One task: consecutive splits. Each chunk of it gets a state of its own; they merge left to right."""

    splits: tuple[Split, ...]
    chunked: bool

    def chunks(self, encoder: Encoder) -> Iterator[Chunk]:
        if not self.chunked:
            yield encoded(pieces(self.splits, encoder), encoder)
            return
        held: list[Piece] = []
        size = 0
        for piece in pieces(self.splits, encoder):
            held.append(piece)
            full = sum(each.batch.num_rows for each in held) > (_CHUNK_BATCHES - 0.5) * encoder.batch_rows
            size += 0 if full else text_bytes(piece.batch)
            if full or size > BATCH_TEXT_BYTES:
                yield encoded(held, encoder)
                held = []
                size = 0
        yield encoded(held, encoder)


def plan_leaves(splits: Sequence[Split], batch_rows: int) -> list[Leaf]:
    large = _LARGE_BATCHES * batch_rows if len(splits) < _FEW_SPLITS else _HUGE_ROWS
    leaves: list[Leaf] = []
    group: list[Split] = []
    rows = 0
    for split in splits:
        chunked = split.rows is None or split.rows > large
        if group and (chunked or rows >= _CHUNK_BATCHES * batch_rows):
            leaves.append(Leaf(tuple(group), chunked=False))
            group, rows = [], 0
        if chunked:
            leaves.append(Leaf((split,), chunked=True))
        else:
            group.append(split)
            rows += split.rows or 0
    return [*leaves, Leaf(tuple(group), chunked=False)] if group or not leaves else leaves


@dataclass(frozen=True)
class Progress:
    """How far a scan has come. Leaves merge in pairs, as the bits of a counter carry."""

    leaves: int = 0
    trees: tuple[Scanned, ...] = ()  # one for each set bit of `leaves`, the largest first
    chunks: int = 0  # of the next leaf
    partial: Scanned | None = None  # their state

    @property
    def rows(self) -> int:
        return sum(each.tally.read for each in (*self.trees, self.partial) if each)

    def with_tree(self, tree: Scanned, leaves: int = 1) -> "Progress":
        """After the next `leaves` leaves: a power of two that divides the number done."""
        trees, carry = list(self.trees), self.leaves // leaves
        while carry & 1:
            tree, carry = trees.pop().merge(tree), carry >> 1
        return Progress(self.leaves + leaves, (*trees, tree))

    def result(self) -> Scanned:
        return reduce(lambda later, earlier: earlier.merge(later), reversed(self.trees))
