"""A job is one command line on one workload, and the way its answer is judged."""

import shlex
from dataclasses import dataclass, replace
from enum import Enum

STREAMLIN, RELEASE, SKLEARN = "streamlin", "release 1.0.0", "scikit-learn"


class Check(Enum):
    """The value words the result."""

    DISTANCE = "{:.2g} standard errors"
    EXCESS_LOSS = "{:.2g} excess log loss"
    EXCESS_ERRORS = "{:.2g} excess error rate"
    LDA = "{:.0e} from exact LDA"
    LEAST_SQUARES = "{:.0e} from exact least squares"
    HELD_OUT = "{:.5f} held-out log loss"
    HELD_OUT_ACCURACY = "{:.2%} held-out accuracy"
    SPARSE_DISTANCE = "{:.2g} standard errors from the optimum"
    OBJECTIVE = "{:.8f} objective"
    KEPT = "{:.1%} of the rows"
    ERRORS = "{:.0%} of coefficients have errors"
    CALL = "{:,.1f} µs a call"
    COMPILE_NOTICE = "{:.0f} notice of compiling"


@dataclass(frozen=True)
class Job:
    """`arguments` follow `python`. They may hold {data}, {vw_cache}, {model}, {scratch}, {scheduler} and {release}."""

    tool: str
    label: str
    workload: str | None
    arguments: tuple[str, ...]
    check: Check | None = None
    cold: bool = False  # run with an empty Numba cache
    slow: bool = False  # a peer that runs once, and that `--no-slow` leaves out
    time_limit: float | None = None  # in seconds, in place of the run's own
    all_rows: bool = True  # using fewer rows than the file has is a failure

    @property
    def name(self) -> str:
        return f"{self.tool}: {self.label}" + (f" on {self.workload}" if self.workload else "")

    def needs(self, placeholder: str) -> bool:
        return f"{{{placeholder}}}" in self.arguments


def streamlin(label: str, workload: str | None, command: str, check: Check | None = None) -> Job:
    return Job(STREAMLIN, label, workload, ("-m", STREAMLIN, *shlex.split(command)), check)


def fit(label: str, workload: str, options: str = "", check: Check | None = None) -> Job:
    return streamlin(label, workload, f"fit {{data}} -o {{model}} --json {options}", check)


def peer(tool: str, label: str, workload: str, command: str, check: Check | None = None) -> Job:
    module, *arguments = shlex.split(command)
    return Job(tool, label, workload, ("-m", f"bench.peers.{module}", *arguments), check)


def decode(workload: str) -> Job:
    return peer("PyArrow", "decode only", workload, "decode {data}")


def sgd(workload: str, check: Check | None = Check.EXCESS_LOSS) -> Job:
    return fit("SGD", workload, "--solver sgd --passes 1", check)


def as_released(job: Job) -> Job:
    """The same command, given to release 1.0.0."""
    return replace(job, tool=RELEASE, arguments=("-m", "bench.peers.release", "{release}", *job.arguments[2:]))


def slow(job: Job, time_limit: float | None = None) -> Job:
    return replace(job, slow=True, time_limit=time_limit)


def imports(modules: str) -> Job:
    return Job("Python", f"import {modules}", None, ("-c", f"import {modules}"))
