"""Reading data in an order that is fit to learn from, though it may be sorted.

The splits are dealt into lanes, each a stretch of the data. A buffer takes the same share of every lane, so it
is a stratified sample of the whole, and the learner shuffles it. All this follows from the data and the seed.
"""

import math
import random
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from typing import NamedTuple, Self

from streamlin.features.block import Block
from streamlin.features.encoder import Encoder, Piece
from streamlin.features.layout import Layout
from streamlin.features.tally import Tally
from streamlin.runners.scan import encoded, pieces
from streamlin.sources import Split
from streamlin.sources.attached import AttachedSplit
from streamlin.sources.matrices import MatrixSplit
from streamlin.sources.tables import TableSplit

# Each lane holds a reader open for every column.
_OPEN_COLUMNS, _LANES = 240, (2, 16)
_BUFFER_CELLS, _LANE_ROWS = 1 << 22, (256, 16_384)
_SMALL_CELLS = 1 << 23
_SHORTEST_CUT = 1024
# What a row takes, in doubles: its label, weight and place, and by kind of column (else 1).
_ROW_CELLS, _CELLS = 8, {"date": 2, "time": 3, "sparse": 64}

# How far a lane has come: the splits that it has finished, and the rows of the next.
Place = tuple[int, int]


class Buffer(NamedTuple):
    blocks: list[Block]  # all in one layout
    tally: Tally
    places: tuple[Place, ...]  # of the lanes, after it
    last: bool


def _row_cells(layout: Layout) -> int:
    return layout.dense + sum(
        _CELLS.get(c.kind, 1) for c in layout.columns if c.name not in layout.dense_starts
    )


