"""Reading a model by its terms: the JSON and the summary."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import streamlin
from streamlin import Model
from streamlin.design.naming import positions_by_term
from streamlin.model.contributions import contributions_of
from streamlin.reporting.ranking import sparkline
from streamlin.reporting.terms_option import terms_option_lines
from streamlin.reporting.text import fit_text, show_text
from streamlin.reporting.typesetting import width_of
from streamlin.terms.syntax import parse
from tests.reporting.building import EVERY_KIND, shop


def term_scores(model, name, data):
    """Score the rows with a model that has only this term's coefficients."""
    fitted = model._fitted
    theta = np.zeros_like(fitted.theta)
    own = positions_by_term(fitted.layout)[name]
    theta[own] = fitted.theta[own]
    return Model(replace(fitted, theta=theta)).decision_function(data).reshape(len(data), -1)


def deviation(scores):
    if scores.shape[1] > 1:
        scores = scores - scores.mean(axis=1, keepdims=True)
    return np.sqrt(scores.var(axis=0).mean())


@pytest.mark.parametrize(
    "options",
    [
        {"target": "bought", "model": "least-squares", "alpha": 1e-3},
        {"target": "tier", "model": "lda"},
        {"target": "bought", "solver": "sgd", "passes": 2},
    ],
)
def test_importance_is_the_deviation_of_a_terms_scores(options):
    data = shop()
    model = streamlin.fit(data, features="age,gain,visits,region,plan,when", terms=EVERY_KIND, **options)
    estimated = {"curve(age):curve(gain)": 0.05, "curve(age):curve(gain):plan": 0.1, "when": 0.05}
    for term, contribution in zip(model.to_dict()["terms"], contributions_of(model._fitted), strict=True):
        scores = term_scores(model, term["name"], data)
        assert term["importance"] == pytest.approx(deviation(scores), rel=estimated.get(term["name"], 1e-6)), term
        np.testing.assert_allclose(contribution.mean, scores.mean(axis=0), atol=1e-8)


def test_a_model_without_means_has_the_same_importances():
    model = streamlin.fit(shop(), target="bought", features="age,region,plan,when", model="lda")
    older = Model(replace(model._fitted, means=None, term_fits=(), band=None))
    for old, new in zip(older.to_dict()["terms"], model.to_dict()["terms"], strict=True):
        assert old["importance"] == pytest.approx(new["importance"])
        assert old["df"] is None


def test_the_json_accounts_for_every_feature_and_its_texts_give_the_same_model():
    data = shop()
    options = {"target": "spend", "features": "age,gain,region", "model": "linear"}
    model = streamlin.fit(data, terms="curve(age), log1p(gain), category(region, min_rows=100)", **options)
    terms = json.loads(json.dumps(model.to_dict(), allow_nan=False))["terms"]
    assert [term["name"] for term in terms] == ["curve(age)", "log1p(gain)", "region"]
    assert sum(term["features"] for term in terms) == len(model.feature_names_)
    assert all(0 < term["df"] <= term["features"] and term["alpha"] > 0 for term in terms)
    again = streamlin.fit(data, terms=[term["text"] for term in terms], **options)
    np.testing.assert_array_equal(again.coef_, model.coef_)


def test_terms_that_share_buckets_have_their_joint_importance():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 40, (2, 4000))
    data = pa.table({"a": a.astype(str), "b": b.astype(str), "y": a % 2 + b % 3 + rng.normal(size=4000)})
    model = streamlin.fit(data, model="linear", hash="a,b", terms="a", alpha=1e-4)
    first, second = model.to_dict()["terms"]
    assert first["shares_buckets"]
    assert first["importance"] == second["importance"] == pytest.approx(model.predict(data).std(), rel=0.05)
    assert "* These terms share hash buckets" in model.summary()


def test_the_summary_ranks_terms_within_80_columns():
    model = streamlin.fit(shop(), target="spend", exclude="bought,tier", model="linear", terms=EVERY_KIND)
    order = [term["name"] for term in sorted(model.to_dict()["terms"], key=lambda term: -term["importance"])]
    for text in (fit_text(model._fitted), model.summary()):
        lines = text.splitlines()
        first = next(index for index, line in enumerate(lines) if line.startswith("term "))
        assert [line.split("  ")[0] for line in lines[first + 1 : first + 4]] == order[:3]
        assert max(map(width_of, lines)) <= 80
        assert "Penalty: per term" in text
        assert "curve(age)[" not in text
    assert all(name in model.summary(None) for name in model.feature_names_[:50])


