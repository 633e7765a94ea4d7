"""Far values, heavy weights and rare classes: `converged` is true only at the optimum."""

from dataclasses import dataclass

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

from streamlin.learners.logistic import learner as logistic
from tests.encoding.fitting import FULL_BATCH, each, fit, said
from tests.learners.online.data import table_of

WIDE = np.longdouble


@dataclass
class Objective:
    """The summed objective in extended precision, on raw columns, with a row of coefficients for each class."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    ridge: np.ndarray  # for the intercept and each column

    def __post_init__(self):
        self.z = np.column_stack([np.ones(len(self.x)), self.x]).astype(WIDE)
        self.own = np.eye(self.y.max() + 1, dtype=bool)[self.y]
        # With two classes, or without a penalty, the first class is the reference.
        self.fixed = int(self.own.shape[1] == 2 or not self.ridge.any())

    def against(self, theta):
        scores = self.z @ theta.T
        return scores - scores[self.own][:, None]

    def __call__(self, theta):
        return self.weights @ np.logaddexp.reduce(self.against(theta), axis=1) + (self.ridge * theta**2).sum() / 2

    def newton_step(self, theta):
        against = self.against(theta)
        shares = np.exp(against - np.logaddexp.reduce(against, axis=1, keepdims=True))
        residuals = np.where(self.own, -(shares * ~self.own).sum(axis=1, keepdims=True), shares)
        gradient = (residuals.T * self.weights) @ self.z + self.ridge * theta
        classes, width = theta.shape
        hessian = np.diag(np.tile(self.ridge, classes)).astype(WIDE)
        for first, second in zip(*np.triu_indices(classes, 1), strict=True):
            contrast = np.eye(classes)[first] - np.eye(classes)[second]
            gram = (self.z.T * (self.weights * shares[:, first] * shares[:, second])) @ self.z
            hessian += np.kron(np.outer(contrast, contrast), gram)
        free, step = slice(self.fixed * width, None), np.zeros(theta.size, WIDE)
        step[free] = -eliminated(hessian[free, free], gradient.ravel()[free])
        return step.reshape(theta.shape)

    def least(self):
        """By damped Newton steps from zero, for long enough to drive any far row to certainty."""
        theta = np.zeros((self.own.shape[1], self.z.shape[1]), WIDE)
        value, idle = self(theta), 0
        while idle < 12:
            step = self.newton_step(theta)
            for _ in range(120):
                if (trial := self(theta + step)) <= value * (1 + WIDE(1e-17)):
                    break
                step /= 2
            else:
                break
            idle = idle + 1 if value - trial < 1e-13 else 0
            theta, value = theta + step, trial
        return value

    def of(self, model):
        theta = np.column_stack([model.intercept_, model.coef_]).astype(WIDE)
        return self(theta if len(theta) > 1 else np.vstack([0 * theta, theta]))


def eliminated(matrix, right):
    """Gauss-Jordan elimination, as LAPACK has no extended precision. A little damping keeps the pivots positive."""
    rows = np.column_stack([matrix + np.diag(matrix.diagonal() * WIDE(1e-17) + WIDE(1e-200)), right])
    for index in range(len(rows)):
        pivot = rows[index] / rows[index, index]
        rows -= np.outer(rows[:, index], pivot)
        rows[index] = pivot
    return rows[:, -1]


def plain(rng, rows=300, classes=2):
    x = rng.normal(size=(rows, 3))
    scores = np.outer(x[:, 0], np.arange(classes)) + x @ rng.normal(size=(3, classes)) / 4
    return x, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def nasty(seed):
    """The data, the options and the objective of a random table."""
    rng = np.random.default_rng(seed)
    x, y = plain(rng, classes=rng.choice([2, 2, 3]))
    weights = np.ones(len(y))
    if rng.random() < 0.3:
        y[np.flatnonzero(y == 0)[6:]] = 1
    for _ in range(rng.integers(3)):
        rows, columns = rng.choice(len(y), rng.choice([1, 1, 4])), rng.choice(3, rng.choice([1, 1, 2]))
        x[np.ix_(rows, columns)] = rng.choice([-1, 1]) * 10 ** rng.uniform(2, 13)
    options = {"alpha": rng.choice([0, 1e-6, 1e-3]), "standardize": bool(rng.integers(2))}
    if rng.random() < 0.4:
        weights[rng.choice(len(y), rng.choice([1, 3]))] = 10 ** rng.uniform(2, 9)
        options["alpha"] /= weights.mean()
        data, options = (table_of(x, y, w=weights),), options | {"weight": "w"}
    elif rng.random() < 0.3:
        data, options = (sparse.csr_array(x), y), options | {"standardize": False}
    else:
        data = (x, y)
    variances = np.cov(x.T, aweights=weights, ddof=0).diagonal() if options["standardize"] else np.ones(3)
    return data, options, Objective(x, y, weights, options["alpha"] * weights.sum() * np.r_[0, variances])


@pytest.mark.skipif(np.finfo(WIDE).eps > 1e-18, reason="This platform has no extended precision.")
@pytest.mark.parametrize("seed", range(12))
def test_no_false_convergence_or_separation_on_a_nasty_table(seed):
    data, options, objective = nasty(seed)
    least = objective.least()
    for method in FULL_BATCH:
        model = fit(method, *data, passes=150, **options)
        assert "separation" not in said(model), method
        if model.to_dict()["converged"]:
            # At a distance of d standard errors, the objective is d² / 2 above its least value.
            assert objective.of(model) - least < (0.01 if method == "newton" else 0.05) ** 2 / 2, method
        else:
            assert "Not converged" in said(model), method


@each(FULL_BATCH)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("penalty", [{"alpha": 0}, {"alpha": 0.01}, {"alpha": 0.01, "l1_ratio": 1}], ids=str)
@pytest.mark.parametrize(("classes", "value"), [(2, 1e6), (2, 1e18), (3, 1e12)])
def test_a_far_row_on_its_own_side_changes_nothing(classes, value, penalty, form, method):
    x, y = plain(np.random.default_rng(0), classes=classes)
    x[0, 0], y[0] = value, classes - 1
    model = fit(method, form(x), y, standardize=False, **penalty)
    others = fit("newton", x[1:], y[1:], standardize=False, **penalty | {"alpha": penalty["alpha"] * 300 / 299})
    assert model.to_dict()["converged"]
    assert_allclose(model.predict_proba(form(x[1:])), others.predict_proba(x[1:]), atol=1e-4)


@each(FULL_BATCH)
def test_a_far_row_on_the_wrong_side_takes_its_column_out(method):
    x, y = plain(np.random.default_rng(0))
    x[0, 0], y[0] = 1e12, 0
    model, peer = fit(method, x, y, alpha=0), sm.Logit(y[1:], sm.add_constant(x[1:, 1:])).fit(disp=False)
    assert model.to_dict()["converged"]
    assert_allclose(np.r_[model.intercept_, model.coef_[0]], np.insert(peer.params, 1, 0), atol=1e-4)


def test_nulls_that_stand_for_a_far_mean_are_no_separation():
    x, y = plain(np.random.default_rng(0), rows=2000)
    x[0, 0], y[0] = 1e12, 1
    x[5::10, 0] = np.nan
    model = fit("newton", x, y, alpha=0)
    assert "separation" not in said(model)
    assert model.to_dict()["converged"] is False
    assert "correct the far values in 'x0'" in said(model)


def test_separation_is_still_found_beside_a_far_value():
    x, y = plain(np.random.default_rng(0))
    x[0, 0], y[0] = 1e9, 1
    x[:, 2] = (y == 1) & (x[:, 2] > 1)
    assert "separation: 'x2'" in said(fit("newton", x, y, alpha=0))


@each(FULL_BATCH)
@pytest.mark.parametrize("weight", [1e-9, 1e4, 1e10])
def test_the_tolerance_is_in_the_errors_that_the_model_prints(monkeypatch, weight, method):
    monkeypatch.setattr(logistic, "SMALL_DATA", 0)
    x, y = plain(np.random.default_rng(0))
    peer = sm.Logit(y, sm.add_constant(x)).fit(disp=False, tol=1e-14)
    model = fit(method, table_of(x, y, w=np.full(len(y), weight)), weight="w", alpha=0)
    away = np.r_[model.intercept_, model.coef_[0]] - peer.params
    assert model.to_dict()["converged"]
    assert model.to_dict()["distance"] <= 0.01
    # Tiny weights do not loosen it.
    assert np.sqrt(max(weight, 1) * away @ np.linalg.solve(peer.cov_params(), away)) < 0.01
