import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from distributed import Client
from threadpoolctl import threadpool_info

from streamlin import DataError, LimitError, StreamlinError, UsageError
from streamlin.design.layout import TooManyLevels
from streamlin.listener import SILENT
from streamlin.options import RunOptions
from streamlin.runners.budget import Needs
from streamlin.runners.dask import runner as cluster
from streamlin.runners.dask import tasks
from streamlin.runners.dask.subtrees import TASK_BATCHES, SubtreePlanner
from streamlin.runners.opening import open_runner
from streamlin.runners.scan import Progress, plan_leaves
from streamlin.sources import open_source, spool
from streamlin.sources.dask_collections import deferred
from streamlin.states.moments import Moments
from streamlin.states.summary import Summary
from tests.runners.scanning import BATCH_ROWS, ROWS, Recorder, bits, moments_scan, scanned, table

STORED = ["giant", "tiny", "several", "text"]


def until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def nth_call(folder):
    """Counts calls across processes, from 1."""
    with open(folder / "calls", "ab", buffering=0) as file:
        file.write(b".")
        return file.tell()


def dying(folder, layout):
    if nth_call(folder) == 12:
        os.kill(os.getpid(), signal.SIGKILL)
    return Moments.empty(layout)


def held_back(folder, layout):
    """The sixth chunk waits for a file called go."""
    if nth_call(folder) == 6:
        until((folder / "go").exists)
    return Moments.empty(layout)


def is_idle(client):
    on_workers = client.run(lambda dask_worker: len(dask_worker.state.tasks))
    return not any(on_workers.values()) and not client.cluster.scheduler.tasks


@pytest.mark.parametrize("name", STORED)
def test_two_workers_give_the_bits_of_one_thread(files, client, name):
    recorder = Recorder()
    assert bits(scanned(files[name], None, recorder, client=client)) == bits(scanned(files[name], threads=1))
    assert sum(recorder.steps) == ROWS
    until(lambda: is_idle(client))


@pytest.mark.parametrize("name", STORED)
def test_a_killed_workers_tasks_rerun(files, client, tmp_path, name):
    workers = set(client.nthreads())
    result = scanned(files[name], start=partial(dying, tmp_path), client=client)
    assert bits(result) == bits(scanned(files[name], threads=1))
    assert len(workers - set(client.nthreads())) == 1


@pytest.mark.parametrize("name", STORED)
def test_workers_resume_what_threads_began(files, client, name):
    source, scan = moments_scan(open_source(files[name]))
    with open_runner(RunOptions(threads=1), source) as runner:
        steps = list(runner.steps(source, scan, Progress()))
    with open_runner(RunOptions(client=client), source) as runner:
        for step in (steps[9], steps[-2]):
            assert bits([*runner.steps(source, scan, step)][-1].result()) == bits(steps[-1].result())


def test_one_long_task_shows_progress_that_threads_can_resume_and_stops_when_cancelled(files, client, tmp_path):
    source, scan = moments_scan(open_source(files["giant"]), partial(held_back, tmp_path))
    with open_runner(RunOptions(client=client), source) as runner:
        steps = runner.steps(source, scan, Progress())
        step = next(step for step in steps if step.rows == 10 * BATCH_ROWS)
        steps.close()
    states = lambda dask_worker: [task.state for task in dask_worker.state.tasks.values()]  # noqa: E731
    until(lambda: ["cancelled"] in client.run(states).values())
    (tmp_path / "go").touch()
    until(lambda: is_idle(client))
    assert (step.rows, (tmp_path / "calls").stat().st_size) == (5 * 2 * BATCH_ROWS, 6)
    with open_runner(RunOptions(threads=1), source) as runner:
        assert bits([*runner.steps(source, scan, step)][-1].result()) == bits(scanned(files["giant"]))


@pytest.mark.parametrize("slots", [1, 2, 3, 100])
@pytest.mark.parametrize("first", [0, 5, 384])
def test_tasks_are_aligned_subtrees_of_bounded_size_that_cover_the_leaves(files, first, slots):
    leaves = plan_leaves(open_source(files["tiny"]).splits, BATCH_ROWS) * 200
    planner, spans = SubtreePlanner(leaves, BATCH_ROWS), [range(first)]
    while spans[-1].stop < len(leaves):
        subtree = planner.subtree(spans[-1].stop, slots)
        assert len(subtree) <= slots
        for span in (*subtree, range(subtree[0].start, subtree[-1].stop)):
            assert len(span).bit_count() == 1 and span.start % len(span) == 0
        spans += subtree
    assert all(a.stop == b.start for a, b in pairwise(spans)) and spans[-1].stop == len(leaves)
    rows = [sum(split.rows for at in span for split in leaves[at].splits) for span in spans[1:]]
    assert TASK_BATCHES * BATCH_ROWS / 2 < max(rows) <= TASK_BATCHES * BATCH_ROWS


