import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics

import streamlin
from streamlin import DataError, StreamlinWarning, UsageError
from streamlin.learners.moments.learner import fit as fit_one_pass
from streamlin.learners.training import train
from streamlin.options import FitOptions, RunOptions
from streamlin.sources import open_source
from tests.model.building import FEATURES, Heard, customers, made


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("target", ["churned", "plan"])
@pytest.mark.parametrize("kind", ["logistic", "least-squares"])
def test_metrics_equal_scikit_learns(table, kind, target, weight):
    model, test = (streamlin.fit(table, target=target, features=FEATURES, model=kind, weight=weight), customers(seed=1))
    found, y, predicted = model.evaluate(test), test[target].to_numpy(), model.predict(test)
    weights, trained = (data["w"].to_numpy() if weight else np.ones(600) for data in (test, table))
    given = {"sample_weight": weights}
    shares = np.array([np.average(table[target].to_numpy() == label, weights=trained) for label in model.classes_])
    precision, recall, _, support = metrics.precision_recall_fscore_support(y, predicted, zero_division=np.nan, **given)
    truth = y if target == "churned" else y[:, None] == model.classes_
    ranked = model.predict_proba(test) if (kind, target) == ("logistic", "plan") else model.decision_function(test)
    expected = {
        "rows": np.count_nonzero(weights),
        "skipped_rows": np.sum(weights == 0),
        "errors": np.sum((y != predicted) & (weights > 0)),
        "accuracy": metrics.accuracy_score(y, predicted, **given),
        "log_loss": metrics.log_loss(y, model.predict_proba(test), **given) if kind == "logistic" else None,
        "auc": metrics.roc_auc_score(truth, ranked, **given),
        "precision": [None if np.isnan(value) else value for value in precision],
        "recall": recall,
        "support": support,
        "baseline": {
            "accuracy": np.average(y == model.classes_[shares.argmax()], weights=weights),
            "log_loss": metrics.log_loss(y, np.tile(shares, (600, 1)), **given),
            "brier": metrics.brier_score_loss(y, np.tile(shares, (600, 1)), **given),
        },
    }
    for key, value in expected.items():
        assert found[key] == (None if value is None else pytest.approx(value, rel=1e-12)), key
    assert found["confusion"] == metrics.confusion_matrix(y, predicted, **given).tolist()
    assert json.loads(json.dumps(found, allow_nan=False)) == found


def test_weights_are_optional_in_new_data(table):
    model = streamlin.fit(table, target="churned", features=FEATURES, weight="w")
    found = model.evaluate(table.drop_columns("w"))
    assert (found["rows"], found["weight"]) == (600, None)


