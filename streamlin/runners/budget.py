"""The memory that a job may use, and how many threads fit into it."""

import os
from dataclasses import dataclass
from pathlib import Path

from streamlin.errors import LimitError
from streamlin.features.encoder import Encoder
from streamlin.options import RunOptions
from streamlin.sources import Source
from streamlin.wording import in_bytes

# Python with NumPy, PyArrow and Numba loaded, before any data.
_BASE = 250_000_000
SMALL_DATA = 128 << 20
# An open Parquet column holds a page, compressed and not, and maybe a dictionary.
_OPEN_COLUMN = 600_000
_TEXT_READER = 40_000_000
# Arrow's copy of a batch, its encoding and the scores, for each value.
_CELL = 16
# A task's own state, a finished one that waits its turn, and a copy while they merge.
_STATES_A_TASK = 3
_CGROUP = Path("/sys/fs/cgroup")


def _cgroup_limit(*names: str) -> list[int]:
    """The numbers in the first of these control files that sets a limit."""
    for name in names:
        try:
            return [int(word) for word in (_CGROUP / name).read_text().split()]
        except (OSError, ValueError):  # no such controller, or "max"
            continue
    return []


def usable_memory() -> int:
    import psutil

    return min([psutil.virtual_memory().total, *_cgroup_limit("memory.max", "memory/memory.limit_in_bytes")])


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup_limit("cpu.max") or _cgroup_limit("cpu/cpu.cfs_quota_us") + _cgroup_limit("cpu/cpu.cfs_period_us")
    return min(cores, -(-quota[0] // quota[1])) if len(quota) == 2 and quota[0] > 0 else cores


@dataclass(frozen=True)
class Needs:
    """Bytes that a job holds at its peak, beyond the program itself."""

    reading: int  # for each task
    state: int = 0  # one copy
    solver: int = 0
    splits: int = 1

    @classmethod
    def of(cls, source: Source, encoder: Encoder, state: int = 0, solver: int = 0) -> "Needs":
        rows = encoder.batch_rows if source.rows is None else min(encoder.batch_rows, source.rows)
        columns = len(encoder.inputs)
        batch = _CELL * rows * max(columns, encoder.layout.dense)
        files = 0 if source.local else min(_OPEN_COLUMN * columns, 4 * (source.size_bytes or 1 << 60))
        return cls(batch + (_TEXT_READER if source.parsed else files), state, solver, len(source.splits))

    def copies(self, threads: int) -> int:
        """States alive at once: those of the tasks, and one for each level of the merge tree."""
        return _STATES_A_TASK * threads + self.splits.bit_length()

    def total(self, threads: int) -> int:
        return _BASE + self.solver + threads * self.reading + self.copies(threads) * self.state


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
            raise LimitError(
                f"This job needs about {in_bytes(needs.total(1))} of memory, and the budget is "
                f"{in_bytes(self.memory)}. Raise --memory. {way_out}".strip()
            )
        while needs.total(self.threads) > self.memory:
            self.threads -= 1
        return self.memory - needs.total(self.threads)

    def cache_allowance(self, spare: int) -> int:
        """Half of what is spare, since Arrow's buffers outweigh the values in them."""
        return spare // 2 if self.explicit else min(spare // 2, SMALL_DATA)
