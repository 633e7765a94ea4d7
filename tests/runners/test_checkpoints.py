import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from streamlin import DataError, StreamlinError, UsageError, storage
from streamlin.learners.compare import compare
from streamlin.listener import Listener
from streamlin.options import RunOptions
from streamlin.read_options import ReadOptions
from streamlin.runners.checkpoint import Checkpoint
from streamlin.runners.scan import Leaf
from streamlin.sources import open_source
from tests.runners.scanning import EXACT, ONLINE, ROWS, fitted, model_bits, table

pytestmark = pytest.mark.usefixtures("small_batches", "small_buffers")


class Interrupter(Listener):
    """Raises at its `at`-th call. `calls` are an activity as it begins, then its rows as they are read."""

    def __init__(self, at=None, error=KeyboardInterrupt):
        self.at, self.error, self.calls = at, error, []

    def begin(self, activity, rows):
        self.advance(activity)

    def advance(self, rows):
        self.calls.append(rows)
        if len(self.calls) == self.at:
            raise self.error

    def halfway(self, activity):
        return self.calls.index(activity) + 12


def interrupted(data, at, **options):
    with pytest.raises(KeyboardInterrupt):
        fitted(data, Interrupter(at), **options)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.checkpoint"


@pytest.mark.parametrize("name", [*EXACT, *ONLINE])
def test_every_learner_resumes_within_and_between_passes_to_the_same_bits(files, path, name):
    options, whole = (EXACT | ONLINE)[name], Interrupter()
    expected = fitted(files["several"], whole, **options, threads=1)
    assert not expected.report.resumed
    between = [at for at, call in enumerate(whole.calls, 1) if isinstance(call, str)]
    within = [len(whole.calls) * share // 100 + 1 for share in (25, 65)]
    points = {between[-1], *within, len(whole.calls)}
    for at in between[-2:] if name == "alpha by validation" else points:  # twenty fits at once
        interrupted(files["several"], at, **options, threads=1, checkpoint=path)
        rest = Interrupter()
        resumed = fitted(files["several"], rest, **options, threads=1, checkpoint=path)
        assert model_bits(resumed) == model_bits(expected), f"interrupted at {at}"
        assert resumed.report.resumed == (rest.calls != whole.calls), f"interrupted at {at}"
        assert not list(path.parent.iterdir())
        if at == len(whole.calls):
            assert len(rest.calls) < len(whole.calls) / 2


@pytest.mark.parametrize("name", ["giant", "tiny", "text"])
@pytest.mark.parametrize("method", ["lda", "newton"])
def test_a_resumed_pass_reads_only_the_rest_on_any_threads(files, path, name, method):
    whole, rest = Interrupter(), Interrupter()
    expected = fitted(files[name], whole, **EXACT[method], threads=1)
    last = [call for call in whole.calls if isinstance(call, str)][-1]
    at = len(whole.calls) if name == "text" else whole.halfway(last)
    interrupted(files[name], at, **EXACT[method], threads=1, checkpoint=path)
    assert model_bits(fitted(files[name], rest, **EXACT[method], threads=2, checkpoint=path)) == model_bits(expected)
    assert rest.calls[rest.calls.index(last) + 1] == sum(whole.calls[whole.calls.index(last) + 1 : at])


@pytest.mark.parametrize("method", ["lda", "newton"])
def test_a_checkpoint_from_threads_resumes_on_dask(files, path, client, method):
    whole, rest = Interrupter(), Interrupter()
    expected = fitted(files["tiny"], whole, **EXACT[method], threads=1)
    interrupted(files["tiny"], whole.halfway("Pass 1"), **EXACT[method], threads=1, checkpoint=path)
    resumed = fitted(files["tiny"], rest, **EXACT[method], client=client, checkpoint=path)
    assert model_bits(resumed) == model_bits(expected)
    assert ROWS / 5 < rest.calls[rest.calls.index("Pass 1") + 1] < ROWS


def test_a_pass_over_spooled_text_starts_again_where_there_is_no_spool(files, path, client, monkeypatch):
    whole = Interrupter()
    expected = fitted(files["text"], whole, threads=1)
    interrupted(files["text"], whole.halfway("Pass 1"), threads=1, checkpoint=path)
    monkeypatch.setattr("streamlin.runners.dask.runner.DaskRunner.can_read_spool", lambda _: False)
    resumed = fitted(files["text"], client=client, checkpoint=path)
    assert resumed.report.rows == ROWS
    assert resumed.theta == pytest.approx(expected.theta, abs=1e-9)


@pytest.fixture
def notices(monkeypatch):
    """Gives those of the latest checkpoint to be opened."""
    opened, open_checkpoint = [], Checkpoint.open
    monkeypatch.setattr(Checkpoint, "open", lambda *given: opened.append(open_checkpoint(*given)) or opened[-1])
    return lambda: opened[-1].notices


@pytest.mark.parametrize("name, resumes", [("giant", True), ("text", True), ("tiny", False)])
def test_other_batches_neither_repeat_nor_lose_a_row(files, path, monkeypatch, notices, name, resumes):
    """A leaf that was left halfway goes on at its row. Small row groups make other leaves, which cannot be used."""
    expected = fitted(files[name], model="lda")
    interrupted(files[name], 9, model="lda", threads=1, checkpoint=path)
    monkeypatch.setattr("streamlin.encoding.encoder._BATCH_ROWS", (1024, 1024))
    monkeypatch.setattr("streamlin.runners.scan.Leaf.chunks", chunks_of_300)
    model = fitted(files[name], model="lda", checkpoint=path)
    assert (model.report.rows, model.report.resumed) == (ROWS, resumes)
    assert model.theta == pytest.approx(expected.theta, abs=1e-8)
    assert ["'Pass 1'" in notice for notice in notices()] == ([] if resumes else [True])


def chunks_of_300(leaf, encoder, skip=0, chunks=Leaf.chunks):
    return chunks(leaf, replace(encoder, batch_rows=300), skip)


@pytest.mark.parametrize("spooled_first", [True, False])
@pytest.mark.parametrize("split_rows, resumes", [(1000, False), (ROWS, True)])
def test_text_resumes_with_or_without_a_spool_only_where_the_leaves_agree(
    tmp_path, path, monkeypatch, notices, spooled_first, split_rows, resumes
):
    parts = [tmp_path / f"{number}.csv" for number in range(6)]
    for number, part in enumerate(parts):
        pyarrow.csv.write_csv(table().slice(2000 * number, 2000), part)
    monkeypatch.setattr("streamlin.sources.spooling._SPLIT_ROWS", split_rows)
    monkeypatch.setattr("streamlin.sources.spooling._BATCH_ROWS", (250, 250))
    monkeypatch.setattr("streamlin.runners.base.Runner.can_read_spool", lambda _: spooled_first)
    options, whole = {"model": "lda", "holdout": 0.2, "threads": 1}, Interrupter()
    expected = fitted(parts, whole, **options)
    interrupted(parts, whole.calls.index("Pass 1") + 10, **options, checkpoint=path)
    monkeypatch.setattr("streamlin.runners.base.Runner.can_read_spool", lambda _: not spooled_first)
    model = fitted(parts, **options, checkpoint=path)
    assert (model.report.rows, model.report.resumed) == (expected.report.rows, resumes)
    assert model.theta == pytest.approx(expected.theta, abs=1e-8)
    assert bool(notices()) != resumes


def test_an_online_learner_that_cannot_go_on_says_so(files, path, monkeypatch, notices):
    interrupted(files["tiny"], 6, solver="sgd", checkpoint=path)
    monkeypatch.setattr("streamlin.runners.mixing._STRATA", (3, 3))
    assert not fitted(files["tiny"], solver="sgd", checkpoint=path).report.resumed
    assert ["started again" in notice for notice in notices()] == [True]


def test_a_fit_that_turned_to_hashing_resumes(tmp_path, path):
    rows, data = table(24_000), tmp_path / "crowded.parquet"
    late = pa.array([f"id{row if row > 12_000 else row % 3}" for row in range(len(rows))])
    pq.write_table(rows.append_column("user", late), data, row_group_size=4000)
    options, whole = {"solver": "lbfgs", "passes": 3, "hash_bits": 8, "threads": 1}, Interrupter()
    expected = fitted(data, whole, **options)
    interrupted(data, len(whole.calls) - 3, **options, checkpoint=path)
    assert expected.design.hash_bits == 8
    assert model_bits(fitted(data, **options, checkpoint=path)) == model_bits(expected)


def test_other_options_and_other_data_are_refused_and_the_checkpoint_stays(files, tmp_path, path):
    (data := tmp_path / "data.csv").write_bytes(files["text"].read_bytes())
    interrupted(data, 2, model="lda", checkpoint=path)
    saved = path.read_bytes()
    with pytest.raises(UsageError, match=r"another --exclude, --seed\. Delete it"):
        fitted(data, model="lda", exclude="a", seed=1, checkpoint=path)
    with pytest.raises(DataError, match="other reading options"):
        fitted(data, read=ReadOptions(na=("Oslo",)), model="lda", checkpoint=path)
    with pytest.raises(DataError, match="from other data"):
        fitted(files["tiny"], model="lda", checkpoint=path)
    data.write_bytes(data.read_bytes().replace(b"Oslo", b"Rome"))
    with pytest.raises(DataError, match=r"data\.csv has changed"):
        fitted(data, model="lda", checkpoint=path)
    assert path.read_bytes() == saved


def test_compare_resumes_its_own_checkpoint_and_fit_does_not(files, path):
    def compared(listener, **run):
        return compare(open_source(files["tiny"]), {}, RunOptions(**run), listener)

    with pytest.raises(KeyboardInterrupt):
        compared(Interrupter(8), checkpoint=path)
    with pytest.raises(UsageError, match="is from 'compare', not 'fit'"):
        fitted(files["tiny"], model="lda", holdout=0.2, checkpoint=path)
    resumed, expected = compared(Listener(), checkpoint=path), compared(Listener())
    assert list(map(model_bits, resumed)) == list(map(model_bits, expected))


def test_data_in_memory_is_recognised_by_its_content_and_a_stream_is_refused(path):
    interrupted(table(), 5, model="lda", checkpoint=path)
    with pytest.raises(DataError, match="from other data"):
        fitted(table(seed=1), model="lda", checkpoint=path)
    assert fitted(table(), model="lda", checkpoint=path).report.resumed
    with pytest.raises(UsageError, match="is a stream"):
        fitted(iter(table().to_batches()), model="lda", checkpoint=path)


def test_a_file_that_is_no_checkpoint_is_left_alone(files, path):
    path.write_text("notes")
    with pytest.raises(DataError, match="not a streamlin checkpoint"):
        fitted(files["tiny"], checkpoint=path)
    assert path.read_text() == "notes"


@pytest.mark.parametrize("error, saves", [(StreamlinError, True), (MemoryError, True), (DataError, False)])
def test_a_failure_saves_unless_the_user_must_change_the_job(files, path, error, saves):
    with pytest.raises(error):
        fitted(files["tiny"], Interrupter(5, error), model="lda", checkpoint=path)
    assert path.exists() == saves


@contextmanager
def no_room():
    """Files stop growing at 300 bytes, as they would on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_leaves_the_earlier_checkpoint_and_model_whole(files, tmp_path, path):
    expected, model = fitted(files["tiny"], model="lda"), tmp_path / "model"
    storage.save(model, "model", expected)
    interrupted(files["tiny"], 9, model="lda", checkpoint=path)
    before = {each: each.read_bytes() for each in (path, model)}
    options = {"model": "lda", "checkpoint": path, "deliver": lambda models: storage.save(model, "model", *models)}
    for every, unwritten in [(0, path), (None, model)]:
        with pytest.raises(StreamlinError, match=f"Cannot write {unwritten}"), no_room():
            fitted(files["tiny"], **options, checkpoint_every=every)
        assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before
    assert model_bits(fitted(files["tiny"], **options)) == model_bits(expected)


# The command line, which signals itself at the n-th call of a function.
SIGNALLED = """
import os, pydoc, sys
import streamlin.cli, streamlin.encoding.encoder

streamlin.encoding.encoder._BATCH_ROWS = (256, 256)
owner, name, calls, number = pydoc.locate(sys.argv.pop(1)), sys.argv.pop(1), [], int(sys.argv.pop(1))
function = getattr(owner, name)

def signalling(*arguments):
    calls.append(1)
    if len(calls) == 30:
        os.kill(os.getpid(), number)
    return function(*arguments)

setattr(owner, name, signalling)
streamlin.cli.run()
"""


def test_the_command_resumes_after_ctrl_c_sigterm_and_kill_9(files, tmp_path, path):
    model = tmp_path / "model"
    arguments = ["fit", files["tiny"], "--holdout", "0.2", "--checkpoint", path, "-o", model, "--json"]

    def run(owner, name, number, *more):
        command = [sys.executable, "-c", SIGNALLED, owner, name, str(int(number)), *arguments, *more]
        return subprocess.run(command, capture_output=True, text=True)

    seen = {b""}
    for number in (signal.SIGINT, signal.SIGTERM):
        done = run("streamlin.runners.scan.Progress", "with_tree", number)
        assert done.returncode == 130 and "Traceback" not in done.stderr, done.stderr
        assert path.read_bytes() not in seen
        seen.add(path.read_bytes())
    for _ in range(2):  # in the middle of writing a checkpoint
        assert run("os", "fsync", signal.SIGKILL, "--checkpoint-every", "0").returncode == -signal.SIGKILL
        assert len(list(tmp_path.glob(".*.partial"))) == 1
    done = run("os", "fsync", 0)
    assert json.loads(done.stdout)["resumed"] is True, done.stderr
    assert os.listdir(tmp_path) == ["model"]
    assert model_bits(storage.load(model, "model")) == model_bits(fitted(files["tiny"], holdout=0.2))
