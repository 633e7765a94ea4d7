"""What was measured, and its JSON file."""

import json
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from statistics import median

import psutil

from bench.peers.common import CORES

PACKAGES = [
    *["streamlin", "numpy", "numba", "pyarrow", "dask", "scikit-learn", "glum", "vowpalwabbit", "dask-ml"],
    *["lightgbm", "interpret-core", "river"],
]


@dataclass
class Result:
    tool: str
    label: str
    workload: str | None
    rows: int | None = None
    file_mb: float | None = None
    times: list[float] = field(default_factory=list)
    peak_mb: float | None = None  # the highest of all runs
    passes: int | None = None
    check: str | None = None
    accuracy: float | None = None
    failure: str | None = None
    stopped_after: float | None = None
    skipped: str | None = None  # why it could not be run here
    earlier: bool = False  # kept from an earlier run of the group
    distance: float | None = None  # from the optimum, as the fit reports it
    converged: bool | None = None

    @property
    def ok(self) -> bool:
        return self.failure is None and self.stopped_after is None and self.skipped is None

    @property
    def seconds(self) -> float | None:
        return median(self.times) if self.times and self.ok else None


@dataclass
class GroupRun:
    """The jobs of a group from one run. Running the group again replaces them, but for slow peers left out."""

    setup: str
    results: dict[str, Result] = field(default_factory=dict)


def save(runs: dict[str, GroupRun], path: Path) -> None:
    unfinished = path.with_suffix(".unfinished")
    unfinished.write_text(json.dumps({name: asdict(run) for name, run in runs.items()}, indent=1) + "\n")
    unfinished.replace(path)


def load(path: Path) -> dict[str, GroupRun]:
    saved = json.loads(path.read_text()) if path.exists() else {}
    return {
        name: GroupRun(run["setup"], {job: Result(**result) for job, result in run["results"].items()})
        for name, run in saved.items()
    }


def describe_setup(scale: float) -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].splitlines()[0]
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    memory = psutil.virtual_memory().total / 1e9
    size = "" if scale == 1 else f" Workloads at {scale:g} of their full size."
    return f"{processor}, {CORES} cores, {memory:.0f} GB, {platform.system()}. {', '.join(versions)}.{size}"
