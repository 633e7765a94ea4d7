"""Threads that include their caller, for a caller that has serial work of its own."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")


class Crew:
    """A thread for every core besides the caller's would take turns with the serial work, and slow it."""

    def __init__(self, threads: int) -> None:
        self.helpers = ThreadPoolExecutor(threads - 1, "streamlin") if threads > 1 else None

    def start(self, tasks: Iterable[Callable[[], Result]]) -> Callable[[], list[Result]]:
        """Returns a function that does what no helper has begun, and gives the results in order.

        Whoever does them, the error that it raises is that of the first task that failed.
        """
        started = [(task, self.helpers.submit(task) if self.helpers else Future[Result]()) for task in tasks]

        def finish() -> list[Result]:
            futures = [_done(task) if future.cancel() else future for task, future in started]
            return [future.result() for future in futures]

        return finish

    def close(self) -> None:
        if self.helpers:
            self.helpers.shutdown(cancel_futures=True)


def _done(task: Callable[[], Result]) -> Future[Result]:
    future = Future[Result]()
    try:
        future.set_result(task())
    except Exception as error:
        future.set_exception(error)
    return future
