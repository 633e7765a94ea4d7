import numpy as np
import pytest
import scipy.special
from scipy.special import expit

from streamlin.blocks.block import Block
from streamlin.blocks.tail import Tail
from streamlin.design.layout import Layout
from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.options import FitOptions
from streamlin.states.derivatives import Derivatives
from streamlin.states.summary import Summary
from tests.states.blocks import ENCODER, absorbed, matrix_of, random_rows

BASES = {"ridge": (True, False), "lasso": (True, True), "unpenalised": (False, False)}


def likelihood_of(rows, basis, intercept=True):
    summary = absorbed(lambda: Summary.empty(ENCODER.layout, True, 100), rows).settled()
    likelihood = Likelihood(summary, FitOptions(intercept=intercept), *BASES[basis])

    def evaluate(point):
        return likelihood.evaluation(absorbed(lambda: Derivatives.empty(likelihood.coefficients(point), 2), rows))

    return likelihood, evaluate


@pytest.mark.parametrize("classes", [2, 3, 6])
@pytest.mark.parametrize("basis", BASES)
def test_gradient_and_hessian_by_finite_differences(classes, basis):
    rows = random_rows(classes, 300, classes)
    likelihood, evaluate = likelihood_of(rows, basis)
    point, direction = np.random.default_rng(0).normal(size=(2, len(likelihood.null_point())))
    here, ahead, behind = (evaluate(point + step * direction) for step in (0, 1e-5, -1e-5))
    at = likelihood.coefficients(point)
    scores = matrix_of(rows, at.layout, at.centre) @ at.theta
    logs = scipy.special.log_softmax(np.c_[0 * scores, scores] if classes == 2 else scores, axis=1)
    assert here.loss / 300 == pytest.approx(-np.average(logs[range(300), rows["y"]], weights=rows["w"]), rel=1e-12)
    assert here.gradient @ direction == pytest.approx((ahead.loss - behind.loss) / 2e-5, rel=1e-7)
    np.testing.assert_allclose(here.hessian @ direction, (ahead.gradient - behind.gradient) / 2e-5, atol=1e-6)
    change = matrix_of(rows, at.layout, at.centre) @ likelihood.coefficients(direction).theta
    largest = np.abs(change).max() if classes == 2 else np.ptp(change, axis=1).max()
    assert largest <= likelihood.bound_log_odds_change(direction) < 5 * largest


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("intercept", [True, False])
def test_the_null_model_needs_no_pass(classes, basis, intercept):
    likelihood, evaluate = likelihood_of(random_rows(1, 200, classes), basis, intercept)
    found, expected = likelihood.null_evaluation(with_hessian=True), evaluate(likelihood.null_point())
    sizes = np.sqrt(expected.hessian.diagonal())
    assert found.loss == pytest.approx(expected.loss, rel=1e-12)
    np.testing.assert_allclose((found.gradient - expected.gradient) / sizes, 0, atol=1e-12)
    np.testing.assert_allclose((found.hessian - expected.hessian) / sizes / sizes[:, None], 0, atol=1e-12)


def test_the_vector_loss_is_exact_to_rounding_from_tiny_scores_to_huge():
    sizes = np.concatenate([[0], np.geomspace(1e-18, 290, 2002)])
    scores = np.concatenate([sizes, -sizes])
    for label, sign in enumerate([1, -1]):
        row = Block(Layout(()), [], Tail.empty(1), np.array([label], np.int32), np.ones(1))
        gradients, half_grams = np.zeros((2, len(scores), 1, 1))
        losses = [
            row.binary_loss(np.zeros(0), np.array([[score]]), gradient, half)
            for score, gradient, half in zip(scores, gradients, half_grams, strict=True)
        ]
        np.testing.assert_allclose(2 * half_grams.ravel(), expit(scores) * expit(-scores), rtol=2e-15)
        np.testing.assert_allclose(gradients.ravel(), sign * expit(sign * scores), rtol=2e-15)
        np.testing.assert_allclose(losses, np.logaddexp(0, sign * scores), rtol=2e-15)
