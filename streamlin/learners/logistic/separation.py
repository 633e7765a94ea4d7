"""Separation: features that rule out a class for some rows, so that their coefficients grow without bound.

Those rows then cease to matter, and the other coefficients and their errors tend to those of the remaining rows.
"""

from typing import NamedTuple

import numpy as np

from streamlin.design.layout import Group
from streamlin.design.naming import positions_by_term, reference_positions
from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.solvers.cholesky import DEPENDENT, factor
from streamlin.solvers.posterior import WholeHessian
from streamlin.solvers.search import Search
from streamlin.terms.category import Category
from streamlin.terms.curve import Curve
from streamlin.terms.primitives import Slope, simple_factors
from streamlin.terms.syntax import quoted_name
from streamlin.wording import listed

# A summed loss below log 2 times the least weight leaves no row on the wrong side.
_SEPARATING_LOSS = np.log(2)
_NAMED_SHARE = 0.1
# At the end of the search, each step still moves the log-odds of the separated rows by 1, and the others' hardly.
_STILL_MOVING = 0.02
# The rows that are left say nothing of a coefficient whose error is this many log-odds, and this many times its error
# at the null model.
_NO_INFORMATION = 30.0


class Limit(NamedTuple):
    hessian: np.ndarray  # of the summed loss
    root: np.ndarray  # of its inverse
    unbounded: np.ndarray  # shaped as theta: the coefficients that have no finite estimate


def limit_of(search: Search, likelihood: Likelihood) -> Limit | None:
    """Return where a separated Newton search was heading, unless that leaves no feature with an estimate."""
    is_trusted = not (likelihood.has_far_nulls or len(likelihood.masked_columns()) or _is_flawless(search, likelihood))
    if not (search.status == "separated" and isinstance(search.curvature, WholeHessian) and is_trusted):
        return None
    null_variances = likelihood.null_variances()
    if search.direction is None or null_variances is None:
        return None
    hessian, free = search.curvature.matrix, likelihood.parametrization.free
    root = factor(hessian, floor=1 / DEPENDENT).root
    variances = np.einsum("ij,ij->j", root, root)
    units = np.resize(_units(likelihood)[free], len(variances))
    is_vague = variances > _NO_INFORMATION**2 * np.maximum(null_variances, units**-2.0)
    is_lost = is_vague | (variances == 0) | (np.abs(search.direction) * units > _STILL_MOVING)
    unbounded = np.zeros((likelihood.layout.width, len(likelihood.basis)), bool)
    unbounded[free, : likelihood.basis.shape[1]] = is_lost.reshape(-1, len(free)).T
    # A level's coefficient compares one class with the last, so it needs rows of both.
    lacks = _lacking(likelihood)
    lacks[np.setdiff1d(np.arange(len(lacks)), free)] = False
    unbounded[:, : likelihood.basis.shape[1]] |= lacks[:, :-1] | lacks[:, -1:]
    if is_lost[np.resize(free, len(is_lost)) > 0].all():
        return None
    # The raw intercept is that at the centre, less the centre times the dense coefficients.
    dense = slice(1, 1 + likelihood.layout.dense)
    steps = likelihood.coefficients(search.direction).theta * unbounded
    raw_steps = steps[0] - likelihood.summary.centre @ steps[dense]
    unbounded[0] = np.where(unbounded[dense].any(axis=0), np.abs(raw_steps) > _STILL_MOVING, unbounded[0])
    return Limit(hessian / likelihood.scale, root * np.sqrt(likelihood.scale), unbounded)


