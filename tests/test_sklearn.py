"""The estimators: scikit-learn's own checks, and the conventions that those leave open."""

import doctest
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import discriminant_analysis, linear_model
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import streamlin
from streamlin.sklearn import (
    LeastSquaresClassifier,
    LinearDiscriminantAnalysis,
    LogisticRegression,
    Perceptron,
    estimators,
)
from tests.encoding.fitting import assert_right, assert_same, labels_for
from tests.encoding.oracle import calendar, category, number, numbers

pytestmark = pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")

ESTIMATORS = {
    "newton": LogisticRegression(),
    "lda": LinearDiscriminantAnalysis(),
    "least-squares": LeastSquaresClassifier(),
    "sgd": LogisticRegression(solver="sgd"),
    "perceptron": Perceptron(),
}
X, Y = load_wine(return_X_y=True)
MIXED = np.random.default_rng(0).permutation(len(Y))


def each(*methods):
    return pytest.mark.parametrize("method", methods or ESTIMATORS)


def new(method, **parameters):
    return clone(ESTIMATORS[method]).set_params(**parameters)


def excused(estimator):
    if not (isinstance(estimator, Perceptron) or getattr(estimator, "solver", None) == "sgd"):
        return {}
    reason = "one step of weight 3 is not three steps of weight 1"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@estimator_checks.parametrize_with_checks(list(ESTIMATORS.values()), expected_failed_checks=excused)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@each()
def test_scikit_learns_check_of_column_names(method):
    estimator_checks.check_dataframe_column_names_consistency(method, new(method))


