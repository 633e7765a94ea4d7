"""Labels of every type, weights, nulls, and the values that must be refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from sklearn.utils.class_weight import compute_sample_weight

from streamlin import DataError
from tests.encoding.fitting import (
    CLASSIFIERS,
    EXACT,
    FULL_BATCH,
    METHODS,
    assert_right,
    assert_same,
    each,
    fit,
    labels_for,
    said,
)
from tests.encoding.oracle import category, number

ROWS = 600


def features_of(frame, weights=None):
    return number("x", frame["x"], weights) | category("city", frame["city"])


def customers(classes=2):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(ROWS) < 0.1, np.nan, rng.normal(3, 2, ROWS))
    frame = pd.DataFrame({"x": x, "city": rng.choice(np.array(["b", "a", "c", None]), ROWS)})
    return frame.assign(y=labels_for(features_of(frame), classes))


@each(CLASSIFIERS)
def test_labels_of_any_type_give_one_model_and_come_back_in_that_type(method):
    frame = customers()
    y = frame.pop("y").to_numpy()
    passes = None if method in ("lda", "least-squares") else 3
    plain = fit(method, frame, y, passes=passes)
    for labels in ([-1, 1], [False, True], [1.0, 2.0], [0.5, 1.5], ["no", "yes"], [9, 10], ["10", "9"]):
        model = fit(method, frame, np.array(labels)[y], passes=passes)
        assert_same(model, plain)
        predicted = model.predict(frame).tolist()
        assert predicted == [labels[code] for code in plain.predict(frame)]
        assert type(predicted[0]) is type(labels[0])


@each(METHODS)
@pytest.mark.parametrize(
    ("y", "rows", "message"),
    [
        (np.ones(ROWS, int), ROWS, "one class only, 1"),
        (np.linspace(0, 1, ROWS), ROWS, "looks continuous.*--model linear"),
        (np.arange(ROWS) % 2, 0, "has no rows"),
        (pa.nulls(ROWS, pa.int64()), ROWS, "600 rows with no value in 'y'"),
        (np.full(ROWS, np.nan), ROWS, "600 rows with no value in 'y'"),
        (pa.nulls(ROWS), ROWS, "600 rows with no value in 'y'"),
    ],
    ids=["one class", "continuous", "no rows", "null", "NaN", "of null type"],
)
def test_a_target_that_cannot_be_learnt_says_so(y, rows, message, method):
    table = pa.table({"x": np.sin(np.arange(ROWS)), "y": y}).slice(0, rows)
    if method == "linear" and message.startswith(("one class", "looks")):
        assert_right(method, fit(method, table), number("x", table["x"]), y)
        return
    with pytest.raises(DataError, match=message):
        fit(method, table)


@each(CLASSIFIERS)
@pytest.mark.parametrize("twins", [("Yes", "yes"), ("no", "no."), (" a", "a")])
def test_labels_that_look_alike_are_named(twins, method):
    frame = customers(3)
    model = fit(method, frame.assign(y=np.array([*twins, "other"])[frame["y"]]), passes=1)
    assert f"{twins[0]!r}, {twins[1]!r} look alike" in said(model)
    assert len(model.classes_) == 3


@each(METHODS)
@pytest.mark.parametrize("classes", [2, 3])
def test_a_weight_of_three_is_the_row_three_times(classes, method):
    frame = customers(classes).assign(w=np.random.default_rng(1).choice([0, 1, 3], ROWS))
    frame.loc[frame["w"] == 0, ["x", "city", "y"]] = [1e9, "weightless", 7]
    repeated = frame.loc[frame.index.repeat(frame["w"])]
    model = fit(method, frame, weight="w")
    assert_right(method, model, features_of(repeated), repeated["y"])
    assert model.to_dict()["rows"] == np.count_nonzero(frame["w"])


@each(METHODS)
def test_a_batch_of_no_weight_changes_nothing(method):
    frame = customers().assign(w=1.0)
    weightless = frame.assign(w=0.0, x=1e9, city="weightless", y=7)
    options = {} if method in EXACT else {"shuffle": False}
    model = fit(method, [weightless, frame[:300], weightless, frame[300:]], weight="w", **options)
    assert_same(model, fit(method, frame, weight="w", **options), 1e-4 if method in ("lbfgs", "gd") else 1e-9)


@each([*FULL_BATCH, "least-squares", "linear"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_the_weights_does_not_matter_at_a_given_alpha(unit, method):
    frame, weights = customers(), np.random.default_rng(1).exponential(size=ROWS)
    model = fit(method, frame.assign(w=weights * unit), weight="w", alpha=0.01)
    assert_right(method, model, features_of(frame, weights), frame["y"], weights, alpha=0.01)


@each(CLASSIFIERS)
@pytest.mark.parametrize("nulls", ["impute", "drop"])
def test_balanced_classes_have_the_weights_of_scikit_learn(nulls, method):
    frame = customers(3).assign(w=np.random.default_rng(1).integers(1, 4, ROWS))
    frame = frame[(frame["y"] > 0) | (frame.index % 3 == 0)].reset_index(drop=True)
    used = frame.dropna() if nulls == "drop" else frame
    weights = compute_sample_weight("balanced", used["y"].repeat(used["w"]))[used["w"].cumsum() - 1] * used["w"]
    model = fit(method, frame, weight="w", class_weight="balanced", nulls=nulls)
    assert_right(method, model, features_of(used, weights.to_numpy()), used["y"], weights)


@each(METHODS)
def test_nulls_are_imputed_dropped_or_refused_and_unlabelled_rows_skipped(method):
    frame = customers()
    frame["y"] = frame["y"].astype("Int64").mask(frame.index % 11 == 0)
    for nulls, used in (("impute", frame.dropna(subset="y")), ("drop", frame.dropna())):
        model = fit(method, frame, nulls=nulls)
        assert_right(method, model, features_of(used), used["y"].to_numpy(int))
        assert (model.to_dict()["rows"], model.to_dict()["skipped_rows"]) == (len(used), ROWS - len(used))
    first = np.argmax(frame["x"].isna() & frame["y"].notna())
    with pytest.raises(DataError, match=f"column 'x', row {first + 1}: .*--nulls"):
        fit(method, frame, nulls="error", features="x")


@each(METHODS)
@pytest.mark.parametrize(
    ("column", "value"), [("w", -1.0), ("w", np.nan), ("w", np.inf), ("x", np.inf), ("x", -np.inf), ("x", 1e300)]
)
def test_a_bad_value_is_named_by_file_column_and_row(column, value, method, tmp_path):
    frame = customers().assign(w=1.0)
    frame.loc[:20, "w"] = 0.0
    frame.to_parquet(tmp_path / "a.parquet")
    frame.loc[456, column] = value
    frame.to_parquet(tmp_path / "b.parquet", row_group_size=100)
    with pytest.raises(DataError, match=rf"b\.parquet, column '{column}', row 457: "):
        fit(method, tmp_path, weight="w")


@each(["lda", "newton", "sgd"])
def test_an_infinite_label_late_in_the_data_is_no_class(method, tmp_path):
    y = np.append(np.arange(12_000) % 2, np.inf)
    pq.write_table(pa.table({"x": np.sin(np.arange(len(y))), "y": y}), tmp_path / "data.parquet")
    with pytest.raises(DataError, match=r"column 'y', row 12,001: .*inf"):
        fit(method, tmp_path / "data.parquet")


@each(METHODS)
def test_the_callers_arrays_are_left_as_they_were(method):
    frame = customers()
    X, y = np.asfortranarray(frame[["x"]].to_numpy(copy=True)), frame["y"].to_numpy(copy=True)
    fit(method, X, y).predict(X)
    assert_array_equal(X[:, 0], frame["x"])
    assert_array_equal(y, frame["y"])
