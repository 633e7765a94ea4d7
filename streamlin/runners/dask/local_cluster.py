"""`--workers N`: a scheduler in this process, and workers that listen on loopback only.

The workers are plain subprocesses. Dask's own would import the caller's script again, print their tracebacks
on Ctrl-C, take seconds to stop, and leave their thread limits in this process's environment.
"""

import asyncio
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dask
import psutil
from distributed import Client, LocalCluster, Worker

from streamlin.errors import StreamlinError

_HOST = "127.0.0.1"
# Dask serves HTTP on every interface unless it is given an address, even without a dashboard.
_NO_DASHBOARD = {"dashboard": False, "dashboard_address": f"{_HOST}:0"}
_RESTARTS_A_WORKER = 5
_POLL_SECONDS = 0.05
_PARENT_POLL_SECONDS = 0.2


class _Workers:
    def __init__(self, scheduler: str, threads: int, folder: str) -> None:
        self._command = [sys.executable, "-P", "-m", __name__, scheduler, str(threads), folder, str(os.getpid())]
        self._log = Path(folder, "log")
        self._processes: list[subprocess.Popen[bytes]] = []
        self.restarts = 0  # that are still allowed

    def add(self) -> None:
        with self._log.open("ab") as log:
            self._processes.append(
                subprocess.Popen(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                    start_new_session=True,  # out of reach of the terminal's Ctrl-C
                )
            )

    def tend(self) -> None:
        """Replace those that have died."""
        for process in [each for each in self._processes if each.poll() is not None]:
            if not self.restarts:
                said = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
                detail = f" ({said!r})" if said else ""
                raise StreamlinError(
                    f"A Dask worker stopped with status {process.returncode}{detail}. "
                    "If memory is short, use fewer --workers, or none."
                )
            self.restarts -= 1
            self._processes.remove(process)
            process.communicate()
            self.add()

    def stop(self) -> None:
        """They hold nothing that is worth waiting for."""
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.communicate()


@contextmanager
def local_cluster(workers: int, threads: int) -> Iterator[tuple[Client, Callable[[], None]]]:
    """A client of `workers` processes with `threads` each, and the function that replaces dead ones."""
    with ExitStack() as cleanup:
        # The cluster's own silence ends while it closes, when its last sends to the workers may still be failing.
        for handler in logging.getLogger("distributed").handlers:
            cleanup.callback(handler.setLevel, handler.level)
            handler.setLevel(logging.CRITICAL)
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="streamlin-"))
        with dask.config.set({"temporary-directory": folder}):
            cluster = LocalCluster(
                n_workers=0, host=_HOST, silence_logs=logging.CRITICAL, scheduler_kwargs=_NO_DASHBOARD
            )
        cleanup.enter_context(cluster)
        processes = _Workers(cluster.scheduler_address, threads, folder)
        cleanup.callback(processes.stop)
        for _ in range(workers):
            processes.add()
        client = Client(cluster, set_as_default=False)
        cleanup.callback(client.close)
        while len(client.nthreads()) < workers:
            processes.tend()
            time.sleep(_POLL_SECONDS)
        processes.restarts = _RESTARTS_A_WORKER * workers
        yield client, processes.tend


def _exit_with_parent(pid: int, folder: str) -> None:
    """It polls, because on Windows a thread that waits on standard input can hang the loading of a library."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_POLL_SECONDS)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


async def _serve(scheduler: str, threads: int, folder: str) -> None:
    # The job's own budget bounds its memory, and nobody can look at a profile.
    dask.config.set({"distributed.worker.profile.enabled": False})
    logging.getLogger("distributed").setLevel(logging.ERROR)
    async with Worker(
        scheduler, host=_HOST, nthreads=threads, memory_limit=0, local_directory=folder, **_NO_DASHBOARD
    ) as worker:
        await worker.finished()


if __name__ == "__main__":
    watcher = threading.Thread(target=_exit_with_parent, args=[int(sys.argv[4]), sys.argv[3]], daemon=True)
    watcher.start()
    try:
        asyncio.run(_serve(sys.argv[1], int(sys.argv[2]), sys.argv[3]))
    finally:
        # The worker may notice the parent's death first, by losing its scheduler, and the folder must still go.
        watcher.join(5 * _PARENT_POLL_SECONDS)
