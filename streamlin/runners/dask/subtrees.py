"""How a scan's leaves are dealt to a cluster.

Any aligned run of 2^k leaves is a subtree of the merge tree. So the sizes chosen here may follow the number
of workers, and still change no bit of the result.
"""

from collections.abc import Sequence
from itertools import accumulate

from streamlin.runners.scan import Leaf

# About half a second of a dense table, against the few milliseconds that Dask spends on a task.
TASK_BATCHES = 64


class SubtreePlanner:
    def __init__(self, leaves: Sequence[Leaf], batch_rows: int, singly: bool = False) -> None:
        """With `singly` each leaf is a task, as suits partitions, which are held in memory whole."""
        self._task_rows = TASK_BATCHES * batch_rows
        rows = [
            self._task_rows + 1 if singly or leaf.chunked else sum(split.rows or 0 for split in leaf.splits)
            for leaf in leaves
        ]
        self._rows_before = list(accumulate(rows, initial=0))

    def subtree(self, first: int, slots: int) -> list[range]:
        """The tasks of the largest subtree from leaf `first` that `slots` threads can run at once."""
        left = len(self._rows_before) - 1 - first
        # Tasks shrink towards the end, so that the workers finish together.
        most = max(left // (2 * slots), 1)
        tasks, size = [range(first, first + 1)], 2
        while size <= left and first % size == 0:
            if len(larger := self._tasks(range(first, first + size), most)) > slots:
                break
            tasks, size = larger, 2 * size
        return tasks

    def _tasks(self, leaves: range, most: int) -> list[range]:
        rows, half = self._rows_before[leaves.stop] - self._rows_before[leaves.start], len(leaves) // 2
        if not half or (len(leaves) <= most and rows <= self._task_rows):
            return [leaves]
        return self._tasks(leaves[:half], most) + self._tasks(leaves[half:], most)
