"""Tables whose later rows bring new levels and nulls, and the comparison of two models."""

import numpy as np
import pyarrow as pa

ONE_PASS = {"lda": "y", "least-squares": "y", "linear": "amount"}
ONLINE = [{"solver": "sgd"}, {"model": "perceptron"}]


def events(rows=1200, seed=0, classes=2):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, rows))
    late = np.arange(rows) > 0.7 * rows
    city = np.where(late, rng.choice(list("bcd"), rows), rng.choice(list("abc"), rows))
    score = 1.5 * x - z + (city == "b")
    return pa.table(
        {
            "x": 1e6 + x,
            "z": pa.array(z, mask=late & (rng.random(rows) < 0.2)),
            "city": city,
            "amount": score + rng.normal(size=rows),
            "y": np.array(["no", "yes", "very"])[np.digitize(score + rng.logistic(size=rows), [0, 2][: classes - 1])],
        }
    )


def options_for(model):
    return {"model": model, "target": ONE_PASS[model], "features": "x,z,city"}


def assert_same(model, other, rtol=1e-8):
    assert model.feature_names_ == other.feature_names_
    np.testing.assert_allclose(model.coef_, other.coef_, rtol=rtol, atol=rtol)
    np.testing.assert_allclose(model.intercept_, other.intercept_, rtol=rtol, atol=rtol)
    assert model.to_dict()["rows"] == other.to_dict()["rows"]
