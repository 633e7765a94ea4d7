"""What comes before the passes of exact logistic regression: a look at the data, a plan, and a point to start from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from streamlin.blocks.block import Block
from streamlin.design.layout import Layout
from streamlin.encoding.encoder import batch_rows_for
from streamlin.learners.job import Job
from streamlin.learners.logistic.compaction import Compaction, compacting_encoder, is_mostly_unused
from streamlin.learners.logistic.extremes import thinned, without_far_rows
from streamlin.learners.logistic.in_memory import fit_block, fit_block_per_term
from streamlin.learners.logistic.per_term import Variances
from streamlin.learners.logistic.pilot import PILOT_ROWS, draw_pilot, may_mislead, survey
from streamlin.learners.logistic.warm_start import earlier_start
from streamlin.learners.planning import FitPlan, plan_fit
from streamlin.options import FitOptions
from streamlin.penalty import PenaltyChoice
from streamlin.solvers.optimisers import OPTIMISERS
from streamlin.states.derivatives import Coefficients

# With fewer passes than this allowed, none can be spared for a survey.
_PASSES_WITH_A_SURVEY = 4


@dataclass(frozen=True)
class Preview:
    """What is known of the data before a first pass, which may find more levels and classes."""

    layout: Layout
    plan: FitPlan
    tail_entries: float = 0.0  # the mean number in a row
    sample: Block | None = None  # a few rows, to tell ordinary values from extreme ones
    pilot: Block | None = None  # rows of every class, if the fit has a use for them
    is_surveyed: bool = False  # the pilot took a pass, and its weights make it stand for all the rows
    variances: Variances = field(default_factory=dict)  # of per-term penalties, as the pilot chose them
    compaction: Compaction | None = None  # if the layouts hold only the features that occur, which took a pass

    @property
    def passes(self) -> int:
        """How many passes over all the rows it took."""
        return sum([self.is_surveyed, self.compaction is not None])

    @property
    def uses_hessian(self) -> bool:
        return OPTIMISERS[self.plan.solver].uses_hessian


def preview_of(job: Job) -> Preview:
    """Draw the pilot, and size the job's batches, threads and cache for the features that it shows."""
    rows = job.source.rows
    plan = reserve(job, job.options, job.encoder.layout, rows, 0.0)
    pilot = draw_pilot(job, min(PILOT_ROWS, (rows or 2 * PILOT_ROWS) // 2))
    if pilot is None:
        return Preview(job.encoder.layout, plan)
    compaction = None
    if _needs_compaction(job, pilot):
        job.encoder = compacting_encoder(job)
        compaction = job.encoder.compaction
        pilot = compaction.compacted(pilot.within(compaction.full.union(pilot.layout).sorted()), compaction.compact)
    tail_entries = pilot.tail.expanded().entries / len(pilot)
    job.encoder = replace(job.encoder, batch_rows=batch_rows_for(pilot.layout))
    plan = reserve(job, job.options, pilot.layout, rows, tail_entries)
    preview = Preview(pilot.layout, plan, tail_entries, thinned(pilot), compaction=compaction)
    if _needs_survey(job, preview, pilot):
        del pilot
        pilot = job.checkpoint.once("pilot", partial(survey, job, preview.layout))
        plan = reserve(job, job.options, pilot.layout, rows, tail_entries)
        preview = replace(preview, layout=pilot.layout, plan=plan, is_surveyed=True)
    if preview.uses_hessian or plan.head_cells or job.options.penalty.by_validation:
        pilot = without_far_rows(pilot)
        if np.count_nonzero(np.bincount(pilot.target)) == len(pilot.layout.classes) > 1:
            return replace(preview, pilot=pilot)
    return preview


def _needs_compaction(job: Job, pilot: Block) -> bool:
    """A fit that began without it goes on so."""
    checkpoint, options = job.checkpoint, job.options
    if checkpoint.peek("fit") or checkpoint.peek("candidates") or checkpoint.is_amid("Pass 1"):
        return checkpoint.peek("occupancy") is not None
    has_passes = (options.passes or math.inf) >= _PASSES_WITH_A_SURVEY
    return has_passes and not options.penalty.is_zero and is_mostly_unused(pilot, job.source.rows)


def _needs_survey(job: Job, preview: Preview, pilot: Block) -> bool:
    """A survey costs a pass without derivatives, and saves several where the first rows of splits are a poor guide."""
    # A fit that began without one goes on so.
    if job.checkpoint.peek("fit") is not None or job.checkpoint.is_amid("Pass 1"):
        return job.checkpoint.peek("pilot") is not None
    options = job.options
    passes_left = (options.passes or math.inf) - preview.passes
    has_passes = passes_left >= _PASSES_WITH_A_SURVEY and not options.penalty.by_validation
    return has_passes and preview.uses_hessian and may_mislead(pilot, job.source)


def reserve(job: Job, options: FitOptions, layout: Layout, rows: int | None, tail_entries: float) -> FitPlan:
    """Choose the optimiser, cut the threads to the memory that it leaves, and give the rest to the cache."""
    budget = job.runner.budget
    plan = plan_fit(options, layout, rows, tail_entries, job.needs(), budget)
    job.runner.keep_blocks(budget.cache_allowance(budget.reserve(plan.needs)))
    return plan


def fit_pilot(job: Job, preview: Preview, penalties: Sequence[PenaltyChoice]) -> tuple[Preview, list[Coefficients]]:
    """Return a starting point for each penalty, or none at all if the fit starts from the null model.

    The preview that comes back has the variances of a per-term penalty.
    """
    start = earlier_start(job, preview.layout, preview.plan.side_limit if preview.uses_hessian else math.inf)
    if start is None:
        return _fit_pilot(job, preview, penalties)
    if penalties[0].is_per_term:
        preview, _ = _fit_pilot(job, preview, penalties)
    return preview, [start] * len(penalties)


def _fit_pilot(job: Job, preview: Preview, penalties: Sequence[PenaltyChoice]) -> tuple[Preview, list[Coefficients]]:
    pilot, options, threads = preview.pilot, job.options, job.runner.budget.threads
    if pilot is None or not preview.uses_hessian:
        return preview, []
    if penalties[0].is_per_term:
        start, variances = fit_block_per_term(pilot, options, threads)
        return replace(preview, variances=variances), [start]
    starts: list[Coefficients] = []
    for choice in penalties:
        # A little ridge keeps the optimum finite where the pilot, being small, is separable. A survey has the rows of
        # rare levels, so its ridge can be that of all the rows, and those levels then start at their own depth.
        least_ridge = 1 / (pilot.weight if preview.is_surveyed else len(pilot))
        penalty = choice.at(math.inf).with_ridge_of_at_least(least_ridge)
        starts.append(fit_block(pilot, options, penalty, starts[-1] if starts else None, threads=threads))
    return preview, starts