@pytest.mark.parametrize(
    "check",
    [
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform_pandas",
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_scikit_learns_checks_of_output_names(check):
    getattr(estimator_checks, check)("lda", new("lda"))


def test_a_grid_search_finds_what_it_finds_with_scikit_learns_own():
    rows, alphas = len(Y) // 2, [1e-3, 0.1, 10]
    ours = GridSearchCV(LogisticRegression(), {"alpha": alphas}, scoring="neg_log_loss", cv=2).fit(X, Y)
    for alpha, score in zip(alphas, ours.cv_results_["mean_test_score"], strict=True):
        theirs = linear_model.LogisticRegression(C=1 / (alpha * rows), solver="newton-cholesky", tol=1e-12)
        scores = cross_val_score(make_pipeline(StandardScaler(), theirs), X, Y, scoring="neg_log_loss", cv=2)
        assert score == pytest.approx(scores.mean())


@each("least-squares", "perceptron")
def test_a_pipeline_passes_fishers_coordinates_on_by_name(method):
    pipeline = make_pipeline(LinearDiscriminantAnalysis(), new(method)).set_output(transform="pandas")
    grid = {"lineardiscriminantanalysis__n_components": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, Y)
    assert search.best_estimator_[-1].model_.feature_names_ == ["ld1", "ld2"]
    assert search.score(X, Y) > 0.98
    theirs = discriminant_analysis.LinearDiscriminantAnalysis().fit_transform(X, Y)
    cosines = np.corrcoef(search.best_estimator_[0].transform(X), theirs, rowvar=False)[:2, 2:]
    assert_allclose(np.abs(cosines), np.eye(2), atol=1e-9)


@each()
def test_a_data_frame_may_hold_text_times_and_nulls(method):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "y": np.where(rng.random(800) < 0.1, np.nan, rng.normal(size=800)),
            "sample_weight": np.arange(800),
            "city": rng.choice(np.array(["b", "a", None]), 800),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 3, 800) * 25, unit="h"),
        },
        index=rng.permutation(800),
    )
    weights = rng.integers(1, 4, 800)
    features = number("y", frame["y"], weights) | number("sample_weight", frame["sample_weight"], weights)
    features |= category("city", frame["city"]) | calendar("when", frame["when"])
    y = labels_for(features)
    estimator = new(method).fit(frame, y, sample_weight=weights)
    assert_right(method, estimator.model_, features, y, weights)
    assert estimator.decision_function(frame[:0]).shape == (0,)
    assert estimator.feature_names_in_.tolist() == list(frame)
    assert_array_equal(estimator.predict(frame), estimator.model_.predict(frame))
    for other in (pl.from_pandas(frame), pa.Table.from_pandas(frame, preserve_index=False)):
        assert_same(new(method).fit(other, y, sample_weight=weights), estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_frames_arrays_and_sparse_matrices_stand_in_for_each_other():
    named = pd.DataFrame(X).add_prefix("column ")
    forms = (X, named, pd.DataFrame(X), pd.DataFrame(X).astype(pd.SparseDtype(float, 0)), sparse.csr_array(X))
    expected = new("lda").fit(X, Y).decision_function(X)
    for trained_on in forms:
        estimator = new("lda").fit(trained_on, Y)
        for form in forms:
            assert_allclose(estimator.decision_function(form), expected, atol=1e-6)


@each("newton", "lda", "least-squares")
def test_class_weights_multiply_the_rows_weights(method):
    labels, weights = np.array(["a", "b", "c"])[Y], 1.0 + np.arange(len(Y)) % 3
    totals = np.bincount(Y, weights)
    for class_weight, factors in (({"b": 5}, np.array([1, 5, 1])), ("balanced", totals.mean() / totals)):
        estimator, combined = new(method, class_weight=class_weight), weights * factors[Y]
        assert_right(method, estimator.fit(X, labels, weights).model_, numbers(X, combined), labels, combined)
    with pytest.raises(ValueError, match=r"class_weight names \['B'\]"):
        new(method, class_weight={"B": 5}).fit(X, labels)


@each("lda", "least-squares")
def test_partial_fit_is_exact_from_sorted_batches_and_after_fit(method):
    fresh, begun = new(method), new(method).fit(X[:70], Y[:70], np.ones(70))
    earlier = begun.model_
    saved = pickle.dumps(earlier._fitted.moments.half)
    for estimator, first in ((fresh, 0), (begun, 70)):
        for start in range(first, len(Y), 35):
            estimator.partial_fit(X[start : start + 35], Y[start : start + 35])
        assert_right(method, pickle.loads(pickle.dumps(estimator)).model_, numbers(X), Y)
        assert estimator.classes_.tolist() == [0, 1, 2]
    assert pickle.dumps(earlier._fitted.moments.half) == saved


@each("sgd", "perceptron")
def test_partial_fit_takes_the_steps_of_a_further_pass(method):
    rows, y = X[MIXED], Y[MIXED]
    one, two = (new(method, shuffle=False, passes=passes).fit(rows, y) for passes in (1, 2))
    assert_same(new(method, shuffle=False).partial_fit(rows[:50], y[:50]).partial_fit(rows[50:], y[50:]), one)
    assert_same(one.partial_fit(rows, y), two)


def test_partial_fit_says_when_it_cannot_go_on():
    with pytest.warns(streamlin.StreamlinWarning, match="starts afresh"):
        estimator = new("newton").fit(X, Y).partial_fit(X[MIXED], Y[MIXED])
    assert_same(estimator, new("sgd").partial_fit(X[MIXED], Y[MIXED]), tolerance=0)
    with pytest.raises(ValueError, match="parameters have changed"):
        estimator.set_params(alpha=1).partial_fit(X, Y)
    with pytest.raises(ValueError, match="class_weight"):
        new("lda", class_weight="balanced").partial_fit(X, Y)


def test_declared_classes_have_their_columns_before_their_first_row():
    seen = Y != 1
    estimator = new("lda").partial_fit(X[seen], Y[seen], classes=[2, 1, 0])
    expected = np.insert(new("lda").fit(X[seen], Y[seen]).predict_proba(X), 1, 0, axis=1)
    assert_allclose(estimator.predict_proba(X), expected, atol=1e-9)
    assert_allclose(np.exp(estimator.predict_log_proba(X)), expected, atol=1e-9)
    assert_allclose(estimator.decision_function(X), X @ estimator.coef_.T + estimator.intercept_, atol=1e-9)
    with pytest.raises(ValueError, match="not in classes: 3"):
        estimator.partial_fit(X, Y + 1)
    with pytest.raises(ValueError, match="classes must stay 0, 1, 2"):
        estimator.partial_fit(X, Y, classes=[0, 1, 2, 3])
    assert_right("lda", estimator.partial_fit(X[~seen], Y[~seen]).model_, numbers(X), Y)


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        ("newton", {"alpha": 0.1, "l1_ratio": 0.5, "solver": "lbfgs", "passes": 9, "tol": 0.5}),
        ("sgd", {"standardize": False, "intercept": False, "learning_rate": 0.5, "average": False}),
        ("lda", {"shrinkage": "auto", "class_weight": "balanced", "threads": 1}),
        ("least-squares", {"alpha": "auto", "l1_ratio": 1}),
        ("perceptron", {"alpha": 0.01, "passes": 2}),
    ],
)
def test_parameters_are_the_options_of_fit(method, parameters):
    estimator = new(method, **parameters)
    options = {name: value for name, value in estimator.get_params().items() if name != "n_components"}
    if options.pop("random_state", None) is not None:
        estimator.random_state = options["seed"] = 7
    model = streamlin.fit(X, Y, model="logistic" if "solver" in options else method, **options)
    assert_same(estimator.fit(X, Y), model, tolerance=0)


def test_a_parameter_that_the_solver_cannot_honour_is_refused():
    with pytest.raises(ValueError, match="learning-rate does not apply"):
        LogisticRegression(learning_rate=0.1).fit(X, Y)


def test_the_example_runs():
    assert doctest.testmod(estimators) == (0, 1)


def test_without_scikit_learn_the_import_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; import streamlin.sklearn"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert error.splitlines()[-1].startswith("ImportError: streamlin.sklearn needs scikit-learn")
    assert "streamlin[sklearn]" in error
