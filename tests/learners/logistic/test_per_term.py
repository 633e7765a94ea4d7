import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special

import streamlin
from streamlin import storage
from streamlin.design.naming import feature_names, public_positions
from streamlin.learners.logistic import head
from streamlin.learners.priors import curve_covariance

close = np.testing.assert_allclose
KNOTS = np.linspace(-2, 2, 7)
TERMS = f"curve(x, {', '.join(map(str, KNOTS))}), shop"


def shops(rows=900, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    x, shop = rng.uniform(-2, 2, rows), rng.integers(12, size=rows)
    scores = np.sin(2 * x[:, None] + 2 * np.arange(classes)) + 0.5 * rng.normal(size=(12, classes))[shop]
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return pd.DataFrame({"x": x, "shop": [f"s{each:02}" for each in shop], "y": y})


def fitted(tmp_path, frame, **options):
    streamlin.fit(frame, target="y", **{"terms": TERMS} | options).save(tmp_path / "m")
    return storage.load(tmp_path / "m", "model")


def variances(model, weight):
    return np.array([1 / (each.alpha * weight) for each in model.term_fits])


class Laplace:
    """The model in dense matrices, with every class's coefficients. Only the curve's prior comes from the package."""

    def __init__(self, frame, curve, offset=0.0):
        hats = np.column_stack([np.interp(frame.x, KNOTS, unit) for unit in np.eye(len(KNOTS))])
        self.z = np.column_stack([np.ones(len(frame)), hats, pd.get_dummies(frame.shop).to_numpy(float)])
        self.is_binary = frame.y.nunique() == 2
        self.y = pd.get_dummies(frame.y).to_numpy(float)[:, self.is_binary :]
        self.precision = np.linalg.inv(curve_covariance(curve, hats.mean(axis=0), alone=True))
        self.offset = np.reshape(offset, (-1, 1))

    def at(self, variances):
        """Return the log marginal likelihood, the coefficients, their covariance and their degrees of freedom."""
        z, outputs = self.z, self.y.shape[1]
        penalty = scipy.linalg.block_diag(1e-7, self.precision / variances[0], np.eye(12) / variances[1])
        penalty = np.kron(np.eye(outputs), penalty)
        beta = np.zeros(len(penalty))
        for _ in range(9):
            scores = z @ beta.reshape(outputs, -1).T + self.offset
            totals = np.logaddexp(0, scores[:, 0]) if self.is_binary else scipy.special.logsumexp(scores, axis=1)
            p = np.exp(scores - totals[:, None])
            pairs = [[p[:, k] * ((k == j) - p[:, j]) for j in range(outputs)] for k in range(outputs)]
            hessian = np.block([[z.T * weights @ z for weights in row] for row in pairs])
            covariance = np.linalg.inv(hessian + penalty)
            beta = beta - covariance @ ((z.T @ (p - self.y)).T.ravel() + penalty @ beta)
        freedoms = (covariance @ hessian).diagonal().reshape(outputs, -1).sum(axis=0)
        value = np.vdot(scores, self.y) - totals.sum() - beta @ penalty @ beta / 2
        return value + np.linalg.slogdet(covariance @ penalty)[1] / 2, beta.reshape(outputs, -1).T, covariance, freedoms


@pytest.mark.parametrize(("classes", "solver"), [(2, "newton"), (3, "newton"), (2, "lbfgs"), (3, "lbfgs"), (2, "gd")])
def test_the_penalties_maximise_the_marginal_likelihood_and_the_fit_is_exact_under_them(tmp_path, classes, solver):
    frame = shops(classes=classes)
    model = fitted(tmp_path, frame, solver=solver)
    assert model.report.converged and not model.report.warnings
    oracle = Laplace(frame, model.layout.terms[0])
    value, beta, _, freedoms = oracle.at(variances(model, len(frame)))
    best = scipy.optimize.minimize(
        lambda logs: -oracle.at(np.exp(logs))[0], [0, 0], method="Nelder-Mead", options={"xatol": 0.03, "fatol": 1e-3}
    )
    assert value > -best.fun - 0.05
    close(model.theta[public_positions(model.layout)], beta[1:], atol=1e-4)
    is_exact = classes == 2 or solver == "newton"
    close([each.df for each in model.term_fits], [freedoms[1:8].sum(), freedoms[8:].sum()], 0.01 if is_exact else 0.1)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_band_is_the_posterior_error_about_the_mean_of_the_term(tmp_path, classes):
    frame = shops(classes=classes)
    model = fitted(tmp_path, frame)
    oracle = Laplace(frame, model.layout.terms[0])
    covariance = oracle.at(variances(model, len(frame)))[2]
    knots = public_positions(model.layout)[:7]
    close(model.means[knots], oracle.z[:, 1:8].mean(axis=0))
    contrasts = np.zeros((7, 20))
    contrasts[:, 1:8] = np.eye(7) - model.means[knots]
    contrasts = np.kron([1] if classes == 2 else np.eye(3)[0] - 1 / 3, contrasts)
    close(model.band[knots, 0], np.sqrt((contrasts @ covariance @ contrasts.T).diagonal()), rtol=1e-3)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_an_offset_is_honoured(tmp_path, solver):
    frame = shops().assign(known=np.random.default_rng(1).normal(3, 1, 900))
    model = fitted(tmp_path, frame, offset="known", solver=solver)
    # The intercept takes up the mean, which would spoil the oracle's undamped steps.
    oracle = Laplace(frame, model.layout.terms[0], frame.known.to_numpy() - 3)
    close(model.theta[public_positions(model.layout)], oracle.at(variances(model, 900))[1][1:], atol=1e-4)


def test_a_weight_counts_as_so_many_rows(tmp_path):
    frame = shops(400)
    counts = np.arange(400) % 3 + 1
    weighted = fitted(tmp_path, frame.assign(w=counts), weight="w")
    repeated = fitted(tmp_path, frame.loc[frame.index.repeat(counts)].reset_index(drop=True))
    close(variances(weighted, 1), variances(repeated, 1), rtol=0.05)
    close(weighted.theta, repeated.theta, atol=0.01)
    close(weighted.band, repeated.band, rtol=0.02)


@pytest.mark.parametrize("model", ["logistic", "lda", "linear"])
def test_weights_that_add_up_to_one_are_not_taken_for_one_row(tmp_path, model):
    frame, weights = shops(400), np.arange(400) % 4 / 3 + 0.5
    usual = fitted(tmp_path, frame.assign(w=weights), weight="w", model=model)
    small = fitted(tmp_path, frame.assign(w=weights / weights.sum()), weight="w", model=model)
    close(variances(small, 1), variances(usual, 1), rtol=0.05)
    close(small.theta, usual.theta, atol=0.01)
    if model != "lda":
        close(small.band, usual.band, rtol=0.02)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_head_too_small_for_the_knots_and_levels_still_reaches_the_optimum(tmp_path, monkeypatch, intercept):
    frame = shops()
    whole = fitted(tmp_path, frame, intercept=intercept)
    monkeypatch.setattr(head, "side_for", lambda cells, layout: 5)
    model = fitted(tmp_path, frame, solver="lbfgs", intercept=intercept)
    assert model.report.converged
    close(variances(model, 1), variances(whole, 1), rtol=0.3)
    if intercept:
        beta = Laplace(frame, model.layout.terms[0]).at(variances(model, len(frame)))[1]
        close(model.theta[public_positions(model.layout)], beta[1:], atol=1e-4)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_a_rare_class_and_empty_cells_converge_without_warnings(tmp_path, solver):
    frame = shops(600)
    frame.loc[frame.x.nlargest(3).index, "y"] = 2
    frame = frame[(frame.shop != "s03") | (frame.x < 0)].reset_index(drop=True)
    report = fitted(tmp_path, frame, terms=f"{TERMS}, curve(x, knots=4):shop", solver=solver).report
    assert report.converged and not report.warnings


@pytest.mark.parametrize(
    ("name", "options"),
    [("logistic", {}), ("logistic", {"alpha": 0.01, "l1_ratio": 0.5}), ("linear", {"alpha": 0.01})]
    + [(name, {"alpha": "per-term"}) for name in ("logistic", "linear", "lda")],
)
def test_a_chosen_reference_is_zero_under_any_penalty(tmp_path, name, options):
    model = fitted(tmp_path, shops(), terms="category(shop, reference='s05')", model=name, **options)
    found = dict(zip(feature_names(model.layout), model.theta[public_positions(model.layout), 0], strict=True))
    assert found.pop("shop=s05") == 0
    assert any(found.values())