def most_lanes(layout: Layout) -> int:
    return min(max(_OPEN_COLUMNS // max(len(layout.columns), layout.dense), _LANES[0]), _LANES[1])


def small_rows(layout: Layout) -> int:
    """Data of up to this many rows is one buffer: it is shuffled whole, and kept for further passes."""
    return max(_SMALL_CELLS // (_row_cells(layout) + _ROW_CELLS), 2 * _LANE_ROWS[0])


@dataclass(frozen=True)
class Plan:
    lanes: tuple[tuple[Split, ...], ...]
    batch_rows: int
    buffer_rows: int

    @classmethod
    def of(cls, splits: Sequence[Split], layout: Layout, shuffle: bool, seed: int) -> Self:
        """`seed` should differ from pass to pass."""
        lanes, small = most_lanes(layout), small_rows(layout)
        lane_rows = min(max(_BUFFER_CELLS // (lanes * _row_cells(layout)), _LANE_ROWS[0]), _LANE_ROWS[1])
        batch_rows = 1 << lane_rows.bit_length() - 1
        buffer_rows, rows = lanes * batch_rows, _rows(splits)
        if rows is not None and rows <= small:
            return cls((tuple(splits),), buffer_rows, small + 1)
        if shuffle and all(map(_in_memory, splits)):
            # These need no open readers, and can be cut anywhere.
            lanes = min(max(buffer_rows // _SHORTEST_CUT, lanes), _LANES[1])
            batch_rows = buffer_rows // lanes
            splits = [
                _cut(each, start, batch_rows)
                for each in splits
                for start in range(0, each.rows or 0, batch_rows)
            ]
        if not shuffle or len(splits) == 1:
            return cls((tuple(splits),), batch_rows, small + 1 if rows is None else buffer_rows)
        return cls(tuple(map(tuple, shuffled_stretches(splits, lanes, seed))), batch_rows, buffer_rows)

    def buffer_bytes(self, layout: Layout, learners: int) -> int:
        """Two buffers of blocks, one being read and one being learnt, and each learner's rows."""
        rows = min(
            self.buffer_rows, _rows([split for lane in self.lanes for split in lane]) or self.buffer_rows
        )
        return rows * (12 + 8 * learners) * (_row_cells(layout) + _ROW_CELLS // 2)


def _rows(splits: Sequence[Split]) -> int | None:
    return None if any(split.rows is None for split in splits) else sum(split.rows or 0 for split in splits)


def shuffled_stretches(splits: Sequence[Split], count: int, seed: int) -> list[list[Split]]:
    """Up to `count` runs of consecutive splits, of about the same size, each in a random order."""
    sizes = [1] * len(splits) if _rows(splits) is None else [split.rows or 1 for split in splits]
    runs: list[list[Split]] = [[] for _ in range(count)]
    total = sum(sizes)
    for split, size, end in zip(splits, sizes, accumulate(sizes), strict=True):
        runs[(2 * end - size) * count // (2 * total)].append(split)
    draws = random.Random(seed)
    return [sorted(run, key=lambda _: draws.random()) for run in runs if run]


def _in_memory(split: Split) -> bool:
    return (
        _in_memory(split.inner)
        if isinstance(split, AttachedSplit)
        else isinstance(split, TableSplit | MatrixSplit)
    )


def _cut(split: Split, start: int, most: int) -> Split:
    rows = min(most, (split.rows or 0) - start)
    part = replace(split, first_row=split.first_row + start, rows=rows)
    if isinstance(part, AttachedSplit):
        attached = {name: values.slice(start, rows) for name, values in part.attached.items()}
        return replace(part, inner=_cut(part.inner, start, most), attached=attached)
    return replace(part, table=part.table.slice(start, rows)) if isinstance(part, TableSplit) else part


class _Lane:
    def __init__(self, splits: Sequence[Split], encoder: Encoder, place: Place) -> None:
        self.place, self.finished, self.size = place, not splits, _rows(splits)
        self._splits = splits
        self._read = sum(split.rows or 0 for split in splits[: place[0]]) + place[1]
        self._pieces = self._remaining(encoder)

    def _remaining(self, encoder: Encoder) -> Generator[Piece, None, None]:
        first, skipped = self.place
        for index in range(first, len(self._splits)):
            done = 0
            for piece in pieces([self._splits[index]], encoder):
                done += piece.batch.num_rows
                if index > first or done > skipped:
                    self.place = index, done
                    yield piece
        self.place, self.finished = (len(self._splits), 0), True

    def take(self, share: float | None, rows: int) -> Iterator[Piece]:
        """Up to that share of the lane if sizes are known, else about that many more rows."""
        goal = self._read + rows if share is None else share * (self.size or 0) if share < 1 else math.inf
        while self._read < goal and (piece := next(self._pieces, None)):
            self._read += piece.batch.num_rows
            yield piece

    def close(self) -> None:
        self._pieces.close()


def _encode(found: Iterator[Piece] | list[Piece], encoder: Encoder) -> list[tuple[Block | None, Tally]]:
    return list(encoded(found, encoder))


def buffers(
    plan: Plan, encoder: Encoder, threads: int = 1, done: int = 0, places: Sequence[Place] = ()
) -> Generator[Buffer, None, None]:
    """The buffers after the first `done`, which left the lanes at `places`. Each is read while the last is used."""
    encoder = replace(encoder, batch_rows=plan.batch_rows)
    lanes = [_Lane(lane, encoder, places[at] if places else (0, 0)) for at, lane in enumerate(plan.lanes)]
    rows = _rows([split for lane in plan.lanes for split in lane])
    with ExitStack() as cleanup:
        for lane in lanes:
            cleanup.callback(lane.close)
        if pool := ThreadPoolExecutor(threads, "streamlin") if threads > 1 else None:
            cleanup.callback(pool.shutdown, cancel_futures=True)

        def begin(number: int) -> list[Callable[[], list[tuple[Block | None, Tally]]]]:
            share = None if rows is None else number * plan.buffer_rows / max(rows, 1)
            takes = [lane.take(share, plan.buffer_rows // len(lanes)) for lane in lanes]
            if pool is None:
                return [partial(_encode, take, encoder) for take in takes]
            if len(lanes) == 1 and rows is None:  # a caller's own iterator may be tied to its thread
                return [pool.submit(_encode, [piece], encoder).result for piece in takes[0]]
            return [pool.submit(_encode, take, encoder).result for take in takes]

        number, last = done + 1, False
        coming = begin(number)
        while not last:
            found = [each for result in coming for each in result()]
            places, last = tuple(lane.place for lane in lanes), all(lane.finished for lane in lanes)
            layout = reduce(Layout.union, (block.layout for block, _ in found if block), encoder.layout)
            if layout is not encoder.layout:
                encoder = replace(encoder, layout=layout)
            number += 1
            coming = [] if last else begin(number)
            blocks = [block.within(layout) for block, _ in found if block]
            tally = reduce(Tally.merge, (tally for _, tally in found), Tally())
            del found
            yield Buffer(blocks, tally, places, last)
