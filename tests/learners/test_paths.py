"""`--alpha auto`, against refitting each candidate by brute force."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import streamlin
from streamlin.encoding.conditions import uniform
from streamlin.learners.logistic import learner as logistic
from tests.learners.moments.test_one_pass import peer_for
from tests.learners.tables import encoded, messy


def fold_of_each(frame):
    return (uniform(0, "folds", 0, np.arange(len(frame))) * 5).astype(int)


def split_and_scaled(frame, held):
    training, units = encoded(frame[~held])
    return (training / units).to_numpy(), (encoded(frame[held], like=frame[~held])[0] / units).to_numpy()


@pytest.mark.parametrize("model", ["least-squares", "linear"])
@pytest.mark.parametrize("l1_ratio", [0, 0.7])
def test_one_pass_cross_validation_equals_refitting_each_fold(model, l1_ratio):
    frame = messy(rows=300, classes=3)
    targets, folds = frame.y.to_numpy(float) if model == "linear" else np.eye(3)[frame.y], fold_of_each(frame)
    fitted = streamlin.fit(frame, model=model, alpha="auto", l1_ratio=l1_ratio)
    path = fitted.to_dict()["path"]
    losses = np.zeros(len(path))
    for held in (folds == fold for fold in range(5)):
        training, testing = split_and_scaled(frame, held)
        for index, candidate in enumerate(path):
            peer = peer_for(candidate["alpha"], l1_ratio, len(training)).fit(training, targets[~held])
            losses[index] += ((peer.predict(testing) - targets[held]) ** 2).sum() / 2 / len(frame)
    np.testing.assert_allclose([candidate["loss"] for candidate in path], losses, rtol=1e-8)
    assert fitted.to_dict()["alpha"] == path[losses.argmin()]["alpha"]
    plain = streamlin.fit(frame, model=model, alpha=fitted.to_dict()["alpha"], l1_ratio=l1_ratio)
    np.testing.assert_allclose(fitted.coef_, plain.coef_, atol=1e-10)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_logistic_path_equals_refitting_each_candidate(solver, classes):
    frame = messy(rows=400, classes=classes)
    held = fold_of_each(frame) == 0
    training, testing = split_and_scaled(frame, held)
    fitted = streamlin.fit(frame, alpha="auto", solver=solver, tol=1e-7)
    shown = fitted.to_dict()
    assert len(shown["path"]) == 20
    for candidate in shown["path"]:
        peer = LogisticRegression(C=1 / candidate["alpha"] / len(training), solver="newton-cholesky", tol=1e-12)
        expected = log_loss(frame.y[held], peer.fit(training, frame.y[~held]).predict_proba(testing))
        assert candidate["loss"] == pytest.approx(expected, abs=1e-5)
    assert shown["alpha"] == min(shown["path"], key=lambda candidate: candidate["loss"])["alpha"]
    np.testing.assert_allclose(fitted.coef_, streamlin.fit(frame, alpha=shown["alpha"]).coef_, rtol=1e-5, atol=1e-6)


def test_a_lasso_path_runs_from_no_feature_to_many():
    path = streamlin.fit(messy(), alpha="auto", l1_ratio=1).to_dict()["path"]
    assert path[0]["nonzeros"] <= 1
    assert path[-1]["nonzeros"] >= 7


def test_a_lasso_path_starts_where_the_first_feature_enters():
    frame = messy(rows=300)
    matrix, units = encoded(frame)
    steepest = np.abs((matrix / units).T @ (frame.y - frame.y.mean())).max() / len(frame)
    path = streamlin.fit(frame, model="linear", alpha="auto", l1_ratio=1).to_dict()["path"]
    assert path[0]["alpha"] == pytest.approx(steepest, rel=1e-9)


def test_the_candidates_share_their_passes(monkeypatch):
    monkeypatch.setattr(logistic, "SMALL_DATA", 0)
    frame = messy(rows=60_000)
    one, path = (streamlin.fit(frame, alpha=alpha).to_dict()["passes"] for alpha in (None, "auto"))
    assert path <= 3 * one


@pytest.mark.parametrize(("model", "rows"), [("logistic", 2), ("linear", 1)])
def test_too_few_rows_to_validate(model, rows):
    with pytest.raises(streamlin.DataError, match="too few rows"):
        streamlin.fit(np.arange(rows, dtype=float)[:, None], np.arange(rows), model=model, alpha="auto")
