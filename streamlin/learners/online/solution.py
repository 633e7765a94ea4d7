"""From an online state to a model, with warnings where the order or the scale of the rows has hurt it."""

import math
from collections.abc import Iterator
from copy import copy

import numpy as np

from streamlin.design.design import Design
from streamlin.design.layout import Layout
from streamlin.encoding.tally import Tally, undefined_warnings
from streamlin.kernels import online
from streamlin.learners.online.chain import Chain
from streamlin.learners.online.resuming import steps_of
from streamlin.learners.online.state import Online
from streamlin.learners.online.texts import penalty_share
from streamlin.learners.parametrization import constant_warnings
from streamlin.model.fitted import Fitted, Report
from streamlin.options import FitOptions
from streamlin.terms.base import MISSING, Term
from streamlin.terms.primitives import Cells

_EXACT = "an exact method, which does not depend on the order (--model logistic with --solver auto)"
# Cohen's kappa between each label and the next: 1 where the rows are sorted by it, 0 where they are mixed.
_SORTED_KAPPA = 0.1
_FAR_SHARE = _WITHHELD_SHARE = 0.05
# Learning has a cost even where there is nothing to learn. A summed loss may pass a constant's by this share, and by
# this many times its root, which is about its standard deviation.
_LEARNING_SHARE, _LEARNING_DEVIATIONS = 0.05, 5.0
_ROUNDING = 1e-13


def solve(state: Online, tally: Tally, design: Design, passes: int = 1) -> Fitted:
    """Return the model of the rows learnt so far. The state is unchanged, and can go on learning."""
    state = copy(state)
    state.flush()
    state.note_loss()
    (chain, scaling) = state.started
    options = state.options
    layout = state.layout.sorted()
    ranks = [state.met.index(label) for label in layout.classes]
    theta = state.layout.moved(theta_at(state, ranks), layout, "f-")
    if not chain.is_perceptron:
        _identify(theta, state, layout)
    if options.intercept:
        _zero_references(theta, layout, options)
    means, spread = means_and_spread(chain, slice(state.layout.width))
    spread[1 : 1 + layout.dense] += scaling.spread
    means, spread = state.layout.moved(np.array([means, spread]), layout, "-f")
    means[0] = 1
    # A dense coordinate is measured from the centre, which stands for its mean.
    means[1 : 1 + layout.dense] = 0
    constants = _zero_constants(theta, spread, means, layout, options)
    shares = chain.by_class[ranks, online.CLASS_WEIGHT]
    weight, loss = state.first_pass_so_far
    report = Report(
        solver=options.method.solver,
        **tally.report_fields(),
        passes=passes,
        alpha=options.penalty.at(weight / penalty_share(layout)).alpha,
        l1_ratio=options.l1_ratio,
        progressive_loss=loss / weight,
        curve=tuple((rows / tally.used, mean) for rows, mean in state.curve),
        no_inference="The perceptron has no likelihood."
        if chain.is_perceptron
        else "SGD does not reach the optimum and has no Hessian; use --solver newton --alpha 0.",
        warnings=(*undefined_warnings(tally), *constant_warnings(layout, constants), *_warnings(state)),
    )
    return Fitted(
        design=design,
        layout=layout,
        options=options,
        centre=np.nan_to_num(scaling.centre),
        theta=theta,
        spread=spread,
        means=means,
        class_shares=shares / shares.sum(),
        report=report,
        steps=steps_of(state, layout),
    )


