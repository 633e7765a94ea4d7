import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.linear_model import LogisticRegression

import streamlin
from streamlin.learners import planning
from streamlin.learners.logistic import compaction, head

close = np.testing.assert_allclose
pytestmark = pytest.mark.filterwarnings("ignore:There are .* free coefficients")


def tokens(rows=4000, classes=2):
    rng = np.random.default_rng(0)
    codes = rng.zipf(1.3, (4, rows)) % 1500
    scores = rng.normal(scale=0.5, size=(1500, classes))[codes].sum(axis=0)
    frame = pd.DataFrame({f"t{column}": [f"v{code}" for code in each] for column, each in enumerate(codes)})
    return frame.assign(y=(scores + rng.gumbel(size=scores.shape)).argmax(axis=1))


def scattered(classes):
    """Return 60 columns, and the same spread over 70,000."""
    rng = np.random.default_rng(1)
    narrow = scipy.sparse.random(500, 60, 0.1, "csr", random_state=1)
    y = (3 * narrow @ rng.normal(size=(60, classes)) + rng.gumbel(size=(500, classes))).argmax(axis=1)
    used = np.sort(rng.choice(70_000, 60, replace=False))
    return narrow, scipy.sparse.csr_matrix((narrow.data, used[narrow.indices], narrow.indptr), (500, 70_000)), used, y


def test_rare_levels_take_few_passes_and_the_reported_distance_is_near_the_true_one(monkeypatch):
    monkeypatch.setattr(head, "side_for", lambda cells, layout: 100)
    frame = tokens()
    dummies = pd.get_dummies(frame.drop(columns="y"), prefix_sep="=", sparse=True)
    matrix = dummies.sparse.to_coo().tocsr().astype(float)
    peer = LogisticRegression(solver="newton-cg", tol=1e-10).fit(matrix, frame.y)
    model = streamlin.fit(frame, target="y", solver="lbfgs", tol=0.05)
    report = model.to_dict()
    assert report["converged"] and report["passes"] <= 16
    error = pd.Series(model.coef_[0], model.feature_names_)[dummies.columns].to_numpy() - peer.coef_[0]
    curvatures = peer.predict_proba(matrix).prod(axis=1)
    distance = np.sqrt(curvatures @ (matrix @ error + model.intercept_ - peer.intercept_) ** 2 + error @ error)
    assert distance < min(0.05, 1.5 * report["distance"])


@pytest.mark.parametrize("classes", [2, 12])
def test_features_that_never_occur_take_no_room_in_the_fit_or_the_file(tmp_path, classes):
    narrow, wide, used, y = scattered(classes)
    peer = LogisticRegression(solver="newton-cg", tol=1e-10).fit(narrow, y)
    model = streamlin.fit(wide, y, memory="500MB")
    model.save(tmp_path / "m")
    assert (tmp_path / "m").stat().st_size < 50_000
    loaded = streamlin.load(tmp_path / "m")
    close(loaded.coef_[:, used], peer.coef_, atol=1e-5)
    close(loaded.predict_proba(wide), peer.predict_proba(narrow), atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("alpha", [None, "per-term"])
def test_compaction_of_buckets_changes_no_prediction(monkeypatch, alpha):
    frame = tokens(600).assign(x=np.arange(600) % 7)
    options = {"target": "y", "hash": ["t0", "t1", "t2"], "hash_bits": 17, "alpha": alpha, "holdout": 0.2}
    compact = streamlin.fit(frame, solver="lbfgs", **options)
    monkeypatch.setattr(compaction, "_MANY", 1 << 30)
    full = streamlin.fit(frame, solver="lbfgs", **options)
    close(compact.predict_proba(frame), full.predict_proba(frame), atol=1e-3)
    close(compact.to_dict()["holdout"]["log_loss"], full.to_dict()["holdout"]["log_loss"], atol=1e-4)


def test_a_warning_names_a_feature_by_its_own_index_after_compaction():
    _, wide, _, y = scattered(2)
    wide = wide.tolil()
    wide[:, 12_345] = y[:, None]
    with pytest.warns(streamlin.StreamlinWarning, match="Perfect predictor: .*12345"):
        streamlin.fit(wide.tocsr(), y)


def test_candidates_that_take_turns_choose_as_those_that_share_passes(monkeypatch):
    narrow, _, _, y = scattered(2)
    shared = streamlin.fit(narrow, y, alpha="auto", solver="lbfgs")
    monkeypatch.setattr(planning, "_SHARED_PASS_COEFFICIENTS", 0)
    monkeypatch.setattr(planning, "GRAM_WIDTH", 0)
    in_turn = streamlin.fit(narrow, y, alpha="auto", solver="lbfgs")
    assert in_turn.to_dict()["alpha"] == shared.to_dict()["alpha"]
    close(in_turn.coef_, shared.coef_, atol=1e-4)
