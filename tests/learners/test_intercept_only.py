"""`--terms 1`: the null model, whose answers have closed forms."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import statsmodels.api as sm

import streamlin
from streamlin.errors import UsageError
from tests.encoding.fitting import options_of

RNG = np.random.default_rng(0)
DATA = pa.table({"x": RNG.normal(size=900), "w": RNG.integers(1, 4, 900), "y": RNG.choice(3, 900, p=[0.2, 0.3, 0.5])})


@pytest.mark.parametrize("target", ["y", "y > 0"])
@pytest.mark.parametrize("method", ["newton", "lbfgs", "gd", "sgd", "lda", "least-squares"])
def test_it_gives_every_row_the_shares_of_the_classes(method, target, tmp_path):
    streamlin.fit(DATA, target=target, terms="1", weight="w", **options_of(method)).save(tmp_path / "model")
    model = streamlin.load(tmp_path / "model")
    labels = DATA["y"].to_numpy() if target == "y" else DATA["y"].to_numpy() > 0
    shares = np.bincount(labels, DATA["w"]) / np.sum(DATA["w"])
    assert model.coef_.size == 0
    assert model.predict(DATA.select(["x"])).tolist() == [shares.argmax()] * 900
    if method == "least-squares":
        np.testing.assert_allclose(model.intercept_, shares if target == "y" else np.diff(shares))
    else:
        np.testing.assert_allclose(model.predict_proba(DATA)[-1], shares, atol=0.01 if method == "sgd" else 1e-7)
    assert model.evaluate(DATA)["accuracy"] == pytest.approx(shares.max())
    assert "0 features" in model.summary()
    assert model.to_dict()["features"] == []


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_with_an_offset_it_matches_statsmodels(model):
    y, x = DATA["y"].to_numpy() > 0, DATA["x"].to_numpy()
    data = pa.table({"x": x, "y": y.astype(int)})
    fitted = streamlin.fit(data, model=model, terms=1, offset="x", alpha=0)
    family = sm.families.Binomial() if model == "logistic" else sm.families.Gaussian()
    expected = sm.GLM(y, np.ones((900, 1)), family, offset=x).fit()
    facts = fitted.to_dict()
    np.testing.assert_allclose(np.ravel(facts["intercept"]), expected.params, rtol=1e-7)
    np.testing.assert_allclose(np.ravel(facts["intercept_std_error"]), expected.bse, rtol=1e-6)
    column = "p_1" if model == "logistic" else "prediction"
    scores = duckdb.sql(fitted.export("sql").rstrip(";\n")).fetchnumpy()[column]
    np.testing.assert_allclose(scores, expected.fittedvalues, rtol=1e-6, atol=1e-9)


def test_a_trainer_takes_no_column_as_a_feature():
    trainer = streamlin.Trainer(model="linear", target="x", terms="1")
    for batch in DATA.to_batches(300):
        trainer.partial_fit(batch)
    np.testing.assert_allclose(trainer.model().predict(DATA), np.mean(DATA["x"].to_numpy()))


@pytest.mark.parametrize(
    "options", [{"intercept": False}, {"features": "x"}, {"alpha": "auto"}, {"model": "perceptron"}]
)
def test_what_has_no_meaning_is_refused(options):
    with pytest.raises(UsageError, match="--terms 1"):
        streamlin.fit(DATA, terms="1", **options)
