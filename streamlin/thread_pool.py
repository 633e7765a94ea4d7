"""The one pool of threads. Its results, and its errors, come in the order of the tasks."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_Queue = deque[tuple[Callable[[], Any], Future[Any]]]


class ThreadPool:
    """Closing it drops the tasks that have not started, and stops those that iterate through `stoppable`.

    With `includes_caller`, the caller counts as one of the threads, and does its share in `results` and `run`.
    That suits a caller with serial work of its own, which one more thread would only slow.
    """

    def __init__(self, threads: int, includes_caller: bool = False) -> None:
        self._threads = threads
        others = threads - 1 if includes_caller else threads
        self._executor = ThreadPoolExecutor(others, "streamlin") if others else None
        self._urgent = _Queue()
        self._ready = _Queue()
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed.set()
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
        for queue in (self._urgent, self._ready):
            while queue:
                queue.popleft()[1].cancel()

    def stoppable(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if self._closed.is_set():
                raise CancelledError
            yield item

    def submit(self, task: Callable[[], Result], after: Future[Any] | None = None) -> Future[Result]:
        future = Future[Result]()
        if after is None:
            self._offer(self._ready, task, future)
        else:
            after.add_done_callback(lambda _: self._offer(self._ready, task, future))
        return future

    def futures(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        ahead: int | None = None,
        ready: Callable[[], bool] | None = None,
    ) -> Iterator[Future[Result]]:
        """Yield a future for each item, while `ahead` later ones are under way: by default, one for each thread.

        `ready` tells whether the next item can be had without a wait. No future is held back during one.
        """
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(self.submit(partial(function, item)))
                if len(pending) > (ahead or self._threads):
                    yield pending.popleft()
                while pending and ready is not None and not ready():
                    yield pending.popleft()
        except Exception as error:  # an earlier item's own error must come first
            pending.append(Future())
            pending[-1].set_exception(error)
        while pending:
            yield pending.popleft()

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        ahead: int | None = None,
        ready: Callable[[], bool] | None = None,
    ) -> Iterator[Result]:
        """A pool of one thread leaves the work to the caller."""
        if self._threads == 1:
            return map(function, items)
        return (future.result() for future in self.futures(function, items, ahead, ready))

    def results(self, futures: Sequence[Future[Result]]) -> list[Result]:
        """Do tasks while waiting for these. The tasks that they come after must be done."""
        found = []
        for future in futures:
            while not future.done() and _do_next(self._ready):
                pass
            found.append(future.result())
        return found

    def run(self, tasks: Sequence[Callable[[], None]]) -> None:
        """Do these tasks ahead of all others, and wait for them."""
        futures = [Future[None]() for _ in tasks]
        for task, future in zip(tasks, futures, strict=True):
            self._offer(self._urgent, task, future)
        while _do_next(self._urgent):
            pass
        for future in futures:
            future.result()

    def _offer(self, queue: _Queue, task: Callable[[], Any], future: Future[Any]) -> None:
        queue.append((task, future))
        if self._executor:
            try:
                self._executor.submit(
                    lambda: _do_next(self._urgent, BaseException) or _do_next(self._ready, BaseException)
                )
            except RuntimeError:
                if not self._closed.is_set():
                    raise


def _do_next(queue: _Queue, kept: type[BaseException] = Exception) -> bool:
    """Errors of the kind `kept` go to the future. On the caller's thread, Ctrl-C passes straight up."""
    try:
        task, future = queue.popleft()
    except IndexError:
        return False
    try:
        result = task()
    except kept as error:
        future.set_exception(error)
    else:
        future.set_result(result)
    return True
