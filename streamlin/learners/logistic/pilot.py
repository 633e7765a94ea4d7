"""A sample of the training rows that is quick to draw, and that represents sorted data too."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streamlin.blocks.block import Block
from streamlin.blocks.importance import leverages
from streamlin.design.layout import Layout
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.learners.job import Job
from streamlin.runners.scan import Scan
from streamlin.runners.stream import encoded, pieces
from streamlin.sources import Source, Split
from streamlin.states.sample import ImportanceSample, UniformSample, in_one_layout, joined
from streamlin.terms.base import MISSING

PILOT_ROWS = 131_072
_CELLS = 1 << 23
# Each place costs the decoding of a page in every column.
_PLACES = 40
# A row of this leverage is one of only thirty or so that decide some coefficient.
_HIGH_LEVERAGE = 0.03


def pilot_bytes(layout: Layout, rows: int | None) -> int:
    return 8 * min(_CELLS, layout.cost.kept * min(PILOT_ROWS, rows or PILOT_ROWS))


def draw_pilot(job: Job, rows: int) -> Block | None:
    """About `rows` rows, fewer if they are wide. Small data is sampled at random, large data at even spaces."""
    total, rows = job.source.rows, max(min(rows, _CELLS // max(job.encoder.layout.cost.kept, 1)), 1)
    if total is not None and total <= 2 * rows + 1:
        scan = Scan(job.encoder, partial(UniformSample, rows / max(total, 1), job.design.seed))
        blocks = job.runner.scan(job.source, scan, "Sampling", job.listener).state.blocks
    else:
        job.listener.begin("Sampling", None)
        groups, share = _spread_groups(job.source.splits, rows)
        heads = job.runner.map(partial(_head, job.encoder, share, -(-rows // max(len(groups), 1))), groups)
        blocks = in_one_layout(block for head in heads for block in head)
    return _sorted(joined(blocks)) if blocks else None


def may_mislead(pilot: Block, source: Source) -> bool:
    """Whether a pilot from the first rows of splits is likely to lack levels, or to have too few rows of some."""
    if source.rows is None or source.rows <= 2 * PILOT_ROWS + 1:
        return False
    has_levels = any(part != MISSING for _, part in pilot.layout.groups)
    return (has_levels and len(source.splits) < _PLACES) or leverages(pilot, by_class=True).max() > _HIGH_LEVERAGE


def survey(job: Job, layout: Layout) -> Block:
    """Return an importance sample of all the rows, which takes a pass. Its weights add up to about theirs."""
    assert job.source.rows is not None
    # Its states hold spare rows, and a copy as they merge.
    rows = min(PILOT_ROWS, _CELLS // 2 // max(layout.cost.kept, 1))
    start = partial(ImportanceSample, rows / job.source.rows, rows // 8, job.design.seed)
    scanned = job.scan("Pass 1, a survey", start, replace(job.encoder, layout=layout))
    return _sorted(scanned.state.thinned_to(rows))


def _sorted(block: Block) -> Block:
    return block.within(block.layout.sorted())


def _spread_groups(splits: Sequence[Split], rows: int) -> tuple[list[Sequence[Split]], float | None]:
    """Runs of splits with about equal numbers of rows, and the share to take of each if the numbers are known."""
    known = all(split.rows is not None for split in splits)
    sizes = np.array([split.rows if known else 1 for split in splits], dtype=float)
    places = (np.cumsum(sizes) - sizes / 2) * _PLACES // max(sizes.sum(), 1)
    starts = np.flatnonzero(np.diff(places, prepend=-1)).tolist()
    runs = [splits[start:stop] for start, stop in zip(starts, [*starts[1:], len(splits)], strict=False)]
    return runs, rows / sizes.sum() if known else None


def _head(encoder: Encoder, share: float | None, quota: int, splits: Sequence[Split]) -> list[Block]:
    """The first rows of a run of splits."""
    if share is not None:
        quota = max(round(share * sum(split.rows or 0 for split in splits)), 1)
    encoder = replace(encoder, batch_rows=min(encoder.batch_rows, quota))
    found = _first_pieces(pieces(splits, encoder), quota)
    # A copy, since a view would keep Arrow's whole page or partition alive.
    return [block.take(np.arange(len(block))) for block, _ in encoded(found, encoder) if block is not None]


def _first_pieces(found: Iterable[Piece], rows: int) -> Iterator[Piece]:
    for piece in found:
        yield piece._replace(batch=piece.batch.slice(0, rows))
        rows -= piece.batch.num_rows
        if rows <= 0:
            break
