import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import average_precision_score, roc_auc_score

import streamlin
from streamlin import UsageError
from streamlin.reporting import charts as report_charts
from tests.model.building import made
from tests.reporting.pages import Page


@pytest.mark.filterwarnings("error::UserWarning")
def test_users_text_stays_text(tmp_path):
    rng = np.random.default_rng(0)
    texts = np.array(["<script>", r"$\frac$ 5", "_low", "東京\x1b"])
    data = {"<b>": rng.choice(texts, 200), "x": rng.normal(size=200), "y": rng.choice(texts, 200)}
    model = streamlin.fit(data, model="lda")
    assert model.evaluate(data, report=tmp_path / "r.html") == model.evaluate(data)
    page = Page(tmp_path / "r.html")
    assert not {"script", "link"} & page.tags
    assert {"<script>", "<b>"} <= set(page.texts)
    assert {"<script>", r"$\frac$ 5", "_low", r"東京\x1b"} <= page.drawn
    assert all(link.startswith("data:") for link in page.links)
    assert page.titles == [
        "ROC", "Precision and recall", "Calibration", "Confusion", "By class", "Fisher coordinates",
        "The model", "Terms", "<b>", "Largest other coefficients",
    ]  # fmt: skip


def test_the_curves_have_the_right_areas(table, churn, tmp_path, monkeypatch):
    lines = {}

    def remember(draw):
        axes = Figure().subplots()
        draw(axes)
        lines[axes.get_xlabel()] = max((line.get_xydata() for line in axes.lines), key=len).T
        return b""

    monkeypatch.setattr(report_charts, "svg", remember)
    churn.evaluate(table, report=tmp_path / "r.html")
    y, p = table["churned"].to_numpy() == "yes", churn.predict_proba(table)[:, 1]
    (false, true), (recall, precision) = lines["False positive rate"], lines["Recall"]
    assert np.trapezoid(true, false) == pytest.approx(roc_auc_score(y, p))
    assert np.diff(recall) @ precision[1:] == pytest.approx(average_precision_score(y, p))
    forecast, outcome = lines["Predicted probability"]
    assert (forecast.mean(), outcome.mean()) == pytest.approx((p.mean(), y.mean()), abs=0.02)
    assert "Passes" in lines


def test_each_model_gets_the_charts_that_it_has(table, spending, tmp_path):
    spending.evaluate(table, report=tmp_path / "r.html")
    assert Page(tmp_path / "r.html").titles[:4] == ["Observed and predicted", "Residuals", "The model", "Terms"]
    made([0], model="perceptron").evaluate([[1.0]], [1], report=tmp_path / "r.html")
    assert Page(tmp_path / "r.html").titles == [
        "ROC",
        "Confusion",
        "By class",
        "The model",
        "Terms",
        "Largest coefficients",
    ]


def test_a_missing_extra_is_named_before_any_row_is_read(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(UsageError, match=r"streamlin\[report\]"):
        made([1]).evaluate([[np.inf]], [1], report=tmp_path / "r.html")
    assert not list(tmp_path.iterdir())
