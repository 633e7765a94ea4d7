"""A job is one command line on one workload, and the way its answer is judged."""

import shlex
from dataclasses import dataclass
from enum import Enum

STREAMLIN = "streamlin"


class Check(Enum):
    """The value words the result."""

    DISTANCE = "{:.2g} standard errors"
    EXCESS_LOSS = "{:.2g} excess log loss"
    EXCESS_ERRORS = "{:.2g} excess error rate"
    LDA = "{:.0e} from exact LDA"
    LEAST_SQUARES = "{:.0e} from exact least squares"
    HELD_OUT = "{:.5f} held-out log loss"
    COMPILE_NOTICE = "{:.0f} notice of compiling"


@dataclass(frozen=True)
class Job:
    """`arguments` follow `python`. They may hold {data}, {vw_cache}, {model}, {scratch} and {scheduler}."""

    tool: str
    label: str
    workload: str | None
    arguments: tuple[str, ...]
    check: Check | None = None
    cold: bool = False  # run with an empty Numba cache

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


def imports(modules: str) -> Job:
    return Job("Python", f"import {modules}", None, ("-c", f"import {modules}"))