def test_an_unpenalised_fit_keeps_its_tests_and_a_plain_fit_has_no_ranking():
    options = {"target": "spend", "features": "gain,plan", "model": "linear"}
    written = streamlin.fit(shop(), terms="log1p(gain)", **options).summary()
    assert "std err" in written
    assert "Options: --model linear" in written
    assert "--terms 'log1p(gain)'" in written
    assert "importance" not in streamlin.fit(shop(), **options).summary()


def test_a_sparkline_follows_the_heights():
    assert sparkline(np.array([0.0, 7, 3, 1])) == "▁█▄▂"
    assert sparkline(np.abs(np.arange(-12.0, 12) + 0.5)) == "█▇▅▄▂▁▁▂▄▅▇█"
    assert sparkline(np.zeros(2)) == "▁▁"


def without_places(node):
    if not hasattr(node, "arguments"):
        return replace(node, place=0)
    keywords = {name: without_places(value) for name, value in node.keywords.items()}
    return replace(node, place=0, arguments=tuple(map(without_places, node.arguments)), keywords=keywords)


@pytest.mark.parametrize(
    "text",
    [
        "auto",
        "a:b,\n  log(c)",
        ", ".join(f"curve(`net  income, $HOME {k}`):category(`it's`, reference='a: b, c''s')" for k in range(6)),
        ":".join(f"curve({letter * 40})" for letter in "abc"),
    ],
)
def test_the_terms_option_survives_a_shell(text):
    lines = terms_option_lines(text)
    flag, pasted = shlex.split("\n".join(lines))
    assert flag == "--terms"
    assert list(map(without_places, parse(pasted))) == list(map(without_places, parse(text)))
    assert max(map(width_of, lines)) <= 80


def test_the_terms_that_auto_chose_can_be_pasted():
    options = {"target": "spend", "exclude": "bought,tier", "model": "linear"}
    fitted = streamlin.fit(shop(), terms=EVERY_KIND, **options)._fitted
    chosen = replace(fitted, options=replace(fitted.options, terms=("auto",)))
    for text in (fit_text(chosen), show_text(chosen)):
        _, pasted = shlex.split(text.partition("Chosen terms:\n")[2].partition("\n\n")[0])
    assert streamlin.fit(shop(), terms=pasted, **options)._fitted.design.terms == fitted.design.terms


@pytest.mark.parametrize("options", [{"solver": "sgd"}, {"solver": "sgd", "alpha": 0}, {"model": "perceptron"}])
def test_an_online_model_holds_a_chosen_reference_at_zero(options):
    options = {"target": "bought", "features": "visits,region", "passes": 2, **options}
    usual = streamlin.fit(shop(), **options)
    chosen = streamlin.fit(shop(), terms="category(region, reference='south')", **options)
    assert chosen.coef_[0, chosen.feature_names_.index("region=south")] == 0
    np.testing.assert_allclose(chosen.decision_function(shop()), usual.decision_function(shop()), atol=1e-9)


def test_reference_cells_do_not_move_the_scores_of_unpenalised_sgd():
    options = {"target": "bought", "features": "visits,plan", "terms": "visits:plan", "solver": "sgd", "passes": 2}
    free, barely = (streamlin.fit(shop(), alpha=alpha, **options).decision_function(shop()) for alpha in (0, 1e-12))
    np.testing.assert_allclose(free, barely, atol=1e-3)


@pytest.mark.filterwarnings("error::streamlin.StreamlinWarning")
def test_sgd_keeps_a_slope_whose_feature_has_a_mean_above_one():
    options = {"target": "bought", "features": "plan", "terms": "visits:region", "alpha": 1e-3}
    online, exact = streamlin.fit(shop(), solver="sgd", passes=5, **options), streamlin.fit(shop(), **options)
    north = exact.feature_names_.index("visits:region=north")
    assert online.coef_[0, north] != 0
    assert online.coef_[0, north] == pytest.approx(exact.coef_[0, north], abs=0.02)


def test_the_terms_option_breaks_between_terms_that_fit_on_a_line():
    lines = terms_option_lines(", ".join(f"curve({'x' * length}, knots=8)" for length in range(1, 30)))
    assert all(line.count("(") == line.count(")") for line in lines)
