"""One wild cell or weight leaves an online model as good on the other rows as it would be without it."""

import numpy as np
import pytest
from scipy import sparse

import streamlin
from tests.encoding.fitting import fit, said
from tests.learners.online.data import log_loss, table_of

ROWS = 40_000
ONE_PASS = {"passes": 1, "shuffle": False}
each_method = pytest.mark.parametrize("method", ["sgd", "perceptron"])
each_class_count = pytest.mark.parametrize("classes", [2, 3])


def draw(classes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 3))
    scores = np.outer(2 * x[:, 0], np.arange(classes)) + np.outer(x[:, 1], np.arange(classes) == 1)
    return x, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def assert_as_good(model, clean, data, y):
    assert np.mean(model.predict(data) == y) > np.mean(clean.predict(data) == y) - 0.01
    if model.to_dict()["solver"] == "sgd":
        assert log_loss(model, data, y) < log_loss(clean, data, y) + 0.005


@each_method
@each_class_count
@pytest.mark.parametrize(("form", "row"), [("dense", 0), ("dense", 30_000), ("sparse", 30_000), ("late", 30_000)])
def test_a_wild_cell(method, classes, form, row):
    x, y = draw(classes)
    if form == "late":
        x[:10_000, 0] = 0
    wild = x.copy()
    wild[row, 0], y[row] = 1e9, 0
    if form == "sparse":
        x, wild = sparse.csr_array(x), sparse.csr_array(wild)
    clean = fit(method, x, y, **ONE_PASS)
    assert not said(clean)
    assert_as_good(fit(method, wild, y, **ONE_PASS), clean, x, y)


@each_method
@each_class_count
@pytest.mark.parametrize("row", [0, 30_000])
def test_a_wild_weight_is_cut_down_aloud(method, classes, row):
    x, y = draw(classes)
    x[row, 0], y[row] = 2, 0
    weights = np.ones(ROWS)
    weights[row] = 1e9
    table = table_of(x, y, w=weights)
    model = fit(method, table, weight="w", **ONE_PASS)
    assert_as_good(model, fit(method, table_of(x, y), **ONE_PASS), table, y)
    assert "A few weights dwarf the rest" in said(model)


def test_the_weights_of_a_rare_class_are_not_wild():
    x, _ = draw(2)
    assert not said(fit("sgd", x, x[:, 0] > 3.2, class_weight="balanced"))


def test_a_trainer_says_that_it_did_worse_than_a_constant():
    x, y = draw(2)
    x[30_000, 0], y[30_000] = 1e9, 0
    trainer = streamlin.Trainer(solver="sgd").partial_fit(x[:20_000], y[:20_000]).partial_fit(x[20_000:], y[20_000:])
    with pytest.warns(streamlin.StreamlinWarning, match="no better than a constant"):
        model = trainer.model()
    np.testing.assert_allclose(model.coef_, [[2, 1, 0]], atol=0.1)


def test_a_sparse_feature_follows_a_lasting_change_of_scale():
    x, y = draw(2)
    x[:1000, 0] /= 1000
    model = fit("sgd", sparse.csr_array(x), y, **ONE_PASS)
    np.testing.assert_allclose(model.coef_, [[2, 1, 0]], atol=0.2)
