import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import streamlin
from streamlin import DataError, Trainer, UsageError
from tests.learners.online.data import assert_identical, draw, log_loss, mixed_table, shrink_buffers

EXACT, ONLINE = ["lda", "least-squares", "linear"], ["logistic", "perceptron"]
each_model = pytest.mark.parametrize("model", EXACT + ONLINE)


def fed(batches, **options):
    trainer = Trainer(**options)
    for batch in batches:
        assert trainer.partial_fit(batch) is trainer
    return trainer


def assert_close(model, other):
    assert model.feature_names_ == other.feature_names_
    np.testing.assert_allclose(model.coef_, other.coef_, rtol=1e-8, atol=1e-10)
    np.testing.assert_allclose(model.intercept_, other.intercept_, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("size", [1, 7, 150])
def test_sorted_iris_in_any_batches(size):
    x, y = load_iris(return_X_y=True)
    batches = [(x[at : at + size], y[at : at + size]) for at in range(0, 150, size)]
    expected = np.linalg.lstsq(np.column_stack([np.ones(150), x]), np.eye(3)[y])[0]
    np.testing.assert_allclose(fed(batches, model="least-squares").model().coef_, expected[1:].T, atol=1e-10)
    expected = LinearDiscriminantAnalysis().fit(x, y).predict(x)
    np.testing.assert_array_equal(fed(batches, model="lda").model().predict(x), expected)
    # So few rows are all held, and so mixed.
    assert_identical(fed(batches).model(), streamlin.fit(x, y, solver="sgd", passes=1))


@pytest.mark.parametrize("model", EXACT)
def test_late_classes_levels_and_nulls_are_exact_also_when_merged(model):
    table = mixed_table(900, 3).sort_by([("city", "descending"), ("y", "descending"), ("x1", "ascending")])
    whole = streamlin.fit(table, model=model)
    assert_close(fed(table.to_batches(40), model=model).model(), whole)
    first = fed([table.slice(0, 100)], model=model)
    second = fed([table.slice(100).select(table.column_names[::-1])], model=model, seed=5)
    before = second.model()
    assert Trainer(model=model).merge(first).merge(Trainer(model=model)).merge(second).partial_fit(table)
    assert first.merge(second) is first
    assert_close(first.model(), whole)
    assert first.model()._fitted.report.rows == 900
    assert_identical(second.model(), before)


LATE_VALUES = {
    "number": lambda codes: 1.7e9 + codes * 1.0,
    "bool": lambda codes: codes > 1,
    "text": lambda codes: codes.astype(str),
    "time": lambda codes: (codes * 10**6).astype("datetime64[s]"),
    "vector": lambda codes: [[code, code**2] for code in codes.tolist()],
}


@pytest.mark.parametrize("model", ["linear", "lda", "logistic", "perceptron"])
@pytest.mark.parametrize("kind", LATE_VALUES)
@pytest.mark.parametrize(("blank_type", "blank_rows"), [(pa.null(), 30), (pa.float64(), 10_200), (pa.string(), 30)])
@pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")
def test_a_column_that_starts_null_takes_its_kind_later(model, kind, blank_type, blank_rows):
    table = mixed_table(blank_rows + 300)
    values = pa.array(LATE_VALUES[kind](np.random.default_rng(3).integers(0, 4, 300)))
    first, typed_first = (
        table.slice(0, blank_rows).add_column(1, "late", pa.nulls(blank_rows, each))
        for each in (blank_type, values.type)
    )
    second = table.slice(blank_rows).add_column(1, "late", values)

    found = fed([first, second], model=model).model()
    if model in EXACT:
        assert_close(found, streamlin.fit(pa.concat_tables([second, typed_first]), model=model))
        assert_close(fed([first], model=model).merge(fed([second], model=model)).model(), found)
    elif kind != "vector":
        assert_close(found, fed([typed_first, second], model=model).model())
    assert any(name.startswith("late") and "missing" not in name for name in found.feature_names_)


@pytest.mark.parametrize("model", ["linear", "lda", "logistic", "perceptron"])
@pytest.mark.parametrize("kind", LATE_VALUES)
@pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")
def test_a_column_that_comes_late_was_null_before_and_may_go_again(model, kind, tmp_path):
    table = mixed_table(400)
    values = pa.array(LATE_VALUES[kind](np.random.default_rng(3).integers(0, 4, 200)))
    batches = [table.slice(0, 100), table.slice(100, 200).append_column("late", values), table.slice(300)]
    nulls = pa.nulls(100)
    padded = [batches[0].append_column("late", nulls), batches[1], batches[2].append_column("late", nulls)]
    expected = fed(padded, model=model).model()

    fed(batches[:2], model=model).save(tmp_path / "trainer")
    found = Trainer.load(tmp_path / "trainer").partial_fit(batches[2]).model()
    assert_close(found, expected)
    assert "'late'" in found.to_dict()["notes"][-1]
    if model in EXACT:
        first, second, third = (fed([batch], model=model) for batch in batches)
        assert_close(first.merge(second).merge(third).model(), expected)


@pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")
def test_sgd_learns_a_column_that_comes_after_its_first_steps():
    rng = np.random.default_rng(0)
    a, late = rng.normal(size=(2, 40_000))
    y = a + 2 * late * (np.arange(40_000) >= 12_000) + rng.logistic(size=40_000) > 0
    first, second = {"a": a[:12_000], "y": y[:12_000]}, {"a": a[12_000:], "late": late[12_000:], "y": y[12_000:]}
    model = fed([first, second]).model()
    assert model.feature_names_ == ["a", "late", "late:missing"]
    # The indicator has missed its steps, so the two agree only as closely as SGD's own noise allows.
    null_before = fed([first | {"late": np.full(12_000, np.nan)}, second]).model()
    np.testing.assert_allclose(model.predict_proba(second), null_before.predict_proba(second), atol=0.03)


def test_late_columns_follow_the_options_and_are_named_if_they_cannot_be_used():
    first = {"a": [0.0, 1, 2, 4], "key_1": [1, 2, 3, 4], "y": [0, 1, 0, 1]}
    second = [{"A": 3.0, "y": 0}, {"A": 1.0, "key_2": 7, "b": 1.0, "y": 1}, {"A": 2.0, "b": 3.0, "y": 1}]
    arrays = np.array([[1.0, 2.0]]), [0]
    assert fed([first, second, arrays], exclude="key_*").model().feature_names_ == ["a", "b", "b:missing"]
    assert fed([first, second], features="a").model().feature_names_ == ["a"]
    with pytest.warns(streamlin.StreamlinWarning, match="Left out 'b': earlier batches lack it") as caught:
        fed([first, second, second], exclude="key_*", nulls="drop").model()
    assert len(caught) == 1


def test_a_first_batch_without_labels_or_rows_settles_nothing():
    batches = [pd.DataFrame({"x": [], "y": []}), {"x": [1.0], "y": [None]}, {"x": [0, 1, 5, 7], "y": [3, 3, 4, 4]}]
    model = fed(batches, model="lda").model()
    assert list(model.classes_) == [3, 4]
    assert model._fitted.report.skipped_rows == 1


@each_model
def test_a_failed_batch_leaves_no_trace(model, monkeypatch):
    shrink_buffers(monkeypatch)
    table = mixed_table(30_000)
    first, second = table.slice(0, 12_000), table.slice(12_000)
    infinite = second.set_column(0, "x0", pa.array(np.r_[second["x0"].to_numpy()[:-1], np.inf]))
    worded = second.set_column(0, "x0", second["city"])
    trainer = Trainer(model=model, target="y")
    for good in (first, second):
        bad = [infinite, infinite.slice(17_990), second.drop_columns("y")]
        bad += [second.drop_columns("x2"), worded] * (good is second)
        for batch in bad:
            with pytest.raises(DataError):
                trainer.partial_fit(batch)
        trainer.partial_fit(good)
    assert_identical(trainer.model(), fed([first, second], model=model, target="y").model())
    assert trainer.model()._fitted.report.rows == 30_000


@each_model
@pytest.mark.parametrize("rows", [200, 11_000])
def test_looking_saving_and_pickling_disturb_nothing(model, rows, tmp_path):
    batches = mixed_table(3 * rows, 3).to_batches(rows)
    trainer = fed(batches[:2], model=model)
    early = trainer.model()
    scores = early.decision_function(batches[2]) if model != "linear" else early.predict(batches[2])
    trainer.save(tmp_path / "trainer")
    expected = fed(batches, model=model).model()
    for each in (Trainer.load(tmp_path / "trainer"), pickle.loads(pickle.dumps(trainer)), trainer):
        assert_identical(each.partial_fit(batches[2]).model(), expected)
    again = early.decision_function(batches[2]) if model != "linear" else early.predict(batches[2])
    np.testing.assert_array_equal(again, scores)


def test_the_caller_may_refill_its_arrays():
    x, y = draw(300)
    trainer, columns = Trainer(), {"a": np.empty(100), "y": np.empty(100, int)}
    for at in (0, 100, 200):
        columns["a"][:], columns["y"][:] = x[at : at + 100, 0], y[at : at + 100]
        trainer.partial_fit(columns)
    assert_identical(trainer.model(), fed([{"a": x[:, 0], "y": y}]).model())


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_sample_weights_are_repeats_in_any_batch(form):
    x, y = draw(200)
    weights = np.r_[np.ones(50, int), np.arange(100) % 4, np.zeros(50, int)]
    trainer = Trainer(model="lda").partial_fit(form(x[150:]), y[150:], weights[150:])
    trainer.partial_fit(form(x[:50]), y[:50]).partial_fit(form(x[50:150]), y[50:150], weights[50:150])
    assert_close(trainer.model(), streamlin.fit(form(x.repeat(weights, 0)), y.repeat(weights), model="lda"))
    assert trainer.model().evaluate(form(x), y)["rows"] == 200
    with pytest.raises(DataError, match="row 2"):
        trainer.partial_fit(form(x[:2]), y[:2], [1, -1])


def test_sgd_over_many_batches_nears_the_optimum():
    x, y = draw(50_000, classes=3)
    trainer = fed((x[at : at + 500], y[at : at + 500]) for at in range(0, 50_000, 500))
    assert log_loss(trainer.model(), x, y) - log_loss(streamlin.fit(x, y), x, y) < 1e-3
    assert repr(trainer) == "<streamlin.Trainer: logistic, 50,000 rows>"


@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced"}, {"holdout": 0.2}, {"passes": 2}, {"solver": "newton"}, {"threads": 2},
        {"alpha": "auto", "model": "linear"}, {"shrinkage": 0.5}, {"checkpoint": "file"},
    ],
)  # fmt: skip
def test_what_it_cannot_honour_is_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Trainer(**options)


