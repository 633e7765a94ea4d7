import numpy as np
import pandas as pd
import pytest
import scipy.special
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression

import streamlin
from streamlin.learners import planning
from streamlin.learners.logistic import learner as logistic
from streamlin.learners.logistic import preview
from tests.learners.tables import encoded, messy, picked, written

close = np.testing.assert_allclose
SOLVERS = ["newton", "lbfgs", "gd"]


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("options", [{}, {"alpha": 0.05}, {"standardize": False}, {"intercept": False}])
def test_ridge_equals_scikit_learn(tmp_path, classes, options):
    frame = messy(classes=classes)
    matrix, units = encoded(frame)
    units = units if options.get("standardize", True) else 1
    strength = options.get("alpha", 1 / len(frame)) * len(frame)
    peer = LogisticRegression(
        C=1 / strength, fit_intercept=options.get("intercept", True), solver="newton-cholesky", tol=1e-13
    )
    peer.fit(matrix / units, frame.y)
    model = streamlin.fit(written(tmp_path / "t.parquet", frame, 100), **options)
    assert model.to_dict()["converged"]
    close(picked(model, matrix.columns), peer.coef_ / units, rtol=1e-7, atol=1e-9)
    close(model.intercept_, peer.intercept_, atol=1e-8)


@pytest.mark.parametrize("classes", [2, 3])
def test_maximum_likelihood_and_its_standard_errors_equal_statsmodels(classes):
    frame = messy(classes=classes)
    matrix, _ = encoded(frame, references=True)
    # statsmodels takes the first class as the reference. With more than two, ours is the last.
    labels = frame.y if classes == 2 else (frame.y + 1) % classes
    peer = sm.MNLogit(labels, sm.add_constant(matrix)).fit(disp=False, tol=1e-12)
    model = streamlin.fit(frame, alpha=0)
    for ours, intercepts, theirs in [
        (model.coef_, model.intercept_, peer.params),
        (model.std_error_, model.intercept_std_error_, peer.bse),
    ]:
        found = np.column_stack([intercepts, picked(model, matrix.columns, ours)])
        close(found[: classes - 1], theirs.T, rtol=1e-6)
    assert not picked(model, ["city=Kyiv"]).any()
    assert classes == 2 or not (model.coef_[-1].any() or model.intercept_[-1])


def objective_and_violation(model, frame, alpha, l1_ratio):
    """The objective, and how far the optimality conditions are from holding, from the public coefficients."""
    matrix, units = encoded(frame)
    coef = picked(model, matrix.columns)
    scores = matrix.to_numpy() @ coef.T + model.intercept_
    logs = scipy.special.log_softmax(np.c_[0 * scores, scores] if len(coef) == 1 else scores, axis=1)
    residuals = (np.exp(logs) - np.eye(logs.shape[1])[frame.y])[:, -len(coef) :]
    beta = coef * units
    gradient = residuals.T @ (matrix / units).to_numpy() / len(frame) + alpha * (1 - l1_ratio) * beta
    l1 = alpha * l1_ratio
    violation = np.where(beta == 0, np.abs(gradient) - l1, np.abs(gradient + l1 * np.sign(beta)))
    penalty = l1 * np.abs(beta).sum() + alpha * (1 - l1_ratio) * (beta**2).sum() / 2
    return penalty - logs[range(len(frame)), frame.y].mean(), max(violation.max(), np.abs(residuals.mean(0)).max())


@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0, 0), (0.01, 0), (0.01, 0.5), (0.01, 1), (1e-4, 1)])
@pytest.mark.parametrize("gram_width", [planning.GRAM_WIDTH, 0], ids=["whole Gram matrix", "its diagonal"])
def test_every_solver_reaches_the_optimum(monkeypatch, classes, alpha, l1_ratio, gram_width):
    monkeypatch.setattr(planning, "GRAM_WIDTH", gram_width)
    frame, objectives = messy(classes=classes), []
    for solver in SOLVERS:
        model = streamlin.fit(frame, solver=solver, alpha=alpha, l1_ratio=l1_ratio)
        objective, violation = objective_and_violation(model, frame, alpha, l1_ratio)
        assert model.to_dict()["converged"], solver
        assert violation < (1e-10 if solver == "newton" else 1e-5), solver
        assert model.to_dict()["objective"] == pytest.approx(objective, abs=1e-12)
        objectives.append(objective)
    close(objectives, objectives[0], rtol=1e-9)


