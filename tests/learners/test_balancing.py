import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss

import streamlin
from tests.learners.tables import encoded, messy, picked


def test_the_baseline_keeps_the_shares_that_the_classes_had():
    frame = messy(rows=300, classes=3)
    shares = np.bincount(frame.y) / len(frame)
    baseline = streamlin.fit(frame, model="lda", class_weight="balanced").evaluate(frame)["baseline"]
    assert baseline["accuracy"] == pytest.approx(shares.max())
    assert baseline["log_loss"] == pytest.approx(log_loss(frame.y, np.tile(shares, (len(frame), 1))))


def test_a_category_that_overflows_while_the_labels_are_counted_is_hashed():
    """Under `nulls="drop"` that scan reads the features too."""
    users = np.r_[np.arange(20_000) % 5, np.arange(12_000)]
    table = pa.table({"user": users.astype(str), "y": users % 3 == 0})
    with pytest.warns(streamlin.StreamlinWarning, match="Hashed 'user'"):
        model = streamlin.fit(table, model="lda", shrinkage=0.5, class_weight="balanced", nulls="drop", hash_bits=4)
    assert model.coef_.shape == (1, 16)


@pytest.mark.parametrize("classes", [2, 4])
def test_standard_errors_are_the_sandwich_with_sampling_weights(classes):
    frame = messy(classes=classes)
    frame["w"] = 100.0 * (1 + np.arange(len(frame)) % 3)
    model = streamlin.fit(frame, target="y", weight="w", alpha=0, class_weight="balanced")
    matrix, _ = encoded(frame, references=True)
    weights = (frame.w / frame.groupby("y").w.transform("sum")).to_numpy()
    matrix["b"] = frame.b.fillna(np.average(frame.b.dropna(), weights=weights[frame.b.notna()]))
    z = np.column_stack([np.ones(len(frame)), matrix])
    free = [1] if classes == 2 else list(range(classes - 1))
    shares, own = model.predict_proba(frame)[:, free], np.eye(classes)[frame.y][:, free]
    scores = np.einsum("i,ik,ij->ikj", weights, shares - own, z).reshape(len(z), -1)
    curvatures = shares[:, :, None] * (np.eye(len(free)) - shares[:, None, :])
    bread = np.linalg.inv(np.einsum("i,ikl,ia,ib->kalb", weights, curvatures, z, z).reshape(scores.shape[1], -1))
    expected = np.sqrt(np.diag(bread @ scores.T @ scores @ bread)).reshape(len(free), -1)
    found = np.column_stack([model.intercept_std_error_, picked(model, matrix.columns, model.std_error_)])
    np.testing.assert_allclose(found[: len(free)], expected, rtol=1e-6)
    assert model.to_dict()["std_errors"] == "robust"
    assert "sandwich" in str(model.summary())


def test_the_sandwich_keeps_to_the_limit_on_passes():
    frame, options = messy(), {"alpha": 0, "class_weight": "balanced"}
    passes = streamlin.fit(frame, **options).to_dict()["passes"]
    short = streamlin.fit(frame, passes=passes - 1, **options).to_dict()
    assert (short["converged"], short["passes"]) == (True, passes - 1)
    assert "raise --passes" in short["no_inference"]
