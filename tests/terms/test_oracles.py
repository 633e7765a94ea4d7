"""Written terms against statsmodels' formulas, which build the same features independently."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from tests.encoding.fitting import coef_of, fit, said
from tests.terms.rows import frame_of, terms_of


def hats(values, knots):
    """All the hat functions but the first."""
    return np.column_stack([np.interp(values, knots, heights) for heights in np.eye(len(knots))[1:]])


FORMULAS = {
    "log(income), x / age, clip(x, -1, 1) ** 2": "np.log(income) + I(x / age) + I(np.clip(x, -1, 1) ** 2)",
    "sqrt(age), log1p(income), abs(x), x, x:age": "np.sqrt(age) + np.log1p(income) + np.abs(x) + x + x:age",
    "category(g, reference='b'), h, g:h": "C(g, Treatment('b')) * h",
    "x, g, x:g": "x * g",
    "g, h, x, g:h, g:x, h:x, g:h:x": "g * h * x",
    "bins(age, 30, 50), weekday(t)": "C(np.digitize(age, [30, 50])) + C(t.dt.weekday)",
    "curve(x, -1, 0, 0.5, 2), month(t)": "hats(x, [-1, 0, 0.5, 2]) + C(t.dt.month)",
    "h, curve(x, -1, 0, 1), curve(x, -1, 0, 1):h": "hats(x, [-1, 0, 1]) * h",
    "category(g, 'a'), days(t)": "I(g == 'a') + I((t - t.min()).dt.total_seconds() / 86400e3)",
}


def written_only(method, frame, terms):
    return fit(method, frame, terms=terms, exclude="x,income,age,g,h,t", alpha=0)


@pytest.mark.parametrize(("terms", "formula"), FORMULAS.items())
def test_logistic_regression_is_the_logit_of_the_formula(terms, formula):
    frame = frame_of()
    expected = smf.logit(f"y ~ {formula}", frame).fit(disp=0)
    model = written_only("newton", frame, terms)
    assert_allclose(model.predict_proba(frame)[:, 1], expected.predict(frame), atol=1e-6)
    assert np.count_nonzero(model.coef_) + 1 == len(expected.params)
    assert not said(model)


@pytest.mark.parametrize(("terms", "formula"), FORMULAS.items())
def test_three_classes_are_the_multinomial_logit_of_the_formula(terms, formula):
    frame = frame_of(target="kind")
    expected = smf.mnlogit(f"y ~ {formula}", frame).fit(disp=0)
    assert_allclose(written_only("newton", frame, terms).predict_proba(frame), expected.predict(frame), atol=1e-6)


@pytest.mark.parametrize(("terms", "formula"), FORMULAS.items())
def test_a_numeric_target_is_least_squares_on_the_formula(terms, formula):
    frame = frame_of(target="amount")
    expected = smf.ols(f"y ~ {formula}", frame).fit()
    assert_allclose(written_only("linear", frame, terms).predict(frame), expected.predict(frame), atol=1e-8)


def test_coefficients_and_standard_errors_are_those_of_treatment_coding():
    frame = frame_of()
    expected = smf.logit("y ~ np.log(income) + x * C(g, Treatment('b'))", frame).fit(disp=0)
    model = written_only("newton", frame, "log(income), x, category(g, reference='b'), x:category(g, reference='b')")
    level = "C(g, Treatment('b'))[T.c]"
    for ours, theirs in {"log(income)": "np.log(income)", "x": "x", "g=c": level, "x:g=c": f"x:{level}"}.items():
        assert_allclose(coef_of(model, ours), expected.params[theirs], atol=1e-6)
        assert_allclose(model.std_error_[0, model.feature_names_.index(ours)], expected.bse[theirs], rtol=1e-5)


def test_a_curve_interpolates_between_knots_from_the_data_and_is_flat_beyond_them():
    frame = frame_of(target="amount")
    model = written_only("linear", frame, "curve(x, knots=7)")
    knots = terms_of(model)["curve(x, knots=7)"].knots
    assert (len(knots), knots[0], knots[-1]) == (7, frame.x.min(), frame.x.max())
    expected = smf.ols("y ~ hats(x, knots)", frame).fit()
    wider = frame.assign(x=3 * frame.x)
    assert_allclose(model.predict(wider), expected.predict(wider), atol=1e-8)
