"""Runs the jobs of a group in turn, round after round, so that drift in the machine falls on all alike."""

import json
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bench.checks import accuracy, prepare_check
from bench.cluster import two_workers
from bench.jobs import RELEASE, STREAMLIN, Job
from bench.process import Finished, JobFailed, Unavailable, run_python
from bench.release import release_folder
from bench.results import Result
from bench.vw_cache import vw_cache
from bench.workloads import Store

# A job that has had this many seconds is not repeated.
SECONDS_PER_JOB = 15
# On this share of its rows a long job compiles its kernels, so that it need not be run twice.
REHEARSAL = 0.02


def prepare(job: Job, store: Store) -> Path | None:
    """Writes whatever the job and its check need, unless it exists. Returns the file that the job reads."""
    if job.workload is None:
        return None
    if job.needs("release"):
        release_folder(store)
    prepare_check(job, store)
    return vw_cache(store, job.workload) if job.needs("vw_cache") else store.path(job.workload)


def _arguments(job: Job, data: Path | None, places: dict[str, object]) -> list[str]:
    return [text.format(data=data, vw_cache=data, **places) for text in job.arguments]


def _read_into_page_cache(path: Path) -> None:
    buffer = bytearray(1 << 20)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


@contextmanager
def _noting_failure(result: Result) -> Iterator[None]:
    try:
        yield
    except Unavailable as reason:
        result.skipped = str(reason)
    except subprocess.TimeoutExpired as timeout:
        result.stopped_after = timeout.timeout
    except (JobFailed, subprocess.CalledProcessError, OSError, ValueError, KeyError, ArithmeticError) as error:
        result.failure = str(error) if isinstance(error, JobFailed) else repr(error)


@dataclass(frozen=True)
class Runner:
    store: Store
    repeats: int
    time_limit: float
    warm_up: bool = True
    slow_limit: float | None = None  # for every slow peer, in place of its own

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Result]]:
        """Yields a job with its result so far, after each of its runs."""
        results = {job: Result(job.tool, job.label, job.workload) for job in jobs}
        inputs: dict[Job, Path | None] = {}
        for job, result in results.items():
            with _noting_failure(result):
                inputs[job] = prepare(job, self.store)
                if path := inputs[job]:
                    result.rows, result.file_mb = self.store.rows(job.workload), path.stat().st_size / 1e6
            if not result.ok:
                yield job, result
        for path in set(inputs.values()) - {None}:
            _read_into_page_cache(path)

        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            model = scratch / "model.streamlin"
            places: dict[str, object] = {"scratch": scratch, "model": model}
            for _ in range(self.repeats):
                for job, result in results.items():
                    if not result.ok or sum(result.times) >= SECONDS_PER_JOB or (job.slow and result.times):
                        continue
                    with _noting_failure(result):
                        if job.needs("scheduler") and "scheduler" not in places:
                            places["scheduler"] = stack.enter_context(two_workers(self._env))
                        if job.needs("release"):
                            places["release"] = release_folder(self.store)
                        if self.warm_up and not result.times:
                            self._rehearse(job, places)
                        finished = self._measure(job, _arguments(job, inputs[job], places), first=not result.times)
                        self._record(job, result, finished, model)
                    yield job, result

    @property
    def _code(self) -> Path:
        return self.store.folder / "compiled"

    @property
    def _env(self) -> dict[str, str]:
        """Some installs have no bytecode and forbid writing it, which makes imports several times slower."""
        return {
            "NUMBA_CACHE_DIR": str(self._code / "numba"),
            "PYTHONPYCACHEPREFIX": str(self._code / "python"),
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def _compiled(self) -> dict[Path, int]:
        """Both caches write by renaming, which changes the folder's time."""
        return {path: path.stat().st_mtime_ns for path in self._code.rglob("*") if path.is_dir()}

    def _rehearse(self, job: Job, places: dict[str, object]) -> None:
        if job.tool == RELEASE or (job.tool == STREAMLIN and job.time_limit):
            data = Store(self.store.folder, self.store.scale * REHEARSAL).path(job.workload)
            with suppress(JobFailed, subprocess.TimeoutExpired):
                run_python(_arguments(job, data, places), self.time_limit, self._env)

    def _measure(self, job: Job, arguments: list[str], first: bool) -> Finished:
        limit = (job.slow and self.slow_limit) or job.time_limit or self.time_limit

        def run(arguments: list[str], **env: str) -> Finished:
            return run_python(arguments, limit, self._env | env)

        if job.cold:
            with tempfile.TemporaryDirectory() as empty:
                return run(arguments, NUMBA_CACHE_DIR=empty)
        if not self.warm_up:
            return run(arguments)
        ours = job.tool in (STREAMLIN, RELEASE)
        if first and not ours:
            # Importing a peer compiles its modules without the cost of a whole run.
            run(["-c", f"import {arguments[1]}"] if arguments[0] == "-m" else arguments)
        before = self._compiled()
        finished = run(arguments)
        # A run of ours that compiled anything was the warm-up.
        return run(arguments) if ours and self._compiled() != before else finished

    def _record(self, job: Job, result: Result, finished: Finished, model: Path) -> None:
        said = json.loads(finished.stdout) if finished.stdout.startswith("{") else {}
        if job.all_rows and said.get("rows", result.rows) != result.rows:
            raise JobFailed(f"used {said['rows']:,} of {result.rows:,} rows")
        if job.check and not result.times:
            result.check, result.accuracy = (job.check.name, accuracy(job, self.store, finished, model, self._env))
        result.passes = said.get("passes")
        result.distance, result.converged = said.get("distance"), said.get("converged")
        result.times.append(finished.seconds)
        result.peak_mb = max(finished.peak_mb, result.peak_mb or 0)
