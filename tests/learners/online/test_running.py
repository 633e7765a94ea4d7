"""Options, limits, checkpoints and clusters."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import streamlin
from streamlin.learners import training
from streamlin.learners.compare import compare
from streamlin.learners.online.rounds import plan_rounds
from streamlin.listener import SILENT, Listener
from streamlin.options import FitOptions, RunOptions
from streamlin.runners.budget import Budget
from streamlin.runners.threads import ThreadRunner
from streamlin.sources import open_source
from streamlin.sources.parquet import RowGroupSplit
from tests.learners.online.data import assert_identical, each_learner, log_loss, mixed_table, written

pytestmark = pytest.mark.usefixtures("small_buffers")


@pytest.fixture
def remote(monkeypatch):
    class Remote(ThreadRunner):
        remote = True

    @contextmanager
    def open_runner(run, source):
        yield Remote(Budget.of(run))

    return lambda: monkeypatch.setattr(training, "open_runner", open_runner)


@each_learner
@pytest.mark.parametrize(
    "change",
    [
        {"alpha": 0.02}, {"l1_ratio": 0.5}, {"standardize": False}, {"intercept": False}, {"passes": 3},
        {"seed": 1}, {"learning_rate": 0.5}, {"shuffle": False}, {"average": False}, {"nulls": "drop"},
        {"class_weight": "balanced"}, {"weight": "w"}, {"holdout": 0.3}, {"hash": "city", "hash_bits": 4},
    ],
    ids=lambda change: next(iter(change)),
)  # fmt: skip
def test_each_option_takes_effect(learner, change):
    table = mixed_table(500).append_column("w", pa.array(np.arange(500) % 3))
    base = {**learner, "alpha": 0.01, "passes": 2, "exclude": "w"}
    scores = [streamlin.fit(table, **options).decision_function(table) for options in (base, base | change)]
    assert np.abs(scores[0] - scores[1]).max() > 1e-3


@each_learner
@pytest.mark.parametrize("option", [{"tol": 1}, {"shrinkage": 0.1}, {"alpha": "auto"}])
def test_the_other_options_are_refused(learner, option):
    with pytest.raises(streamlin.UsageError, match="does not apply"):
        streamlin.fit(mixed_table(50), **learner, **option)


@each_learner
@pytest.mark.parametrize(("labels", "message"), [([1, 1], "one class"), ([None, None], "no value"), ([], "no rows")])
def test_nothing_to_learn(learner, labels, message):
    table = pa.table({"x": np.arange(len(labels), dtype=float), "y": pa.array(labels, pa.int64())})
    with pytest.raises(streamlin.DataError, match=message):
        streamlin.fit(table, **learner)


def test_coefficients_past_the_budget_are_refused():
    with pytest.raises(streamlin.LimitError, match="--hash-bits"):
        streamlin.fit(mixed_table(50), solver="sgd", hash="city", hash_bits=24, memory="500MB")
    table = pa.table({"city": ["a", "b"] * 500, "y": [f"class {k % 100}" for k in range(1000)]})
    with pytest.raises(streamlin.LimitError, match="100 classes"):
        streamlin.fit(table, solver="sgd", hash="city", memory="500MB")


def test_a_category_that_outgrows_its_levels_is_hashed(tmp_path):
    ids = np.r_[np.arange(10_000) % 5, np.arange(15_000)].astype(str)
    path = written(pa.table({"id": ids, "y": np.random.default_rng(0).integers(0, 2, len(ids))}), tmp_path, 1000)
    with pytest.warns(streamlin.StreamlinWarning, match="Hashed 'id'"):
        assert streamlin.fit(path, solver="sgd", hash_bits=8).coef_.shape == (1, 256)


class Interrupter(Listener):
    def __init__(self, after):
        self.after = after

    def advance(self, rows):
        self.after -= 1
        if self.after < 0:
            raise KeyboardInterrupt


def interrupted(path, options, run, after):
    with pytest.raises(KeyboardInterrupt):
        training.train(open_source(path), FitOptions(**options), RunOptions(**run), Interrupter(after))


@each_learner
@pytest.mark.parametrize(("rows", "after"), [(14_000, 1), (14_000, 3), (14_000, 5), (1000, 2)])
@pytest.mark.parametrize("in_rounds", [False, True])
@pytest.mark.filterwarnings("ignore:On a cluster")
def test_a_resumed_fit_has_the_same_bits(tmp_path, remote, learner, rows, after, in_rounds):
    if in_rounds:
        remote()
    path, options = written(mixed_table(rows, 3), tmp_path, 400), {**learner, "passes": 3}
    run = {"checkpoint": tmp_path / "checkpoint", "checkpoint_every": 0}
    interrupted(path, options, run, after)
    resumed, whole = streamlin.fit(path, threads=1, **options, **run), streamlin.fit(path, **options)
    assert_identical(resumed, whole)
    assert replace(resumed._fitted.report, seconds=0) == replace(whole._fitted.report, seconds=0, resumed=True)


def test_encoding_text_costs_strata_but_a_checkpoint_keeps_its_own(tmp_path, monkeypatch):
    path, run = written(mixed_table(14_000), tmp_path, 400), {"checkpoint": tmp_path / "checkpoint", "memory": "1GB"}
    whole = streamlin.fit(path, solver="sgd", memory="1GB")
    interrupted(path, {"solver": "sgd"}, run, 3)
    monkeypatch.setattr("streamlin.learners.online.learner._ENCODING_BYTES", 10**9)
    with pytest.raises(streamlin.LimitError, match="--memory"):
        streamlin.fit(path, solver="sgd", memory="1GB")
    assert_identical(streamlin.fit(path, solver="sgd", **run), whole)


def test_a_new_process_resumes(tmp_path):
    path, checkpoint = written(mixed_table(30_000), tmp_path, 400), tmp_path / "checkpoint"
    interrupted(path, {"solver": "sgd"}, {"checkpoint": checkpoint}, 5)
    script = (
        "import sys, pytest, streamlin, tests.learners.online.data as data; data.shrink_buffers(pytest.MonkeyPatch());"
        "model = streamlin.fit(sys.argv[1], solver='sgd', checkpoint=sys.argv[2]);"
        "print(model._fitted.report.resumed, model._fitted.report.rows)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, path, checkpoint], capture_output=True, text=True, cwd=Path(__file__).parents[3]
    )
    assert done.stdout.split() == ["True", "30000"], done.stderr


def test_rounds_double_and_each_group_spans_the_data(tmp_path):
    splits = open_source(written(mixed_table(6500), tmp_path, 50)).splits
    rounds = plan_rounds(splits, 8, True, 0)
    assert [len(groups) for groups in rounds] == [1, 2, 4, 9]
    groups = [[split.row_group for split in group] for each in rounds for group in each]
    assert sorted(number for group in groups for number in group) == list(range(130))
    assert all(min(group) < 17 and max(group) > 112 for group in groups)


@pytest.mark.parametrize("classes", [2, 3])
def test_rounds_come_near_the_optimum_on_sorted_data(tmp_path, remote, classes):
    table = mixed_table(100_000, classes).sort_by("y")
    path, y = written(table, tmp_path, 500), table["y"].to_numpy()
    exact = streamlin.fit(path)
    remote()
    with pytest.warns(streamlin.StreamlinWarning, match="approximate"):
        one, two = (streamlin.fit(path, solver="sgd", threads=threads) for threads in (1, 2))
        perceptron = streamlin.fit(path, model="perceptron")
    assert_identical(one, two)
    assert one._fitted.report.rows == 100_000
    np.testing.assert_allclose(one._fitted.class_shares, np.bincount(y) / len(y))
    np.testing.assert_allclose(one._fitted.spread[4:], exact._fitted.spread[4:], rtol=1e-9)
    assert log_loss(one, table, y) - log_loss(exact, table, y) < 3e-3
    assert (perceptron.predict(table) != y).mean() < (exact.predict(table) != y).mean() + 0.01


@each_learner
@pytest.mark.filterwarnings("ignore:On a cluster")
def test_groups_that_meet_other_classes_and_levels_are_averaged_by_name(tmp_path, remote, learner):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 40_000)
    for label, start in enumerate([3_000, 11_000, 20_000, 31_000, 38_000], 2):
        y[start : start + 400] = label
    table = pa.table({"noise": rng.normal(size=len(y)), "name": [f"n{9 - k}" for k in y], "y": y})
    remote()
    model = streamlin.fit(written(table, tmp_path, 400), passes=3, **learner)
    assert (model.predict(table) == y).all()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("in_rounds", [False, True])
@pytest.mark.filterwarnings("ignore:On a cluster")
def test_compare_trains_four_models_in_one_scan(tmp_path, monkeypatch, remote, classes, in_rounds):
    path, reads, read = written(mixed_table(30_000, classes), tmp_path, 300), [], RowGroupSplit.read

    class Phases(Listener):
        def begin(self, activity, rows):
            reads.append([])

    def counted(split, *arguments):
        for batch in read(split, *arguments):
            if reads:
                reads[-1].append(batch.num_rows)
            yield batch

    if in_rounds:
        remote()
    delivered = []
    with monkeypatch.context() as patch:
        patch.setattr(RowGroupSplit, "read", counted)
        models = compare(open_source(path), {"seed": 4}, RunOptions(), Phases(), delivered.extend)
    # The workers' blocks never reach this process, so the advice reads the first rows for its sample.
    sampled = 2048 if in_rounds else 0
    assert [sum(rows) for rows in reads] == [30_000 + sampled, 30_000]  # training, then the holdout
    assert delivered == models
    assert {model.options.method.name for model in models} == {"lda", "least-squares", "perceptron", "sgd"}
    merits = [model.report.holdout["auc" if classes == 2 else "accuracy"] for model in models]
    assert merits == sorted(merits, reverse=True)
    for model in models:
        (alone,) = training.train(open_source(path), model.options, RunOptions(), SILENT)
        np.testing.assert_allclose(model.theta, alone.theta, rtol=1e-8, atol=1e-10)
        assert model.report.holdout["errors"] == alone.report.holdout["errors"]


@pytest.mark.parametrize("keywords", [{"model": "lda"}, {"solver": "sgd"}, {"alpha": 1}, {"passes": 2}, {"sed": 1}])
def test_compare_refuses_what_not_all_four_honour(keywords):
    with pytest.raises(streamlin.UsageError, match=next(iter(keywords))):
        compare(open_source(mixed_table(50)), keywords, RunOptions(), SILENT)


@pytest.mark.parametrize("keywords", [{"hash": "id", "hash_bits": 14}, {"features": "id,x0"}])
def test_compare_leaves_out_matrices_that_are_too_large(keywords):
    table = mixed_table(12_000).append_column("id", pa.array(np.arange(12_000).astype(str)))
    table = pa.concat_tables([table.slice(0, 9000), table.slice(0, 9000)]).combine_chunks()
    keywords = {**keywords, "target": "y"}
    models = compare(open_source(iter(table.to_batches(1000))), keywords, RunOptions(memory="1GB"), SILENT)
    assert {model.options.method.name for model in models} == {"perceptron", "sgd"}
    assert any("Left out lda and least-squares" in warning for warning in models[0].report.warnings)


@pytest.mark.filterwarnings("ignore:On a cluster")
def test_a_file_rewritten_between_rounds_is_called_changed_and_not_damaged(tmp_path, remote):
    path = written(mixed_table(20_000), tmp_path, 300)

    class Rewriter(Listener):
        def advance(self, rows):
            path.write_bytes(bytes(path.stat().st_size))
            os.utime(path, (0, 0))

    remote()
    with pytest.raises(streamlin.DataError, match="changed"):
        training.train(open_source(path), FitOptions(solver="sgd"), RunOptions(), Rewriter())


@pytest.mark.filterwarnings("ignore:On a cluster")
def test_worker_processes_give_what_rounds_on_threads_give(tmp_path, monkeypatch, remote):
    pytest.importorskip("distributed")
    monkeypatch.undo()  # the workers have the real buffers
    path = written(mixed_table(20_000, 3), tmp_path, 300)
    on_workers = streamlin.fit(path, solver="sgd", passes=1, workers=2)
    remote()
    assert_identical(on_workers, streamlin.fit(path, solver="sgd", passes=1))


def test_a_tight_budget_opens_fewer_readers(tmp_path, monkeypatch):
    """Each reader holds its row group's dictionaries, which here are all its values."""
    rows = np.arange(400_000)
    path = written(pa.table({"x": np.sin(rows), "y": rows % 2}), tmp_path, 100_000)
    assert open_source(path).splits[0].dictionary_bytes(["x"]) == pytest.approx(800_000, rel=0.05)
    opened, most, read = set(), [], RowGroupSplit.read

    def watched(split, *arguments):
        opened.add(split.row_group)
        most.append(len(opened))
        try:
            yield from read(split, *arguments)
        finally:
            opened.discard(split.row_group)

    monkeypatch.setattr(RowGroupSplit, "read", watched)
    for memory, readers in [("1GB", 4), ("257MB", 2)]:
        most.clear()
        assert streamlin.fit(path, solver="sgd", memory=memory)._fitted.report.rows == len(rows)
        assert max(most) == readers