def test_a_linear_models_metrics_equal_scikit_learns(table, spending):
    test = customers(seed=1)
    found, y = spending.evaluate(test), test["spend"].to_numpy()
    mean = np.full(600, table["spend"].to_numpy().mean())
    for figures, predicted in ((found, spending.predict(test)), (found["baseline"], mean)):
        assert figures["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, predicted))
        assert figures["mae"] == pytest.approx(metrics.mean_absolute_error(y, predicted))
        assert figures["r2"] == pytest.approx(metrics.r2_score(y, predicted), abs=1e-9)


def test_what_is_undefined_is_null(spending):
    found = made([1]).evaluate(np.array([[1.0], [2], [3]]), pa.array([1, 1, None]))
    assert (found["auc"], found["precision"], found["recall"]) == (None, [None, 1], [None, 1])
    assert (found["rows"], found["skipped_rows"]) == (2, 1)
    assert spending.evaluate({"age": [1, 2, 3], "income": [1] * 3, "code": ["7"] * 3, "spend": [0.1] * 3})["r2"] is None


def test_a_threshold_changes_decisions_and_not_ranks(table, churn):
    plain, eager = churn.evaluate(table), churn.evaluate(table, threshold=0.2)
    assert eager["errors"] == np.sum((churn.predict_proba(table)[:, 1] > 0.2) != (table["churned"].to_numpy() == "yes"))
    assert (eager["auc"], eager["log_loss"]) == (plain["auc"], plain["log_loss"])


def test_the_result_is_the_same_to_the_bit_on_any_number_of_threads(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=600_000)
    pq.write_table(pa.table({"x0": x, "y": (x + rng.logistic(size=len(x)) > 0) * 1}), tmp_path / "x.parquet", 70_000)
    assert made([1]).evaluate(tmp_path / "x.parquet", threads=1) == made([1]).evaluate(
        tmp_path / "x.parquet", threads=3
    )


def test_labels_can_come_from_elsewhere(table, churn):
    expected, labels = churn.evaluate(table), table["churned"].to_numpy()
    assert churn.evaluate(table.rename_columns({"churned": "truth"}), target="truth") == expected
    assert churn.evaluate(table.drop_columns("churned"), labels) == expected
    flipped = np.where(labels == "yes", "no", "yes")
    assert churn.evaluate(table, flipped)["errors"] == 600 - expected["errors"]
    with pytest.raises(DataError, match=r"'churned'.*--target"):
        churn.evaluate(table.drop_columns("churned"))


def test_y_is_not_mistaken_for_a_feature_of_that_name():
    points = np.random.default_rng(0).normal(size=(50, 2))
    data = {"x": points[:, 0], "y": points[:, 1], "side": points.sum(axis=1) > 0}
    model = streamlin.fit(data, target="side")
    assert model.evaluate(points, data["side"]) == model.evaluate(data)
    with pytest.raises(DataError, match="needs: 'y'"):
        model.evaluate({"x": data["x"]}, data["side"])


def test_a_model_of_a_rule_takes_the_rules_column_or_its_outcomes(table):
    model = streamlin.fit(table, target="plan >= 1", features=FEATURES)
    outcomes = table["plan"].to_numpy() >= 1
    expected = model.evaluate(table)
    assert expected["errors"] == np.sum(model.predict(table) != outcomes)
    assert model.evaluate(table.drop_columns("plan"), outcomes) == expected


@pytest.mark.parametrize("labels", [["no.", "yes."], ["no.", "no."], ["YES", "YES"]])
def test_the_rule_suggested_for_respelt_labels_is_the_right_one(labels):
    model, data = made([1], classes=("no", "yes")), {"x0": [-1.0, 1.0], "y": labels}
    with pytest.raises(DataError, match=f"never saw: '{labels[0]}'") as refusal:
        model.evaluate(data)
    rule = re.search(r'--target "(.*)"', str(refusal.value))[1]
    with pytest.warns(StreamlinWarning) as heard:
        found = model.evaluate(data, target=rule)
    assert "count as 'yes'" in str(heard[0].message)
    assert found["support"] == [labels.count("no."), 2 - labels.count("no.")]


def test_a_rule_that_never_holds_is_pointed_out(table, churn):
    with pytest.warns(StreamlinWarning):
        assert "holds in no row" in churn.evaluate(table, target="churned == 'Yes'")["warnings"][-1]


def test_what_cannot_be_evaluated_is_refused(table, churn, plans):
    with pytest.raises(UsageError, match="has 3"):
        plans.evaluate(table, target="plan > 0")
    with pytest.raises(DataError, match="no rows"):
        churn.evaluate(table.slice(0, 0))
    with pytest.raises(DataError, match="no labels"):
        churn.evaluate(table, pa.nulls(600, pa.string()))


def test_adult_test_leads_to_the_published_loss(shared):
    model, test = streamlin.fit(shared / "adult/adult.data"), shared / "adult/adult.test"
    with pytest.raises(DataError, match="--skip-rows 1"):
        model.evaluate(test)
    with pytest.raises(DataError, match=r"""--target "c15 == '>50K\.'\""""):
        model.evaluate(test, skip_rows=1)
    with pytest.warns(StreamlinWarning, match="count as '>50K'"):
        found = model.evaluate(test, skip_rows=1, target="c15 == '>50K.'")
    assert found["log_loss"] == pytest.approx(0.317585, abs=1e-6)


@pytest.mark.parametrize(
    "options", [{"target": "churned", "class_weight": "balanced"}, {"target": "spend", "model": "linear"}]
)
def test_the_holdout_is_scored_as_evaluate_would(table, options):
    model = streamlin.fit(table, features=FEATURES, holdout="id >= 450", weight="w", **options)
    expected = model.evaluate(table.filter(pa.array(table["id"].to_numpy() >= 450)))
    assert model.to_dict()["holdout"] == expected


def test_all_models_share_one_scan_of_the_holdout(table):
    options, heard = FitOptions(target="plan", features=FEATURES, model="lda", holdout=0.3), Heard()
    first, second = train(open_source(table), options, RunOptions(), heard, lambda job: [fit_one_pass(job)] * 2)
    assert sum("holdout" in activity for activity in heard.activities) == 1
    assert first.report.holdout == second.report.holdout
    assert first.report.holdout["rows"] + first.report.rows == 600


@pytest.mark.parametrize(
    ("rule", "last_x", "message", "rows"),
    [
        ("t > 5", 8.0, "cannot predict 'late'.*1 such row", 2),
        ("t > 50", 8.0, "holdout has no rows", 0),
        ("t > 5", np.inf, "could not be scored.*row 9", 0),
    ],
)
def test_a_poor_holdout_does_not_lose_the_model(rule, last_x, message, rows):
    data = {"t": np.arange(9), "x": [0, 3, 1, 4, 2, 1.5, 0, 4, last_x], "y": [*"abababab", "late"]}
    with pytest.warns(StreamlinWarning, match=message):
        model = streamlin.fit(data, features="x", model="lda", holdout=rule)
    assert model.to_dict()["holdout"]["rows"] == rows
    assert f"Holdout: {rows} rows" in model.summary()
