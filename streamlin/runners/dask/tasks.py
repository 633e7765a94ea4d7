"""What runs on a Dask worker.

Arguments and results travel as pickles of our own. Dask then knows their size, does not search them for keys,
and cannot hand a kernel an array that lies unaligned in a network buffer.
"""

import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import cloudpickle
from distributed import Reschedule, get_worker

import streamlin
from streamlin.runners.base import one_blas_thread, stoppable_splits
from streamlin.runners.heap import shape_heap
from streamlin.runners.scan import Leaf, Progress, Scanned
from streamlin.sources import Split

Item = TypeVar("Item")

_DEFAULT_MMAP_BYTES = 128 << 10  # glibc's

# By the key of a running task: the state of its first leaf so far.
_under_way: dict[Any, Scanned] = {}


def packed(value: Any) -> bytes:
    return cloudpickle.dumps(value)


def version() -> str:
    return streamlin.__version__


def can_read(path: str) -> bool:
    return os.access(path, os.R_OK)


def _worker_state(name: str, default: Any) -> Any:
    """Dask does not promise these attributes. Without them a task only wastes some time, and its result is the same."""
    return getattr(getattr(get_worker(), "state", None), name, default)


@contextmanager
def _heap_kept() -> Iterator[None]:
    """Dask's nanny has glibc give freed memory back at once, so each batch would fault its arrays in again."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdecimal() or "MALLOC_MMAP_THRESHOLD_" in os.environ:
        yield
        return
    shape_heap()
    try:
        yield
    finally:
        if _worker_state("executing_count", 1) <= 1:
            shape_heap(int(trim), _DEFAULT_MMAP_BYTES)


def _ready(splits: Sequence[Split | None], partitions: Iterator[Split]) -> tuple[Split, ...]:
    """The splits, with a computed partition in each gap. Reading them ends once the task is cancelled."""
    task = _worker_state("tasks", {}).get(get_worker().get_current_task())

    def while_wanted(items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            # Dask cannot stop a thread. It ignores this, unless the task is wanted again by then.
            if getattr(task, "state", None) == "cancelled":
                raise Reschedule
            yield item

    return stoppable_splits([split or next(partitions) for split in splits], while_wanted)


def work_on_group(work: bytes, group: bytes, *partitions: Split) -> bytes:
    function, splits = pickle.loads(work), _ready(pickle.loads(group), iter(partitions))
    with one_blas_thread(), _heap_kept():
        return packed(function(splits))


def scan_subtree(shared: bytes, own: bytes, *partitions: Split) -> bytes:
    """Return the state of 2^k leaves. The first rows of the first leaf may come with a state already."""
    scan = pickle.loads(shared)
    leaves, total = pickle.loads(own)
    key = get_worker().get_current_task()
    computed = iter(partitions)
    progress = Progress()
    try:
        with one_blas_thread(), _heap_kept():
            for splits, chunked in leaves:
                chunks = Leaf(_ready(splits, computed), chunked).chunks(scan.encoder, total.tally.read if total else 0)
                for scanned in map(scan.absorb, chunks):
                    total = scanned if total is None else total.merge(scanned)
                    if chunked and not progress.leaves:
                        _under_way[key] = total
                progress = progress.with_tree(total)
                total = None
        return packed(progress.result())
    finally:
        _under_way.pop(key, None)


def merge(earlier: bytes, later: bytes) -> bytes:
    with one_blas_thread():
        return packed(pickle.loads(earlier).merge(pickle.loads(later)))


def peek(key: Any, beyond: int) -> bytes | None:
    """How far the task has come, if it runs here and has done more than `beyond` rows."""
    found = _under_way.get(key)
    return packed(found) if found and found.tally.read > beyond else None
