import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv
import pyarrow.parquet as pq
import pytest
from scipy.special import expit, softmax

import streamlin
from streamlin import DataError, StreamlinWarning, UsageError
from tests.model.building import FEATURES, made


def by_hand(model, table):
    """Scores from the public attributes alone."""
    age = table["age"].to_numpy()
    columns = {"age": np.nan_to_num(age, nan=np.nanmean(age)), "age:missing": np.isnan(age)}
    columns |= {"income": table["income"].to_numpy()}
    columns |= {f"code={code}": table["code"].to_numpy() == code for code in ("007", "07", "7")}
    return np.column_stack([columns[name] for name in model.feature_names_]) @ model.coef_.T + model.intercept_


def test_predictions_follow_from_the_attributes(table, churn, plans, spending):
    scores = by_hand(churn, table)[:, 0]
    np.testing.assert_allclose(churn.decision_function(table), scores, atol=1e-10)
    np.testing.assert_allclose(churn.predict_proba(table), expit([-scores, scores]).T, rtol=1e-10)
    assert churn.predict(table).tolist() == np.where(scores > 0, "yes", "no").tolist()
    np.testing.assert_allclose(plans.predict_proba(table), softmax(by_hand(plans, table), axis=1), rtol=1e-9)
    np.testing.assert_array_equal(plans.predict(table), by_hand(plans, table).argmax(axis=1))
    np.testing.assert_allclose(spending.predict(table), by_hand(spending, table)[:, 0], rtol=1e-13)


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (False, True), (1.0, 2.0), ("No", "Yes")])
def test_predictions_have_the_labels_own_type(labels):
    x = np.arange(8.0)[:, None]
    y = np.array(labels)[[0, 0, 0, 0, 1, 1, 1, 1]]
    model = streamlin.fit(x, y, model="lda")
    (batch,) = model.predict_batches(x)
    for found in (model.predict(x).tolist(), batch["prediction"].to_pylist()):
        assert found == y.tolist()
        assert type(found[0]) is type(labels[0])
    assert batch.schema.names[1:] == [
        f"p_{str(label).lower() if isinstance(label, bool) else label}" for label in labels
    ]


@pytest.mark.filterwarnings("error")
def test_huge_scores_give_finite_probabilities():
    x = np.array([[-1000.0], [-700], [0], [1000]])
    np.testing.assert_allclose(made([1]).predict_proba(x), [[1, 0], [1, np.exp(-700)], [0.5, 0.5], [0, 1]], rtol=1e-14)
    three = made([[-1], [0], [1]], classes=(0, 1, 2))
    np.testing.assert_allclose(three.predict_proba(x[[0, 2, 3]]), [[1, 0, 0], [1 / 3] * 3, [0, 0, 1]])
    assert made([1]).evaluate(x[[0, 3]], [1, 0])["log_loss"] == 1000
    assert three.evaluate(x[[0, 3]], [2, 0])["log_loss"] == 2000


def test_one_odd_row_is_scored_and_the_model_is_unchanged(table, churn):
    before = churn.to_dict()
    row = {"code": "new", "other": 1, "income": None, "age": 50}
    with pytest.warns(StreamlinWarning, match="'code' has 1 value never seen") as heard:
        (score,) = churn.decision_function(row)
    coef = dict(zip(churn.feature_names_, churn.coef_[0], strict=True))
    assert score == pytest.approx(
        churn.intercept_[0] + 50 * coef["age"] + np.mean(table["income"].to_numpy()) * coef["income"]
    )
    assert heard[0].filename == __file__
    assert churn.to_dict() == before


def test_unseen_levels_are_counted_over_all_batches(churn):
    rows = {"code": ["a", "7", "b"], "income": [1.0] * 3, "age": [1.0] * 3}
    with pytest.warns(StreamlinWarning, match="'code' has 4 values") as heard:
        assert sum(map(len, churn.predict_batches(iter([rows, rows])))) == 6
    assert heard[0].filename == __file__


def test_missing_columns_are_named(table, churn):
    with pytest.raises(DataError, match="'age', 'code'"):
        churn.predict(table.select(["income"]))
    with pytest.raises(DataError, match="X has 3 columns"):
        made([1, 2]).predict(np.zeros((1, 3)))
    with pytest.raises(DataError, match="column 'x1', row 2"):
        made([1, 2]).predict(np.array([[0, 0], [0, np.inf]]))


def test_a_csv_scores_like_its_parquet_twin(table, churn, tmp_path):
    rows = table.filter(pa.array(table["code"].to_numpy() != "07"))
    pq.write_table(rows, tmp_path / "twin.parquet")
    shouted = rows.rename_columns([name.upper() for name in rows.column_names])
    pacsv.write_csv(shouted, tmp_path / "twin.csv", pacsv.WriteOptions(quoting_style="none"))
    csv, parquet = tmp_path / "twin.csv", tmp_path / "twin.parquet"
    np.testing.assert_array_equal(churn.predict_proba(csv), churn.predict_proba(parquet))
    assert churn.evaluate(csv) == churn.evaluate(parquet)