def test_standard_errors_and_the_lasso_count_weights_as_rows():
    frame, weights = messy(rows=400), 1 + np.arange(400) % 4
    matrix, _ = encoded(repeated := frame.loc[frame.index.repeat(weights)], references=True)
    peer = sm.Logit(repeated.y, sm.add_constant(matrix)).fit(disp=False, tol=1e-12)
    model = streamlin.fit(frame.assign(w=weights), weight="w", alpha=0)
    close(picked(model, matrix.columns, model.std_error_)[0], peer.bse[matrix.columns], rtol=1e-6)
    model = streamlin.fit(frame.assign(w=weights), weight="w", alpha=0.01, l1_ratio=0.5)
    assert objective_and_violation(model, repeated, 0.01, 0.5)[1] < 1e-10


@pytest.fixture(scope="module")
def tall():
    """Too large to count as small data, with its optimum and Hessian from statsmodels."""
    rng = np.random.default_rng(1)
    matrix = (rng.normal(size=(600_000, 6)) @ rng.normal(size=(6, 6))).astype(np.float32)
    labels = (matrix @ rng.normal(size=6) / 3 + rng.logistic(size=len(matrix)) > 1).astype(int)
    peer = sm.Logit(labels, sm.add_constant(matrix.astype(float))).fit(disp=False)
    return (pd.DataFrame(matrix).add_prefix("x").assign(y=labels), peer.params, np.linalg.inv(peer.cov_params()))


def distance(model, optimum, hessian):
    away = np.r_[model.intercept_, model.coef_[0]] - optimum
    return np.sqrt(away @ hessian @ away)


@pytest.mark.parametrize("order", ["shuffled", "y", "x0"])
def test_three_passes_reach_the_optimum_whatever_the_order(tmp_path, monkeypatch, tall, order):
    monkeypatch.setattr(logistic, "SMALL_DATA", 0)
    monkeypatch.setattr(preview, "PILOT_ROWS", 20_000)
    frame, *optimum = tall
    path = written(tmp_path / "t.parquet", frame if order == "shuffled" else frame.sort_values(order), 15_000)
    model = streamlin.fit(path, alpha=0)
    assert model.to_dict()["converged"]
    assert model.to_dict()["passes"] <= 3
    assert distance(model, *optimum) <= min(0.01, model.to_dict()["distance"] + 1e-6)
    with pytest.warns(streamlin.StreamlinWarning, match="Not converged after 1 pass"):
        hasty = streamlin.fit(path, alpha=0, passes=1)
    assert hasty.to_dict()["converged"] is False
    assert distance(hasty, *optimum) < 1


def test_one_sorted_row_group_gives_no_pilot_and_still_the_optimum(tmp_path, tall):
    frame, *optimum = tall
    model = streamlin.fit(written(tmp_path / "t.parquet", frame.sort_values("y"), len(frame)), alpha=0)
    assert distance(model, *optimum) < 1e-6


@pytest.mark.parametrize("seed", range(4))
def test_a_class_that_the_pilot_misses(seed):
    frame = messy(rows=300)
    frame.loc[7, "y"] = 2
    model = streamlin.fit(frame, seed=seed, alpha=0.01)
    assert objective_and_violation(model, frame, 0.01, 0)[1] < 1e-10


def test_auto_leaves_a_dear_hessian_to_lbfgs():
    rng = np.random.default_rng(0)
    matrix, labels = rng.normal(size=(600, 300)), rng.integers(0, 10, 600)
    assert streamlin.fit(matrix[:, :20], labels).to_dict()["solver"] == "newton"
    assert streamlin.fit(matrix, labels, alpha=0.1).to_dict()["solver"] == "lbfgs"


def test_levels_that_outgrow_the_hessian_during_the_first_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(preview, "PILOT_ROWS", 1000)
    rng = np.random.default_rng(0)
    shops = np.r_[rng.integers(0, 5, 5000), np.arange(5, 3005)]
    frame = pd.DataFrame({"shop": shops.astype(str), "y": rng.random(len(shops)) < 0.2 + 0.1 * (shops % 5)})
    model = streamlin.fit(written(tmp_path / "t.parquet", frame, len(frame)))
    dummies = pd.get_dummies(frame.shop, sparse=True, dtype=float).sparse.to_coo().tocsr()
    expected = LogisticRegression(solver="newton-cg", tol=1e-12).fit(dummies, frame.y).predict_proba(dummies)
    assert model.to_dict()["solver"] == "lbfgs"
    close(model.predict_proba(frame), expected, atol=1e-5)
