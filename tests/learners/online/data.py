"""Rows for the online learners, and references that share no code with them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamlin.runners import mixing


def draw(rows, columns=4, classes=2, seed=0):
    """Correlated columns of very different scales, with labels from a softmax."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(rows, columns))
    x = latent @ rng.normal(size=(columns, columns)) * np.geomspace(0.01, 100, columns) + np.arange(columns)
    scores = latent @ rng.normal(size=(columns, classes)) + rng.gumbel(size=(rows, classes))
    return x, scores.argmax(axis=1)


def table_of(x, y, **more):
    return pa.table({**{f"x{j}": x[:, j] for j in range(x.shape[1])}, **more, "y": y})


def mixed_table(rows, classes=2, seed=0):
    """Numbers with nulls, and a category that matters."""
    x, y = draw(rows, 3, classes, seed)
    rng = np.random.default_rng(seed + 1)
    city = np.array(list("abcdefg"))[(y + rng.integers(0, 5, rows)) % 7]
    x[rng.random(rows) < 0.1, 1] = np.nan
    return table_of(x, y, city=city)


def written(table, folder, group_rows):
    path = folder / f"{group_rows}.parquet"
    pq.write_table(table, path, row_group_size=group_rows)
    return path


def log_loss(model, data, y):
    return -np.log(model.predict_proba(data)[np.arange(len(y)), np.searchsorted(model.classes_, y)]).mean()


def assert_identical(model, other):
    assert model.feature_names_ == other.feature_names_
    np.testing.assert_array_equal(model.coef_, other.coef_)
    np.testing.assert_array_equal(model.intercept_, other.intercept_)


def shrink_buffers(monkeypatch):
    """So that a few thousand rows take the path of a large file."""
    monkeypatch.setattr(mixing, "_MOST_ROWS", 4096)
    monkeypatch.setattr(mixing, "_SMALL_CELLS", 1 << 15)


each_learner = pytest.mark.parametrize(
    "learner", [{"solver": "sgd"}, {"model": "perceptron"}], ids=["sgd", "perceptron"]
)
