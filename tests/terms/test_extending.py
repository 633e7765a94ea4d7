"""A new kind of term and a new one-pass learner each take one definition and one line in a table."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import NearestCentroid

import streamlin
from streamlin import methods, terms
from streamlin.learners.moments.solution import Solution
from streamlin.learners.parametrization import deviations
from streamlin.terms.base import Term
from streamlin.terms.expression import expression_text
from streamlin.terms.primitives import LARGEST_NUMBER, Constant, Expression, Operation, Value
from tests.exports import runtimes
from tests.exports.models import Runtime


@dataclass(frozen=True)
class Hinge(Term):
    """How far a number lies above its mean in the training rows."""

    kind = "hinge"
    functions = ("hinge",)

    expression: Expression
    mean: float | None = None

    @classmethod
    def from_call(cls, call, builder):
        builder.check(call, "hinge(x)")
        return cls(builder.varying_expression(call.arguments[0]))

    @property
    def text(self):
        return f"hinge({expression_text(self.expression)})"

    @property
    def is_fitted(self):
        return self.mean is not None

    def fitted(self, sample):
        values, weights = sample.distribution(self.expression)
        return replace(self, mean=float(np.average(values, weights=weights)))

    def lower(self):
        above = Operation("-", (self.expression, Constant(self.mean or 0.0)))
        return (Value(Operation("clip", (above, Constant(0.0), Constant(LARGEST_NUMBER)))),)


def solve(moments, options, folds):
    """Nearest centroid: a class's score is z·m − ½‖m‖² for its mean m. This module is the learner's."""
    means = moments.class_sums[1:] / moments.class_sums[0]
    theta = np.vstack([-0.5 * (means**2).sum(axis=0), means])
    return Solution(
        theta=np.diff(theta) if theta.shape[1] == 2 else theta,
        spread=deviations(moments.layout, moments.centre, moments.sums, moments.squares),
    )


CENTROID = methods.Method(
    model="centroid", title="Nearest centroid", family="moments", module=__name__, output="scores", honours=frozenset()
)


@pytest.fixture(autouse=True)
def lines_in_the_tables(monkeypatch):
    monkeypatch.setitem(terms.KINDS, "hinge", Hinge)
    monkeypatch.setitem(methods.METHODS, "centroid", CENTROID)


@pytest.fixture
def data():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 300))
    amount = np.abs(x) + z + 0.3 * noise
    return pa.table({"x": x + 5, "z": z, "amount": amount, "grade": np.digitize(amount, [0, 1.5])})


def assert_saves_and_exports(model, data, path):
    model.save(path)
    loaded = streamlin.load(path)
    np.testing.assert_array_equal(loaded.predict(data), model.predict(data))
    assert loaded.summary() == model.summary()
    for name in ("duckdb", "sqlite", "onnx", "json"):
        Runtime(name, getattr(runtimes, f"run_{name}")).assert_matches_predict(loaded, data)


def test_a_new_kind_of_term(data, tmp_path):
    model = streamlin.fit(data, target="amount", model="linear", features=["z"], terms="x, hinge(x), hinge(x):z")
    x, z = data["x"].to_numpy(), data["z"].to_numpy()
    hinge = np.maximum(x - x.mean(), 0)
    features = np.column_stack([x, z, hinge, hinge * z])
    expected = LinearRegression().fit(features, data["amount"].to_numpy()).predict(features)
    np.testing.assert_allclose(model.predict(data), expected, atol=1e-9)
    assert "hinge(x)" in model.summary()
    assert_saves_and_exports(model, data, tmp_path / "hinge.streamlin")


def test_a_new_one_pass_learner(data, tmp_path):
    options = {"target": "grade", "model": "centroid", "features": ["x", "z"]}
    model = streamlin.fit(data, **options)
    features = np.column_stack([data["x"], data["z"]])
    expected = NearestCentroid().fit(features, data["grade"].to_numpy()).predict(features)
    np.testing.assert_array_equal(model.predict(data), expected)
    assert_saves_and_exports(model, data, tmp_path / "centroid.streamlin")

    trainer = streamlin.Trainer(**options)
    for half in (data[:150], data[150:]):
        trainer.partial_fit(half)
    np.testing.assert_allclose(trainer.model().decision_function(data), model.decision_function(data))
