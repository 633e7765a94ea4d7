import threading

import numpy as np
import pyarrow.parquet as pq
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from streamlin import DataError
from streamlin.listener import SILENT
from streamlin.runners.base import one_blas_thread
from streamlin.runners.budget import Budget
from streamlin.runners.scan import Progress, Scanned, plan_leaves
from streamlin.runners.threads import ThreadRunner
from streamlin.sources import open_source
from streamlin.states.moments import Moments
from streamlin.thread_pool import ThreadPool
from tests.runners.scanning import BATCH_ROWS, ROWS, Recorder, bits, moments_scan, scanned, table

STORED = ["giant", "tiny", "several", "text"]


def on_threads(threads):
    return ThreadRunner(Budget(1 << 40, True, threads))


@pytest.mark.parametrize("name", STORED)
def test_a_scan_gives_numpys_sums_and_the_same_bits_on_any_threads(files, name):
    rows, recorder = table(), Recorder()
    result = scanned(files[name], listener=recorder, threads=1)
    b = rows["b"].to_numpy()
    assert result.tally.used == sum(recorder.steps) == ROWS
    assert result.state.centre[1] == pytest.approx(b.mean(), rel=1e-14)
    assert result.state.gram()[2, 2] == pytest.approx(ROWS * b.var(), rel=1e-9)
    for threads in (2, 7):
        assert bits(scanned(files[name], threads=threads)) == bits(result)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", STORED)
def test_a_scan_resumes_from_every_step_to_the_same_bits(files, name, threads):
    source, scan = moments_scan(open_source(files[name]))
    steps = list(on_threads(1).steps(source, scan, Progress()))
    assert len(steps) > 10
    for step in steps[::7]:
        last = [step, *on_threads(threads).steps(source, scan, step)][-1]
        assert bits(last.result()) == bits(steps[-1].result())


class Joined(str):
    def merge(self, other):
        return Joined(f"({self}{other})")


def test_leaves_merge_in_pairs_whether_they_come_singly_or_as_subtrees():
    def leaf(text):
        return Scanned(Joined(text), Joined(""))

    singly = Progress()
    for letter in "abcdefg":
        singly = singly.with_tree(leaf(letter))
    grouped = Progress().with_tree(leaf("(ab)"), 2).with_tree(leaf("(cd)"), 2).with_tree(leaf("(ef)"), 2)
    assert singly.result().state == grouped.with_tree(leaf("g")).result().state == "(((ab)(cd))((ef)g))"


@pytest.mark.parametrize("given, ahead", [(None, 5), (2, 3), (1, 2)])
def test_a_slow_consumer_bounds_the_work_in_flight(given, ahead):
    taken = []
    with ThreadPool(4) as pool:
        results = pool.map(abs, (taken.append(item) or item for item in range(50)), given)
        for consumed, result in enumerate(results):
            assert result == consumed
            assert len(taken) == min(consumed + ahead, 50)


def test_a_scan_waits_for_its_consumer(files):
    started = []
    source, scan = moments_scan(open_source(files["tiny"]), lambda layout: started.append(1) or Moments.empty(layout))
    for progress in on_threads(2).steps(source, scan, Progress()):
        assert len(started) <= progress.leaves + 3
    assert len(started) == len(plan_leaves(source.splits, BATCH_ROWS))


def test_leaving_a_map_stops_the_work_under_way(files):
    splits, reading, ended = open_source(files["giant"]).splits, threading.Event(), threading.Event()

    def endless(group):
        try:
            while group:
                for _ in group[0].read(["a"], 10):
                    reading.set()
        finally:
            if group:
                ended.set()

    results = on_threads(2).map(endless, [[], splits])
    next(results)
    reading.wait()
    results.close()
    assert ended.is_set()


@pytest.mark.parametrize("rows", [ROWS, 5000])
def test_a_file_rewritten_between_passes_is_an_error(tmp_path, rows):
    def write(rows):
        pq.write_table(rows.select(["b", "y"]), path, compression=None, use_dictionary=False)

    path, runner = tmp_path / "data.parquet", on_threads(2)
    write(table())
    source, scan = moments_scan(open_source(path))
    runner.scan(source, scan, "Pass 1", SILENT)
    write(table(rows, seed=1))
    with pytest.raises(DataError, match=r"data\.parquet changed while it was in use"):
        runner.scan(source, scan, "Pass 2", SILENT)


def test_a_callers_iterator_is_read_on_the_callers_thread():
    readers = set()

    def batches():
        for batch in table().to_batches(500):
            readers.add(threading.current_thread())
            yield batch

    assert scanned(batches(), threads=2).tally.used == ROWS
    assert readers == {threading.current_thread()}


def test_blas_has_one_thread_until_the_last_of_overlapping_jobs_ends():
    def blas_threads():
        return {each["num_threads"] for each in threadpool_info() if "numpy" in each["filepath"]}

    np.eye(2) @ np.eye(2)
    with threadpool_limits(2, "blas"):
        if not blas_threads():
            pytest.skip("this NumPy brings no BLAS of its own")
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__()
        assert blas_threads() == {1}
        second.__exit__()
        assert blas_threads() == {2}
