"""Threads that include their caller, for a caller that has serial work of its own."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

Result = TypeVar("Result")
_Queue = deque[tuple[Callable[[], Any], Future[Any]]]


class Crew:
    """The caller does tasks whenever it would otherwise wait. One thread more would only slow its serial work."""

    def __init__(self, threads: int) -> None:
        self._helpers = ThreadPoolExecutor(threads - 1, "streamlin") if threads > 1 else None
        self._urgent, self._ready = _Queue(), _Queue()

    def submit(self, task: Callable[[], Result], after: Future[Any] | None = None) -> Future[Result]:
        future = Future[Result]()
        if after is None:
            self._offer(self._ready, task, future)
        else:
            after.add_done_callback(lambda _: self._offer(self._ready, task, future))
        return future

    def results(self, futures: Sequence[Future[Result]]) -> list[Result]:
        """Whoever does the tasks, the error is that of the first that failed. What they come after must be done."""
        found = []
        for future in futures:
            while not future.done() and _do_next(self._ready):
                pass
            found.append(future.result())
        return found

    def run(self, tasks: Sequence[Callable[[], None]]) -> None:
        """Do these ahead of all others."""
        futures = [Future[None]() for _ in tasks]
        for task, future in zip(tasks, futures, strict=True):
            self._offer(self._urgent, task, future)
        while _do_next(self._urgent):
            pass
        for future in futures:
            future.result()

    def close(self) -> None:
        if self._helpers:
            self._helpers.shutdown(cancel_futures=True)
        self._urgent.clear()
        self._ready.clear()

    def _offer(self, queue: _Queue, task: Callable[[], Any], future: Future[Any]) -> None:
        queue.append((task, future))
        if self._helpers:
            with suppress(RuntimeError):  # closed meanwhile
                self._helpers.submit(
                    lambda: _do_next(self._urgent, BaseException) or _do_next(self._ready, BaseException)
                )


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