def means_and_spread(chain: Chain, positions: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    total = chain.counters[online.WEIGHT]
    means = chain.table[positions, online.SUM] / total
    return means, np.sqrt(np.maximum(chain.table[positions, online.SQUARES] / total - means**2, 0))


def is_always_one(means: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The cell of a product with a number can have a mean of 1 or more without being constant."""
    return np.asarray((np.abs(means - 1) < _ROUNDING) & (spread**2 < _ROUNDING))


def theta_at(state: Online, ranks: list[int], positions: np.ndarray | None = None) -> np.ndarray:
    """Return all the coefficients, or those at `positions`, which begin with the constant's and the dense ones."""
    (chain, scaling) = state.started
    settings = state.settings()
    if positions is not None:
        chain = copy(chain)
        chain.table = chain.table[positions]
    coordinates = state.layout.width if positions is None else len(positions)
    head, theta = chain.coefficients(coordinates, settings, state.options.average)
    if chain.is_perceptron:
        stop = int(settings[online.SCALED_STOP])
        reach = chain.table[:stop, online.REACH]
        theta[:stop] /= np.where(reach > 0, reach, 1)[:, None]
    scaling.restore(head, theta)
    if len(ranks) > 2:
        return theta[:, ranks]
    return theta if ranks == [0, 1] else 0.0 - theta


def _zero_constants(
    theta: np.ndarray, spread: np.ndarray, means: np.ndarray, layout: Layout, options: FitOptions
) -> list[int]:
    """Return the constant columns' positions, and move an always-on indicator's coefficient to the intercept."""
    if not options.intercept:
        return []
    always = layout.keys_start + np.flatnonzero(is_always_one(means, spread)[layout.keys_start :])
    theta[0] += theta[always].sum(axis=0)
    theta[always] = 0
    dense = slice(1, 1 + layout.dense)
    return [*(1 + np.flatnonzero((spread[dense] == 0) & ~theta[dense].any(axis=1))), *always]


def _zero_references(theta: np.ndarray, layout: Layout, options: FitOptions) -> None:
    """Move the coefficients of reference levels into the intercept, which changes no training row's score."""
    for term, part in parts_with_references(layout, options):
        levels = layout.groups[term.name, part]
        baseline = theta[levels[term.reference_level(levels)]].copy()
        theta[[*levels.values(), *layout.groups.get((term.name, MISSING), {}).values()]] -= baseline
        theta[0] += baseline


def parts_with_references(layout: Layout, options: FitOptions) -> Iterator[tuple[Term, str]]:
    """A chosen reference is always 0. Without a penalty so is every term's first level, as with the exact solvers."""
    is_unpenalised = options.penalty.is_zero and options.method.fits_log_loss
    for term in layout.terms:
        if term.chosen_reference is None and not is_unpenalised:
            continue
        for lookup in term.lookups:
            # The reference cells of a product differ from each other, so no one shift makes them all 0.
            if layout.groups.get((term.name, lookup.part)) and not isinstance(lookup.factor, Cells):
                yield term, lookup.part


def _identify(theta: np.ndarray, state: Online, layout: Layout) -> None:
    """Of the coefficients that give the same probabilities, choose those that the exact solvers give."""
    options = state.options
    if theta.shape[1] == 1:
        return
    if options.penalty.is_zero:
        theta -= theta[:, -1:].copy()
    elif not options.l1_ratio:
        theta -= theta.mean(axis=1, keepdims=True)
    elif options.intercept:
        theta[0] -= np.mean(theta[0] - np.nan_to_num(state.started[1].centre) @ theta[1 : 1 + layout.dense])


def _warnings(state: Online) -> list[str]:
    chain, _ = state.started
    options = state.options
    warnings = []
    rows, far_rows, repeats = chain.counters[[online.ROWS, online.FAR_ROWS, online.REPEATS]]
    by_class = chain.by_class[:, online.CLASS_ROWS]
    chance = float(((by_class / by_class.sum()) ** 2).sum())
    # A half-life asks for the order of the data, and for a model that follows it.
    kappa = 0.0 if options.half_life else (repeats / rows - chance) / (1 - chance)
    if kappa > _SORTED_KAPPA and kappa * math.sqrt(rows * (1 - chance)) > 5:
        cause = "could not be mixed" if options.shuffle else "--no-shuffle keeps them so"
        warnings.append(
            f"The rows come in runs of one class, and {cause}, so this model may be poor. Shuffle them, "
            f"store them in many row groups or files, or use {_EXACT}."
        )
    if far_rows > _FAR_SHARE * rows and (options.standardize or not chain.is_perceptron):
        warnings.append(
            f"{far_rows / rows:.0%} of the rows lie far outside the first rows, which set the scaling, so "
            f"this model may be poor. Shuffle the rows, or use {_EXACT}."
        )
    weight, withheld = chain.counters[[online.WEIGHT, online.WITHHELD]]
    if withheld > _WITHHELD_SHARE * weight:
        warnings.append(
            f"A few weights dwarf the rest, and were cut down to keep the steps stable, which left out "
            f"{withheld / (weight + withheld):.0%} of the total weight. Check --weight, or use {_EXACT}."
        )
    return warnings or _baseline_warnings(state)


def _baseline_warnings(state: Online) -> list[str]:
    """Compare the loss of all the steps with that of a model which sees no features."""
    chain = state.started[0]
    weight, loss = chain.counters[[online.WEIGHT, online.LOSS]]
    rows = chain.by_class[:, online.CLASS_ROWS].sum()
    shares = chain.by_class[:, online.CLASS_WEIGHT] / weight
    if not state.options.intercept:
        shares = np.full(len(shares), 1 / len(shares))
    if chain.is_perceptron:
        # Its steps never settle on the commonest class, so the fair match is a guess by the class shares.
        measure, rival, baseline = "error rate", "guessing", 1 - shares @ shares
    else:
        shares = shares[shares > 0]
        measure, rival, baseline = "log loss", "a constant", -shares @ np.log(shares)
    allowance = _LEARNING_SHARE * baseline + _LEARNING_DEVIATIONS * math.sqrt(max(baseline, 0) / rows)
    if loss / weight <= baseline + allowance:
        return []
    return [
        f"Training did no better than {rival}: its {measure} was {loss / weight:.4g}, against {baseline:.4g}. "
        f"Look for wild values (streamlin inspect) or too high a --learning-rate, or use {_EXACT}."
    ]
