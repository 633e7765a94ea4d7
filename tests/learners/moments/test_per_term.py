"""Penalties by term in the one-pass models, against a direct maximum of the marginal likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

import streamlin


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    rows = 240
    shop, clerk = rng.integers(0, 12, rows), rng.integers(0, 20, rows)
    y = 50 + 3 * rng.normal(size=12)[shop] + rng.normal(size=20)[clerk] + 2 * rng.normal(size=rows)
    return pd.DataFrame({"shop": [f"s{each:02}" for each in shop], "clerk": [f"c{each:02}" for each in clerk], "y": y})


def indicators(table):
    return [pd.get_dummies(table[name]).to_numpy(float) for name in ("shop", "clerk")]


def ridge(table, alphas):
    """The diagonal that these alphas add to XᵀX."""
    return np.repeat(len(table) * np.asarray(alphas), [each.shape[1] for each in indicators(table)])


def fits_of(model):
    return model._fitted.term_fits


def test_the_penalties_maximise_the_restricted_likelihood(table):
    y, rows, blocks = table.y.to_numpy(), len(table), indicators(table)

    def deviance(logs):
        """Of a mixed model with two random effects, with the residual variance profiled out."""
        covariance = np.eye(rows) + sum(np.exp(log) * z @ z.T for log, z in zip(logs, blocks, strict=True))
        inverse = np.linalg.inv(covariance)
        residuals = y - inverse.sum(axis=0) @ y / inverse.sum()
        squares = residuals @ inverse @ residuals
        return np.linalg.slogdet(covariance)[1] + np.log(inverse.sum()) + (rows - 1) * np.log(squares)

    best = minimize(deviance, [0.0, 0.0], method="Nelder-Mead", options={"xatol": 1e-5, "fatol": 1e-9}).x
    model = streamlin.fit(table, target="y", model="linear", alpha="per-term")
    np.testing.assert_allclose([fit.alpha for fit in fits_of(model)], np.exp(-best) / rows, rtol=1e-3)


@pytest.mark.parametrize("intercept", [True, False])
def test_coefficients_and_degrees_of_freedom_are_those_of_the_ridge(table, intercept):
    model = streamlin.fit(table, target="y", model="linear", alpha="per-term", intercept=intercept)
    x, y = np.hstack(indicators(table)), table.y.to_numpy()
    if intercept:
        x, y = x - x.mean(axis=0), y - y.mean()
    inverse = np.linalg.inv(x.T @ x + np.diag(ridge(table, [fit.alpha for fit in fits_of(model)])))
    np.testing.assert_allclose(model.coef_[0], inverse @ x.T @ y, atol=1e-8)
    freedoms = np.diag(inverse @ x.T @ x)
    np.testing.assert_allclose([fit.df for fit in fits_of(model)], [freedoms[:12].sum(), freedoms[12:].sum()])


def test_the_units_of_the_target_do_not_matter(table):
    models = [streamlin.fit(table.assign(y=table.y * unit), model="linear", alpha="per-term") for unit in (1, 1e6)]
    np.testing.assert_allclose(models[1].coef_ / 1e6, models[0].coef_, atol=1e-8)


def test_lda_adds_the_penalty_to_the_within_class_scatter(table):
    labels = np.digitize(table.y, [48, 52])
    model = streamlin.fit(table.assign(y=labels), model="lda", alpha="per-term")
    x = np.hstack(indicators(table))
    means = np.array([x[labels == label].mean(axis=0) for label in range(3)])
    scatter = (x - means[labels]).T @ (x - means[labels]) + np.diag(ridge(table, [fit.alpha for fit in fits_of(model)]))
    slopes = np.linalg.solve(scatter / (len(x) - 3), means.T)
    scores = x @ slopes - np.diag(means @ slopes) / 2 + np.log(np.bincount(labels))
    np.testing.assert_allclose(model.predict_proba(table), softmax(scores, axis=1), atol=1e-8)


def test_a_curve_follows_the_truth_within_its_band_and_noise_is_shrunk_away():
    rng = np.random.default_rng(1)
    x, noise = rng.uniform(-3, 3, (2, 4000))
    knots = np.linspace(-3, 3, 25)
    data = {"x": x, "noise": noise, "y": np.interp(x, knots, np.sin(2 * knots)) + rng.normal(size=len(x))}
    model = streamlin.fit(data, model="linear", terms=f"curve(x, {', '.join(map(str, knots))}), curve(noise)")
    signal, idle = fits_of(model)
    assert signal.df > 8
    assert idle.df < 2
    own = [model._fitted.layout.groups[signal.name, "level"][knot] for knot in range(len(knots))]
    heights = model.predict({"x": knots, "noise": np.zeros(len(knots))})
    assert np.mean(np.abs(heights - np.sin(2 * knots)) < 2 * model._fitted.band[own, 0]) > 0.9


def test_a_weight_of_three_is_the_row_three_times(table):
    weights = np.arange(len(table)) % 3 + 1
    weighted = streamlin.fit(table.assign(w=weights), weight="w", model="linear", alpha="per-term")
    repeated = streamlin.fit(table.loc[table.index.repeat(weights)].to_dict("list"), model="linear", alpha="per-term")
    np.testing.assert_allclose(weighted.coef_, repeated.coef_, atol=1e-8)
