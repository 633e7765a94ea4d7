"""The same rows in other batches, files and orders, and what turns up late."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import streamlin
from streamlin import DataError
from tests.encoding.fitting import (
    CLASSIFIERS,
    EXACT,
    FULL_BATCH,
    METHODS,
    ONLINE,
    assert_reads_as,
    assert_right,
    assert_same,
    each,
    fit,
    labels_for,
    options_of,
    said,
)
from tests.encoding.oracle import category, number, numbers

ROWS = 500


def in_batches(X, y, rows):
    return ((X[start : start + rows], y[start : start + rows]) for start in range(0, len(y), rows))


def written(folder, *tables, **options):
    for index, table in enumerate(tables):
        pq.write_table(pa.table(table), folder / f"{index}.parquet", **options)
    return folder


def features_of(frame):
    return number("x", frame["x"]) | category("city", frame["city"])


def customers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.integers(100, size=ROWS) * 1.0, "city": rng.choice(["b", "c"], ROWS)})
    return frame.assign(y=labels_for(features_of(frame)))


@each([method for method in EXACT if method != "gd"])
@pytest.mark.parametrize("rows", [1, 7, 150])
def test_iris_sorted_by_class_from_a_one_shot_iterator(rows, method):
    X, y = load_iris(return_X_y=True)
    assert_right(method, fit(method, in_batches(X, y, rows)), numbers(X), y)


@each(ONLINE)
@pytest.mark.parametrize("passes", [1, 3])
def test_batch_sizes_do_not_matter_to_an_unshuffled_online_learner(passes, method, tmp_path):
    table, options = pa.table(customers()), {"shuffle": False, "passes": passes}
    whole = fit(method, table, **options)
    assert_same(fit(method, written(tmp_path, table, row_group_size=33), **options), whole)
    streams = [fit(method, iter(table.to_batches(rows)), **options) for rows in (1, 7, ROWS)]
    assert_same(streams[0], streams[2])
    assert_same(streams[1], streams[2])


@each(CLASSIFIERS)
@pytest.mark.parametrize("place", ["last row", "second file"])
def test_a_late_class_level_and_null_are_in_the_model(place, method, tmp_path):
    frame = customers()
    frame["y"] += 1
    late = frame.index >= (ROWS - 1 if place == "last row" else ROWS - 30)
    frame.loc[late, ["x", "city", "y"]] = [np.nan, "a", 0]
    parts = [frame] if place == "last row" else [frame[:-100], frame[-100:].reset_index(drop=True)]
    model = fit(method, written(tmp_path, *parts, row_group_size=100))
    assert model.feature_names_ == ["x", "x:missing", "city=a", "city=b", "city=c"]
    if method == "lda":
        assert "Perfect predictor" in said(model)
        assert ((model.predict(frame) == 0) == late).all()
    else:
        assert_right(method, model, features_of(frame), frame["y"])


@each(["newton", "lda", "linear", "sgd"])
@pytest.mark.parametrize("first", ["whole numbers", "null"])
@pytest.mark.parametrize("carrier", ["parquet", "csv", "batches"])
def test_a_column_that_only_later_shows_its_fractions_is_read_as_numbers(carrier, first, method, tmp_path):
    frame = customers()
    frame.loc[200:, "x"] += 0.5
    head, rest = pa.table(frame[:200]), pa.table(frame[200:].reset_index(drop=True))
    head = head.set_column(0, "x", pa.nulls(200) if first == "null" else head["x"].cast(pa.int64()))
    frame.loc[:199, "x"] = head["x"].to_pandas().astype(float)
    if carrier == "csv":
        for index, part in enumerate((head, rest)):
            part.to_pandas().to_csv(tmp_path / f"{index}.csv", index=False)
    data = {"csv": lambda: tmp_path, "batches": lambda: iter([head, rest])}
    model = fit(method, data[carrier]() if carrier in data else written(tmp_path, head, rest))
    assert_right(method, model, features_of(frame), frame["y"])


@each(METHODS)
def test_a_column_that_is_always_null_gets_zero(method):
    frame = customers()
    model = fit(method, frame.assign(empty=np.nan))
    assert not model.coef_[:, 3:].any()
    assert "'empty'" in said(model)
    assert_allclose(
        model.decision_function(frame.assign(empty=5.0)), model.decision_function(frame.assign(empty=np.nan))
    )


@each(["newton", "lda", "sgd"])
def test_a_stray_word_in_a_numeric_column_leads_to_na(method, tmp_path):
    frame = customers()
    frame.loc[321, "x"] = np.nan
    frame.to_csv(tmp_path / "data.csv", index=False, na_rep="unknown")
    with pytest.raises(DataError, match=r"(?s)(?=.*'x')(?=.*32[23])(?=.*--na)"):
        fit(method, tmp_path / "data.csv")
    assert_right(method, fit(method, tmp_path / "data.csv", na="unknown"), features_of(frame), frame["y"])


@each(FULL_BATCH)
def test_a_function_whose_rows_run_out_gives_no_model_from_mixed_data(method):
    table, calls = pa.table(customers()), iter(range(ROWS))
    with pytest.raises(DataError, match="the same batches afresh"):
        fit(method, lambda: table.slice(next(calls)), passes=5)


@each(["lda", "least-squares", *ONLINE])
@pytest.mark.parametrize("fault", ["infinite", "negative weight", "missing column", "text for a number"])
def test_a_bad_batch_leaves_a_trainer_as_it_was(fault, method):
    frame = customers().assign(w=1.0)
    bad = frame[:50].assign(city="new", y=7)
    bad = {
        "infinite": bad.assign(x=[*bad["x"][1:], np.inf]),
        "negative weight": bad.assign(w=[*bad["w"][1:], -1]),
        "missing column": bad.drop(columns="x"),
        "text for a number": bad.assign(x="word"),
    }[fault]
    disturbed, calm = (streamlin.Trainer(**options_of(method), target="y", weight="w") for _ in range(2))
    for part in (frame[:200], frame[200:]):
        disturbed.partial_fit(part)
        calm.partial_fit(part)
        with pytest.raises(DataError):
            disturbed.partial_fit(bad)
    assert disturbed.model().feature_names_ == ["x", "city=b", "city=c"]
    assert_same(disturbed.model(), calm.model(), tolerance=0)


@each(METHODS)
def test_one_odd_row_is_scored_and_changes_nothing(method):
    frame = customers()
    model = fit(method, frame)
    before = model.to_dict()
    with pytest.warns(streamlin.StreamlinWarning, match="'city' has 1 value never seen"):
        score = model.decision_function({"extra": [1], "city": ["elsewhere"], "x": [None]})
    assert_allclose(score, model.intercept_ + model.coef_[0, 0] * frame["x"].mean())
    assert_allclose(model.decision_function({"city": [None], "x": [2]}), model.intercept_ + 2 * model.coef_[0, 0])
    assert model.to_dict() == before
    assert_reads_as(model, frame[["city", "x"]], features_of(frame))


@each(CLASSIFIERS)
def test_a_missing_column_and_an_unknown_label_are_named(method):
    frame = customers()
    model = fit(method, frame)
    with pytest.raises(DataError, match="lacks columns that the model needs: 'city'"):
        model.predict(frame[["x"]])
    with pytest.raises(DataError, match="labels that the model never saw: 2"):
        model.evaluate(frame.assign(y=frame["y"] + 1))
