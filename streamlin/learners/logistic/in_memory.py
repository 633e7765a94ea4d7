"""Logistic regression on one block of rows, such as a pilot. Every class of its layout must occur in them."""

from functools import partial

from streamlin.blocks.block import Block
from streamlin.blocks.importance import least_chance
from streamlin.learners.logistic.likelihood import Likelihood
from streamlin.learners.logistic.minimiser import Minimiser
from streamlin.learners.logistic.objective import BlockObjective, FirstPass
from streamlin.learners.logistic.per_term import PerTermPenalty, Variances
from streamlin.learners.logistic.sampled_hessian import hessian_share
from streamlin.options import FitOptions
from streamlin.penalty import Penalty
from streamlin.solvers.optimisers import NEWTON
from streamlin.states.derivatives import Coefficients, Derivatives
from streamlin.states.summary import Summary

# A start needs no more: in standard errors, and in the log marginal likelihood that an update of the variances gains.
_ROUGH_TOLERANCE, _ROUGH_GAIN = 1.0, 2.0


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
    first = _first_pass(block, start, needs_gram=not penalty.alpha)
    likelihood = Likelihood(first.summary, options, penalised=penalty.alpha > 0, sparse=penalty.l1 > 0)
    minimiser = _newton(block, likelihood, penalty, tolerance)
    progress = minimiser.run(BlockObjective(block, threads), minimiser.first_steps(first), most_steps)
    return likelihood.coefficients(progress.searches[0].answer())


def fit_block_per_term(block: Block, options: FitOptions, threads: int = 1) -> tuple[Coefficients, Variances]:
    """Choose each term's penalty, as nearly as a start for a fit of more rows needs."""
    first = _first_pass(block, None, needs_gram=False)
    likelihood = Likelihood(first.summary, options, penalised=True, sparse=False, per_term=True)
    penalty = PerTermPenalty(likelihood, options.standardize, _ROUGH_GAIN, {})
    minimiser = _newton(block, likelihood, penalty, _ROUGH_TOLERANCE)
    (search,) = minimiser.run(BlockObjective(block, threads), minimiser.first_steps(first), NEWTON.most_passes).searches
    assert search.tuning is not None
    return likelihood.coefficients(search.answer()), penalty.variances_of(search.tuning)


def _newton(block: Block, likelihood: Likelihood, penalty: Penalty | PerTermPenalty, tolerance: float) -> Minimiser:
    """With a sampled Hessian, the tolerance is widened by what its proof gives away. A start needs no proof."""
    entries = block.tail.expanded().entries / len(block)
    share = hessian_share(block.layout, len(block), entries, for_pilot=True)
    if share < 1:
        tolerance /= least_chance(share) ** 0.5
    return Minimiser(
        likelihood, NEWTON, [penalty], tolerance, hessian_share=share, most_sampled_passes=NEWTON.most_passes
    )


def _first_pass(block: Block, start: Coefficients | None, needs_gram: bool) -> FirstPass:
    starts = [] if start is None else [start]
    gram_limit = block.layout.width if needs_gram or not starts else 0
    # The class means give the derivatives at the null model, but only where the rows have no offsets.
    summarise = partial(Summary.empty, block.layout, block.offset is None, gram_limit)
    return BlockObjective(block).first_pass(block.layout, summarise, starts, partial(Derivatives.empty, order=2))
