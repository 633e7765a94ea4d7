"""Time and peak memory of one whole Python process."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STOPWATCH = [sys.executable, "-I", "-S", str(ROOT / "bench" / "stopwatch.py")]


class JobFailed(Exception):
    pass


class Unavailable(Exception):
    """A job needs something that a bare copy of the project lacks."""


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_mb: float
    stdout: str
    stderr: str


def run_python(arguments: Sequence[str], time_limit: float, env: Mapping[str, str] | None = None) -> Finished:
    """Raises `JobFailed` with the last line of the error, or `subprocess.TimeoutExpired`."""
    with (
        tempfile.NamedTemporaryFile("r") as report,
        subprocess.Popen(
            [*STOPWATCH, report.name, sys.executable, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        ) as process,
    ):
        try:
            stdout, stderr = process.communicate(timeout=time_limit)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        seconds, peak, status = report.read().split()
    if int(status):
        raise JobFailed(f"exit status {status}: {stderr.strip().rpartition(chr(10))[2]}")
    return Finished(float(seconds), int(peak) / 1e6, stdout, stderr)