def separation_warning(search: Search, likelihood: Likelihood) -> str | None:
    """Return the warning, if the likelihood has no maximum."""
    if likelihood.penalised:
        return None
    # A level that lacks a class settles it, however far the search got.
    culprits = levels = np.flatnonzero(_lacking(likelihood).any(axis=1))
    if not len(culprits):
        flawless = _is_flawless(search, likelihood)
        if search.status != "separated" and not flawless:
            return None
        growing = search.trial if flawless or search.direction is None else search.direction
        effects = np.abs(likelihood.coefficients(growing).theta).max(axis=1) * likelihood.usual_scales
        culprits = np.flatnonzero(effects > _NAMED_SHARE * effects.max())
    pooling, references = _advice_on_levels(likelihood, set(levels.tolist()))
    remedies = [f"pool rare levels with --terms {pooling!r}"] if pooling else []
    if curves := _curves_of(likelihood, set(culprits.tolist())):
        remedies.append(f"give {listed(curves)} fewer knots, as in curve(x, knots=4)")
    remedy = ", or ".join([*remedies, "use the default penalty, which --alpha 0 and --std-errors turn off"])
    return (
        f"Not converged, because of separation: {likelihood.parametrization.named(culprits)} can rule out a class for "
        f"some rows with certainty, so coefficients grow without bound. {references}{remedy[0].upper()}{remedy[1:]}."
    )


def _curves_of(likelihood: Likelihood, culprits: set[int]) -> list[str]:
    positions = positions_by_term(likelihood.layout)
    curves = (term.name for term in likelihood.layout.terms if isinstance(term, Curve))
    return [name for name in curves if not culprits.isdisjoint(positions[name].tolist())]


def _is_flawless(search: Search, likelihood: Likelihood) -> bool:
    lightest = likelihood.summary.lightest
    return bool(search.value < _SEPARATING_LOSS * (1 if lightest is None else lightest * likelihood.scale))


def _lacking(likelihood: Likelihood) -> np.ndarray:
    """Tell for each coordinate and class whether it is a level, knot or cell that has rows, but none of that class."""
    layout = likelihood.layout
    lacks = (likelihood.summary.class_sums == 0) & (likelihood.parametrization.spread > 0)[:, None]
    lacks[: layout.buckets_start] = lacks[layout.sparse_start : layout.keys_start] = False
    for term in layout.terms:
        for lookup in term.lookups:
            # A slope's values can have both signs.
            if any(isinstance(each, Slope) for each in simple_factors(lookup.factor)):
                lacks[list(layout.groups.get((term.name, lookup.part), Group()).values())] = False
    return lacks


def _units(likelihood: Likelihood) -> np.ndarray:
    """Return for each coordinate a large but not a far value, which turns its coefficient into log-odds."""
    units = np.maximum(likelihood.parametrization.spread, 1.0)
    units[1 : 1 + likelihood.layout.dense] = likelihood.summary.reach
    extremes = likelihood.extremes
    units = np.where(extremes.far, extremes.usual, units)
    return np.where(units > 0, units, 1.0)


def _advice_on_levels(likelihood: Likelihood, culprits: set[int]) -> tuple[str, str]:
    """Return the terms that would pool these levels, and a sentence for each reference level that has given way."""
    layout, parametrization = likelihood.layout, likelihood.parametrization
    usual, free = set(reference_positions(layout)), set(parametrization.free.tolist())
    terms, sentences = [], []
    for term in layout.terms:
        for lookup in term.lookups:
            own = list(layout.groups.get((term.name, lookup.part), Group()).values())
            if culprits.isdisjoint(own):
                continue
            if isinstance(term, Category):
                terms.append(f"category({quoted_name(term.column.name)}, min_rows={_enough_rows(likelihood, own)})")
            if usual.intersection(own) & free and (held := set(own) - free):
                sentences.append(f"{parametrization.named(held)} is the reference level instead. ")
    return ", ".join(terms), "".join(sentences)


def _enough_rows(likelihood: Likelihood, levels: list[int]) -> int:
    """Return the least `min_rows` that pools each level that lacks a class, with enough others to have every class."""
    class_rows = likelihood.summary.class_sums[levels] * likelihood.scale
    class_rows = class_rows[np.argsort(class_rows.sum(axis=1))]
    last_lacking = np.flatnonzero((class_rows == 0).any(axis=1))[-1]
    first_whole = (np.cumsum(class_rows, axis=0) > 0).all(axis=1).argmax()
    return round(class_rows[max(last_lacking, first_whole)].sum()) + 1