def test_merges_that_would_not_be_exact_are_refused():
    table = mixed_table(100)
    ours = fed([table], model="lda")
    for other, reason in [
        (fed([table], model="perceptron"), "order of the rows"),
        (fed([table], model="lda", shrinkage=0.5), "--shrinkage"),
        (fed([table.rename_columns({"x1": "X1"})], model="lda"), "'x1'"),
        (ours.model(), "another Trainer"),
    ]:
        with pytest.raises(UsageError, match=reason):
            ours.merge(other)
    assert_identical(ours.model(), fed([table], model="lda").model())


@pytest.mark.parametrize("model", ["lda", "logistic"])
def test_a_model_needs_rows_and_two_classes(model):
    trainer = Trainer(model=model)
    with pytest.raises(DataError, match="no rows"):
        trainer.model()
    with pytest.raises(DataError, match="one class"):
        trainer.partial_fit([[0.0], [1.0]], [1, 1]).model()


@pytest.mark.parametrize("rows", [100, 11_000])
def test_a_file_whose_arrays_do_not_fit_its_layout_is_refused(tmp_path, rows):
    fed([mixed_table(rows)]).save(tmp_path / "good")
    with zipfile.ZipFile(tmp_path / "good") as good, zipfile.ZipFile(tmp_path / "bad", "w") as bad:
        manifest = json.loads(good.read("manifest.json"))
        manifest["content"]["fields"]["state"]["fields"]["layout"]["fields"]["sparse_stop"] = 10**6
        for name in good.namelist():
            bad.writestr(name, json.dumps(manifest) if name == "manifest.json" else good.read(name))
    with pytest.raises(DataError, match="damaged"):
        Trainer.load(tmp_path / "bad")
