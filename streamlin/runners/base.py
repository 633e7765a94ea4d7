"""What every runner offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from streamlin.listener import Listener
from streamlin.runners.budget import Budget
from streamlin.runners.checkpoint import Checkpoint
from streamlin.runners.scan import Progress, Scan, Scanned
from streamlin.sources import Source, Split

Result = TypeVar("Result")


class Runner(ABC):
    remote = False  # its tasks run in other processes

    def __init__(self, budget: Budget) -> None:
        self.budget = budget

    @abstractmethod
    def steps(self, source: Source, scan: Scan, progress: Progress) -> Generator[Progress, None, None]:
        """Go on from `progress`, and yield how far the scan has come a few times a second. The last is whole."""

    @abstractmethod
    def map(
        self, work: Callable[[Sequence[Split]], Result], groups: Sequence[Sequence[Split]]
    ) -> Generator[Result, None, None]:
        """`work` on each group of splits, in order, run where they can be read. `work` must pickle."""

    def can_read_spool(self) -> bool:
        """Whether its tasks see this process's temporary files."""
        return True

    def keep_blocks(self, allowance: int) -> None:  # noqa: B027
        """Scans will repeat, so up to `allowance` bytes of encoded rows are worth keeping."""

    def scan(
        self, source: Source, scan: Scan, activity: str, listener: Listener, checkpoint: Checkpoint | None = None
    ) -> Scanned:
        """`activity` names the scan to the listener, and is its key in the checkpoint."""
        checkpoint = checkpoint or Checkpoint()
        progress, told = checkpoint.progress_of(activity) or Progress(), 0
        listener.begin(activity, source.rows)
        with closing(self.steps(source, scan, progress)) as steps:
            for progress in steps:
                checkpoint.note_progress(activity, progress)
                listener.advance(progress.rows - told)
                told = progress.rows
        source.check_unchanged()
        return progress.result()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Our own threads fill the cores, and a threaded BLAS would make the last bits depend on their number."""
    with _libraries().limit(limits=1, user_api="blas"):
        yield
