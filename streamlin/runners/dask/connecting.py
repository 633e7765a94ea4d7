"""From the options to a Dask runner whose cluster is known to be fit for the job."""

import logging
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from distributed import Client
from distributed.comm.addressing import parse_address, parse_host_port

from streamlin.errors import StreamlinError, UsageError
from streamlin.options import RunOptions
from streamlin.runners.budget import Budget, ClusterBudget, Needs
from streamlin.runners.dask import tasks
from streamlin.runners.dask.local_cluster import local_cluster
from streamlin.runners.dask.runner import DaskRunner
from streamlin.sources import Source
from streamlin.sources.dask_collections import is_partition

_CONNECT_SECONDS = 10


@contextmanager
def open_cluster(run: RunOptions, source: Source) -> Iterator[DaskRunner]:
    if source.local:
        raise UsageError(
            f"A cluster's workers read their own data, and {source.name} can be read only in this "
            "process. Write it to Parquet files that they can see, pass a Dask DataFrame or Array, or run "
            "without a cluster."
        )
    with ExitStack() as cleanup:
        runner = _start(run, run.workers, cleanup) if run.workers else _join(run, cleanup)
        if any(map(is_partition, source.splits)):
            # A collection's first rows and its fingerprint are computed outside any scan.
            cleanup.enter_context(runner.client.as_current())
        yield runner


def _start(run: RunOptions, workers: int, cleanup: ExitStack) -> DaskRunner:
    if run.threads is not None and run.threads < workers:
        raise UsageError(f"--threads is shared among the workers, so --workers {workers} needs at least {workers}.")
    whole = Budget.of(run)
    budget = ClusterBudget(whole.memory, whole.explicit, max(whole.threads // workers, 1), local_workers=workers)
    budget.reserve(Needs(0))
    client, tend = cleanup.enter_context(local_cluster(workers, budget.threads))
    return DaskRunner(client, budget, tend)


def _join(run: RunOptions, cleanup: ExitStack) -> DaskRunner:
    if run.threads is not None:
        raise UsageError("--threads does not apply to a running cluster, whose workers have their own; leave it out.")
    client = run.client if run.scheduler is None else cleanup.enter_context(_connection(run.scheduler))
    if not isinstance(client, Client) or client.asynchronous or client.status != "running":
        raise UsageError(f"client= must be an open, synchronous distributed.Client, not {client!r}.")
    _check_versions(client)
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    limits = filter(None, [run.memory, *(worker["memory_limit"] for worker in workers)])
    threads = max((worker["nthreads"] for worker in workers), default=1)
    whole = Budget.of(run)
    return DaskRunner(client, ClusterBudget(whole.memory, whole.explicit, threads, 0, min(limits, default=None)))


@contextmanager
def _connection(address: str) -> Iterator[Client]:
    # A lost scheduler gets one message of ours, without the tracebacks of Dask's attempts to reconnect.
    logger = logging.getLogger("distributed.client")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with closing(_connect(address)) as client:
            yield client
    finally:
        logger.disabled = was_disabled


def _connect(address: str) -> Client:
    try:
        scheme, place = parse_address(address)
        if scheme in ("tcp", "tls"):
            # Dask would knock at a closed port until its timeout.
            socket.create_connection(parse_host_port(place), _CONNECT_SECONDS).close()
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (ValueError, OverflowError) as error:
        raise UsageError(f"--scheduler must be an address such as tcp://host:8786, not {address!r}.") from error
    except (OSError, TypeError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0] or "it did not answer"
        raise StreamlinError(
            f"No Dask scheduler can be reached at {address}: {reason}. Check the address, or start a "
            "local cluster with --workers N."
        ) from error


def _check_versions(client: Client) -> None:
    """States travel as pickles, which only the same code can be trusted to read."""
    found: dict[str, Any] = client.run(tasks.version, on_error="return")
    try:
        found["its scheduler"] = client.run_on_scheduler(tasks.version)
    except ImportError as error:
        found["its scheduler"] = error
    for where, version in found.items():
        if version != tasks.version() and not isinstance(version, OSError):  # that worker has just gone
            has = f"has {version}" if isinstance(version, str) else f"cannot load it ({version})"
            raise StreamlinError(
                f"The Dask cluster needs streamlin {tasks.version()} throughout, and {where} {has}. Install it there."
            )
