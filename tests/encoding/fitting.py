"""Fit by any method, and hold the model to the oracle."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streamlin
from tests.encoding.oracle import Problem, matrix_of

FULL_BATCH = ("newton", "lbfgs", "gd")
EXACT_CLASSIFIERS = (*FULL_BATCH, "lda", "least-squares")
ONLINE = ("sgd", "perceptron")
EXACT = (*EXACT_CLASSIFIERS, "linear")
CLASSIFIERS = (*EXACT_CLASSIFIERS, *ONLINE)
METHODS = (*EXACT, *ONLINE)

# What an online learner may lose against the optimum, in objective and in accuracy, on a few hundred rows.
_SGD_EXCESS, _PERCEPTRON_SHORTFALL = 0.01, 0.05


def each(methods):
    return pytest.mark.parametrize("method", methods)


def options_of(method):
    return {"solver": method} if method in ("auto", *FULL_BATCH, "sgd") else {"model": method}


def fit(method, data, y=None, **options):
    """Warnings are left for `said` to read."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", streamlin.StreamlinWarning)
        return streamlin.fit(data, y, **options_of(method), **options)


def said(model):
    return "\n".join(model.to_dict()["warnings"])


def coef_of(model, name):
    return model.coef_[:, model.feature_names_.index(name)]


def labels_for(features, classes=2, seed=0):
    """Noisy labels that depend on every feature."""
    rng, X = np.random.default_rng(seed), matrix_of(features)
    unit = (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    scores = unit @ rng.normal(size=(X.shape[1], classes))
    return (1.5 * scores / scores.std() + rng.gumbel(size=scores.shape)).argmax(axis=1)


def assert_right(method, model, features, y, weights=None, alpha=None, standardize=True):
    """An exact method has the in-memory coefficients; an online one is nearly as good."""
    problem = Problem(features, y, weights, standardize)
    assert model.feature_names_ == list(features)
    if method != "linear":
        assert model.classes_.tolist() == problem.classes.tolist()
    solve = getattr(problem, options_of(method).get("model", "").replace("-", "_"), problem.logistic)
    best, found = solve(alpha), (model.coef_, model.intercept_)
    if method == "sgd":
        assert problem.objective(*found, alpha) < problem.objective(*best, alpha) + _SGD_EXCESS
    elif method == "perceptron":
        assert problem.accuracy(*found) > problem.accuracy(*best) - _PERCEPTRON_SHORTFALL
    else:
        assert model.to_dict()["converged"] is (True if method in FULL_BATCH else None)
        tolerance = 1e-4 if method in ("lbfgs", "gd") else 1e-8
        assert_allclose(model.coef_ * problem.sizes, best[0] * problem.sizes, atol=tolerance)
        assert_allclose(problem.scores(*found), problem.scores(*best), atol=tolerance)


def assert_reads_as(model, data, features):
    """Scoring sees in the data just these features."""
    scores = matrix_of(features) @ model.coef_.T + model.intercept_
    assert_allclose(model.decision_function(data).reshape(scores.shape), scores, rtol=1e-8, atol=1e-8)


def assert_same(model, other, tolerance=1e-9):
    assert_allclose(model.coef_, other.coef_, rtol=tolerance, atol=tolerance)
    assert_allclose(model.intercept_, other.intercept_, rtol=tolerance, atol=tolerance)
