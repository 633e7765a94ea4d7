"""Whether a logistic fit has converged, why not, and the model that reports it."""

from dataclasses import replace

import numpy as np

from streamlin.design.design import Design
from streamlin.design.layout import Layout
from streamlin.encoding.tally import undefined_warnings
from streamlin.learners.logistic.compaction import Compaction
from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.learners.logistic.minimiser import FitProgress
from streamlin.learners.logistic.separation import separation_warning
from streamlin.model.fitted import Fitted, Report
from streamlin.options import FitOptions
from streamlin.solvers.optimisers import OPTIMISERS, Optimiser
from streamlin.solvers.search import Search
from streamlin.states.derivatives import Coefficients
from streamlin.states.summary import Summary
from streamlin.wording import counted

_CLOSE_ENOUGH = 0.01
_SHARE_OF_SAMPLING_ERROR = 0.002
# Among extreme rows, an estimate of the distance may be several times too small.
_DOUBT = 10
# Scores about a mean that lies this many log-odds from the ordinary rows would lose their digits.
_FAR_MEAN = 1e6


def close_enough(optimiser: Optimiser, layout: Layout) -> float:
    """Return the distance from the optimum, in standard errors, that counts as converged unless --tol is given."""
    if optimiser.uses_hessian:
        return _CLOSE_ENOUGH
    # An estimate's own sampling error is √p, so a slowly converging optimiser stops at a small share of that.
    sampling_error = float(np.sqrt(layout.width * (len(layout.classes) - 1)))
    return max(_CLOSE_ENOUGH, _SHARE_OF_SAMPLING_ERROR * sampling_error)


def fitted_model(
    progress: FitProgress,
    likelihood: Likelihood,
    design: Design,
    options: FitOptions,
    earlier_passes: int,
    compaction: Compaction | None = None,
) -> Fitted:
    (search,) = progress.searches
    summary = progress.summary
    layout = summary.layout
    if compaction is not None:
        layout = compaction.full_layout(summary.layout)
        named_by = layout, compaction.full_positions(summary.layout)
        likelihood.parametrization = replace(likelihood.parametrization, named_by=named_by)

    def in_full(by_coordinate: np.ndarray) -> np.ndarray:
        return by_coordinate if compaction is None else compaction.expanded(summary.layout, by_coordinate)

    passes = earlier_passes + progress.passes
    answer = _about_means(likelihood.coefficients(search.answer()), summary)
    theta = answer.theta
    if likelihood.penalised and options.intercept and theta.shape[1] > 1:
        theta[0] -= np.mean(theta[0] - answer.centre @ theta[1 : 1 + summary.layout.dense])
    if search.status == "separated" and likelihood.has_far_nulls:
        search = replace(search, status="stalled", distance=np.inf)
    # Without a unique optimum there is no distance from it.
    failure = separation_warning(search, likelihood) or _masked_collinearity(likelihood)
    distance = None if failure or search.distance == np.inf else search.distance / likelihood.error_unit
    if not failure and not _has_converged(search, likelihood, OPTIMISERS[progress.solver], options.tol):
        failure = f"Not converged after {counted(passes, 'pass')}. {_what_is_missing(search, likelihood)}"
    warnings = undefined_warnings(progress.tally) + likelihood.warnings()
    if failure:
        warnings.append(failure)
    report = Report(
        solver=progress.solver,
        **progress.tally.report_fields(),
        passes=passes,
        converged=failure is None,
        l1_ratio=options.l1_ratio,
        objective=progress.curve[-1],
        distance=distance,
        curve=tuple((float(number), value) for number, value in enumerate(progress.curve, earlier_passes + 1)),
        warnings=tuple(warnings),
    )
    return Fitted(
        design=design,
        layout=layout,
        options=options,
        centre=answer.centre,
        theta=in_full(theta),
        spread=in_full(likelihood.parametrization.spread),
        class_shares=likelihood.shares,
        report=report,
        means=in_full(summary.about(answer.centre, summary.layout).sums / summary.weight),
    )


def _has_converged(search: Search, likelihood: Likelihood, optimiser: Optimiser, tolerance: float | None) -> bool:
    """A search that aimed closer than it had to may have been cut off when it was already close enough."""
    if search.status == "converged":
        return True
    if search.tuning is not None and not search.tuning.is_held:
        return False
    has_extremes = likelihood.extremes.present
    if optimiser.uses_hessian and (has_extremes or not likelihood.penalised):
        return False
    enough = likelihood.scaled_tolerance(tolerance or close_enough(optimiser, likelihood.layout))
    return bool(search.distance <= (enough / _DOUBT if has_extremes else enough))


def _masked_collinearity(likelihood: Likelihood) -> str | None:
    if not len(masked := likelihood.masked_columns()):
        return None
    return (
        f"Not converged: a few far values hide whether {likelihood.parametrization.named(masked)} is collinear with "
        "other columns. Correct them or mark them as missing (--na), or use a penalty."
    )


def _about_means(found: Coefficients, summary: Summary) -> Coefficients:
    """A model's centre is what a missing value becomes, so it is the mean wherever scoring can bear that."""
    shift = summary.drift / np.where(summary.present > 0, summary.present, 1)
    slopes = np.abs(found.theta[1 : 1 + len(shift)]).max(axis=1)
    return found.about(found.centre + np.where(np.abs(shift) * slopes < _FAR_MEAN, shift, 0), found.layout)


def _what_is_missing(search: Search, likelihood: Likelihood) -> str:
    extremes, remedy = likelihood.extremes, _remedy(search, likelihood.error_unit)
    if extremes.far.any():
        names = likelihood.parametrization.named(np.flatnonzero(extremes.far))
        return f"{remedy} Or correct the far values in {names}, which hinder the solver."
    if extremes.has_heavy_weights:
        return f"{remedy} Or check --weight: a few weights dwarf the rest, which hinders the solver."
    return remedy


def _remedy(search: Search, error_unit: float) -> str:
    if search.status == "stalled":
        return "No step lowers the loss any more; try another --solver."
    if search.distance == np.inf:
        return "Raise --passes."
    length = search.decrement / error_unit
    return f"The last step was {length:,.3g} standard errors long, and is unconfirmed. Raise --passes."
