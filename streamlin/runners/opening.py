"""Which runner the options ask for."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from streamlin.options import RunOptions
from streamlin.runners.base import Runner, one_blas_thread
from streamlin.runners.budget import Budget
from streamlin.runners.threads import ThreadRunner
from streamlin.sources import Source


@contextmanager
def open_runner(run: RunOptions, source: Source) -> Iterator[Runner]:
    run = _with_default_client(run, source)
    with one_blas_thread():
        if _names_cluster(run):
            from streamlin.runners.dask.connecting import open_cluster

            with open_cluster(run, source) as runner:
                yield runner
        else:
            with closing(ThreadRunner(Budget.of(run))) as threads:
                yield threads


def _names_cluster(run: RunOptions) -> bool:
    return any(choice is not None for choice in (run.scheduler, run.workers, run.client))


def _with_default_client(run: RunOptions, source: Source) -> RunOptions:
    """A Dask collection goes where its `compute` would, unless the options say where."""
    if _names_cluster(run) or run.threads is not None or source.local or "distributed" not in sys.modules:
        return run
    from distributed import Client

    from streamlin.sources.dask_collections import is_partition

    if any(map(is_partition, source.splits)):
        with suppress(ValueError):  # there is none
            return replace(run, client=Client.current())
    return run