def first_rows(ballast, splits):
    return [split.first_row for split in splits], os.getpid()


def test_map_keeps_order_waits_for_its_consumer_and_sends_a_large_argument_once(files, client, monkeypatch):
    source, sent, submit = open_source(files["tiny"]), [], client.submit

    def counting(function, *arguments, **keywords):
        sent.append(sum(len(each) for each in arguments if isinstance(each, bytes)))
        return submit(function, *arguments, **keywords)

    monkeypatch.setattr(client, "submit", counting)
    monkeypatch.setattr(cluster.Backlog, "tasks_a_slot", lambda _: 0)  # as in a short pass, however slow this one is
    groups, workers = [[split] for split in source.splits[:40]], set()
    with open_runner(RunOptions(client=client), source) as runner:
        for at, (found, worker) in enumerate(runner.map(partial(first_rows, np.ones(1_500_000)), groups)):
            assert found == [97 * at]
            assert len(sent) <= 1 + at + 2 * cluster._TASKS_A_SLOT
            workers.add(worker)
    assert sum(sent) < 13_000_000
    assert len(workers) == 2 and os.getpid() not in workers


def test_a_failure_to_spread_a_large_argument_does_not_stop_the_work(files, client, monkeypatch):
    held = []  # as the error's traceback holds them, until the collector happens to run

    def holder_lost(futures):
        held.extend(futures)
        raise AssertionError  # as the scheduler does when the only worker that has it dies meanwhile

    monkeypatch.setattr(client, "replicate", holder_lost)
    source = open_source(files["tiny"])
    with open_runner(RunOptions(client=client), source) as runner:
        assert [found for found, _ in runner.map(partial(first_rows, np.ones(10_000)), [source.splits[:1]])] == [[0]]
    until(lambda: is_idle(client))


def test_workers_hold_blas_to_one_thread(files, client):
    source = open_source(files["tiny"])
    with open_runner(RunOptions(client=client), source) as runner:
        (found,) = runner.map(lambda _: threadpool_info(), [source.splits[:1]])
    assert {each["num_threads"] for each in found if each["user_api"] == "blas"} <= {1}


def test_errors_come_back_as_themselves(client, tmp_path):
    path, values = tmp_path / "bad.parquet", np.arange(30_000.0) % 7
    values[20_000] = np.inf
    pq.write_table(pa.table({"x": values, "y": values > 3}), path, row_group_size=1000)
    with pytest.raises(DataError, match=r"bad\.parquet.*'x'.*20,?001"):
        scanned(path, client=client)
    late = [f"id{row if row > 18_000 else row % 3}" for row in range(30_000)]
    pq.write_table(pa.table({"x": late, "y": values > 3}), path)
    source, scan = moments_scan(open_source(path), Summary.empty)
    with open_runner(RunOptions(client=client), source) as runner, pytest.raises(TooManyLevels) as raised:
        runner.scan(source, scan, "", SILENT)
    assert list(raised.value.columns) == ["x"]
    until(lambda: is_idle(client))


def test_a_path_that_workers_cannot_see_is_named_with_the_way_out(client, tmp_path):
    pq.write_table(table(), path := tmp_path / "mine.parquet")
    # This name means another file in every process.
    with open(path) as file:
        private = os.dup2(file.fileno(), 201, inheritable=False)
    try:
        with pytest.raises(DataError, match=r"/dev/fd/201 cannot be found.*every worker.*shared storage"):
            scanned(f"/dev/fd/{private}", client=client)
    finally:
        os.close(private)


@pytest.mark.parametrize("opened", [str, pyarrow.dataset.dataset])
def test_a_relative_path_is_the_callers_and_not_the_workers(files, client, monkeypatch, opened):
    monkeypatch.chdir(files["tiny"].parent)
    assert bits(scanned(opened("tiny.parquet"), client=client)) == bits(scanned(files["tiny"]))


def test_a_lost_cluster_is_one_error(files, client):
    own = Client(client.scheduler.address, set_as_default=False)
    with pytest.raises(StreamlinError, match=r"cluster was lost.*--checkpoint"):
        scanned(files["tiny"], None, Recorder(lambda rows: own.close()), client=own)


def test_a_closed_port_is_refused(files):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(StreamlinError, match=f"No Dask scheduler can be reached at {address}.*--workers"):
            scanned(files["tiny"], scheduler=address)


