"""Written terms in every method and every way of training."""

import json
import shlex

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from sklearn.base import clone

from streamlin import Model, StreamlinWarning, UsageError
from streamlin.cli.main import main
from streamlin.learners.compare import compare
from streamlin.learners.moments.merging import merge
from streamlin.listener import SILENT
from streamlin.options import RunOptions
from streamlin.sklearn import LinearDiscriminantAnalysis, LogisticRegression
from streamlin.sources import open_source
from tests.encoding.fitting import CLASSIFIERS, ONLINE, assert_same, coef_of, each, fit, said
from tests.terms.rows import frame_of, terms_of

TERMS = "log(income), curve(x, knots=6), bins(age, n=3), category(h, min_rows=9), month(t), x:g"


def merged_from(models):
    return Model(merge([model._fitted for model in models], ["first", "second"], {}))


@each(CLASSIFIERS)
@pytest.mark.parametrize("target", ["y", "kind"])
def test_terms_are_the_features_that_a_user_would_build(method, target):
    frame = frame_of(600, target)[["x", "income", "g", "y"]]
    built = frame.assign(income=np.log(frame.income), x=np.digitize(frame.x, [-1, 0, 1]).astype(str))
    model = fit(method, frame, terms="log(income), bins(x, -1, 0, 1)")
    expected = fit(method, built)
    assert np.mean(model.predict(frame) == expected.predict(built)) > 0.99
    if method not in ONLINE:
        assert_allclose(model.decision_function(frame), expected.decision_function(built), atol=1e-3)


@each(["newton", "lda", "sgd"])
def test_undefined_values_are_counted_at_the_fit_and_at_scoring(method):
    frame = frame_of()
    model = fit(method, frame, terms="log(x)")
    assert f"'log(x)' in {(frame.x <= 0).sum()} rows" in said(model)
    with pytest.warns(StreamlinWarning, match=rf"'log\(x\)' in {(frame.x[:50] <= 0).sum()} rows"):
        model.predict(frame[:50])


def test_a_product_has_the_reference_that_its_category_names():
    model = fit("linear", frame_of(target="amount"), terms="category(g, reference='b'), x:g", alpha=0)
    assert coef_of(model, "x:g=b") == 0 != coef_of(model, "x:g=a")


@each(["lda", "sgd"])
def test_a_product_with_too_many_cells_is_hashed_aloud_even_on_a_stream(method):
    a, b, y = np.random.default_rng(0).integers([200, 200, 2], size=(11_000, 3)).T
    batches = pa.table({"a": a, "b": b, "y": y}).to_batches(4000)
    model = fit(method, iter(batches), terms="category(a):category(b)", hash_bits=4)
    assert "Hashed 'category(a):category(b)' into 2^4 features" in said(model)


def test_shards_with_their_own_knots_are_given_terms_with_which_they_merge():
    frame = frame_of().sort_values("x")
    shards = frame[:700], frame[700:]
    with pytest.raises(UsageError, match="knots") as caught:
        merged_from([fit("lda", shard, terms=TERMS) for shard in shards])
    (pinned,) = shlex.split(str(caught.value).partition("--terms ")[2])
    merged = merged_from([fit("lda", shard, terms=pinned) for shard in shards])
    assert_same(merged, fit("lda", frame, terms=pinned), 1e-5)
    (knots,) = (term.knots for term in terms_of(merged).values() if term.kind == "curve")
    assert (len(knots), knots[0], knots[-1]) == (6, frame.x.min(), frame.x.max())


def test_merging_keeps_the_penalty_for_each_term():
    frame = frame_of()
    parts = [fit("lda", part, alpha="per-term") for part in (frame[:700], frame[700:])]
    assert_same(merged_from(parts), fit("lda", frame, alpha="per-term"), 1e-5)


def test_compare_gives_each_model_its_own_default_penalty():
    with open_source(frame_of()) as source:
        models = list(map(Model, compare(source, {"terms": TERMS}, RunOptions(), SILENT)))
    (lda,) = (model for model in models if model.to_dict()["model"] == "lda")
    assert len(models) == 4
    assert_same(lda, fit("lda", frame_of(), terms=TERMS, holdout=0.2), 1e-5)


def test_inspect_forecasts_the_features_of_the_fit(tmp_path):
    frame_of().to_parquet(path := tmp_path / "rows.parquet")
    terms = f"{TERMS}, sqrt(x)"
    command = ["inspect", str(path), "--terms", terms, "--exclude", "g"]
    findings = json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)
    assert findings["plan"]["features"] == len(fit("lda", path, terms=terms, exclude="g").feature_names_)
    assert {"name": "curve(x, knots=6)", "features": 6} in findings["terms"]
    assert any("'sqrt(x)' in" in warning for warning in findings["warnings"])
    assert "curve(x, knots=6)" in CliRunner().invoke(main, command).stdout


def test_the_estimators_take_terms():
    frame = frame_of()
    X = frame.drop(columns="y")
    logistic = clone(LogisticRegression(0.01, terms=TERMS)).fit(X, frame.y)
    assert_same(logistic, fit("auto", frame, terms=TERMS, alpha=0.01))
    lda = LinearDiscriminantAnalysis(terms=["log(income)"], alpha="per-term").fit(X, frame.y)
    assert_same(lda, fit("lda", frame, terms="log(income)", alpha="per-term"))
