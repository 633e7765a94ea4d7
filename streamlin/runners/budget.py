"""The memory that a job may use, and how many threads fit into it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from streamlin.encoding.encoder import Encoder, batch_rows_for
from streamlin.errors import LimitError
from streamlin.options import RunOptions
from streamlin.runners.heap import BASE_BYTES
from streamlin.sources import Source
from streamlin.sources.footprint import bulk_bytes, footer_bytes
from streamlin.wording import counted, in_bytes

SMALL_DATA = 128 << 20
# An open Parquet column holds a page, compressed and not. Its dictionary is counted apart.
_OPEN_COLUMN = 600_000
_TEXT_READER = 40_000_000
# Arrow's copy of a batch, its encoding and the scores, for each value.
_CELL = 16
# For each category in a batch, on every thread after the first: the heaps that its strings and codes leave holes in.
_CATEGORY_A_THREAD = 256
# A task's own state, a finished one that waits its turn, and a copy while they merge.
_STATES_A_TASK = 3
# What Dask adds to a process.
_DASK = 60_000_000
_SMALLER_FOOTERS = "Or write the Parquet files with fewer, longer row groups: their footers alone pass the budget."
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _cgroup_limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these control files, for this process's group and each above it that sets a limit.

    `controller` is the folder of cgroups version 1, and empty for version 2. A container sees its own group
    as the root; under systemd or Slurm the limit lies further down.
    """
    entries = [line.split(":", 2) for line in _words(_OWN_CGROUPS) if line.count(":") > 1]
    own = Path(next((path for _, listed, path in entries if controller in listed.split(",")), "").lstrip("/"))
    for group in (own, *own.parents):
        words = [word for name in names for word in _words(_CGROUPS / controller / group / name)]
        if words and all(map(str.isdecimal, words)):  # no limit is "max" or -1
            yield list(map(int, words))


def usable_memory() -> int:
    import psutil

    # Past memory.high a process is not killed, but it is throttled almost to a halt.
    limits = [*_cgroup_limits("", "memory.max"), *_cgroup_limits("", "memory.high")]
    limits += _cgroup_limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(limit[0] for limit in limits)])


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_cgroup_limits("", "cpu.max"), *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(-(-quota[0] // quota[1]) for quota in quotas if len(quota) == 2)])


def _unpacked_bytes(source: Source, encoder: Encoder) -> int:
    """What a reader of the longest split holds: dictionaries, as stored and as decoded, and any bulky values."""
    longest = max(source.splits, key=lambda each: each.rows or 0, default=None)
    if longest is None:
        return 0
    bulk = bulk_bytes(longest.coding(encoder.categories), encoder.inputs, batch_rows_for(encoder.layout))
    return 2 * longest.dictionary_bytes(encoder.inputs) + bulk


def _at_least(size: int) -> str:
    """A size that is rounded up, so that it is enough when it is given as --memory."""
    step = 10**8 if size > 999 * 10**6 else 10**6
    return in_bytes(-(-size // step) * step)


@dataclass(frozen=True)
class Needs:
    """Bytes that a job holds at its peak, beyond the program itself."""

    reading: int  # for each task
    state: int = 0  # one copy
    solver: int = 0
    splits: int = 1
    categories: int = 0  # how many a batch holds
    footers: int = 0  # that all tasks share
    way_out: str | None = None  # the options that would need less, where a plan has checked them

    @classmethod
    def of(cls, source: Source, encoder: Encoder, state: int = 0) -> "Needs":
        rows = encoder.batch_rows if source.rows is None else min(encoder.batch_rows, source.rows)
        columns = len(encoder.inputs)
        batch = _CELL * rows * max(columns, encoder.layout.cost.kept)
        pages = 0 if source.local else min(_OPEN_COLUMN * columns, 4 * (source.size_bytes or 1 << 60))
        shared_footers, own_footer = footer_bytes(source)
        reader = _TEXT_READER if source.parsed else pages + own_footer + _unpacked_bytes(source, encoder)
        categories = rows * len(encoder.categories)
        return cls(batch + reader, state, splits=len(source.splits), categories=categories, footers=shared_footers)

    def copies(self, threads: int) -> int:
        """States alive at once: those of the tasks, and one for each level of the merge tree."""
        return _STATES_A_TASK * threads + self.splits.bit_length()

    def total(self, threads: int) -> int:
        reading = threads * self.reading + max(threads - 1, 0) * _CATEGORY_A_THREAD * self.categories
        return BASE_BYTES + self.footers + self.solver + reading + self.copies(threads) * self.state


@dataclass
class Budget:
    memory: int
    explicit: bool
    threads: int

    @classmethod
    def of(cls, run: RunOptions) -> "Budget":
        return cls(run.memory or usable_memory() // 2, run.memory is not None, run.threads or usable_cores())

    def fits(self, needs: Needs) -> bool:
        """On one thread, so that no choice made on this depends on the thread count."""
        return needs.total(1) <= self.memory

    def reserve(self, needs: Needs, way_out: str = "") -> int:
        """Cut the threads to what fits, or refuse. Returns the bytes left over."""
        if not self.fits(needs):
            if self.memory <= BASE_BYTES + needs.footers:
                way_out = _SMALLER_FOOTERS if self.memory > BASE_BYTES else ""
            elif needs.way_out is not None:
                way_out = needs.way_out
            raise LimitError(
                f"This job needs about {_at_least(needs.total(1))} of memory, and the budget is "
                f"{in_bytes(self.memory)}. Raise --memory. {way_out}".strip()
            )
        while needs.total(self.threads) > self.memory:
            self.threads -= 1
        return self.memory - needs.total(self.threads)

    def cache_allowance(self, spare: int) -> int:
        """Half of what is spare, since Arrow's buffers outweigh the values in them."""
        return spare // 2 if self.explicit else min(spare // 2, SMALL_DATA)


@dataclass
class ClusterBudget(Budget):
    """`threads` are those of one worker. Choices rest on `fits`, as without a cluster, so results agree."""

    local_workers: int = 0  # they share `memory` with this process
    worker_memory: int | None = None  # the least that a worker of another cluster may use

    def reserve(self, needs: Needs, way_out: str = "") -> int:
        alone = Budget(self.memory, self.explicit, 1)
        spare = alone.reserve(needs, way_out)
        while self.threads > 1 and self._shortfall(needs):
            self.threads -= 1
        if shortfall := self._shortfall(needs):
            raise LimitError(shortfall)
        return spare

    def _shortfall(self, needs: Needs) -> str | None:
        each = needs.total(self.threads) - needs.solver + _DASK
        together = self.local_workers * each + needs.total(0) + _DASK
        if self.local_workers and together > self.memory:
            fewer = "lower" if self.local_workers > 1 and each + needs.total(0) + _DASK <= self.memory else "leave out"
            return (
                f"With {counted(self.local_workers, 'worker')} this job needs about {_at_least(together)} of "
                f"memory, and the budget is {in_bytes(self.memory)}. Raise --memory, or {fewer} --workers."
            )
        if self.worker_memory and each > self.worker_memory:
            return (
                f"This job needs about {_at_least(each)} of memory on each worker, and one may use only "
                f"{in_bytes(self.worker_memory)}. Raise the workers' --memory-limit, and any --memory."
            )
        return None
