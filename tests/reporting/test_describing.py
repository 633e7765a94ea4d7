import json
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm

import streamlin
from streamlin.design.design import Design
from streamlin.reporting.comparison import comparison_json, comparison_text
from streamlin.reporting.description import fit_json
from streamlin.reporting.evaluation import evaluation_text
from streamlin.reporting.text import fit_text, show_text
from streamlin.reporting.typesetting import table as tabulated
from streamlin.reporting.typesetting import width_of
from streamlin.terms.primitives import Column
from tests.model.building import FEATURES, made
from tests.terms.building import terms_of


def line_of(text, name):
    return next(line for line in text.splitlines() if line.startswith(f"{name} ")).split()


@pytest.mark.parametrize("kind", ["logistic", "linear"])
def test_tests_and_intervals_equal_statsmodels(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(3, 2, (40, 2))
    y = x[:, 0] - 3 + rng.logistic(size=40) * 2
    y = y if kind == "linear" else (y > 0) * 1
    found = streamlin.fit(x, y, model=kind, alpha=0, **({"tol": 1e-9} if kind == "logistic" else {})).to_dict()
    oracle = sm.OLS(y, sm.add_constant(x)).fit() if kind == "linear" else sm.Logit(y, sm.add_constant(x)).fit(disp=0)
    expected = {"std_error": oracle.bse, "t" if kind == "linear" else "z": oracle.tvalues, "p_value": oracle.pvalues}
    expected |= dict(zip(("ci_low", "ci_high"), oracle.conf_int().T, strict=True))
    expected |= {"odds_ratio": np.exp(oracle.params)} if kind == "logistic" else {}
    for name, values in expected.items():
        np.testing.assert_allclose([*found[f"intercept_{name}"], *found[name][0]], values, rtol=1e-6)
    assert ("odds_ratio" in found) == (kind == "logistic")


def test_saheart_reads_as_published(shared):
    features = "sbp,tobacco,ldl,famhist,obesity,alcohol,age"
    model = streamlin.fit(shared / "esl/SAheart.data", target="chd", features=features, alpha=0)
    published = {"(intercept)": (-4.130, 0.964), "ldl": (0.185, 0.057), "famhist=Present": (0.939, 0.225)}
    for name, figures in published.items():
        assert tuple(map(float, line_of(model.summary(), name)[1:3])) == pytest.approx(figures, abs=5e-4)
    assert line_of(model.summary(), "famhist=Absent")[1:] == ["0", *"------"]


def test_json_has_the_promised_keys_and_no_nan(table):
    model = streamlin.fit(table, target="plan", features=FEATURES, alpha=0)
    found = model.to_dict()
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    promised = "model solver target classes rows skipped_rows passes converged alpha l1_ratio seconds"
    assert {*promised.split(), "warnings", "resumed"} <= fit_json(model._fitted).keys() <= found.keys()
    assert "holdout" not in found
    assert (found["features"], found["coef"]) == (model.feature_names_, model.coef_.tolist())
    np.testing.assert_array_equal(np.array(found["std_error"], float), model.std_error_)
    np.testing.assert_array_equal(np.array(found["intercept_std_error"], float), model.intercept_std_error_)
    assert found["std_error"][2] == [None] * 6
    assert "Class 2 is the reference" in model.summary()


def test_absent_standard_errors_have_a_reason(churn):
    assert churn.std_error_ is None
    assert "std_error" not in churn.to_dict()
    assert "--alpha 0" in churn.to_dict()["no_inference"]
    assert "No standard errors" in churn.summary()


def test_the_first_line_says_a_guessed_target_and_the_path_is_shown(table):
    text = fit_text(streamlin.fit(table.select(["age", "code", "churned"]), alpha="auto")._fitted)
    assert text.startswith("Target: 'churned'")
    assert text.count("\nchosen ") == 1


def test_a_failure_to_converge_is_plain():
    fitted = made([1])._fitted
    assert "NOT converged" in fit_text(replace(fitted, report=replace(fitted.report, converged=False)))


def test_a_million_features_are_ranked_by_standardised_effect():
    design = Design(terms=terms_of((Column("age", "number"), Column("url", "hashed"))), target="y", hash_bits=20)
    layout = design.empty_layout().extended(classes=(0, 1))
    theta, spread = np.full((layout.width, 1), 1e-3), np.full(layout.width, 0.1)
    theta[[1, 2 + 7, 2 + 999_999], 0], spread[1] = [0.05, 3, -9], 10
    fitted = replace(made([1])._fitted, design=design, layout=layout, theta=theta, spread=spread)
    rows = [line.split() for line in show_text(fitted, 3).splitlines()[-3:]]
    assert rows == [["hash[999999]", "url", "-9", "-0.9"], ["age", "0.05", "0.5"], ["hash[7]", "url", "3", "0.3"]]


@pytest.mark.parametrize(
    ("classes", "options"), [(2, {"alpha": 0}), (5, {"alpha": 0}), (5, {}), (40, {"model": "lda"})]
)
def test_awkward_text_is_shown_within_80_columns(classes, options):
    rng = np.random.default_rng(0)
    texts = np.array(["\x1b[31m[red]", "two\nlines", "東京" * 30, "long " * 30, "\u202eback"])
    labels = np.array([f"{texts[k % 5]}{k}" for k in range(classes)])
    data = {"a\rb": texts[rng.integers(0, 5, 2000)], "x": rng.normal(size=2000) * 1e-120, "y": rng.choice(labels, 2000)}
    model = streamlin.fit(data, holdout=0.2, **options)
    printed = [model.summary(None), fit_text(model._fitted), evaluation_text(model.evaluate(data))]
    lines = "\n".join(printed).split("\n")
    assert max(map(width_of, lines)) <= 80
    assert all(line.isprintable() for line in lines)
    assert r"a\rb=\x1b[31m[red]" in printed[0]
    assert r"a\rb=two\nlines" in printed[0]


def test_wide_and_combining_characters_align():
    assert tabulated([["東京", "1"], ["e\u0301", "22"], ["abc", "3"]]) == ["東京   1", "e\u0301     22", "abc    3"]


def test_an_evaluation_is_printed_beside_its_baseline():
    model = made([1], classes=("no", "yes"), shares=[0.75, 0.25])
    text = evaluation_text(model.evaluate(np.array([[-1.0], [2], [3], [1], [4]]), ["no", "no", "yes", "yes", "yes"]))
    assert line_of(text, "accuracy") == ["accuracy", "0.8000", "0.4000"]
    assert line_of(text, "AUC") == ["AUC", "0.8333", "0.5000"]
    assert line_of(text, "yes") == ["yes", "0.7500", "1.0000", "3"]
    confusion = next(section for section in text.split("\n\n") if section.startswith("Confusion"))
    assert [line.split() for line in confusion.splitlines()[-2:]] == [["no", "1", "1"], ["yes", "0", "3"]]


@pytest.mark.parametrize(
    ("aucs", "order"), [((0.7, 0.9), ["lda", "perceptron"]), ((None, None), ["perceptron", "lda"])]
)
def test_a_comparison_ranks_by_auc_or_else_accuracy(aucs, order):
    models, baseline = [], {"accuracy": 0.5, "log_loss": 0.69}
    for kind, accuracy, auc in zip(("perceptron", "lda"), (0.8, 0.6), aucs, strict=True):
        fitted = made([1], model=kind)._fitted
        holdout = {"rows": 10, "accuracy": accuracy, "auc": auc, "log_loss": None, "baseline": baseline}
        models.append(replace(fitted, report=replace(fitted.report, holdout=holdout)))
    found = comparison_json(models)
    assert [model["model"] for model in found["models"]] == order
    assert (found["best"], found["baseline"]) == (order[0], baseline)
    assert [line_of(comparison_text(models), rank)[1] for rank in ("1.", "2.")] == order
    assert comparison_text(models).splitlines()[-1].split()[-2:] == ["0.5000", "0.6900"]


def test_the_json_gives_the_remembered_reading_options(tmp_path):
    path = tmp_path / "shares.csv"
    path.write_text("x;y\n" + "".join(f"{row}%;{row % 2}\n" for row in range(20)))
    found = streamlin.fit(path, model="lda", na="-999", units="%", delimiter=";").to_dict()
    unset = dict.fromkeys(["decimal", "date_format", "quote", "escape"])
    assert found["reading"] == {"na": ["-999"], "units": "%", **unset}
