"""From where a logistic search ended to a model that says honestly how good it is."""

import numpy as np

from streamlin.features.design import Design
from streamlin.learners.likelihood import Likelihood
from streamlin.learners.passes import Standing
from streamlin.model.fitted import Fitted, Report
from streamlin.options import FitOptions
from streamlin.solvers.search import Search
from streamlin.wording import counted

# A summed loss below log 2 leaves no row on the wrong side.
_SEPARATING_LOSS = np.log(2)
_NAMED_SHARE = 0.1


def judged(
    standing: Standing, likelihood: Likelihood, design: Design, options: FitOptions, enough: float, spent: int
) -> Fitted:
    """`enough` is the distance that counts as converged; `spent` passes came before these."""
    (search,), summary, passes = standing.searches, standing.summary, spent + standing.passes
    theta = likelihood.coefficients(search.answer()).theta
    if likelihood.penalised and options.intercept and theta.shape[1] > 1:
        theta[0] -= np.mean(theta[0] - summary.centre @ theta[1 : 1 + summary.layout.dense])
    separation = None if likelihood.penalised else _separation(search, likelihood, options)
    # A search that aimed lower than it had to may have been cut off when it was close enough.
    close = search.distance <= enough and (likelihood.penalised or standing.solver != "newton")
    converged = separation is None and (search.status == "converged" or close)
    warnings = likelihood.warnings()
    if separation:
        warnings.append(separation)
    elif not converged:
        warnings.append(f"Not converged after {counted(passes, 'pass')}. {_what_is_missing(search)}")
    hessian = search.hessian if converged else None
    report = Report(
        solver=standing.solver,
        rows=standing.tally.used,
        skipped_rows=standing.tally.skipped,
        held_out_rows=standing.tally.other_side,
        passes=passes,
        converged=converged,
        l1_ratio=options.l1_ratio,
        objective=standing.curve[-1],
        distance=None if separation or search.distance == np.inf else search.distance,
        curve=tuple((float(number), value) for number, value in enumerate(standing.curve, spent + 1)),
        warnings=tuple(warnings),
        no_inference=None if hessian is not None else _why_no_inference(likelihood.penalised, standing.solver),
    )
    return Fitted(
        design=design,
        layout=summary.layout,
        options=options,
        centre=summary.centre,
        theta=theta,
        spread=likelihood.frame.spread,
        class_shares=likelihood.shares,
        report=report,
        std_error=None if hessian is None else likelihood.std_error(hessian),
    )


def _what_is_missing(search: Search) -> str:
    if search.status == "stalled":
        return "No step lowers the loss any more; try another --solver."
    if search.distance == np.inf:
        return "Raise --passes."
    return f"The last step was {search.decrement:,.3g} standard errors long, and is unconfirmed. Raise --passes."


def _why_no_inference(penalised: bool, solver: str) -> str:
    if penalised:
        return "A penalty biases the coefficients; fit with --alpha 0."
    return "The fit did not converge." if solver == "newton" else "They need the Hessian; fit with --solver newton."


def _separation(search: Search, likelihood: Likelihood, options: FitOptions) -> str | None:
    """The warning, if the likelihood has no maximum."""
    layout, frame = likelihood.layout, likelihood.frame
    # A level that lacks a class settles it, however far the search got.
    lacking = (likelihood.summary.class_sums == 0).any(axis=1) & (frame.spread > 0)
    lacking[: layout.buckets_start] = lacking[layout.sparse_start : layout.keys_start] = False
    culprits = np.flatnonzero(lacking)
    if not len(culprits):
        if search.status != "separated" and search.value >= _SEPARATING_LOSS:
            return None
        growing = search.trial if search.value < _SEPARATING_LOSS or search.direction is None else search.direction
        effects = np.abs(likelihood.coefficients(growing).theta).max(axis=1) * frame.spread
        culprits = np.flatnonzero(effects > _NAMED_SHARE * effects.max())
    return (
        f"Not converged, because of separation: {frame.named(culprits)} can rule out a class for some rows with "
        "certainty, so coefficients grow without bound. Use a penalty, such as the default --alpha."
    )
