"""Threads that work ahead of their consumer, but only so far."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self, TypeVar

import pyarrow as pa

from streamlin.runners.heap import give_back
from streamlin.sources import Split
from streamlin.sources.wrapper import WrappedSplit

Item = TypeVar("Item")
Result = TypeVar("Result")

# After less work than this, giving memory back and taking it again would cost too large a share.
_BRIEF_SECONDS = 0.25


@dataclass(frozen=True, kw_only=True, eq=False)
class _StoppableSplit(WrappedSplit):
    stoppable: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        return self.stoppable(self.inner.read(columns, batch_rows))


def stoppable_splits(
    splits: Iterable[Split], stoppable: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]
) -> tuple[Split, ...]:
    """Splits whose batches pass through `stoppable`, so that any work on them can be ended early."""
    return tuple(
        _StoppableSplit(
            origin=each.origin,
            part=each.part,
            first_row=each.first_row,
            rows=each.rows,
            inner=each,
            stoppable=stoppable,
        )
        for each in splits
    )


class Pool:
    """Leaving its `with` block cancels what has not started, and stops what passes through `stoppable`."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._executor = ThreadPoolExecutor(threads, "streamlin")
        self._stopping = threading.Event()
        self._started = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        self._executor.shutdown(cancel_futures=True)
        if time.monotonic() - self._started > _BRIEF_SECONDS:
            give_back()

    def stoppable(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if self._stopping.is_set():
                raise CancelledError
            yield item

    def futures(
        self, function: Callable[[Item], Result], items: Iterable[Item], sharers: int = 1
    ) -> Iterator["Future[Result]"]:
        """In order. One more than the threads is in flight, so that none waits for the consumer.

        Each of `sharers` callers that use the pool at once counts only its share of the threads.
        """
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self._executor.submit(function, item))
            if len(pending) > -(-self.threads // sharers):
                yield pending.popleft()
        while pending:
            yield pending.popleft()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item], sharers: int = 1) -> Iterator[Result]:
        if self.threads == 1:
            return map(function, items)
        return (future.result() for future in self.futures(function, items, sharers))
