"""Offsets, scales, singular matrices, separation and extreme penalties."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from streamlin import DataError
from tests.encoding.fitting import (
    CLASSIFIERS,
    EXACT,
    FULL_BATCH,
    METHODS,
    ONLINE,
    assert_right,
    coef_of,
    each,
    fit,
    labels_for,
    said,
)
from tests.encoding.oracle import Problem, number, numbers

ROWS = 400
# On a grid, so that adding 1e9 rounds nothing.
X = np.round(np.random.default_rng(0).normal(size=(ROWS, 3)) * 2**16) / 2**16
Y = labels_for(numbers(X))


@each(METHODS)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("nulls", [False, True])
def test_offsets_and_scales_change_no_score(nulls, classes, method):
    y, clean = labels_for(numbers(X), classes), X.copy()
    clean[:: 9 if nulls else ROWS + 1][1:, 0] = np.nan
    wild = clean * [1, 1e4, 1e-4] + [1e9, 0, 0]
    scores, expected = (fit(method, data, y).decision_function(data) for data in (wild, clean))
    scores, expected = (s - s.mean(axis=1, keepdims=True) if s.ndim > 1 else s for s in (scores, expected))
    # The mean that stands in for a null is itself rounded to 1e-7.
    assert_allclose(scores, expected, atol=1e-4 if method in ("lbfgs", "gd") else 1e-6 * np.abs(expected).max())


@each(METHODS)
def test_redundant_columns_get_zero_and_are_named(method):
    weights = (np.arange(ROWS) % 5 > 0) * 1.0
    columns = {"a": X[:, 0], "constant": np.full(ROWS, 0.1), "b": X[:, 1], "copy": X[:, 0]}
    columns["weightless"] = np.where(weights > 0, 7.3, X[:, 2])
    kept = weights > 0
    features = {name: number(name, values[kept])[name] for name, values in columns.items()}
    unpenalised = {"alpha": 0} if method in FULL_BATCH else {}
    model = fit(method, pa.table({**columns, "w": weights, "y": Y}), weight="w", **unpenalised)
    assert_right(method, model, features, Y[kept], **unpenalised)
    assert "Constant, so given coefficient 0: 'constant', 'weightless'." in said(model)
    assert coef_of(model, "constant") == coef_of(model, "weightless") == 0
    if method in EXACT:
        assert coef_of(model, "copy") == 0
        assert "so given coefficient 0: 'copy'." in said(model)


@each(FULL_BATCH)
def test_a_penalty_shares_a_coefficient_between_duplicates(method):
    doubled = X[:, [0, 1, 0]]
    assert_right(method, fit(method, doubled, Y), numbers(doubled), Y)


@each(METHODS)
def test_only_constant_columns_leave_the_class_shares(method):
    y = (np.arange(ROWS) % 4 > 0).astype(int)
    model = fit(method, np.ones((ROWS, 2)), y)
    assert not model.coef_.any()
    if method in EXACT:
        assert_allclose(model.intercept_, {"least-squares": 0.5, "linear": 0.75}.get(method, logit(0.75)))
    else:
        assert model.predict(np.ones((1, 2))) == [1]


@each(METHODS)
def test_more_features_than_rows(method):
    wide, y = np.random.default_rng(0).normal(size=(12, 40)), np.arange(12) % 2
    model = fit(method, wide, y)
    assert_allclose(model.predict(wide), y, atol=1e-9)
    if method in ("newton", "lbfgs", "least-squares", "linear"):
        assert_right(method, model, numbers(wide), y)


def test_lda_with_more_features_than_rows_does_not_magnify_rounding():
    rng = np.random.default_rng(0)
    wide, y, order = rng.normal(size=(15, 120)), np.arange(15) % 3, rng.permutation(15)
    model, reordered = fit("lda", wide, y), fit("lda", wide[order], y[order])
    assert_allclose(model.coef_, reordered.coef_, atol=1e-10 * np.abs(model.coef_).max())


@each(CLASSIFIERS)
def test_a_class_of_one_row(method):
    y = np.where(np.arange(ROWS) == 123, 2, Y)
    assert_right(method, fit(method, X, y), numbers(X), y)


@each(METHODS)
@pytest.mark.parametrize("y", [[0, 1, 1], [0, 0, 1]])
def test_three_rows(y, method):
    rows = np.array([[0], [1], [1]])
    model = fit(method, rows, y)
    assert np.isfinite(model.coef_).all()
    if method in ONLINE or (method, y) == ("lda", [0, 1, 1]):
        assert model.coef_[0, 0] > 0
    else:
        assert_right(method, model, numbers(rows), y)


def test_lda_says_why_it_needs_more_rows_than_classes():
    with pytest.raises(DataError, match=r"more rows .* than classes"):
        fit("lda", [[0], [1]], [0, 1])


@each(CLASSIFIERS)
@pytest.mark.parametrize("classes", [2, 3])
def test_a_column_that_is_constant_within_classes_leaves_no_errors(classes, method):
    y = labels_for(numbers(X), classes)
    leaky = np.column_stack([X, 0.1 * np.eye(classes)[y, 1:] + 5])
    model = fit(method, leaky, y)
    assert_array_equal(model.predict(leaky), y)
    if method in EXACT:  # an online learner gathers no class means
        assert "Perfect predictor" in said(model)
        assert "'x3'" in said(model)


@each(["newton", "lbfgs", "lda", "least-squares"])
def test_a_level_that_gives_the_class_away_is_named_and_one_that_nearly_does_is_not(method):
    status, nearly = np.where(Y, "gone", "here"), np.where(np.arange(ROWS) == 1, 0.5, Y)
    assert "'status=here'" in said(fit(method, pa.table({"x": X[:, 0], "status": status, "y": Y})))
    assert not said(fit(method, pa.table({"x": X[:, 0], "nearly": nearly, "y": Y})))


def test_lda_holds_one_matrix_for_two_thousand_classes():
    classes, width, rng = 2000, 100, np.random.default_rng(0)
    y = np.arange(3 * classes) % classes
    rows = rng.normal(size=(classes, width))[y] + rng.normal(size=(len(y), width))
    tracemalloc.start()
    model = fit("lda", rows, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * classes * width**2 / 4
    means = rows.reshape(3, classes, width).mean(axis=0)
    covariance = np.cov(rows - means[y], rowvar=False, ddof=classes)
    assert_allclose(model.coef_, np.linalg.solve(covariance, (means - means.mean(axis=0)).T).T, atol=1e-9)


@each([*FULL_BATCH, "sgd", "lda"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.filterwarnings("error")
def test_huge_scores_give_probabilities_that_sum_to_one(classes, method):
    model, far = fit(method, X, labels_for(numbers(X), classes)), X * 1e4
    assert np.abs(model.decision_function(far)).max() > 1000
    probabilities = model.predict_proba(far)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities.argmax(axis=1), model.predict(far))


@pytest.mark.parametrize(("method", "classes"), [("newton", 2), ("newton", 3), ("lbfgs", 2), ("lbfgs", 3), ("gd", 2)])
@pytest.mark.parametrize("cause", ["x", "city=rare"])
def test_separation_is_named_and_never_called_convergence(cause, classes, method):
    y = np.digitize(X[:, 0], [0, 1][: classes - 1]) if cause == "x" else labels_for(numbers(X), classes)
    city = np.where((y == 1) & (X[:, 1] > 1) & (cause != "x"), "rare", np.where(X[:, 2] > 0, "a", "b"))
    model = fit(method, pa.table({"x": X[:, 0], "city": city, "y": y}), alpha=0, passes=None if cause == "x" else 50)
    assert model.to_dict()["converged"] is False
    assert "separation" in said(model)
    assert repr(cause) in said(model)
    assert np.isfinite(model.coef_).all()
    if (method, cause) == ("newton", "city=rare"):
        assert np.isnan(model.std_error_[0]).tolist() == [False, True, False, True]
    else:
        assert model.std_error_ is None


@pytest.fixture(scope="module")
def needles(tmp_path_factory):
    """A million rows, of which twenty in the last row group are positive; their values repeat."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("needles") / "data.parquet"
    values, y = np.float32(rng.normal(size=(1020, 2))), np.arange(1020) >= 1000
    values[y] += 1
    rows = np.concatenate([rng.integers(1000, size=999_980), np.arange(1000, 1020)])
    table = pa.table({"x0": values[rows, 0], "x1": values[rows, 1], "y": y[rows]})
    pq.write_table(table, path, row_group_size=100_000)
    weights = np.bincount(rows)
    return path, numbers(values, weights), y, weights


