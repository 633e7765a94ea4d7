"""`category(x, reference=...)` under the online methods: the level is at zero, or the fit is refused."""

import pytest

import streamlin
from streamlin import Trainer, UsageError
from tests.learners.going_on.rows import ONLINE, events

COLUMNS = {"target": "y", "features": "z,city", "terms": "category(city, reference='b')"}


@pytest.mark.parametrize("method", ONLINE)
def test_the_reference_is_at_zero(method):
    model = streamlin.fit(events(), **COLUMNS, **method)
    coefficients = dict(zip(model.feature_names_, model.coef_[0], strict=True))
    assert coefficients["city=b"] == 0 and coefficients["city=a"] < 0


@pytest.mark.parametrize("method", ONLINE)
@pytest.mark.parametrize(
    "options", [{"intercept": False}, {"alpha": 0.1}, {"alpha": 0, "terms": "category(city, reference='b'):z"}]
)
def test_a_reference_that_cannot_be_held_is_refused(method, options):
    options = COLUMNS | method | options
    with pytest.raises(UsageError, match="cannot hold the reference level of 'city'"):
        streamlin.fit(events(), **options)
    with pytest.raises(UsageError, match="cannot hold the reference level of 'city'"):
        Trainer(**options).partial_fit(events())


def test_steps_do_not_go_on_from_an_exact_model_whose_reference_they_cannot_hold():
    exact = streamlin.fit(events(), **COLUMNS, alpha=0.1)
    with pytest.raises(UsageError, match="cannot hold the reference level of 'city'"):
        streamlin.fit(events(), init=exact, solver="sgd")
