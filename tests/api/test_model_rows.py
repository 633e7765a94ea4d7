"""One dict must give what a list of that one dict gives, which always takes the batch path."""

import random
from dataclasses import replace

import pytest

import streamlin
from tests.api.events import DESIGNS, assert_same, disguised, event, outcome, table

pytestmark = pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")


@pytest.mark.parametrize(
    ("name", "declared"), [(name, ()) for name in DESIGNS] + [(name, (-999.0, 0.1)) for name in ("plain", "hashed")]
)
def test_a_model_scores_a_dict_as_a_batch(name, declared, encoded):
    draws = random.Random(name + str(declared))
    classes = 3 if declared and name != "offset" else 2
    data = table(draws, 300, nulls=0.1, classes=classes)
    alpha = None if name == "reference" else 0.01  # SGD cannot hold a reference level under a chosen penalty.
    fitted = streamlin.fit(data, target="y", solver="sgd", passes=1, alpha=alpha, **DESIGNS[name])._fitted
    reading = replace(fitted.design.reading, missing_numbers=declared)
    model = streamlin.Model(replace(fitted, design=replace(fitted.design, reading=reading)))
    quick = 0
    for _ in range(60):
        row = disguised(event(draws, spread=draws.choice([4, 4, 7])), draws)
        method = draws.choice([model.decision_function, model.predict_proba, model.predict])
        encoded.clear()
        ours, messages = outcome(method, row)
        quick += ours is not None and not encoded
        theirs, expected = outcome(method, [row])
        assert messages == expected, row
        if theirs is not None:
            assert_same(ours, theirs)
    assert quick >= 6
