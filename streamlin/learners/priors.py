"""The shape of each term's own penalty, which is a Gaussian prior on its coefficients up to one variance."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamlin.design.layout import Group, Layout
from streamlin.design.naming import positions_by_term
from streamlin.learners.parametrization import Parametrization
from streamlin.solvers.marginal_likelihood import Prior
from streamlin.terms import Term
from streamlin.terms.base import MISSING
from streamlin.terms.curve import Curve
from streamlin.terms.levels import level_order
from streamlin.terms.primitives import Slope, grid_size
from streamlin.terms.product import Product

# A curve's prior covariance adds these to that of a random walk, whose mean variance over the rows is 1. They are for
# a straight line in the number and in its rank, for single knots, and for a constant, which gives it full rank.
_LINE, _SPIKES, _CONSTANT = 0.5, 0.02, 0.1


def priors_of(layout: Layout, means: np.ndarray, spread: np.ndarray, standardize: bool = True) -> list[Prior]:
    """Return priors that cover the terms' coordinates, each once. Some hash buckets may belong to no term.

    `means` and `spread` are those of each coordinate over the training rows.
    """
    positions = positions_by_term(layout)
    priors: list[Prior] = []
    for term in layout.terms:
        missing = np.array(list(layout.groups.get((term.name, MISSING), Group()).values()), np.intp)
        own = positions[term.name][~np.isin(positions[term.name], missing)]
        if len(own) and (
            layout.separate_buckets or not term.is_hashed or term.name == next(iter(layout.bucket_ranges))
        ):
            priors += _priors_of_term(term, own, layout, means, spread if standardize else np.ones(len(spread)))
        if len(missing):
            priors.append(Prior(term.name, missing[:, None], np.ones((1, 1)), pool="indicators", is_main=False))
    return priors


def among_free(priors: list[Prior], parametrization: Parametrization) -> list[Prior]:
    """Return the priors of the free coefficients, by their index among those. A group is free or fixed as a whole."""
    index = np.full(parametrization.layout.width, -1)
    index[parametrization.free] = np.arange(len(parametrization.free))
    restricted = []
    for prior in priors:
        kept = (index[prior.positions] >= 0).all(axis=1)
        units = prior.units[kept] if isinstance(prior.units, np.ndarray) else prior.units
        restricted.append(replace(prior, positions=index[prior.positions[kept]], units=units))
    return restricted


def _priors_of_term(
    term: Term, positions: np.ndarray, layout: Layout, means: np.ndarray, spread: np.ndarray
) -> Iterator[Prior]:
    if term.dense_width:
        units = np.where((spread[positions] > 0) & term.is_standardized, spread[positions], 1.0)
        pool = None if term.dense_width > 1 else "numbers" if term.is_standardized else "indicators"
        yield Prior(term.name, positions[:, None], np.ones((1, 1)), units[:, None], pool)
    elif isinstance(term, Curve):
        covariance = curve_covariance(term, means[positions], alone=True)
        yield Prior(term.name, positions[None], np.linalg.inv(covariance))
    elif isinstance(term, Product) and not term.is_hashed:
        yield _product_prior(term, layout, means, spread)
    else:
        yield Prior(term.name, positions[:, None], np.ones((1, 1)))


def curve_covariance(curve: Curve, shares: np.ndarray, alone: bool) -> np.ndarray:
    """Return the prior covariance of a curve's heights. `shares` is proportional to the weight near each knot.

    It is that of a random walk from knot to knot, whose inverse penalises first differences. A curve that stands
    alone also expects straight lines, so that it loses nothing where the truth is one.
    """
    size = len(curve.knots)
    if np.count_nonzero(shares > 0) < 2:
        return np.eye(size)
    shares = np.maximum(shares, 0) / np.maximum(shares, 0).sum()
    centring = np.eye(size) - shares

    def scaled(covariance: np.ndarray) -> np.ndarray:
        centred = centring @ covariance @ centring.T
        return centred / (shares @ centred.diagonal())

    places, knots = np.array(curve.places), centring @ np.array(curve.knots)
    covariance = scaled(-np.abs(places[:, None] - places)) + _CONSTANT
    if alone:
        lines = scaled(np.outer(knots, knots)) + scaled(np.outer(places, places))
        covariance += _LINE * lines + _SPIKES * np.eye(size)
    return covariance


def _product_prior(term: Product, layout: Layout, means: np.ndarray, spread: np.ndarray) -> Prior:
    """Each combination of levels has a surface over the knots, with the product of the curves' covariances."""
    cells, factors = layout.groups[term.name, "level"], term.cells.factors
    curves = [(index, factor) for index, factor in enumerate(term.factors) if isinstance(factor, Curve)]
    along = [index for index, _ in curves]
    order = [index for index in range(len(factors)) if index not in along] + along
    ordered = sorted(cells, key=lambda cell: [level_order(cell[index]) for index in order])
    positions = np.array([cells[cell] for cell in ordered]).reshape(-1, *(grid_size(factors[i]) or 1 for i in along))
    # The mean square stands for a cell's weight where a plain number, of either sign, is among the factors.
    has_slope = any(isinstance(factor, Slope) for factor in factors)
    weights = means[positions] ** 2 + spread[positions] ** 2 if has_slope else means[positions]
    precision: np.ndarray = np.ones((1, 1))
    for axis, (_, curve) in enumerate(curves, 1):
        shares = np.moveaxis(weights, axis, 0).reshape(len(curve.knots), -1).sum(axis=1)
        precision = np.kron(precision, np.linalg.inv(curve_covariance(curve, shares, alone=False)))
    is_scaled = any(isinstance(factor.factor, Slope) and factor.is_standardized for factor in term.factors)
    unit = np.sqrt(weights.sum()) if is_scaled and weights.any() else 1.0
    return Prior(term.name, positions.reshape(len(positions), -1), precision, unit)
