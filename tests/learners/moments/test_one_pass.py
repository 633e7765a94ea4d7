import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.special
import statsmodels.api as sm
from sklearn.covariance import oas
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import ElasticNet, LinearRegression, Ridge

import streamlin
from tests.learners.tables import CountingSource, encoded, messy, picked, written

close = np.testing.assert_allclose


def textbook_lda(matrix, labels, shrinkage=0.0):
    means = np.array([matrix[labels == label].mean(axis=0) for label in np.unique(labels)])
    residuals = matrix - means[labels]
    covariance = residuals.T @ residuals / (len(matrix) - len(means))
    covariance = (1 - shrinkage) * covariance + shrinkage * np.diag(covariance.diagonal())
    distances = [np.einsum("ij,ji->i", matrix - m, np.linalg.solve(covariance, (matrix - m).T)) for m in means]
    posteriors = scipy.special.softmax(np.log(np.bincount(labels)) - np.array(distances).T / 2, axis=1)
    return posteriors, means, covariance, residuals


@pytest.mark.parametrize("classes", [2, 4, 20])
@pytest.mark.parametrize("shrinkage", [0, 0.3, 1])
def test_lda_follows_bayes_rule(tmp_path, classes, shrinkage):
    frame = messy(classes=classes)
    model = streamlin.fit(written(tmp_path / "t.parquet", frame, 100), model="lda", shrinkage=shrinkage)
    matrix = encoded(frame, references=not shrinkage)[0].to_numpy()
    close(model.predict_proba(frame), textbook_lda(matrix, frame.y.to_numpy(), shrinkage)[0], atol=1e-10)


def test_lda_differs_from_scikit_learn_only_by_its_divisor():
    frame = messy(classes=3)
    matrix, _ = encoded(frame, references=True)
    peer = LinearDiscriminantAnalysis(solver="lsqr").fit(matrix, frame.y)
    ours = picked(streamlin.fit(frame, model="lda"), matrix.columns)
    close(ours - ours[0], (peer.coef_ - peer.coef_[0]) * (len(frame) - 3) / len(frame), rtol=1e-8)


def test_fisher_coordinates_solve_the_eigenproblem():
    frame = messy(classes=4)
    matrix = encoded(frame, references=True)[0].to_numpy()
    _, means, within, _ = textbook_lda(matrix, frame.y.to_numpy())
    apart = (means - matrix.mean(axis=0)) * np.sqrt(np.bincount(frame.y))[:, None]
    ratios, directions = (part[..., ::-1][..., :3] for part in scipy.linalg.eigh(apart.T @ apart, within))
    loadings = directions * matrix.std(axis=0)[:, None]
    directions *= np.sign(loadings[np.abs(loadings).argmax(axis=0), range(3)])
    expected = (matrix - matrix.mean(axis=0)) @ directions
    model = streamlin.fit(frame, model="lda")
    close(model.transform(frame), expected, atol=1e-9)
    close(model.to_dict()["fisher_shares"], ratios / ratios.sum(), rtol=1e-9)


def test_automatic_shrinkage_is_the_oas_estimate():
    frame = messy(rows=200, classes=3)
    residuals = textbook_lda(encoded(frame)[0].to_numpy(), frame.y.to_numpy(), 0.5)[3]
    expected = oas(residuals / residuals.std(axis=0))[1]
    model = streamlin.fit(frame, model="lda", shrinkage="auto")
    assert 0 < expected < 1
    assert model.to_dict()["shrinkage"] == pytest.approx(expected, rel=1e-10)


def test_automatic_shrinkage_stops_at_the_diagonal():
    matrix, labels = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 2
    posteriors, _, _, residuals = textbook_lda(matrix, labels, shrinkage=1)
    model = streamlin.fit(matrix, labels, model="lda", shrinkage="auto")
    assert model.to_dict()["shrinkage"] == oas(residuals / residuals.std(axis=0))[1] == 1
    close(model.predict_proba(matrix), posteriors, atol=1e-10)


def peer_for(alpha, l1_ratio, rows, intercept=True):
    if l1_ratio:
        return ElasticNet(alpha=alpha, l1_ratio=l1_ratio, fit_intercept=intercept, tol=1e-11, max_iter=10**6)
    return Ridge(alpha * rows, fit_intercept=intercept) if alpha else LinearRegression(fit_intercept=intercept)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0, 0), (0.1, 0), (0.02, 0.5), (0.02, 1)])
