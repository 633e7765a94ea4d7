"""Reading data in an order that is fit to learn from, though it may be sorted.

The splits are dealt into strata, each a stretch of the data. A buffer takes the same share of every stratum, so
it is a stratified sample of the whole, and the learner shuffles it. All follows from the data and the seed.
"""

import math
import random
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, zip_longest
from typing import NamedTuple, Self

from streamlin.blocks.block import Block
from streamlin.design.layout import Layout
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.encoding.tally import Tally
from streamlin.runners.stream import encoded, pieces, total_rows
from streamlin.sources import Split
from streamlin.sources.attached import AttachedSplit
from streamlin.sources.matrices import MatrixSplit
from streamlin.sources.tables import TableSplit
from streamlin.thread_pool import ThreadPool

# Each stratum holds a reader open for every column. One of many strings takes twice the memory.
_OPEN_COLUMNS, _STRATA = 240, (2, 16)
_BUFFER_CELLS, _STRATUM_ROWS = 1 << 22, (256, 32_768)
_MOST_ROWS, _SMALL_CELLS = 1 << 18, 1 << 23
_SHORTEST_CUT = 1024
# What a row takes, in doubles: its label, weight and place, besides its features.
_ROW_CELLS = 8

# How far a stratum has come: the splits that it has finished, and the rows of the next.
Place = tuple[int, int]


class _Taken(NamedTuple):
    """A stratum's part of a buffer, and the stratum as it was after it."""

    encoded: list[tuple[Block | None, Tally]]
    place: Place
    finished: bool


class Buffer(NamedTuple):
    blocks: list[Block]  # all in one layout
    tally: Tally
    places: tuple[Place, ...]  # of the strata, after it
    last: bool


