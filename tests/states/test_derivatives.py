from dataclasses import replace

import numpy as np
import pytest
import scipy.special
import statsmodels.api as sm
from scipy.special import expit

from streamlin import losses
from streamlin.blocks.block import Block
from streamlin.blocks.tail import Tail
from streamlin.design.layout import Layout
from streamlin.learners.logistic.in_memory import fit_block
from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.model.scorer import Scorer
from streamlin.options import FitOptions
from streamlin.penalty import Penalty
from streamlin.states.derivatives import Coefficients, Derivatives
from streamlin.states.moments import Moments
from streamlin.states.summary import Summary
from tests.states.blocks import ENCODER, absorbed, block_of, matrix_of, random_rows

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


@pytest.mark.parametrize(("label", "sign"), [(0, 1), (1, -1)])
def test_the_fused_kernel_and_the_losses_agree_to_rounding_from_tiny_scores_to_huge(label, sign):
    sizes = np.concatenate([[0], np.geomspace(1e-18, 290, 2002)])
    scores = np.concatenate([sizes, -sizes])
    labels = np.full(len(scores), label, np.int32)
    shares = losses.probabilities(scores[None])
    defined = [
        losses.log_losses(scores[None], labels),
        losses.residuals(shares, labels)[1],
        *losses.pair_products(shares),
    ]
    expected = [np.logaddexp(0, sign * scores), sign * expit(sign * scores), expit(scores) * expit(-scores)]
    row = Block(Layout((), classes=(0, 1)), [], Tail.empty(1), labels[:1], np.ones(1))
    fused = []
    for score in scores:
        found = Derivatives.empty(Coefficients(row.layout, np.zeros(0), np.array([[score]])), order=2)
        found.update(row)
        fused.append([found.loss, found.gradient.item(), 2 * found.half_grams.item()])
    np.testing.assert_allclose(defined, expected, rtol=2e-15)
    np.testing.assert_allclose(np.transpose(fused), expected, rtol=2e-15)
    np.testing.assert_allclose(np.transpose(fused), defined, rtol=2e-15)


@pytest.mark.parametrize("label", range(3))
def test_the_softmax_kernel_keeps_the_digits_of_small_probabilities(label):
    row = Block(Layout((), classes=(0, 1, 2)), [], Tail.empty(1), np.array([label], np.int32), np.ones(1))
    for size in [0, *np.geomspace(1e-18, 140, 200)]:
        scores = 1000 + size * np.array([-1, 1, 0.25])
        found = Derivatives.empty(Coefficients(row.layout, np.zeros(0), scores[None]), order=1)
        found.update(row)
        residuals = scipy.special.softmax(scores)
        residuals[label] = -np.delete(residuals, label).sum()
        np.testing.assert_allclose(found.gradient[0], residuals, rtol=2e-15)
        assert found.loss == pytest.approx(-scipy.special.log_softmax(scores)[label], rel=2e-15, abs=3e-16)


def test_an_offset_enters_the_losses_and_the_scores():
    rows = random_rows(5, 400, classes=2)
    offset = np.random.default_rng(0).normal(size=400)
    block = replace(block_of(rows), offset=offset)
    block = block.within(block.layout.sorted())
    found = fit_block(block, FitOptions(), Penalty(0.0), tolerance=1e-10)
    matrix = matrix_of(rows, found.layout, found.centre)[:, found.theta[:, 0] != 0]
    peer = sm.GLM(block.target, matrix, sm.families.Binomial(), offset=offset, freq_weights=block.weights).fit()
    scores = Scorer(found.centre, found.theta).scores(block)
    np.testing.assert_allclose(scores[0], matrix @ peer.params + offset, atol=1e-7)

    numeric = replace(block, layout=replace(block.layout, classes=()), target=block.target.astype(float))
    moments = Moments.empty(numeric.layout)
    moments.update(numeric)
    assert moments.target.centre == pytest.approx(np.average(block.target - offset, weights=block.weights))
