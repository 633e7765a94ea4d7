"""Brier, KS, gains, the AUC of many classes, --top, --by and --held-out."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics

import streamlin
from streamlin import DataError, LimitError, StreamlinWarning, UsageError
from streamlin.metrics.class_ranks import ClassRanks
from streamlin.model.scorer import Scorer
from streamlin.reporting.evaluation import evaluation_text


def loans(rows=1500, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, rows))
    return pd.DataFrame({
        "x": x,
        "z": z,
        "region": random.choice(np.array(["north", "south", "east", None]), rows),
        "t": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(random.integers(0, 24 * 120, rows)), "h"),
        "w": random.choice([0, 0.5, 1, 3], rows),
        "bad": random.random(rows) < special.expit(x - 1),
        "grade": np.digitize(x + z + random.normal(size=rows), [-1, 0, 1]),
        "loss": x + random.normal(size=rows),
    })  # fmt: skip


DATA, TEST = loans(), loans(seed=1)


def fitted(target, data=DATA, features=("x", "z"), **options):
    return streamlin.fit(data, target=target, features=list(features), **options)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("target", ["bad", "grade"])
def test_brier_auc_ks_and_top_equal_the_oracles(target, weight):
    model = fitted(target, weight=weight)
    found, p, y = model.evaluate(TEST, top=2), model.predict_proba(TEST), TEST[target]
    given = {"sample_weight": TEST.w if weight else None}
    shares = [np.average(DATA[target] == label, weights=DATA.w if weight else None) for label in model.classes_]
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(y, p, **given))
    assert found["baseline"]["brier"] == pytest.approx(metrics.brier_score_loss(y, np.tile(shares, (1500, 1)), **given))
    if target == "grade":
        assert found["auc"] == pytest.approx(metrics.roc_auc_score(y, p, multi_class="ovr", **given), abs=1e-12)
        assert found["top_k_accuracy"] == pytest.approx(metrics.top_k_accuracy_score(y, p, k=2, **given))
    else:
        false_rate, true_rate, _ = metrics.roc_curve(y, p[:, 1], **given)
        assert found["ks"] == pytest.approx(np.abs(true_rate - false_rate).max())
        assert weight or found["ks"] == pytest.approx(stats.ks_2samp(p[y, 1], p[~y, 1], method="asymp").statistic)
        assert sum(group["positives"] for group in found["gains"]) == pytest.approx(found["support"][1])


def test_gains_are_the_tenths_of_the_sorted_rows():
    model = fitted("bad")
    ordered = TEST.assign(p=model.predict_proba(TEST)[:, 1]).sort_values("p", ascending=False)
    tenths, found = ordered.groupby(np.arange(1500) // 150), pd.DataFrame(model.evaluate(TEST)["gains"])
    assert found.rows.tolist() == [150] * 10
    assert found.positives.tolist() == tenths.bad.sum().tolist()
    np.testing.assert_allclose(found.lift, tenths.bad.mean() / TEST.bad.mean())
    np.testing.assert_allclose(found[["predicted", "lowest"]], tenths.p.agg(["mean", "min"]))
    assert [group["rows"] for group in model.evaluate(TEST[:3])["gains"]].count(0) == 7


def test_tied_scores_gain_nothing_from_the_order_of_the_file():
    found = fitted("bad").evaluate(TEST.assign(x=0.0, z=0.0).sort_values("bad"))
    assert [group["lift"] for group in found["gains"]] == pytest.approx([1] * 10)
    assert found["ks"] == 0


@pytest.mark.parametrize("scale", [1e-4, 1, 4])
def test_the_auc_of_77_classes_is_close_in_bounded_memory(scale):
    random = np.random.default_rng(0)
    labels, weights, intercepts = random.integers(0, 77, 16_000), random.random(16_000), random.normal(size=(1, 77))
    scores = intercepts.T + scale * (random.normal(size=(77, 16_000)) + 2 * (np.arange(77)[:, None] == labels))
    p, empty = special.softmax(scores, axis=0), ClassRanks(Scorer(np.zeros(0), intercepts, tuple(range(77)), True))
    first, second = (empty.plus(p[:, rows], labels[rows], weights[rows]) for rows in np.split(np.arange(16_000), 2))
    ranks = first.merge(second)
    assert not ranks.kept and ranks.counts.nbytes <= 8 << 20
    expected = [metrics.roc_auc_score(labels == k, p[k], sample_weight=weights) for k in range(0, 77, 11)]
    np.testing.assert_allclose(ranks.aucs()[::11], expected, atol=2e-4)
    np.testing.assert_allclose(ranks.coarser(3).aucs()[::11], expected, atol=2e-3)


@pytest.mark.parametrize(
    ("target", "by", "values"),
    [
        ("bad", "region", TEST.region),
        ("bad", "month(t)", TEST.t.dt.month),
        ("grade", "weekday(t)", TEST.t.dt.day_of_week),
        ("loss", "bins(x, 0)", np.where(TEST.x < 0, "(-inf, 0)", "[0, inf)")),
        ("loss", "date(t)", TEST.t.dt.strftime("%Y-%m-%d")),
    ],
)
def test_a_segment_has_the_figures_of_its_rows(target, by, values, tmp_path):
    model = fitted(target, weight="w", model="linear" if target == "loss" else "logistic")
    TEST.to_csv(tmp_path / "test.csv", index=False)
    found = model.evaluate(tmp_path / "test.csv", by=by)
    groups = list(TEST.assign(key=values).query("w > 0").groupby("key", dropna=False))
    assert [each["value"] for each in found["by"]] == [None if pd.isna(key) else key for key, _ in groups]
    for each, (_, rows) in list(zip(found["by"], groups, strict=True))[-4:]:
        alone = model.evaluate(rows)
        for key in {"rows", "accuracy", "auc", "ks", "brier", "rmse", "calibration"} & set(alone):
            assert each[key] == pytest.approx(alone[key]), key
        if target != "grade":
            predicted = model.predict(rows) if target == "loss" else model.predict_proba(rows)[:, 1]
            means = np.average([predicted, rows[target]], axis=1, weights=rows.w)
            assert list(each["calibration"].values()) == pytest.approx(means)
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    assert max(map(len, evaluation_text(found).splitlines())) <= 80


def test_months_of_different_years_are_kept_apart_or_said_not_to_be():
    model, data = fitted("bad"), TEST.assign(t=TEST.t.mask(TEST.x > 0, TEST.t - pd.DateOffset(years=55)))
    for by, form in (("year_month(t)", "%Y-%m"), ("year(t)", "%Y")):
        found = {each["value"]: each["rows"] for each in model.evaluate(data, by=by)["by"]}
        assert list(found.items()) == list(data.groupby(data.t.dt.strftime(form)).size().items())
    with pytest.warns(UserWarning, match=r"different years.*'year_month\(t\)'"):
        assert len(model.evaluate(data, by="month(t)")["by"]) == 4
    with pytest.raises(streamlin.StreamlinError, match="character 12: year_month needs dates"):
        model.evaluate(data, by="year_month(x)")


def test_requests_that_cannot_be_met_are_refused():
    model = fitted("bad")
    with pytest.raises(LimitError, match="more than 1,000 segments"):
        model.evaluate(TEST, by="x")
    for options, message in [
        ({"by": "regoin"}, "region"),
        ({"by": "month(x)"}, "--by.*needs dates"),
        ({"by": "curve(x)"}, "--by takes"),
        ({"top": 3}, "from 1 to 2"),
        ({"held_out": True}, "--holdout"),
    ]:
        with pytest.raises((UsageError, DataError), match=message):
            model.evaluate(TEST, **options)


@pytest.mark.parametrize(("target", "kind"), [("bad", "logistic"), ("grade", "perceptron"), ("loss", "linear")])
def test_held_out_knows_the_data_by_its_content(target, kind, tmp_path):
    DATA.to_parquet(tmp_path / "a.parquet")
    model = fitted(target, tmp_path / "a.parquet", holdout=0.3, model=kind)
    shutil.move(tmp_path / "a.parquet", tmp_path / "b.parquet")
    DATA.to_csv(tmp_path / "c.csv", index=False)
    for name in ("b.parquet", "c.csv"):
        found = model.evaluate(tmp_path / name, held_out=True, by="region")
        assert found["rows"] == sum(each["rows"] for each in found["by"]) == model.to_dict()["holdout"]["rows"]
        assert not found["warnings"]
    for other in (TEST, DATA[::-1], DATA[:1000]):
        for options in ({}, {"target": target}):
            with pytest.raises(DataError, match="not the data that this model was fitted on"):
                model.evaluate(other, held_out=True, **options)


def test_a_holdout_by_rule_applies_to_other_data_with_a_warning():
    model = fitted("bad", holdout="t >= 2024-04-01")
    with pytest.warns(StreamlinWarning, match="not the data"):
        assert model.evaluate(TEST, held_out=True)["rows"] == (TEST.t >= "2024-04-01").sum()
    with pytest.warns(StreamlinWarning, match="other rows"):
        model.evaluate(DATA[100:], held_out=True)


def test_a_holdout_by_group_is_the_same_in_any_order():
    data = DATA.assign(customer=DATA.index // 5)
    model = fitted("bad", data, holdout=0.3, group="customer")
    assert model.evaluate(data[::-1], held_out=True)["auc"] == model.to_dict()["holdout"]["auc"]
    with pytest.warns(StreamlinWarning, match="not the data"):
        model.evaluate(data[:1000], held_out=True)


def test_a_regression_and_its_baseline_both_add_the_offset():
    model = fitted("loss", features=["z"], model="linear", offset="x")
    found, rows = model.evaluate(TEST, by="month(t)"), TEST.t.dt.month == 1
    for each, part in ((found, TEST), (found["by"][0], TEST[rows])):
        baseline = part.x + (DATA.loss - DATA.x).mean()
        assert each["r2"] == pytest.approx(metrics.r2_score(part.loss, model.predict(part)))
        assert each["baseline"]["r2"] == pytest.approx(metrics.r2_score(part.loss, baseline))
        assert each["baseline"]["mae"] == pytest.approx(metrics.mean_absolute_error(part.loss, baseline))


def test_where_narrows_the_rows_and_the_models_own_holdout(tmp_path):
    DATA.rename(columns={"x": "X"}).to_parquet(tmp_path / "a.parquet", row_group_size=250)
    model = fitted("bad", where="z > -1", holdout="t >= 2024-03-01")
    rule, rows = "x > 0 and t < 2024-04-01", DATA[(DATA.x > 0) & (DATA.t < "2024-04-01")]
    for held_out, expected in ((False, rows), (True, rows[(rows.z > -1) & (rows.t >= "2024-03-01")])):
        found = model.evaluate(tmp_path / "a.parquet", where=rule, held_out=held_out, by="region")
        assert found["log_loss"] == pytest.approx(metrics.log_loss(expected.bad, model.predict_proba(expected)))
        assert [each["rows"] for each in found["by"]] == expected.groupby("region", dropna=False).size().tolist()
        assert not found["warnings"]
        assert held_out or found["filtered_rows"] == len(DATA) - len(rows)
    assert model.evaluate(DATA, held_out=True)["rows"] == model.to_dict()["holdout"]["rows"]
    with pytest.raises(DataError, match="no row where"):
        model.evaluate(tmp_path / "a.parquet", where="x > 99")