def test_what_a_cluster_cannot_honour_is_refused(files, client):
    for data, run, message in [
        (table(), {"client": client}, "only in this process.*Dask DataFrame"),
        (iter(table().to_batches()), {"workers": 2}, "only in this process"),
        (files["tiny"], {"client": client, "threads": 2}, "--threads does not apply"),
        (files["tiny"], {"workers": 2, "threads": 1}, "--threads is shared"),
        (files["tiny"], {"client": "tcp://127.0.0.1:1"}, "client= must be"),
        (files["tiny"], {"scheduler": "tcp://127.0.0.1:port"}, "--scheduler must be an address"),
    ]:
        with pytest.raises(UsageError, match=message):
            scanned(data, **run)
    with pytest.raises(LimitError, match=r"With 4 workers.*budget is 600 MB.*--workers"):
        scanned(files["tiny"], workers=4, memory="600MB")
    source = open_source(files["tiny"])
    with open_runner(RunOptions(client=client, memory="1GB"), source) as runner, pytest.raises(LimitError):
        runner.budget.reserve(Needs(reading=10**9))


def test_workers_with_another_version_are_refused(files, client, monkeypatch):
    monkeypatch.setattr("streamlin.__version__", "0.0.1", raising=False)
    with pytest.raises(StreamlinError, match=r"needs streamlin 0\.0\.1 throughout, and tcp://127.* has \d"):
        scanned(files["tiny"], client=client)


def test_a_scheduler_named_by_address_is_left_running(files, client):
    assert scanned(files["tiny"], scheduler=client.scheduler.address).tally.used == ROWS
    assert len(client.nthreads()) == 2


def test_workers_read_a_spool_and_cannot_remove_it(files, client):
    text, scan = moments_scan(open_source(files["text"]))
    with open_runner(RunOptions(client=client), text) as runner, spool(text, scan.encoder.inputs) as copy:
        assert runner.can_read_spool()
        assert not hasattr(pickle.loads(tasks.packed(copy.splits[0])).folder, "remove")
        for _ in range(2):
            assert runner.scan(copy, scan, "", SILENT).tally.used == ROWS


def test_no_spool_where_workers_have_other_temporary_files(files, client, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", f"/dev/fd/{(folder := os.open(tmp_path, os.O_RDONLY))}")
    with open_runner(RunOptions(client=client), open_source(files["text"])) as runner:
        assert not runner.can_read_spool()
    os.close(folder)


def collections():
    rows = table().to_pandas()
    frame = dd.from_pandas(rows, npartitions=5)
    holed = frame.loc[(frame.index < 2000) | (frame.index > 5000)]
    x, y = da.from_array(rows[["a", "b"]].to_numpy(), (400, 1)), da.from_array(rows.y.to_numpy(), 400)
    kept = ROWS - 3001
    return {
        "empty partitions": (holed, None, kept),
        "a list of frames": ([holed, frame], None, kept + ROWS),
        "a shuffled frame": (frame.repartition(npartitions=3).set_index("b").reset_index(), None, ROWS),
        "an array": (x, y, ROWS),
        "unknown sizes": (holed[["a", "b"]].values, holed.y.values, kept),
    }


@pytest.mark.parametrize("name", collections())
def test_dask_collections_give_the_bits_of_threads(client, name):
    data, y, rows = collections()[name]
    result = scanned(data, y, client=client)
    assert result.tally.used == rows
    assert bits(result) == bits(scanned(data, y, threads=2))


def test_a_partition_travels_without_the_rest_of_its_collection():
    def tasks_of_one(partitions):
        frame = dd.from_pandas(table().to_pandas(), npartitions=partitions).map_partitions(abs_of_a)
        return len(deferred(open_source(frame).splits[0]).dask)

    def abs_of_a(rows):
        return rows.assign(a=rows.a.abs())

    assert tasks_of_one(100) == tasks_of_one(3)


def test_a_collection_runs_on_the_default_client_and_a_file_does_not(files, default_client):
    frame = dd.from_pandas(table().to_pandas(), npartitions=4).persist()
    for data, remote in [(frame, True), (files["tiny"], False)]:
        with open_runner(RunOptions(), open_source(data)) as runner:
            assert runner.remote == remote
    assert scanned(frame).tally.used == ROWS


def test_a_local_cluster_listens_on_loopback_only(client):
    pids = [os.getpid(), *client.run(os.getpid).values()]
    for pid in pids:
        listening = [each for each in psutil.Process(pid).net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in listening} == {"127.0.0.1"}


SCRIPT = """
import os, sys, psutil
from streamlin.states.summary import Summary
from tests.runners.scanning import Recorder, scanned

def stop(rows):
    print(*(child.pid for child in psutil.Process().children()), flush=True)
    os.killpg(0, int(sys.argv[2]))

try:
    scanned(sys.argv[1], None, Recorder(stop), workers=2)
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_local_workers_need_no_main_guard_say_nothing_and_end_with_their_parent(files, tmp_path, ending):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, script, files["tiny"], str(int(ending))],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[3]), "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    assert done.stderr == ""
    workers = done.stdout.split()
    assert len(workers) == 2

    def has_ended(pid):
        try:
            return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(lambda: all(map(has_ended, workers)))
    assert not list(tmp_path.glob("streamlin-*"))