@each(["newton", "lbfgs", "gd", "lda", "least-squares"])
def test_twenty_positives_at_the_end_of_a_million_rows(needles, method):
    path, features, y, weights = needles
    assert_right(method, fit(method, path), features, y, weights)


def test_sgd_finds_twenty_positives_among_a_million_rows(needles):
    path, features, y, weights = needles
    model, problem = fit("sgd", path), Problem(features, y, weights)
    constant = problem.log_loss(np.zeros((1, 2)), logit([20e-6]))
    assert problem.log_loss(model.coef_, model.intercept_) < constant


@each([*FULL_BATCH, "sgd", "least-squares", "linear"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_a_huge_penalty_leaves_the_intercept_free(l1_ratio, method):
    y = (X[:, 0] > np.quantile(X[:, 0], 0.95)).astype(int)
    model = fit(method, X, y, alpha=1e12, l1_ratio=l1_ratio)
    assert np.abs(model.coef_).max() <= (0 if l1_ratio else 1e-9)
    expected = {"least-squares": 0.05 - 0.95, "linear": 0.05}.get(method, logit(0.05))
    assert_allclose(model.intercept_, expected, atol=0.1 if method == "sgd" else 1e-9)


@each(FULL_BATCH)
def test_a_fit_through_the_origin_scales_by_the_deviation_about_the_mean(method):
    shifted = X + np.array([3, 0, -1])
    deviations = shifted.std(axis=0)
    oracle = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    model = fit(method, shifted, Y, intercept=False)
    assert_allclose(model.coef_, oracle.fit(shifted / deviations, Y).coef_ / deviations, atol=1e-5)
    assert model.intercept_ == 0
    assert_allclose(model.decision_function(np.zeros((1, 3))), 0, atol=1e-12)
