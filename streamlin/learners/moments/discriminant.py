"""Gaussian LDA and Fisher's directions, from the moments.

Class k scores xᵀΣ⁻¹m_k − ½ m_kᵀΣ⁻¹m_k + log(N_k / N), with Σ = S_W / (n − K).
Fisher's directions maximise wᵀS_Bw / wᵀS_Ww.
"""

from collections.abc import Sequence

import numpy as np

from streamlin.errors import DataError
from streamlin.learners.moments.solution import Solution
from streamlin.learners.parametrization import Parametrization, chosen_references
from streamlin.learners.term_fits import term_fits_under_one_alpha
from streamlin.options import FitOptions
from streamlin.solvers.cholesky import factor
from streamlin.states.moments import Moments

# The share of its total variance that stands in for the within-class variance of a perfect predictor.
_FLOOR = 1e-9
_NEGLIGIBLE = 1e-12


def solve(moments: Moments, options: FitOptions, folds: Sequence[Moments]) -> Solution:
    gram, counts = moments.gram(), moments.class_sums[0]
    if not moments.weight > len(counts):
        raise DataError(
            f"LDA needs more rows (a larger total weight) than classes, and there are {moments.weight:g} for "
            f"{len(counts)} classes."
        )
    # Penalised LDA has the same directions as the penalised regression of the class indicators (optimal scoring).
    regression = None
    if options.penalty.is_per_term:
        from streamlin.learners.moments.per_term import regress_per_term

        regression = regress_per_term(moments, options)
    shrunk = regression is not None or options.shrinkage not in (None, 0)
    parametrization = regression.parametrization if regression else Parametrization.of(moments, options, shrunk)
    factored = None if shrunk else factor(parametrization.gram(gram))
    warnings = parametrization.warnings(factored)
    is_held = parametrization.free == 0
    if regression is not None:
        is_held |= np.isin(parametrization.free, chosen_references(moments.layout))
    parametrization = parametrization.without(is_held if factored is None else is_held | factored.dependent)
    deviations = parametrization.spread[parametrization.free]
    overall = parametrization.free_sums(gram[0]) / moments.weight
    sums = parametrization.free_sums(moments.class_sums)
    means = sums / counts - overall[:, None]
    freedom = moments.weight - len(counts)
    within = (parametrization.gram(gram) - (sums / counts) @ sums.T) / freedom
    totals = deviations**2 * moments.weight / freedom
    del gram, factored
    if regression is None:
        freedoms = np.zeros(moments.layout.width)
        freedoms[parametrization.free] = len(counts) - 1
        term_fits = () if shrunk else term_fits_under_one_alpha(moments.layout, freedoms, 0.0)
    else:
        penalty = parametrization.gram(regression.penalty()) / freedom
        within += penalty
        totals += penalty.diagonal()
        term_fits = regression.term_fits

    shrinkage = _oas(within, totals, moments.weight) if options.shrinkage == "auto" else options.shrinkage or 0.0
    diagonal = within.diagonal().copy()
    within *= 1 - shrinkage
    np.fill_diagonal(within, diagonal)
    whitening = factor(within, variances=totals, floor=_FLOOR)
    if whitening.dependent.any():
        names = parametrization.named(parametrization.free[whitening.dependent])
        warnings.append(
            f"Perfect predictor, alone or with earlier columns: {names} varies between classes and not within them. "
            "Check for a leak or, with few rows, try --shrinkage auto."
        )

    def about_overall_mean(slopes: np.ndarray) -> np.ndarray:
        theta = parametrization.theta(slopes)
        theta[0] = -overall @ slopes
        return theta

    whitened, priors = whitening.root @ means, counts / moments.weight
    theta = about_overall_mean(whitening.root.T @ whitened)
    theta[0] += np.log(priors) - (whitened**2).sum(axis=0) / 2
    axes, strengths, _ = np.linalg.svd(whitened * np.sqrt(priors), full_matrices=False)
    kept = min(len(counts) - 1, np.count_nonzero(strengths**2 > _NEGLIGIBLE**2 * (strengths**2).sum()))
    directions = whitening.root.T @ axes[:, :kept]
    for direction in directions.T:
        direction *= np.sign(direction[np.argmax(np.abs(direction * deviations))])
    return Solution(
        theta=theta if len(counts) > 2 else theta[:, 1:] - theta[:, :1],
        spread=parametrization.spread,
        model_fields={
            "term_fits": term_fits,
            "fisher": about_overall_mean(directions),
            "fisher_shares": strengths[:kept] ** 2 / (strengths[:kept] ** 2).sum(),
        },
        report_fields={
            "shrinkage": float(shrinkage),
            "warnings": tuple(warnings),
            "no_inference": "LDA estimates class means, not coefficients; use --model logistic --alpha 0.",
        },
    )


def _oas(within: np.ndarray, totals: np.ndarray, weight: float) -> float:
    """The oracle approximating shrinkage of Chen, Wiesel, Eldar and Hero, on the within-class correlations."""
    varies = within.diagonal() > _NEGLIGIBLE * totals
    scale, size = np.sqrt(within.diagonal()[varies]), np.count_nonzero(varies)
    squares = ((within[np.ix_(varies, varies)] / scale / scale[:, None]) ** 2).sum()
    return min((squares + size**2) / ((weight + 1) * (squares - size)), 1.0) if squares > size else 1.0
