"""What the text formats share as sources: one split, parsed a few blocks ahead of its reader."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streamlin.arrays import to_arrow
from streamlin.errors import DataError
from streamlin.sources.base import BAD_ROWS, Source, Split
from streamlin.sources.live import LivePipe
from streamlin.sources.text.feed import Feed, shown
from streamlin.thread_pool import ThreadPool

T = TypeVar("T")

# Fixed, so that neither memory nor the batches depend on the machine.
_BLOCKS_AHEAD = 4


def run_ahead(jobs: Iterable[Callable[[], T]], feed: Feed | None = None) -> Generator[T]:
    """The results of `jobs` in order, worked out on threads. Errors come in order too.

    If the jobs come from a live `feed`, no result waits for text that has yet to arrive.
    """
    ready = feed.live.keeps_coming if feed and feed.live else None
    with ThreadPool(min(_BLOCKS_AHEAD, pa.cpu_count())) as pool:
        for future in pool.futures(lambda job: job(), jobs, _BLOCKS_AHEAD, ready):
            yield future.result()


def with_counts(found: Iterator[tuple[pa.RecordBatch, int]], live: LivePipe | None) -> Iterator[pa.RecordBatch]:
    """Add the column BAD_ROWS. Each batch waits for the next, since the last may have no row to hold a count.

    A live pipe's batches cannot wait, so the pipe itself holds what is left to count.
    """

    def counting(batch: pa.RecordBatch, bad_rows: int) -> pa.RecordBatch:
        counts = np.zeros(batch.num_rows, np.int64)
        counts[0] = bad_rows
        return batch.append_column(BAD_ROWS, to_arrow(counts))

    held = None
    uncounted = 0
    for batch, bad_rows in found:
        if batch.num_rows:
            if held is not None:
                yield counting(held, uncounted)
                uncounted = 0
            held = batch
        uncounted += bad_rows
        if live and held is not None:
            yield counting(held, uncounted)
            held, uncounted = None, 0
    if live:
        live.last_bad_rows = uncounted
    if held is not None:
        yield counting(held, uncounted)


@dataclass(frozen=True, kw_only=True)
class TextSplit(Split):
    feed: Feed
    schema: pa.Schema

    @property
    def live(self) -> LivePipe | None:
        return self.feed.live

    @abstractmethod
    def parse(self, columns: Sequence[str], *, peek: bool) -> Generator[pa.RecordBatch]:
        """One batch for each block of text. A `peek` reads no further ahead than it is asked to."""

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        return self.batches(columns, batch_rows, peek=False)

    def batches(self, columns: Sequence[str], batch_rows: int, *, peek: bool) -> Generator[pa.RecordBatch]:
        known = {*self.schema.names, BAD_ROWS}
        for name in columns:
            if name not in known:
                raise DataError(f"{self.origin} has no column {shown(name)}.")
        with closing(self.parse(columns, peek=peek)) as parsed:
            for batch in self.feed.watch.until_cut(parsed) if self.feed.watch else parsed:
                for start in range(0, batch.num_rows, batch_rows):
                    yield batch.slice(start, min(batch_rows, batch.num_rows - start))


class TextSource(Source):
    parsed = True

    def __init__(self, split: TextSplit) -> None:
        self._split = split
        self.name = split.origin
        self.schema = split.schema
        self.splits = [split]
        self.repeatable = not split.feed.once
        self.local = split.feed.once

    def head(self, columns: Sequence[str], rows: int) -> list[pa.RecordBatch]:
        found = []
        with closing(self._split.batches(columns, max(rows, 1), peek=True)) as batches:
            for batch in batches:
                found.append(batch.slice(0, min(rows, batch.num_rows)))
                rows -= batch.num_rows
                if rows <= 0:
                    break
        return found

    def close(self) -> None:
        self._split.feed.close()
