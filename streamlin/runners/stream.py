"""The one way from splits to blocks, under scans, the pilot, the online learners and scoring.

The splits may be those of files, of memory or of a spool. `block_cache` keeps blocks from one scan for the next.
"""

from collections.abc import Iterable, Iterator, Sequence

from streamlin.blocks.block import Block
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.encoding.tally import Tally
from streamlin.sources import Split, gathered

# Consecutive batches, each as a block (None if no row was kept) and the count of its rows.
Chunk = Iterable[tuple[Block | None, Tally]]


def pieces(
    splits: Iterable[Split], encoder: Encoder, join: bool = True, skip: int = 0, to_end: bool = False
) -> Iterator[Piece]:
    """Yield the rows of the splits in order, after the first `skip`.

    `join` gathers the tiny batches of a stream, since each batch costs a fixed time. `to_end` says that the
    caller will not stop early.
    """
    for split in splits:
        if split.rows and split.rows <= skip:
            skip -= split.rows
            continue
        first_row = split.first_row
        chosen = split.to_end() if to_end else split
        batches = chosen.coding(encoder.categories).read(encoder.inputs, encoder.batch_rows)
        for batch in gathered(batches, encoder.batch_rows) if join else batches:
            if not skip:
                yield Piece(batch, split.origin, split.part, first_row)
            elif skip < batch.num_rows:
                yield Piece(batch.slice(skip), split.origin, split.part, first_row + skip)
            skip = max(skip - batch.num_rows, 0)
            first_row += batch.num_rows


def total_rows(splits: Sequence[Split]) -> int | None:
    """Return None where only reading tells."""
    return None if any(split.rows is None for split in splits) else sum(split.rows or 0 for split in splits)


def encoded(found: Iterable[Piece], encoder: Encoder) -> Chunk:
    """Lazy, so the work falls to whichever thread consumes it."""
    layout = encoder.layout
    for piece in found:
        block, tally = encoder.encode(piece, layout)
        layout = layout if block is None else block.layout
        yield block, tally
