"""What the order of the rows, their batches and the threads may and may not change."""

import threading
import warnings
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import streamlin
from streamlin.design.roles import assign_roles
from streamlin.encoding.encoder import Encoder
from streamlin.learners.online import learner as online
from streamlin.learners.online.state import shuffled
from streamlin.options import FitOptions
from streamlin.runners.mixing import Mixer, MixingOrder
from streamlin.sources import open_source
from tests.learners.online.data import assert_identical, draw, each_learner, log_loss, mixed_table, table_of, written

pytestmark = [pytest.mark.filterwarnings("error::streamlin.StreamlinWarning"), pytest.mark.usefixtures("small_buffers")]


def test_every_permutation_is_as_likely():
    _, counts = np.unique([shuffled(4, 0, draw) for draw in range(4800)], axis=0, return_counts=True)
    assert len(counts) == 24
    assert ((counts - 200) ** 2 / 200).sum() < 49.7  # chi-squared with 23 degrees of freedom, at 0.999


@pytest.mark.parametrize("group_rows", [None, 77, 1000, 7001, 30_000])
def test_buffers_hold_each_row_once_and_resume_anywhere(tmp_path, group_rows):
    table = pa.table({"x": np.arange(30_000.0), "y": np.arange(30_000) % 2})
    source = open_source(written(table, tmp_path, group_rows) if group_rows else table)
    encoder = Encoder.for_training(assign_roles(source, FitOptions()).design)
    plan = MixingOrder.of(source.splits, encoder.layout, True, 3)

    def read(*start):
        with closing(Mixer(plan, encoder, 2, *start)) as mixer:
            return [([x for block in each.blocks for x in block.columns[0]], each.places) for each in mixer]

    found = read()
    assert sorted(x for rows, _ in found for x in rows) == list(range(30_000))
    assert max(len(rows) for rows, _ in found) < 2 * plan.buffer_rows  # each stratum is within a batch
    for done in (1, 4, len(found) - 1):
        assert read(done, found[done - 1][1]) == found[done:]


@pytest.fixture(scope="module")
def by_label():
    x, y = draw(120_000)
    order = np.argsort(y, kind="stable")
    return table_of(x[order], y[order]), y[order], log_loss(streamlin.fit(x, y), x, y)


@pytest.mark.parametrize("form", ["table", "row groups", "one row group", "csv"])
def test_data_sorted_by_label_is_mixed(by_label, tmp_path, monkeypatch, form):
    table, y, best = by_label
    monkeypatch.setattr("streamlin.sources.spooling._SPLIT_ROWS", 2000)
    monkeypatch.setattr("streamlin.sources.spooling._BATCH_ROWS", (256, 2000))
    monkeypatch.setattr(online, "_RECUT_ROWS", 4000)
    if form == "csv":
        pyarrow.csv.write_csv(table, data := tmp_path / "data.csv")
    else:
        data = table if form == "table" else written(table, tmp_path, 2000 if form == "row groups" else len(y))
    model = streamlin.fit(data, solver="sgd")
    assert model._fitted.report.passes == 1
    assert log_loss(model, table, y) - best < 1e-3


@each_learner
def test_what_cannot_be_mixed_gets_a_warning(by_label, tmp_path, learner):
    table, _, _ = by_label
    for data in (iter(table.to_batches(500)), written(table, tmp_path, len(table))):
        with pytest.warns(streamlin.StreamlinWarning, match="could not be mixed.*--solver auto"):
            streamlin.fit(data, **learner)
    with pytest.warns(streamlin.StreamlinWarning, match="--no-shuffle"):
        streamlin.fit(table, shuffle=False, **learner)


@each_learner
def test_a_stream_that_leaves_its_first_scale_gets_a_warning(learner):
    x, y = draw(20_000)
    x[12_000:, 0] *= 1e4
    with pytest.warns(streamlin.StreamlinWarning, match="far outside"):
        streamlin.fit(x, y, shuffle=False, **learner)


@each_learner
@pytest.mark.parametrize("classes", [2, 3])
def test_threads_change_no_bit(tmp_path, learner, classes):
    path = written(mixed_table(30_000, classes), tmp_path, 700)
    one, many = (streamlin.fit(path, threads=threads, passes=2, **learner) for threads in (1, 3))
    assert_identical(one, many)


def with_surprises(rows=14_000):
    """After the first rows come a class, a level, a null column's values and a constant's changes."""
    table, rng, late = mixed_table(rows, 3), np.random.default_rng(9), np.arange(rows) >= 11_003
    y = np.where(late, table["y"], np.minimum(table["y"], 1))
    more = {
        "null": np.where(late, 5e4 + 1e3 * (y + rng.normal(size=rows)), np.nan),
        "flat": np.where(late, rng.normal(size=rows), 7),
        "level": np.where(late & (rng.random(rows) < 0.5), "new", "old"),
    }
    return pa.table({name: table[name] for name in table.column_names[:-1]} | more | {"y": 2 - y})


@each_learner
@pytest.mark.parametrize("options", [{}, {"alpha": 1e-4, "l1_ratio": 0.5}, {"intercept": False}])
def test_batch_sizes_change_no_bit_without_shuffling(learner, options):
    table, options = with_surprises(), {"shuffle": False, **learner, **options}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        whole = streamlin.fit(table, **options)
        for size in (333, 10_001):
            assert_identical(streamlin.fit(iter(table.to_batches(size)), **options), whole)
            trainer = streamlin.Trainer(**options)
            for batch in table.to_batches(size):
                trainer.partial_fit(batch)
            assert_identical(trainer.model(), whole)
    assert list(whole.classes_) == [0, 1, 2]
    assert "level=new" in whole.feature_names_


@each_learner
@pytest.mark.parametrize("first", [np.nan, 3e4])
def test_a_column_that_wakes_late_is_learnt(learner, first):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60_000, 2))
    y = x[:, 0] + 2 * x[:, 1] > 0
    x[:, 1] = 3e4 + 1e3 * x[:, 1]
    x[:10_000, 1] = first
    model = streamlin.fit(x, y, shuffle=False, **learner)
    assert (model.predict(x[10_000:]) == y[10_000:]).mean() > 0.97


@each_learner
def test_a_class_and_a_level_in_the_last_row(learner):
    table = mixed_table(20_000)
    last = pa.table({"x0": [0.0], "x1": [1.0], "x2": [2.0], "city": ["last"], "y": [7]})
    before = streamlin.fit(table, shuffle=False, **learner)
    model = streamlin.fit([table, last], shuffle=False, **learner)
    assert list(model.classes_) == [0, 1, 7]
    assert "city=last" in model.feature_names_
    assert (model.predict(table) == before.predict(table)).mean() > 0.99


def test_a_stream_is_read_on_its_own_thread_and_spooled_for_more_passes():
    table, threads = mixed_table(12_000), set()

    def batches():
        for batch in table.to_batches(500):
            threads.add(threading.current_thread())
            yield batch

    for passes in (1, 3):
        report = streamlin.fit(batches(), solver="sgd", passes=passes, threads=2)._fitted.report
        assert (report.rows, report.passes, report.curve[-1][0]) == (12_000, passes, passes)
    assert threads == {threading.current_thread()}
