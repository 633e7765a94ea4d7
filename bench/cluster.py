"""A Dask cluster of two one-thread workers on loopback.

It gets a process of its own because starting one sets BLAS thread limits in the environment,
which every later job would inherit.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from bench.process import ROOT, JobFailed


@contextmanager
def two_workers(env: Mapping[str, str]) -> Iterator[str]:
    """Yields the scheduler's address. The cluster stops when its standard input closes."""
    with subprocess.Popen(
        [sys.executable, "-m", "bench.cluster"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        env={**os.environ, **env},
    ) as process:
        address = process.stdout.readline().strip()
        if not address:
            raise JobFailed("the Dask cluster did not start")
        yield address


if __name__ == "__main__":
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        print(cluster.scheduler_address, flush=True)
        sys.stdin.read()
