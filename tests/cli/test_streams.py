"""Saving a stream's model on the way, and at Ctrl-C."""

import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest

import streamlin
from tests.cli.driving import answer, refusal, run
from tests.learners.going_on.rows import assert_same, events, options_for

needs_signals = pytest.mark.skipif(os.name != "posix", reason="needs signals")
LDA = "--model lda --target y --features x,z,city"


def as_csv(table, header=True):
    text = io.BytesIO()
    pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(include_header=header))
    return text.getvalue()


def started(line):
    return subprocess.Popen(
        [sys.executable, "-m", "streamlin", "fit", "-", "-o", "m", *line.split()],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        bufsize=0,
        # A shell has its background jobs ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for_rows(rows, process):
    deadline = time.monotonic() + 120
    while not (Path("m").exists() and streamlin.load("m").to_dict()["rows"] == rows):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)


@needs_signals
def test_an_idle_pipe_is_saved_and_sigterm_ends_it(folder):
    table = events()
    with started(f"{LDA} --save-every 0.3") as process:
        for start in (0, 400, 800):
            process.stdin.write(as_csv(table.slice(start, 400), header=not start))
            wait_for_rows(start + 400, process)
        process.terminate()
        assert process.wait(60) == 130
        assert process.stderr.read().splitlines()[-1] == b"Interrupted. Saved the model of 1,200 rows to m"
    assert_same(streamlin.load("m"), streamlin.fit(table, **options_for("lda")))
    assert not list(folder.glob(".m*"))


@needs_signals
def test_an_arrow_stream_is_saved_while_it_is_idle():
    with started("--solver sgd --target y --exclude amount --save-every 0.3") as process:
        table = events()
        with pa.ipc.new_stream(process.stdin, table.schema) as writer:
            writer.write_table(table)
            wait_for_rows(1200, process)
        process.stdin.close()
        assert process.wait(60) == 0


@needs_signals
@pytest.mark.parametrize("half_a_row", [b"1000000.5,0.", b'1000000.5,0.1,"two\nli'])
def test_ctrl_c_saves_every_whole_row(half_a_row):
    table = events(2000)
    with started(LDA) as process:
        # This is more than a pipe holds, so the write returns only once the fit is reading.
        process.stdin.write(as_csv(table) + half_a_row)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
        assert b"Saved the model of 2,000 rows" in process.stderr.read()
    assert_same(streamlin.load("m"), streamlin.fit(table, **options_for("lda")))


@pytest.mark.parametrize("every", [None, 0.01])
def test_ctrl_c_in_a_generator_saves_and_is_raised(every):
    def batches():
        yield from events().to_batches(500)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="1,200 rows"):
        streamlin.fit(batches(), output="m", save_every=every, **options_for("lda"))
    assert_same(streamlin.load("m"), streamlin.fit(events(), **options_for("lda")))


def test_a_stream_goes_on_from_its_own_output_and_counts_bad_rows():
    table = events()
    run(f"fit - {LDA} -o m", stdin=as_csv(table.slice(0, 500)))
    second = as_csv(table.slice(500)) + b"1,2\n"
    facts = answer("fit - --init m -o m --save-every 5 --skip-bad-rows", stdin=second)
    assert facts["skipped_rows"] == 1
    assert_same(streamlin.load("m"), streamlin.fit(table, **options_for("lda")))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data.parquet --model lda", "use --checkpoint"),
        ("data.parquet - --model lda", "one stream"),
        ("-", "--solver sgd"),
        ("- --model lda --holdout 0.2", "--holdout"),
        ("- --model linear --std-errors robust", "--std-errors robust"),
        (f"- {LDA} --terms 'category(city, min_rows=5)'", "count all the rows"),
    ],
)
def test_save_every_is_refused_where_it_could_not_save(line, message):
    assert message in refusal(f"fit {line} --save-every 1", 2, stdin=as_csv(events()))


def test_few_first_rows_are_warned_of_only_if_more_follow(tmp_path):
    table = events(300)
    options = options_for("lda") | {"terms": "curve(z, knots=3)", "output": tmp_path / "m", "save_every": 60}
    assert not streamlin.fit(iter(table.to_batches()), **options).to_dict()["warnings"]
    with pytest.MonkeyPatch.context() as patch, pytest.warns(streamlin.StreamlinWarning, match="on the 100 rows"):
        patch.setattr("streamlin.learners.saving.few_first_rows", lambda job: 100)
        streamlin.fit(iter(table.to_batches()), **options)
