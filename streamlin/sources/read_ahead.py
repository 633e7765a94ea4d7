"""Asking the system for a local file's bytes before they are decoded, so that the disk and the cores work together.

Its own read-ahead expects one run of bytes, and cannot follow a reader that takes a page of each column in turn.
What is read ahead lies in the page cache, and not in this process.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self

from streamlin.sources.fetching import Extent
from streamlin.thread_pool import ThreadPool

# A step is the same share of each column. A reader stays this far ahead of the step that it is in.
_STEP_BYTES = 32 << 20
_STEPS_AHEAD = 2
# Linux reads no more for one piece of advice than a device's own read-ahead, which is at least this.
_ADVICE_BYTES = 128 << 10


class _Step(NamedTuple):
    columns: Sequence[Extent]
    place: int
    steps: int

    def part_of(self, column: Extent) -> Extent:
        return Extent(column.start + column.size * self.place // self.steps, -(-column.size // self.steps))


def _steps(columns: Sequence[Extent]) -> list[_Step]:
    columns = sorted(column for column in columns if column.size > 0)
    count = max(-(-sum(column.size for column in columns) // _STEP_BYTES), 1)
    return [_Step(columns, place, count) for place in range(count)]


def _pieces(extents: Sequence[Extent]) -> Iterator[Extent]:
    """The extents, joined where they touch and then cut to the size of advice."""
    runs: list[Extent] = []
    for extent in extents:
        first = runs.pop() if runs and extent.start <= runs[-1].end else extent
        runs.append(Extent(first.start, extent.end - first.start))
    for run in runs:
        for start in range(run.start, run.end, _ADVICE_BYTES):
            yield Extent(start, min(_ADVICE_BYTES, run.end - start))


def _is_cached(descriptor: int, step: _Step) -> bool:
    """Judged by a few bytes, so that a warm file costs next to nothing."""
    probes = (step.part_of(step.columns[len(step.columns) * third // 3 - 1]) for third in (1, 2, 3))
    try:
        return all(os.preadv(descriptor, [bytearray(1)], each.start + each.size // 2, os.RWF_NOWAIT) for each in probes)
    except (OSError, AttributeError):
        return False


class ReadAhead:
    """Keeps ahead of one reader, through its `columns` and on into those that `follow` them."""

    def __init__(self, path: str, columns: Sequence[Extent], follow: Sequence[Extent]) -> None:
        self._path = path
        self._descriptor: int | None = None
        own = _steps(columns)
        self._own_steps = len(own)
        self._steps = own + _steps(follow)
        self._asked = 0
        # Advice waits while the disk's queue is full, so it has a thread, which starts only if there is any to give.
        self._pool = ThreadPool(1)

    def __enter__(self) -> Self:
        if hasattr(os, "posix_fadvise"):
            self._descriptor = os.open(self._path, os.O_RDONLY)
        self.reach(0)
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.close()
        if self._descriptor is not None:
            os.close(self._descriptor)

    def reach(self, share: float) -> None:
        """Note that this share of the columns has been read."""
        wanted = min(int(share * self._own_steps) + 1 + _STEPS_AHEAD, len(self._steps))
        while self._descriptor is not None and self._asked < wanted:
            step = self._steps[self._asked]
            if step.columns and not _is_cached(self._descriptor, step):
                self._pool.submit(partial(_advise, self._descriptor, list(map(step.part_of, step.columns))))
            self._asked += 1


def _advise(descriptor: int, extents: Sequence[Extent]) -> None:
    with suppress(OSError):  # It is only advice.
        for start, size in _pieces(extents):
            os.posix_fadvise(descriptor, start, size, os.POSIX_FADV_WILLNEED)
