"""SGD logistic regression and the perceptron: one step a row, in a mixed order."""

from collections.abc import Sequence
from dataclasses import replace

from streamlin.learners.earlier import Earlier
from streamlin.learners.job import Job
from streamlin.learners.online.passes import OnlineProgress, ProgressSaver, affordable_passes, plan_pass, run_here
from streamlin.learners.online.solution import solve
from streamlin.learners.online.state import WAY_OUT, Online, table_bytes
from streamlin.model.fitted import Fitted
from streamlin.options import FitOptions
from streamlin.runners.budget import Needs
from streamlin.runners.mixing import MixingOrder, most_strata, small_rows
from streamlin.sources import spool
from streamlin.states.moments import Moments

# A file in too few row groups to mix is copied into more, if it has no more values than this.
_RECUT_CELLS = 1 << 26
_RECUT_ROWS = 1 << 18
# For each category in a batch: its string, its codes and its position while it is encoded.
_ENCODING_BYTES = 40


def fit(job: Job) -> Fitted:
    progress = follow(job, [job.options])
    tally = job.earlier.tally.merge(progress.tally) if job.earlier else progress.tally
    return solve(progress.states[0], tally, job.design, progress.passes)


def follow(job: Job, learners: Sequence[FitOptions], moments: Moments | None = None) -> OnlineProgress:
    """Train the online learners, and gather the moments, on the same passes."""
    remote = job.runner.remote and not job.source.local
    job = _mixable(job, remote)
    remote = remote and not job.source.local
    progress = OnlineProgress(tuple(Online(each, job.encoder.layout) for each in learners), moments)
    if (earlier := job.earlier) is not None:
        job = replace(job, options=replace(job.options, passes=job.options.passes or _passes_after(job, earlier)))
        state = replace(earlier, options=job.options).state(job.design)
        assert isinstance(state, Online)
        progress.states = (replace(state, options=learners[0]),)
    progress.source_rows = job.source.rows if job.options.mixes_rows else None
    # The table itself, one more while it grows, and the checkpoint's or the average's.
    copies = len(learners) * (1 + 2 * job.checkpoint.has_file + 3 * remote) + 1
    budget, saved = job.runner.budget, job.checkpoint.peek("course")
    for strata in range(most_strata(job.encoder.layout), 0, -1):
        progress.strata = strata
        plan = plan_pass(job, progress)
        needs = _needs(job, plan, len(learners), copies, moments)
        # Other strata would lose a checkpoint's progress, which is worse than a little more memory.
        if not (saved and saved.strata == strata):
            needs = replace(needs, solver=needs.solver + _ENCODING_BYTES * needs.categories)
        if budget.fits(needs):
            break
    progress.plan = str((len(job.source.splits), job.source.rows, len(plan.strata), plan.buffer_rows, remote))
    budget.reserve(needs, WAY_OUT)
    for state in progress.states:
        state.room = table_bytes(state.layout) + (budget.memory - needs.total(1)) / copies
    saver = ProgressSaver(job)
    progress = saver.resumed(progress)
    if remote:
        from streamlin.learners.online.rounds import run_remotely

        run_remotely(job, progress, saver)
    else:
        run_here(job, progress, saver)
    return progress


def _passes_after(job: Job, earlier: Earlier) -> int:
    """The earlier rows are weighted to count as often as the new ones, so the number must be known from the start."""
    model, rows = earlier.model, job.source.rows
    if model.steps is None or job.options.half_life or not rows or rows > small_rows(model.layout):
        return 1
    return min(model.report.passes, affordable_passes(model.layout, model.steps.scaling["row_entries"], rows))


def _mixable(job: Job, remote: bool) -> Job:
    source, options, layout = job.source, job.options, job.encoder.layout
    rows = source.rows or 0
    if (
        options.mixes_rows
        and (options.passes or 1) == 1
        and not (source.local or remote)
        and small_rows(layout) < rows <= _RECUT_CELLS // len(job.encoder.inputs)
        and len(source.splits) < most_strata(layout)
        and rows > _RECUT_ROWS * len(source.splits)
    ):
        job.listener.begin("Reading", rows)
        return replace(job, source=job.cleanup.enter_context(spool(source, job.encoder.inputs, job.listener.advance)))
    return job


def _needs(job: Job, plan: MixingOrder, learners: int, copies: int, moments: Moments | None) -> Needs:
    """Every stratum is open at once, however few threads read them."""
    layout = job.encoder.layout
    stratum = Needs.of(job.source, replace(job.encoder, batch_rows=0)).reading
    held = len(plan.strata) * stratum + plan.buffer_bytes(layout, learners) + copies * table_bytes(layout)
    categories = Needs.of(job.source, replace(job.encoder, batch_rows=plan.batch_rows)).categories
    held += 4 * moments.half.nbytes if moments else 0
    return Needs(reading=0, solver=held, categories=categories, footers=job.needs().footers)
