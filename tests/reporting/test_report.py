import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import average_precision_score, roc_auc_score
from statsmodels.stats.proportion import proportion_confint

import streamlin
from streamlin import UsageError
from streamlin.reporting import charts as report_charts
from streamlin.reporting.segment_charts import wilson_interval
from tests.model.building import made
from tests.reporting.building import shop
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
    reached, captured = lines["Rows, from the highest score"]
    found = np.append(0, np.cumsum(y[np.argsort(-p)]))
    np.testing.assert_allclose(captured, found[(reached * len(y)).round().astype(int)] / y.sum())
    thresholds, below = lines["Threshold probability"][:, 1:]
    np.testing.assert_allclose(below, (p[~y] <= thresholds[:, None] + 1e-12).mean(axis=1))


@pytest.mark.parametrize(
    ("options", "by", "last"),
    [
        ({"target": "bought"}, "month(when)", "Calibration by segment"),
        ({"target": "bought", "model": "least-squares"}, "region", "AUC by segment"),
        ({"target": "tier", "model": "lda"}, "region", "Log loss by segment"),
        ({"target": "spend", "model": "linear"}, "bins(visits, 2, 5)", "RMSE by segment"),
    ],
)
def test_drift_is_drawn_by_segment(options, by, last, tmp_path, monkeypatch):
    figures = []

    def remember(draw):
        figures.append(Figure())
        draw(figures[-1])
        return b"<svg/>"

    monkeypatch.setattr(report_charts, "figure_svg", remember)
    model = streamlin.fit(shop(), features="gain,visits", **options)
    segments = model.evaluate(shop(), by=by, report=tmp_path / "r.html")["by"]
    titles = Page(tmp_path / "r.html").titles
    assert titles[titles.index("Segments") - 1] == last
    drift = next(figure.axes[0] for figure in figures if figure.axes[0].get_ylabel() in ("Share", "Mean"))
    dots = next(line for line in drift.lines if line.get_marker() == "o")
    np.testing.assert_allclose(dots.get_ydata(), [each["calibration"]["observed"] for each in segments])


def test_a_segments_interval_is_wilsons():
    hits, rows = np.array([0, 3, 40]), np.array([5, 20, 40])
    np.testing.assert_allclose(
        wilson_interval(hits / rows, rows), proportion_confint(hits, rows, method="wilson"), atol=1e-12
    )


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
