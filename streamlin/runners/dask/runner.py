"""Scans on a Dask cluster. Workers read their own splits and merge their states in subtrees."""

import logging
import os
import pickle
import tempfile
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

from streamlin.errors import StreamlinError
from streamlin.runners.base import TICK_SECONDS, Result, Runner
from streamlin.runners.budget import ClusterBudget
from streamlin.runners.dask import tasks
from streamlin.runners.dask.backlog import Backlog
from streamlin.runners.dask.subtrees import SubtreePlanner
from streamlin.runners.scan import Leaf, Progress, Scan
from streamlin.sources import Source, Split
from streamlin.sources.dask_collections import deferred, is_partition

# Tasks in flight for each of the workers' threads: enough that none waits for a merge or a straggler.
_TASKS_A_SLOT = 3
# A larger argument goes to each worker once, instead of with each task.
_SMALL_BYTES = 64 << 10
# A request to all workers would wait half a minute for one that has just died.
_ASKING_SECONDS = 3
# Of the time, the share that may go to fetching the state of an unfinished task.
_PEEKING_SHARE = 0.1
_PATIENCE_SECONDS = 5


class _Subtree(NamedTuple):
    tasks: list[range]
    first_key: Any  # of its first task
    root: Future


class DaskRunner(Runner):
    remote = True

    def __init__(self, client: Client, budget: ClusterBudget, tend: Callable[[], None] = lambda: None) -> None:
        """`tend` is called while waiting. It looks after workers that this process started."""
        super().__init__(budget)
        self.client, self._tend, self._all_threads = client, tend, budget.threads
        self._token, self._numbers = uuid.uuid4().hex, count()

    def can_read_spool(self) -> bool:
        return self._shares_temporary_files

    @cached_property
    def _shares_temporary_files(self) -> bool:
        with self._failures_explained(), tempfile.TemporaryDirectory(prefix="streamlin-") as folder:
            answers = self.client.run(tasks.can_read, os.path.abspath(folder), on_error="ignore")
        return bool(answers) and all(answers.values())

    def map(
        self, work: Callable[[Sequence[Split]], Result], groups: Sequence[Sequence[Split]]
    ) -> Generator[Result, None, None]:
        pending: deque[Future] = deque()
        try:
            with self._failures_explained(), self._shared(work) as shared:
                coming, backlog = deque(groups), Backlog()
                slots = window = 0
                while coming or pending:
                    if coming:
                        slots, window = self._capacity(backlog)
                    while coming and len(pending) < window:
                        group = coming.popleft()
                        pending.append(self._read(tasks.work_on_group, shared, _portable(group), group))
                    result = self._fetch(pending[0])
                    backlog.note(1, slots, len(result))
                    _release(pending.popleft())
                    yield pickle.loads(result)
        finally:
            _release(*pending)

    def steps(self, source: Source, scan: Scan, progress: Progress) -> Generator[Progress, None, None]:
        leaves = scan.leaves(source.splits)
        planner = SubtreePlanner(leaves, scan.encoder.batch_rows, singly=any(map(is_partition, source.splits)))
        pending: deque[_Subtree] = deque()
        try:
            with self._failures_explained(), self._shared(scan) as shared:
                dealt, backlog = progress.leaves, Backlog()
                while progress.leaves < len(leaves):
                    slots, window = self._capacity(backlog)
                    while dealt < len(leaves):
                        spans = planner.subtree(dealt, slots)
                        if len(spans) + sum(len(each.tasks) for each in pending) > window:
                            break
                        pending.append(self._submit_subtree(spans, shared, leaves, progress))
                        dealt = spans[-1].stop
                    yield from self._watch(pending[0], progress, leaves[progress.leaves].chunked)
                    state = self._fetch(pending[0].root)
                    backlog.note(len(pending[0].tasks), slots, len(state))
                    progress = progress.with_tree(pickle.loads(state), sum(map(len, pending[0].tasks)))
                    _release(pending.popleft().root)
                    yield progress
        finally:
            _release(*(each.root for each in pending))

    def _submit_subtree(
        self, spans: list[range], shared: bytes | Future, leaves: Sequence[Leaf], progress: Progress
    ) -> _Subtree:
        keys: list[Any] = []
        unmerged: list[tuple[int, Future]] = []
        for span in spans:
            own = leaves[span.start : span.stop]
            begun = progress.partial if span.start == progress.leaves else None
            described = ([(_portable(leaf.splits), leaf.chunked) for leaf in own], begun)
            splits = [split for leaf in own for split in leaf.splits]
            size, future = len(span), self._read(tasks.scan_subtree, shared, described, splits)
            keys.append(future.key)
            while unmerged and unmerged[-1][0] == size:
                # Ahead of further reading, since a merge frees memory and the next tasks wait for it.
                size, future = 2 * size, self._submit(tasks.merge, unmerged.pop()[1], future, priority=2)
            unmerged.append((size, future))
        return _Subtree(spans, keys[0], future)

    def _watch(self, subtree: _Subtree, progress: Progress, chunked: bool) -> Iterator[Progress]:
        """Until the subtree is done. A chunked leaf may take hours, so its worker is asked how far it is."""
        due = 0.0
        for _ in self._ticks(subtree.root):
            if chunked and (asked := time.monotonic()) >= due:
                known = progress.partial.tally.read if progress.partial else 0
                answers = self._ask(self.client.run, tasks.peek, subtree.first_key, known, on_error="ignore")
                for answer in filter(None, (answers or {}).values()):
                    progress = replace(progress, partial=pickle.loads(answer))
                due = asked + (time.monotonic() - asked) / _PEEKING_SHARE
            yield progress

    def _ticks(self, future: Future) -> Iterator[None]:
        for tick in count(1):
            with suppress(TimeoutError):
                future.exception(TICK_SECONDS)
                return
            self._tend()
            if tick == _PATIENCE_SECONDS / TICK_SECONDS and not self.client.nthreads():
                logging.getLogger("streamlin").warning("The Dask cluster has no workers. Waiting for one.")
            yield

    def _fetch(self, future: Future) -> bytes:
        """The pickled result. Its worker may die with it, and must then be replaced while we wait."""
        seconds = _PATIENCE_SECONDS
        while True:
            deque(self._ticks(future), 0)
            try:
                return bytes(future.result(seconds))
            except TimeoutError:
                if future.status == "error":
                    raise
            seconds *= 2

    def _capacity(self, backlog: Backlog) -> tuple[int, int]:
        """How many tasks can run at once, and how many may be in flight. Workers come and go."""
        self._tend()
        threads = self.client.nthreads().values() or [1]
        if self.budget.threads < self._all_threads:
            # Memory is short, and a worker would start whatever it is given.
            slots = sum(min(each, self.budget.threads) for each in threads)
            return slots, slots
        return sum(threads), max(_TASKS_A_SLOT, backlog.tasks_a_slot()) * sum(threads)

    @contextmanager
    def _shared(self, value: Any) -> Iterator[bytes | Future]:
        """An argument of many tasks. Unlike scattered data, the result of a task outlives its worker."""
        payload = tasks.packed(value)
        if len(payload) <= _SMALL_BYTES:
            yield payload
            return
        future = self._submit(bytes, payload)
        try:
            deque(self._ticks(future), 0)
            # Dask prefers the workers that hold a task's arguments, and would leave the others idle.
            self._ask(self.client.replicate, [future])
            yield future
        finally:
            _release(future)

    def _read(self, task: Callable[..., bytes], shared: bytes | Future, own: Any, splits: Sequence[Split]) -> Future:
        lazy = [deferred(split) for split in splits if is_partition(split)]
        partitions = self.client.compute(lazy) if lazy else []
        # Ahead of computing further partitions, which would pile up.
        return self._submit(task, shared, tasks.packed(own), *partitions, priority=1)

    def _submit(self, function: Callable[..., bytes], *arguments: Any, priority: int = 0) -> Future:
        # A key of its own, or Dask would answer from an earlier run on a file that has changed since.
        key = (f"streamlin_{function.__name__}-{self._token}", next(self._numbers))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *arguments, key=key, priority=priority)

    def _ask(self, request: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """A request that the scan can do without: None if a lost worker or a slow network holds it up."""
        try:
            return self.client.sync(request, *arguments, **keywords, callback_timeout=_ASKING_SECONDS)
        except (OSError, ValueError, KeyError, AssertionError):  # `replicate` asserts that a holder is left
            return None

    @contextmanager
    def _failures_explained(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise StreamlinError(
                "One task has ended every Dask worker that tried it, most likely for lack of memory. "
                "Give the workers more memory, or fewer threads."
            ) from error
        except Exception as error:
            if self.client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
                raise
            raise StreamlinError(
                "The Dask cluster was lost or restarted. Run again; with --checkpoint, a fit resumes."
            ) from error


def _portable(splits: Sequence[Split]) -> list[Split | None]:
    """A partition leaves a gap, which the worker fills with what Dask has computed."""
    return [None if is_partition(split) else split for split in splits]


def _release(*futures: Future) -> None:
    """Dask cancels whatever nobody wants. A traceback could keep these alive long after the run."""
    for future in futures:
        future.release()
