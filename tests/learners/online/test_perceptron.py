from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse

import streamlin
from tests.learners.online.data import draw

CLASSIC = {"model": "perceptron", "average": False, "shuffle": False, "standardize": False}
pytestmark = pytest.mark.filterwarnings("error::streamlin.StreamlinWarning")


def textbook(x, y, passes=1, weights=None, alpha=0.0):
    """Yields the coefficients, intercept first, after each row."""
    classes = max(y) + 1
    w = [[0.0] * (1 + x.shape[1]) for _ in range(classes if classes > 2 else 1)]
    for _ in range(passes):
        for at, (row, label) in enumerate(zip(x.tolist(), y.tolist(), strict=True)):
            row, weight = [1.0, *row], 1.0 if weights is None else weights[at]
            scores = [sum(a * b for a, b in zip(each, row, strict=True)) for each in w]
            if classes == 2:
                sign = 2 * label - 1
                moves = {0: sign} if sign * scores[0] <= 0 else {}
            else:
                rival = max((k for k in range(classes) if k != label), key=scores.__getitem__)
                moves = {label: 1, rival: -1} if scores[label] <= scores[rival] else {}
            for k, sign in moves.items():
                w[k] = [a + sign * weight * b for a, b in zip(w[k], row, strict=True)]
            w = [[each[0], *(a * (1 - alpha) ** weight for a in each[1:])] for each in w]
            yield list(w)


def theta(model):
    return np.column_stack([model.intercept_, model.coef_])


def whole_rows(rows, classes, density=1.0):
    """Whole numbers, so that ties are common and every sum is exact."""
    rng = np.random.default_rng(classes)
    x = rng.integers(-3, 4, (rows, 9)) * (rng.random((rows, 9)) < density)
    return x.astype(float), np.r_[np.arange(classes), rng.integers(0, classes, rows - classes)]


@pytest.mark.parametrize("classes", [2, 4])
def test_the_classic_rule_update_for_update(classes):
    x, y = whole_rows(60, classes)
    trainer = streamlin.Trainer(**CLASSIC)
    for row, expected in enumerate(textbook(x, y)):
        trainer.partial_fit(x[row : row + 1], y[row : row + 1])
        if row >= classes - 1:
            np.testing.assert_allclose(theta(trainer.model()), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("alpha", [0, 0.01])
def test_averaging_weights_and_shrinking_match_the_eager_rule(classes, form, alpha):
    x, y = whole_rows(300, classes, density=0.3)
    x *= np.random.default_rng(1).uniform(0.5, 1.5, x.shape)
    weights = np.random.default_rng(2).uniform(0.5, 2, len(y)) ** (alpha == 0)
    steps = np.array(list(textbook(x, y, 1, weights, alpha)))
    for average, expected in [(False, steps[-1]), (True, np.average(steps, 0, weights))]:
        trainer = streamlin.Trainer(**CLASSIC | {"average": average, "alpha": alpha})
        np.testing.assert_allclose(theta(trainer.partial_fit(form(x), y, weights).model()), expected, atol=1e-10)


def test_several_passes_follow_the_rule():
    x, y = whole_rows(80, 3)
    *_, expected = textbook(x, y, passes=4)
    model = streamlin.fit(x, y, passes=4, **CLASSIC)
    np.testing.assert_allclose(theta(model), expected, atol=1e-12)


@pytest.mark.parametrize("classes", [2, 3])
def test_separable_data_ends_with_no_errors_and_early(classes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 5))
    scores = np.sort(raw := x @ rng.normal(size=(5, classes)), axis=1)
    clear = scores[:, -1] - scores[:, -2] > 0.3
    x, y = x[clear], raw.argmax(axis=1)[clear]
    model = streamlin.fit(x, y, passes=400, **CLASSIC)
    assert (model.predict(x) == y).all()
    assert model._fitted.report.passes < 400


def test_the_progressive_loss_is_the_first_pass_s_share_of_mistakes():
    x, y = whole_rows(200, 2)
    steps = [[[0.0] * 10], *textbook(x, y)]
    mistakes = sum(before != after for before, after in pairwise(steps))
    assert streamlin.fit(x, y, passes=3, **CLASSIC)._fitted.report.progressive_loss == mistakes / 200


def test_the_averaged_perceptron_is_near_the_best_error_rate():
    x, y = draw(20_000, classes=3)
    best = (streamlin.fit(x, y).predict(x) != y).mean()
    assert (streamlin.fit(x, y, model="perceptron", passes=5).predict(x) != y).mean() < best + 0.01


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_l1_zeroes_noise_and_keeps_signal(form):
    x = np.random.default_rng(0).normal(size=(5000, 12))
    y = x[:, 0] - x[:, 1] > 0
    coef = streamlin.fit(form(x), y, model="perceptron", alpha=0.02, l1_ratio=1, passes=3).coef_[0]
    assert coef[0] > 0 > coef[1]
    assert np.count_nonzero(coef[2:]) <= 2
