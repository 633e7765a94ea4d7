"""What only a real process shows: imports, signals, pipes and terminals."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import pyarrow.parquet as pq
import pytest

from tests.cli.driving import customers, run

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and pseudo-terminals")
STREAMLIN = [sys.executable, "-m", "streamlin"]


def imported_by(line):
    command = [sys.executable, "-X", "importtime", "-m", "streamlin", *line.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", {"numba", "pyarrow"}),
        ("show data.streamlin", {"numba"}),
        ("export data.streamlin --to sql", {"numba"}),
        ("fit data.parquet", {"pyarrow.dataset", "scipy.optimize"}),
    ],
)
def test_a_command_loads_only_what_it_needs(model, line, unwanted):
    loaded = imported_by(line)
    assert "click" in loaded
    assert not loaded & {*unwanted, "dask", "distributed", "pandas", "rich", "sklearn"}


def test_a_fit_whose_kernels_are_compiled_loads_no_numba(model):
    assert "llvmlite.binding" in (loaded := imported_by("fit data.parquet"))
    assert "numba" not in loaded


def test_a_closed_pipe_is_quiet(model):
    pq.write_table(customers(20_000), "many.parquet")
    command = [*STREAMLIN, "predict", model, "many.parquet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"prediction" in process.stdout.readline()
        process.stdout.close()
        assert [line for line in process.stderr if not line.startswith(b"Compiling")] == []
    assert process.returncode == 0


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_stops_a_fit_that_waits_for_input_and_removes_its_spool(folder, name):
    spools = folder / "spools"
    spools.mkdir()
    with subprocess.Popen(
        [*STREAMLIN, "fit", "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "TMPDIR": str(spools)},
        # A shell has its background jobs ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(b"x,y\n" + b"1.5,a\n2.5,b\n0.5,b\n" * 200_000)
        process.stdin.flush()
        while not any(spools.iterdir()) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(getattr(signal, name))
        assert process.wait(60) == 130
        assert process.stderr.read().splitlines()[-1:] == [b"Interrupted."]
    assert not any(spools.iterdir())
    assert not (folder / "stdin.streamlin").exists()


@pytest.mark.parametrize("line", ["fit a.csv - --model lda", "predict a.streamlin a.csv - -o out.csv"])
def test_sigterm_ends_a_scan_of_a_file_and_a_pipe_that_stays_open(folder, line):
    """With two inputs and two threads, the wait for the pipe must not fall to a thread that no signal reaches."""
    rows = b"1.5,a\n2.5,b\n0.5,b\n"
    (folder / "a.csv").write_bytes(b"x,y\n" + rows * 100)
    run("fit a.csv --model lda")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    command = [*STREAMLIN, *line.split(), "--threads", "2"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        # The write returns once the scan has taken nearly all of it, and is waiting for the rest of a block.
        process.stdin.write(b"x,y\n" + rows * 200_000)
        process.stdin.flush()
        process.terminate()
        assert process.wait(60) == 130
        assert process.stderr.read().splitlines()[-1:] == [b"Interrupted."]
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_terminal_gets_a_progress_bar_and_its_cursor_back():
    ours, theirs = os.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "80"}
    command = [*STREAMLIN, "fit", "data.parquet", "--model", "lda", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=environment) as process:
        os.close(theirs)
        seen = b""
        with contextlib.suppress(OSError):  # how Linux ends a terminal's output
            while piece := os.read(ours, 4096):
                seen += piece
        os.close(ours)
        assert process.stdout.read().startswith(b"{")
    assert b"600 rows" in seen
    assert seen.rindex(b"\x1b[?25h") > seen.rindex(b"\x1b[?25l")
