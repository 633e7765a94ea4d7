"""Errors, tests and deviances as the terminal, the report, a notebook and an Arrow table show them."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm

import streamlin
from streamlin.api.model import Model
from streamlin.reporting.text import fit_text
from streamlin.reporting.typesetting import width_of
from tests.learners.test_inference import FEATURES, FRAME, matrix_of
from tools.write_golden import GOLDEN


@pytest.fixture(scope="module")
def model():
    return streamlin.fit(FRAME, target="logistic", features=FEATURES, std_errors="model")


def test_one_table_has_the_odds_ratios_their_intervals_and_the_joint_tests(model):
    peer = sm.Logit(FRAME.logistic, matrix_of(FRAME)).fit(disp=0)
    lines = fit_text(model._fitted).splitlines()
    cells = {line.split()[0]: line.split()[1:] for line in lines if line}
    assert cells["feature"][-3:] == ["OR", "2.5%", "97.5%"]
    odds = np.exp([peer.params["city=c"], *peer.conf_int().loc["city=c"]])
    np.testing.assert_allclose(np.array(cells["city=c"][-3:], float), odds, rtol=5e-3)
    assert cells["city"][:4] == ["(joint)", "3", "df", f"{peer.wald_test(np.eye(5)[2:], scalar=True).statistic:.2f}"]
    assert f"Deviance {-2 * peer.llf:,.1f}, null deviance {-2 * peer.llnull:,.1f}, AIC {peer.aic:,.1f}" in " ".join(
        lines
    )
    assert max(map(width_of, lines)) <= 80


def test_the_report_and_the_notebook_show_them(model, tmp_path):
    model.report(tmp_path / "page.html")
    for text in (model._repr_html_(), (tmp_path / "page.html").read_text(encoding="utf-8")):
        assert all(each in text for each in ("city (joint)", "<th>OR</th>", "null deviance"))


def test_the_table_of_coefficients_agrees_with_the_json(model):
    table, facts = model.coefficients().to_pydict(), model.to_dict()
    assert table.pop("feature") == ["(intercept)", *model.feature_names_]
    assert table.pop("term") == [None, "x", *["city"] * 4]
    assert table.pop("coef") == facts["intercept"] + facts["coef"][0]
    assert {"std_error", "z", "p_value", "odds_ratio_low", "odds_ratio_high"} < table.keys()
    assert table == {name: facts[f"intercept_{name}"] + facts[name][0] for name in table}


def test_hash_buckets_and_names_that_clash_have_their_rows():
    frame = FRAME.rename(columns={"x": "hash[3]"})[["hash[3]", "g", "three"]]
    for data in (frame, frame.drop(columns="hash[3]")):
        found = streamlin.fit(data, target="three", hash="g", hash_bits=4, alpha=1)
        table = found.coefficients().to_pydict()
        assert list(table) == ["feature", "term", "class", "coef"]
        assert table["feature"] == ["(intercept)", *found.feature_names_] * 3
        assert table["term"][-16:] == ["g"] * 16
        assert table["coef"] == np.column_stack([found.intercept_, found.coef_]).ravel().tolist()


def test_a_logistic_model_without_the_newer_fields_gives_what_it_can(model):
    older = Model(replace(model._fitted, covariance=None, deviance=None, term_fits=()))
    found, expected = older.to_dict(), model.to_dict()
    for name in ("deviance", "null_deviance", "aic", "bic"):
        assert found[name] == pytest.approx(expected[name])
    assert [term.get("chi2") for term in found["terms"]] == [expected["terms"][0]["chi2"], None]
    assert older.covariance_ is None


def test_a_linear_model_from_the_first_release_has_them_all():
    old = streamlin.load(GOLDEN / "format-1" / "linear.model")
    facts, scores = old.to_dict(), old.evaluate(GOLDEN / "format-1" / "data.parquet")
    assert facts["deviance"] == pytest.approx(scores["rmse"] ** 2 * (scores.get("weight") or scores["rows"]))
    np.testing.assert_allclose(np.sqrt(old.covariance_.diagonal()[1:]), old.std_error_[0])
    assert all(term["chi2"] > 0 for term in facts["terms"])
