"""How much waiting work to show a scheduler, so that an adaptive cluster sees a reason to grow."""

import time
from collections.abc import Callable

import dask
from dask.utils import parse_timedelta

# Dask asks for as many workers as would finish the submitted tasks within its target duration. Work for twice that
# time therefore doubles the cluster, until the pass has no more to submit.
_TARGET_DURATIONS = 2
# The results of those tasks may all have to wait on the workers for one straggler.
_RESULT_BYTES_A_SLOT = 32 << 20


class Backlog:
    """Learns the duration of one pass's tasks, and the size of their results, from those that have finished."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._target_seconds = parse_timedelta(dask.config.get("distributed.adaptive.target-duration"))
        self._clock = clock
        self._began = self._latest = clock()
        self._slot_seconds = 0.0
        self._tasks = 0
        self._result_bytes = 1

    def note(self, tasks: int, slots: int, result_bytes: int) -> None:
        """So many more `tasks` have finished, while `slots` could run at once."""
        now = self._clock()
        self._slot_seconds += slots * (now - self._latest)
        self._latest = now
        self._tasks += tasks
        self._result_bytes = max(self._result_bytes, result_bytes)

    def tasks_a_slot(self) -> int:
        """None early in a pass, which may be over before a new worker could start."""
        if self._latest - self._began <= self._target_seconds / 2:
            return 0
        wanted = _TARGET_DURATIONS * self._target_seconds * self._tasks / self._slot_seconds
        return min(round(wanted), _RESULT_BYTES_A_SLOT // self._result_bytes)