def most_strata(layout: Layout) -> int:
    columns = max(len(layout.columns), layout.dense, 1) + sum(term.is_hashed for term in layout.terms)
    return min(max(_OPEN_COLUMNS // columns, _STRATA[0]), _STRATA[1])


def small_rows(layout: Layout) -> int:
    """Data of up to this many rows is one buffer: it is shuffled whole, and kept for further passes."""
    return max(_SMALL_CELLS // (layout.cost.kept + _ROW_CELLS), 2 * _STRATUM_ROWS[0])


@dataclass(frozen=True)
class MixingOrder:
    strata: tuple[tuple[Split, ...], ...]
    batch_rows: int
    buffer_rows: int

    @classmethod
    def of(cls, splits: Sequence[Split], layout: Layout, shuffle: bool, seed: int, strata: int | None = None) -> Self:
        """`seed` should differ from pass to pass."""
        strata, small = strata or most_strata(layout), small_rows(layout)
        most_rows = min(_BUFFER_CELLS // max(layout.cost.kept, 1), _MOST_ROWS)
        stratum_rows = min(max(most_rows // strata, _STRATUM_ROWS[0]), _STRATUM_ROWS[1])
        batch_rows = 1 << round(math.log2(stratum_rows))
        buffer_rows, rows = strata * batch_rows, total_rows(splits)
        if rows is not None and rows <= small:
            return cls((tuple(splits),), buffer_rows, small + 1)
        if shuffle and all(map(_in_memory, splits)):
            # These need no open readers, and can be cut anywhere.
            strata = min(max(buffer_rows // _SHORTEST_CUT, strata), _STRATA[1])
            batch_rows = buffer_rows // strata
            splits = [
                _cut(each, start, batch_rows) for each in splits for start in range(0, each.rows or 0, batch_rows)
            ]
        if not shuffle or len(splits) == 1:
            return cls((tuple(splits),), batch_rows, small + 1 if rows is None else buffer_rows)
        return cls(tuple(map(tuple, shuffled_stretches(splits, strata, seed))), batch_rows, buffer_rows)

    @property
    def rows(self) -> int | None:
        return total_rows([split for stratum in self.strata for split in stratum])

    def buffer_bytes(self, layout: Layout, learners: int) -> int:
        """Two buffers of blocks, one being read and one being learnt, and each learner's rows."""
        rows = min(self.buffer_rows, self.rows or self.buffer_rows)
        return rows * (12 + 8 * learners) * (layout.cost.kept + _ROW_CELLS // 2)


def shuffled_stretches(splits: Sequence[Split], count: int, seed: int) -> list[list[Split]]:
    """Up to `count` runs of consecutive splits, of about the same size, each in a random order."""
    sizes = [1] * len(splits) if total_rows(splits) is None else [split.rows or 1 for split in splits]
    runs: list[list[Split]] = [[] for _ in range(count)]
    total = sum(sizes)
    for split, size, end in zip(splits, sizes, accumulate(sizes), strict=True):
        runs[(2 * end - size) * count // (2 * total)].append(split)
    draws = random.Random(seed)
    return [sorted(run, key=lambda _: draws.random()) for run in runs if run]


def _in_memory(split: Split) -> bool:
    return _in_memory(split.inner) if isinstance(split, AttachedSplit) else isinstance(split, TableSplit | MatrixSplit)


def _cut(split: Split, start: int, most: int) -> Split:
    rows = min(most, (split.rows or 0) - start)
    part = replace(split, first_row=split.first_row + start, rows=rows)
    if isinstance(part, AttachedSplit):
        attached = {name: values.slice(start, rows) for name, values in part.attached.items()}
        return replace(part, inner=_cut(part.inner, start, most), attached=attached)
    return replace(part, table=part.table.slice(start, rows)) if isinstance(part, TableSplit) else part


class _Stratum:
    def __init__(self, splits: Sequence[Split], place: Place, encoder: Encoder) -> None:
        self.place, self.finished, self.size = place, not splits, total_rows(splits)
        self._splits, self._batch_rows = splits, encoder.batch_rows
        self._read = sum(split.rows or 0 for split in splits[: place[0]]) + place[1]
        self._pieces = self._remaining(encoder)

    def _remaining(self, encoder: Encoder) -> Generator[Piece, None, None]:
        first, skipped = self.place
        for index in range(first, len(self._splits)):
            done = skipped if index == first else 0
            for piece in pieces([self._splits[index]], encoder, skip=done):
                done += piece.batch.num_rows
                self.place = index, done
                yield piece
        self.place, self.finished = (len(self._splits), 0), True

    def take(self, share: float | None, rows: int) -> Iterator[Piece]:
        """Up to that share of the stratum, to the nearest batch, if sizes are known; else `rows` more."""
        if share is None:
            goal: float = self._read + rows
        else:
            goal = share * (self.size or 0) - self._batch_rows / 2 if share < 1 else math.inf
        while self._read < goal and (piece := next(self._pieces, None)):
            self._read += piece.batch.num_rows
            yield piece

    def close(self) -> None:
        # Ctrl-C while a thread starts leaves it unjoined, and perhaps still reading.
        with suppress(ValueError):
            self._pieces.close()


def _encode(stratum: _Stratum, found: Iterable[Piece], encoder: Encoder) -> _Taken:
    return _Taken(list(encoded(found, encoder)), stratum.place, stratum.finished)


class Mixer:
    """The buffers after the first `done`, which left the strata at `places`. Close it after use."""

    def __init__(
        self, plan: MixingOrder, encoder: Encoder, threads: int = 1, done: int = 0, places: Sequence[Place] = ()
    ) -> None:
        self._plan, self._encoder, self._started = plan, replace(encoder, batch_rows=plan.batch_rows), done
        starts = places or [(0, 0)] * len(plan.strata)
        self._strata = [_Stratum(*each, self._encoder) for each in zip(plan.strata, starts, strict=True)]
        self._rows = plan.rows
        self._threads = threads
        self._pool = ThreadPool(threads, includes_caller=True)
        self._coming: list[Future[_Taken]] | None = None
        self._last = False
        # A caller's own iterator may be tied to its thread, which then reads while the others encode.
        self._is_tied = threads > 1 and len(self._strata) == 1 and self._rows is None

    def __iter__(self) -> Iterator[Buffer]:
        while not self._last:
            yield self._next()

    def run(self, tasks: Sequence[Callable[[], None]]) -> None:
        """Do the tasks on the threads, which then read the next buffer while the caller learns."""
        self._pool.run(tasks)
        if self._coming is None and not self._last:
            self._coming = self._start_reading()

    def close(self) -> None:
        self._pool.close()
        for stratum in self._strata:
            stratum.close()

    def _start_reading(self, after: Sequence[Future[_Taken]] = ()) -> list[Future[_Taken]]:
        """A task for each stratum, to follow its task in `after`."""
        self._started += 1
        buffer_rows, encoder = self._plan.buffer_rows, self._encoder
        share = None if self._rows is None else self._started * buffer_rows / max(self._rows, 1)
        futures = []
        for stratum, earlier in zip_longest(self._strata, after):
            take = stratum.take(share, buffer_rows // len(self._strata))
            if self._is_tied:
                futures += [self._pool.submit(partial(_encode, stratum, [piece], encoder)) for piece in take]
            else:
                futures.append(self._pool.submit(partial(_encode, stratum, take, encoder), earlier))
        return futures

    def _next(self) -> Buffer:
        current, self._coming = self._start_reading() if self._coming is None else self._coming, None
        # Whichever thread finds nothing left of this buffer goes on to the next.
        if self._threads > 1 and self._rows is not None:
            self._coming = self._start_reading(after=current)
        taken = self._pool.results(current)
        strata = self._strata if self._is_tied else taken
        found, self._last = (
            [each for part in taken for each in part.encoded],
            all(stratum.finished for stratum in strata),
        )
        layout = reduce(Layout.union, (block.layout for block, _ in found if block), self._encoder.layout)
        if layout is not self._encoder.layout:
            self._encoder = replace(self._encoder, layout=layout)
        return Buffer(
            [block.within(layout) for block, _ in found if block],
            reduce(Tally.merge, (tally for _, tally in found), Tally()),
            tuple(stratum.place for stratum in strata),
            self._last,
        )