@pytest.mark.parametrize(("standardize", "intercept"), [(True, True), (False, True), (True, False)])
def test_least_squares_equals_scikit_learn(classes, alpha, l1_ratio, standardize, intercept):
    frame = messy(classes=classes)
    matrix, units = encoded(frame, references=intercept and not alpha)
    units = units if standardize or not alpha else np.ones(len(units))
    peer = peer_for(alpha, l1_ratio, len(frame), intercept).fit(matrix / units, np.eye(classes)[frame.y])
    expected = peer.predict(matrix / units)
    options = {"alpha": alpha, "l1_ratio": l1_ratio, "standardize": standardize, "intercept": intercept}
    model = streamlin.fit(frame, model="least-squares", **options)
    close(model.decision_function(frame), expected if classes > 2 else expected[:, 1] - expected[:, 0], atol=1e-8)
    assert np.count_nonzero(model.coef_) == np.count_nonzero(peer.coef_[-len(model.coef_) :])
    assert intercept or not model.intercept_.any()
    loss = ((expected - np.eye(classes)[frame.y]) ** 2).sum(axis=1).mean() / 2
    penalty = l1_ratio * np.abs(peer.coef_).sum() + (1 - l1_ratio) / 2 * (peer.coef_**2).sum()
    assert model.to_dict()["objective"] == pytest.approx(loss + alpha * penalty, rel=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
def test_linear_regression_and_its_standard_errors_equal_statsmodels(intercept):
    frame = messy()
    frame["y"] = 1000 + frame.y + 0.1 * frame.a
    matrix, _ = encoded(frame, references=intercept)
    peer = sm.OLS(frame.y, sm.add_constant(matrix) if intercept else matrix).fit()
    model = streamlin.fit(frame, model="linear", intercept=intercept)
    close(picked(model, matrix.columns)[0], peer.params[matrix.columns], rtol=1e-8)
    close(picked(model, matrix.columns, model.std_error_)[0], peer.bse[matrix.columns], rtol=1e-8)
    if intercept:
        close([model.intercept_[0], model.intercept_std_error_[0]], [peer.params.const, peer.bse.const], rtol=1e-9)


def test_a_collinear_column_costs_no_degree_of_freedom():
    frame = messy(rows=30)[["a", "c", "y"]]
    peer = sm.OLS(frame.y, sm.add_constant(frame[["a", "c"]])).fit()
    with pytest.warns(streamlin.StreamlinWarning, match="Collinear"):
        model = streamlin.fit(frame.assign(both=frame.a + frame.c), model="linear")
    close(picked(model, ["a", "c"], model.std_error_)[0], peer.bse[["a", "c"]], rtol=1e-8)


@pytest.mark.parametrize(
    "options", [{"model": "lda"}, {"model": "least-squares"}, {"model": "linear", "alpha": "auto"}]
)
def test_each_row_is_read_once(tmp_path, options):
    source = CountingSource(written(tmp_path / "t.parquet", messy(classes=3), 200))
    assert streamlin.fit(source, **options).to_dict()["passes"] == 1
    assert sum(source.batches) == 1500


def nist(shared, name):
    lines = (shared / "nist" / f"{name}.dat").read_text().splitlines()
    certified = np.array(
        [line.split()[1:3] for line in lines[:60] if line.strip()[:2] in {f"B{d}" for d in range(10)}], float
    )
    data = np.loadtxt(lines[60:])
    columns = data[:, 1:] if data.shape[1] > 2 else data[:, 1:] ** np.arange(1, len(certified))
    return pd.DataFrame(columns).add_prefix("x").assign(y=data[:, 0]), *certified.T


@pytest.mark.parametrize("name", ["Norris", "Pontius", "Longley"])
def test_ten_certified_digits(shared, name):
    frame, estimates, errors = nist(shared, name)
    model = streamlin.fit(frame, model="linear")
    close([*model.intercept_, *model.coef_[0]], estimates, rtol=1e-10)
    close([*model.intercept_std_error_, *model.std_error_[0]], errors, rtol=1e-7)


def test_filip_is_flagged(shared):
    with pytest.warns(streamlin.StreamlinWarning, match="(?i)ill-conditioned"):
        streamlin.fit(nist(shared, "Filip")[0], model="linear")
