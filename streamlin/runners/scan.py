"""The shape of a scan: its tasks, and the order in which their states merge.

Both follow from the data alone, so the result is the same to the bit on any number of threads or workers.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from streamlin.encoding.encoder import Encoder, Piece
from streamlin.encoding.tally import Tally
from streamlin.runners.stream import Chunk, encoded, pieces
from streamlin.sources import Split
from streamlin.sources.lengths import BATCH_TEXT_BYTES, text_bytes
from streamlin.states.base import State, continues

_CHUNK_BATCHES = 2
# A split is cut into chunks if it is huge, or if it is large and too few others keep the cores busy.
_HUGE_ROWS, _LARGE_BATCHES, _FEW_SPLITS = 1 << 22, 8, 16


@dataclass(frozen=True)
class Scanned:
    """The state of some rows, and the count of those that were used or left out."""

    state: Any
    tally: Tally

    def merge(self, other: "Scanned") -> "Scanned":
        return Scanned(self.state.merge(other.state), self.tally.merge(other.tally))


@dataclass(frozen=True)
class Scan:
    """One pass: how its rows are encoded, and what state gathers them."""

    encoder: Encoder
    start: Callable[[], State]  # makes an empty state; it must pickle

    def leaves(self, splits: Sequence[Split]) -> "list[Leaf]":
        return plan_leaves(splits, self.encoder.batch_rows, self.encoder.layout.buckets)

    def absorb(self, chunk: Chunk) -> Scanned:
        state, total = self.start(), Tally()
        for block, tally in chunk:
            if block is not None:
                state.update(block)
            total = total.merge(tally)
        return Scanned(state, total)


@dataclass(frozen=True)
class Leaf:
    """One task: consecutive splits. Each chunk of it gets a state of its own; they merge left to right."""

    splits: tuple[Split, ...]
    chunked: bool

    def chunks(self, encoder: Encoder, skip: int = 0) -> Iterator[Chunk]:
        """Yield the rows after the first `skip`. Even a leaf without rows has a chunk, and so a state."""
        if not self.chunked:
            yield encoded(pieces(self.splits, encoder, skip=skip, to_end=True), encoder)
            return
        held: list[Piece] = []
        size = 0
        for piece in pieces(self.splits, encoder, skip=skip, to_end=True):
            held.append(piece)
            full = sum(each.batch.num_rows for each in held) > (_CHUNK_BATCHES - 0.5) * encoder.batch_rows
            if not full:
                size += text_bytes(piece.batch)
            if full or size > BATCH_TEXT_BYTES:
                yield encoded(held, encoder)
                held = []
                size = 0
        yield encoded(held, encoder)


def plan_leaves(splits: Sequence[Split], batch_rows: int, buckets: int = 0) -> list[Leaf]:
    """Group small splits into leaves, and give a large one, or one of unknown size, a chunked leaf of its own.

    Each chunk's state has to be made and merged, which does not pay for a split with far fewer rows than hash buckets.
    """
    large = min(max(_LARGE_BATCHES * batch_rows, buckets // 2), _HUGE_ROWS) if len(splits) < _FEW_SPLITS else _HUGE_ROWS
    leaves: list[Leaf] = []
    group: list[Split] = []
    rows = 0
    for split in splits:
        chunked = split.rows is None or split.rows > large
        if group and (chunked or rows >= _CHUNK_BATCHES * batch_rows):
            leaves.append(Leaf(tuple(group), chunked=False))
            group = []
            rows = 0
        if chunked:
            leaves.append(Leaf((split,), chunked=True))
        else:
            group.append(split)
            rows += split.rows or 0
    return [*leaves, Leaf(tuple(group), chunked=False)] if group or not leaves else leaves


@dataclass(frozen=True)
class Progress:
    """How far a scan has come. Its states always cover exactly the first `rows` rows of the data.

    Leaves merge in pairs, as the bits of a counter carry.
    """

    leaves: int = 0  # that are finished
    trees: tuple[Scanned, ...] = ()  # one for each set bit of `leaves`, the largest first
    partial: Scanned | None = None  # the first rows of the next leaf

    @property
    def rows(self) -> int:
        return sum(each.tally.read for each in (*self.trees, self.partial) if each)

    def continues(self, start: State, leaf_rows: Sequence[int | None]) -> bool:
        """Whether a scan from the empty state `start`, over leaves of these sizes, can go on from here.

        A size may be None only for a leaf that is known to be the same as when this progress was made.
        """
        if not all(continues(each.state, start) for each in (*self.trees, self.partial) if each):
            return False
        if self.leaves + bool(self.partial) > len(leaf_rows) or len(self.trees) != self.leaves.bit_count():
            return False
        first = 0
        for tree in self.trees:
            count = 1 << ((self.leaves - first).bit_length() - 1)
            sizes = leaf_rows[first : first + count]
            if None not in sizes and sum(filter(None, sizes)) != tree.tally.read:
                return False
            first += count
        return self.partial is None or (size := leaf_rows[first]) is None or self.partial.tally.read <= size

    def with_tree(self, tree: Scanned, leaves: int = 1) -> "Progress":
        """Return the progress after the next `leaves` leaves, a power of two that divides the number finished."""
        trees = list(self.trees)
        carry = self.leaves // leaves
        while carry & 1:
            tree = trees.pop().merge(tree)
            carry >>= 1
        return Progress(self.leaves + leaves, (*trees, tree))

    def result(self) -> Scanned:
        return reduce(lambda later, earlier: earlier.merge(later), reversed(self.trees))
