import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss

import streamlin
from tests.learners.tables import messy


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
