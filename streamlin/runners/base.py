"""What every runner offers."""

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TypeVar

import pyarrow as pa
from threadpoolctl import ThreadpoolController

from streamlin.encoding.encoder import Encoder
from streamlin.errors import DataError
from streamlin.listener import Listener
from streamlin.runners.budget import Budget
from streamlin.runners.checkpoint import Checkpoint
from streamlin.runners.scan import Progress, Scan, Scanned
from streamlin.runners.stream import pieces, total_rows
from streamlin.sources import Source, Split
from streamlin.sources.wrapper import WrappedSplit

TICK_SECONDS = 0.25

Result = TypeVar("Result")


class Runner(ABC):
    remote = False  # its tasks run in other processes

    def __init__(self, budget: Budget) -> None:
        self.budget = budget

    @abstractmethod
    def steps(self, source: Source, scan: Scan, progress: Progress) -> Generator[Progress, None, None]:
        """Go on from `progress`, and yield how far the scan is a few times a second. The last is whole."""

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

    def shed_blocks(self, room: int) -> None:  # noqa: B027
        """The last scan needs the memory, so the kept rows must go unless they fit into `room` bytes."""

    def scan(
        self, source: Source, scan: Scan, activity: str, listener: Listener, checkpoint: Checkpoint | None = None
    ) -> Scanned:
        """Make one pass. `activity` names it to the listener, and is its key in the checkpoint."""
        checkpoint = checkpoint or Checkpoint()
        progress = checkpoint.resume(activity, lambda saved: self._can_resume(source, scan, saved))
        listener.begin(activity, source.rows)
        if told := progress.rows:
            listener.advance(told)
        with unchanging(source), one_blas_thread(), closing(self.steps(source, scan, progress)) as steps:
            for progress in steps:
                checkpoint.note_progress(activity, progress)
                listener.advance(progress.rows - told)
                told = progress.rows
        return progress.result()

    def _can_resume(self, source: Source, scan: Scan, saved: Progress) -> bool:
        begun = [leaf.splits for leaf in scan.leaves(source.splits)[: saved.leaves + 1]]
        if source.parsed and not self.can_read_spool():
            # Another runner may have spooled this text, and so cut it into other leaves. Only a count can tell.
            sizes: list[int | None] = list(self.map(partial(_count_rows, scan.encoder, saved.rows), begun))
        else:
            sizes = [total_rows(splits) for splits in begun]
        return saved.continues(scan.start(), sizes)


def _count_rows(encoder: Encoder, limit: int, splits: Sequence[Split]) -> int:
    """The count stops once it is past `limit`."""
    rows = 0
    for piece in pieces(splits, encoder):
        rows += piece.batch.num_rows
        if rows > limit:
            break
    return rows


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


@contextmanager
def unchanging(source: Source) -> Iterator[None]:
    """Around a pass, which fails if the data changed meanwhile."""
    try:
        yield
    except DataError:
        source.check_unchanged()  # a file that is being rewritten looks damaged
        raise
    source.check_unchanged()


@lru_cache(maxsize=1)
def _libraries(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, so it is repeated only after an import: SciPy brings its own BLAS."""
    return ThreadpoolController()


class _OneBlasThread:
    """The limit holds for the whole process, so the first thread in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders, self._limit = threading.Lock(), 0, ExitStack()
        self._limited: ThreadpoolController | None = None

    def __enter__(self) -> None:
        with self._lock:
            libraries = _libraries(len(sys.modules))
            if not self._holders or libraries is not self._limited:
                self._limit.enter_context(libraries.limit(limits=1, user_api="blas"))
            self._limited = libraries
            self._holders += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limit.close()


_ONE_BLAS_THREAD = _OneBlasThread()


def one_blas_thread() -> _OneBlasThread:
    """Our own threads fill the cores, and a threaded BLAS would make the last bits depend on their number."""
    return _ONE_BLAS_THREAD
