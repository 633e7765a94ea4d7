"""Threads that work ahead of their consumer, but only so far."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Pool:
    """Leaving its `with` block cancels what has not started, and stops what passes through `stoppable`."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._executor = ThreadPoolExecutor(threads, "streamlin")
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        self._executor.shutdown(cancel_futures=True)

    def stoppable(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if self._stopping.is_set():
                raise CancelledError
            yield item

    def futures(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator["Future[Result]"]:
        """In order. One more than the threads is in flight, so that none waits for the consumer."""
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self._executor.submit(function, item))
            if len(pending) > self.threads:
                yield pending.popleft()
        while pending:
            yield pending.popleft()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        if self.threads == 1:
            return map(function, items)
        return (future.result() for future in self.futures(function, items))