def test_a_file_without_a_header_is_scored_without_its_labels(tmp_path):
    rows = [(1, 3.5, 2), (0, 1.5, 1), (1, 2.5, 4), (0, 0.5, 3), (0, 2.75, 1)]
    for name, first in (("train.csv", 0), ("new.csv", 1)):
        (tmp_path / name).write_text("".join(",".join(map(str, row[first:])) + "\n" for row in rows))
    model = streamlin.fit(tmp_path / "train.csv", target="c1")
    np.testing.assert_array_equal(*(model.predict_proba(tmp_path / name) for name in ("new.csv", "train.csv")))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_an_array_scores_like_its_table(dtype):
    x = np.random.default_rng(0).normal(0, 9, (70, 3)).astype(dtype)
    columns = {f"x{index}": x[:, index] for index in range(3)}
    for model in (made([1, -2, 0.5], 3), streamlin.fit(x, x[:, 0] * 2.0 + np.arange(70), model="linear")):
        np.testing.assert_array_equal(model.decision_function(x), model.decision_function(columns))


@pytest.mark.parametrize("group_rows", [1000, 150_000])
def test_rows_keep_their_order_on_any_number_of_threads(group_rows, tmp_path, monkeypatch):
    monkeypatch.setattr("streamlin.scoring.streaming._TASK_BYTES", 1 << 20)
    x = np.arange(300_000.0)
    pq.write_table(pa.table({"x0": x}), tmp_path / "x.parquet", row_group_size=group_rows)
    for threads in (1, 3):
        np.testing.assert_array_equal(
            made([2], 1).decision_function(tmp_path / "x.parquet", threads=threads), 2 * x + 1
        )


@pytest.mark.parametrize(("live", "most_read"), [(True, 1), (False, 4)])
def test_the_reader_waits_for_a_slow_consumer(live, most_read):
    read = []

    def feed():
        read.clear()
        for number in range(1000):
            read.append(number)
            yield np.zeros((3 if live else 65_536, 1))

    batches = made([1]).predict_batches(feed() if live else feed, threads=2)
    next(batches)
    batches.close()
    assert len(read) <= most_read


def test_no_rows_give_no_predictions(table, churn, plans):
    empty = table.slice(0, 0)
    assert churn.predict(empty).shape == (0,)
    assert plans.predict_proba(empty).shape == (0, 3)
    assert plans.transform(empty).shape == (0, 2)


def test_a_threshold_moves_the_decision(table, churn):
    expected = np.where(churn.predict_proba(table)[:, 1] > 0.2, "yes", "no")
    assert churn.predict(table, threshold=0.2).tolist() == expected.tolist()
    assert set(churn.predict(table, threshold=0)) == {"yes"}
    assert set(churn.predict(table, threshold=1)) == {"no"}
    assert made([1], model="perceptron").predict([[2.0], [4.0]], threshold=3).tolist() == [0, 1]


def test_fisher_coordinates_have_unit_variance_within_classes(table, plans):
    coordinates, plan = plans.transform(table), table["plan"].to_numpy()
    within = np.vstack([coordinates[plan == k] - coordinates[plan == k].mean(axis=0) for k in range(3)])
    np.testing.assert_allclose(within.T @ within / (len(plan) - 3), np.eye(2), atol=1e-9)
    np.testing.assert_allclose(plans.transform(table, components=1), coordinates[:, :1], atol=1e-12)


def test_batches_carry_the_kept_columns(table):
    model = streamlin.fit(table, target="plan", features=FEATURES, model="least-squares")
    found = pa.Table.from_batches(model.predict_batches(table.append_column("prediction", table["w"]), ["id", "pre*"]))
    assert found.column_names == ["id", "prediction#2", "prediction", "score_0", "score_1", "score_2"]
    assert found["id"].equals(table["id"])
    np.testing.assert_array_equal(found["score_2"], model.decision_function(table)[:, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: made([1], model="least-squares").predict_proba(x), r"can leave \[0, 1\]"),
        (lambda x: made([1], model="perceptron").predict_proba(x), "decision_function"),
        (lambda x: made([1]).transform(x), "--model lda"),
        (lambda x: made([1]).predict(x, threshold=1.5), "from 0 to 1"),
        (lambda x: made([1]).predict_batches(x, threshold=np.nan), "must be a number"),
        (lambda x: made([[1]] * 3, classes=(0, 1, 2)).predict(x, threshold=0.5), "has 3"),
        (lambda x: made([1]).predict(x, thread=2), "Did you mean 'threads'"),
        (lambda x: made([1]).predict(x, checkpoint="file"), "takes no option 'checkpoint'"),
        (lambda x: made([1]).evaluate(x, [0], alpha=1), "takes no option 'alpha'"),
    ],
)
def test_what_cannot_be_honoured_is_refused(call, message):
    with pytest.raises(UsageError, match=message):
        call(np.zeros((1, 1)))


def test_too_many_components_are_refused(table, plans):
    with pytest.raises(UsageError, match="from 1 to 2"):
        plans.transform(table, components=3)


def test_a_model_survives_its_file_and_a_pickle(table, churn, tmp_path):
    churn.save(tmp_path / "churn.streamlin")
    for copy in (streamlin.load(tmp_path / "churn.streamlin"), pickle.loads(pickle.dumps(churn))):
        assert copy.to_dict() == churn.to_dict()
        np.testing.assert_array_equal(copy.predict_proba(table), churn.predict_proba(table))
    assert repr(churn) == "<streamlin.Model: logistic, target 'churned', 2 classes, 6 features, 600 rows>"
    with pytest.raises(ValueError, match="read-only"):
        churn.coef_[0, 0] = 1


def test_describing_a_model_loads_neither_numba_nor_arrow(churn, tmp_path):
    churn.save(tmp_path / "m")
    script = "import sys, streamlin; m = streamlin.load(sys.argv[1]); m.summary(); m.to_dict()"
    script += "; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path / "m"], text=True).split()
    assert not {"numba", "pyarrow", "scipy", "dask"} & set(loaded)
