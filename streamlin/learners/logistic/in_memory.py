"""Logistic regression on one block of rows, such as a pilot. Every class of its layout must occur in them."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from streamlin.blocks.block import Block
from streamlin.blocks.importance import least_chance
from streamlin.learners.logistic.convergence import close_enough
from streamlin.learners.logistic.head import MOST_CELLS
from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.learners.logistic.minimiser import Minimiser
from streamlin.learners.logistic.objective import BlockObjective, FirstPass
from streamlin.learners.logistic.per_term import PerTermPenalty, Variances
from streamlin.learners.logistic.sampled_hessian import hessian_share
from streamlin.learners.logistic.uncertainty import log_marginal_likelihood, posterior_of, term_fits_of
from streamlin.learners.logistic.wide import WideMinimiser
from streamlin.learners.planning import AUTO_SIDE
from streamlin.model.fitted import TermFit
from streamlin.options import FitOptions
from streamlin.penalty import Penalty
from streamlin.solvers.optimisers import LBFGS, NEWTON
from streamlin.states.derivatives import Coefficients, Derivatives
from streamlin.states.summary import Summary


@dataclass(frozen=True)
class PerTermFit:
    coefficients: Coefficients
    variances: Variances
    term_fits: tuple[TermFit, ...]
    log_marginal_likelihood: float  # with a flat prior on the intercept
    passes: int


def fit_block(
    block: Block,
    options: FitOptions,
    penalty: Penalty,
    start: Coefficients | None = None,
    tolerance: float = 0.1,
    most_steps: int = 25,
    threads: int = 1,
) -> Coefficients:
    """Fit by Newton's method, to within `tolerance` standard errors."""
    first = _first_pass(block, start, order=2, needs_gram=not penalty.alpha)
    likelihood = Likelihood(first.summary, options, penalised=penalty.alpha > 0, sparse=penalty.l1 > 0)
    minimiser = _newton(block, likelihood, penalty, tolerance, samples_hessian=True)
    progress = minimiser.run(BlockObjective(block, threads), minimiser.first_steps(first), most_steps)
    return likelihood.coefficients(progress.searches[0].answer())


def fit_block_per_term(
    block: Block,
    options: FitOptions,
    start: PerTermFit | None = None,
    tolerance: float = 0.5,
    least_gain: float = 0.5,
    head_cells: int = MOST_CELLS,
    samples_hessian: bool = False,
    threads: int = 1,
) -> PerTermFit:
    """Choose each term's penalty, until an update gains less than `least_gain` in log marginal likelihood.

    `start` may be a fit of other rows and other terms, but has the same classes. The terms in common begin there.
    """
    fits_matrix = block.layout.width * (len(block.layout.classes) - 1) <= AUTO_SIDE
    optimiser = NEWTON if fits_matrix and options.solver in ("auto", "newton") else LBFGS
    coefficients = _carried_over(start.coefficients, block) if start else None
    first = _first_pass(block, coefficients, optimiser.order, needs_gram=False)
    likelihood = Likelihood(first.summary, options, penalised=True, sparse=False, per_term=True)
    penalty = PerTermPenalty(likelihood, options.standardize, least_gain, start.variances if start else {})
    if optimiser.uses_hessian:
        minimiser = _newton(block, likelihood, penalty, tolerance, samples_hessian)
        progress = minimiser.first_steps(first)
    else:
        tolerance = max(tolerance, close_enough(optimiser, block.layout))
        minimiser = WideMinimiser(likelihood, optimiser, [penalty], tolerance, head_cells=head_cells)
        progress = minimiser.first_steps(first, block)
    progress = minimiser.run(BlockObjective(block, threads), progress, optimiser.most_passes)
    (search,) = progress.searches
    posterior = posterior_of(minimiser, search)
    assert posterior is not None and search.tuning is not None
    return PerTermFit(
        likelihood.coefficients(search.answer()),
        penalty.variances_of(search.tuning),
        term_fits_of(minimiser, search, posterior),
        log_marginal_likelihood(minimiser, search, posterior),
        progress.passes,
    )


def _newton(
    block: Block, likelihood: Likelihood, penalty: Penalty | PerTermPenalty, tolerance: float, samples_hessian: bool
) -> Minimiser:
    """With a sampled Hessian, the tolerance is widened by what its proof gives away. A start needs no proof."""
    entries = block.tail.entries / len(block)
    share = hessian_share(block.layout, len(block), entries, for_pilot=True) if samples_hessian else 1.0
    if share < 1:
        tolerance /= least_chance(share) ** 0.5
    return Minimiser(
        likelihood, NEWTON, [penalty], tolerance, hessian_share=share, most_sampled_passes=NEWTON.most_passes
    )


def _first_pass(block: Block, start: Coefficients | None, order: int, needs_gram: bool) -> FirstPass:
    starts = [] if start is None else [start]
    gram_limit = block.layout.width if order == 2 and (needs_gram or not starts) else 0
    # The class means give the derivatives at the null model, but only where the rows have no offsets.
    summarise = partial(Summary.empty, block.layout, block.offset is None, gram_limit)
    return BlockObjective(block).first_pass(block.layout, summarise, starts, partial(Derivatives.empty, order=order))


def _carried_over(start: Coefficients, block: Block) -> Coefficients:
    """Return the coefficients in the block's layout, with 0 for the features that are new to them."""
    old, new = start.layout, block.layout
    theta = np.zeros((new.width, start.theta.shape[1]))
    theta[0] = start.theta[0]
    centre = block.observed()[1]
    for term in new.terms:
        if old.terms_by_name.get(term.name) != term:
            continue
        if term.dense_width:
            here = new.dense_starts[term.name] + np.arange(term.dense_width)
            there = old.dense_starts[term.name] + np.arange(term.dense_width)
            theta[here] = start.theta[there]
            centre[here - 1] = start.centre[there - 1]
    if (old.buckets, old.sparse_stop) == (new.buckets, new.sparse_stop):
        theta[new.buckets_start : new.keys_start] = start.theta[old.buckets_start : old.keys_start]
    for position, (name, part, level) in enumerate(new.keys, new.keys_start):
        if (known := old.groups.get((name, part), {}).get(level)) is not None:
            theta[position] = start.theta[known]
    return Coefficients(new, centre, theta)
