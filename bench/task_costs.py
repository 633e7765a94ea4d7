"""What a pass over 1 TB should take on 100 workers, from costs measured here: python -m bench.task_costs"""

import pickle
import tempfile
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench import generators
from bench.workloads import write_parquet
from streamlin.learners.logistic import learner as logistic
from streamlin.learners.moments import learner as one_pass
from streamlin.learners.training import train
from streamlin.listener import SILENT
from streamlin.options import FitOptions, RunOptions
from streamlin.runners.dask import tasks
from streamlin.runners.dask.subtrees import SubtreePlanner
from streamlin.runners.opening import open_runner
from streamlin.runners.scan import plan_leaves
from streamlin.runners.threads import ThreadRunner
from streamlin.sources import open_source

TOTAL_BYTES, WORKERS = 1e12, 100
# Assumed, for each worker: bytes a second from the others, and from object storage.
NETWORK, STORAGE = 1e9, 100e6
IDLE_TASKS = 500

LDA, NEWTON, LBFGS = FitOptions(model="lda"), FitOptions(passes=2), FitOptions(solver="lbfgs", passes=2)
CASES: list[tuple[str, Callable, int, dict[str, FitOptions]]] = [
    ("28 numbers, 2 classes", generators.tall, 1 << 22, {"LDA": LDA, "Newton": NEWTON}),
    ("256 numbers, 10 classes", generators.wide, 1 << 18, {"LDA": LDA, "L-BFGS": LBFGS}),
    ("click log, hashed", generators.clicks, 1 << 20, {"L-BFGS": LBFGS}),
]


@dataclass
class Costs:
    """Of one pass. Seconds are of the processor."""

    seconds: float
    state_bytes: int
    merge_seconds: float  # with unpacking both states and packing the result
    task_rows: int


class Measuring(ThreadRunner):
    """Keeps the costs of its last scan, and no blocks, since workers keep none."""

    def keep_blocks(self, allowance: int) -> None:
        pass

    def scan(self, source, scan, *reporting):
        started = time.process_time()
        scanned = super().scan(source, scan, *reporting)
        seconds, state = time.process_time() - started, tasks.packed(scanned)
        merges = timeit.repeat(lambda: tasks.merge(state, state), timer=time.process_time, number=1)
        leaves = plan_leaves(list(source.splits) * 1000, scan.encoder.batch_rows)
        (task,) = SubtreePlanner(leaves, scan.encoder.batch_rows).subtree(0, 1)
        rows = sum(split.rows for index in task for split in leaves[index].splits)
        self.costs = Costs(seconds, len(state), min(merges), rows)
        return pickle.loads(state)


def pass_costs(path: Path, options: FitOptions) -> Costs:
    found = []

    def learner(job):
        job.runner = Measuring(job.runner.budget)
        model = (one_pass if options.model == "lda" else logistic).fit(job)
        found.append(job.runner.costs)
        return [model]

    for _ in range(2):  # the first loads the kernels
        with open_source(path) as source:
            train(source, options, RunOptions(threads=1), SILENT, learner)
    return found[-1]


def scheduling_seconds(path: Path) -> float:
    """What the client and the scheduler spend on a task that does nothing."""
    with open_source(path) as source, open_runner(RunOptions(workers=2), source) as runner:
        for count in (10, IDLE_TASKS):
            started = time.process_time()
            list(runner.map(len, [source.splits[:1]] * count))
        return (time.process_time() - started) / IDLE_TASKS


def estimate(costs: Costs, rows: int, size: int, scheduling: float) -> list[str]:
    scale = TOTAL_BYTES / size
    count = scale * rows / costs.task_rows
    working = scale * costs.seconds / WORKERS
    # Each task's state is merged once, and crosses the network at most once.
    merging = count * (costs.merge_seconds + costs.state_bytes / NETWORK + 2 * scheduling) / WORKERS
    central = 2 * count * scheduling
    # At the end, all wait for one task and for the last subtree's merges.
    last = costs.seconds * costs.task_rows / rows + WORKERS.bit_length() * costs.merge_seconds
    totals = [max(working + merging + fetching, central) + last for fetching in (0, TOTAL_BYTES / WORKERS / STORAGE)]
    return [
        f"{costs.state_bytes / 1e3:,.0f} kB",
        f"{size / costs.seconds / 1e6:,.0f} MB/s",
        f"{costs.merge_seconds * 1e3:,.1f} ms",
        f"{count:,.0f}",
        *(f"{seconds:,.0f} s" for seconds in (working, merging, central, *totals)),
    ]


def main() -> None:
    heading = ["Data", "Method", "State", "One thread", "One merge", "Tasks", "Scanning", "Merging", "Scheduling"]
    heading += ["Pass, fast disks", "Pass, object storage"]
    table, scheduling = [heading, ["---"] * 2 + ["---:"] * (len(heading) - 2)], 0.0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.parquet")
        for data, generator, rows, methods in CASES:
            write_parquet(generator(rows), path)
            scheduling = scheduling or scheduling_seconds(path)
            for method, options in methods.items():
                figures = estimate(pass_costs(path, options), rows, path.stat().st_size, scheduling)
                table.append([data, method, *figures])
    print(f"Scheduling costs {scheduling * 1e3:.1f} ms a task.\n")
    print("\n".join(f"| {' | '.join(row)} |" for row in table))


if __name__ == "__main__":
    main()
