"""What every fit goes through, before and after its learner. A step that few fits take is imported when it comes."""

import gc
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlin.design.layout import TooManyLevels
from streamlin.design.roles import Roles, assign_roles
from streamlin.design.written import check_references
from streamlin.encoding.encoder import Encoder, bad_rows_in
from streamlin.encoding.tally import bad_row_warnings
from streamlin.learners.advice import advice
from streamlin.learners.balancing import balanced
from streamlin.learners.earlier import Earlier
from streamlin.learners.groups import check_groups_are_whole
from streamlin.learners.job import SETTLED_DESIGN, Job
from streamlin.learners.late_columns import excluding_present, late_column_warnings
from streamlin.learners.sampling import Sampler
from streamlin.listener import Listener
from streamlin.model.fitted import Fitted
from streamlin.options import FitOptions, RunOptions
from streamlin.runners.checkpoint import Checkpoint
from streamlin.runners.opening import open_runner
from streamlin.runners.scan import Scan
from streamlin.sources import BAD_ROWS, Source, Split
from streamlin.states.moments import TooWide
from streamlin.states.summary import Summary
from streamlin.terms import Product

if TYPE_CHECKING:
    from streamlin.learners.saving import Saving
    from streamlin.learners.terms.sample import RowSample

Learner = Callable[[Job], Sequence[Fitted]]
# The key under which checkpoints list the categories that were hashed for their number of levels.
_HASHED = "crowded"


def learn(job: Job) -> list[Fitted]:
    """Fit the one model that the options ask for. Only its learner is imported."""
    return [import_module(f"streamlin.learners.{job.options.method.family}.learner").fit(job)]


def train(
    source: Source,
    options: FitOptions,
    run: RunOptions,
    listener: Listener,
    learner: Learner = learn,
    screen_columns: bool = True,
    deliver: Callable[[list[Fitted]], None] = lambda models: None,
    command: str = "fit",
    earlier: Earlier | None = None,
    saving: "Saving | None" = None,
) -> list[Fitted]:
    """Assign the columns their roles, run the learner, and complete the reports of its models.

    The checkpoint is removed only once `deliver`, which may save the models, is done. It resumes only the `command`
    that wrote it. Without `screen_columns`, no column is left out or hashed for its content.
    """
    started = time.perf_counter()
    with ExitStack() as cleanup:
        runner = cleanup.enter_context(open_runner(run, source))
        # Ahead of the runner's exit, so that an interrupted job saves before it waits for a cluster to close.
        checkpoint = cleanup.enter_context(Checkpoint.open(run, options, source, command, earlier and earlier.model))
        if earlier is None:
            roles = assign_roles(source, excluding_present(options, source), screen_columns, runner.budget.threads)
        else:
            from streamlin.learners.matching import roles_after

            roles = roles_after(earlier, source)
        job = Job(
            source=roles.source,
            encoder=Encoder.for_training(roles.design),
            options=options,
            runner=runner,
            checkpoint=checkpoint,
            listener=listener,
            cleanup=cleanup,
            earlier=earlier,
            is_live=saving is not None,
        )
        first_rows = None
        if saving is not None:
            from streamlin.learners.saving import check_can_save, few_first_rows

            check_can_save(job)
            first_rows = few_first_rows(job) if earlier is None else None
        if earlier is None:
            job, roles = _with_settled_terms(job, roles)
        else:
            job = replace(job, options=roles.design.options_for(options))
            # Buckets that are in use keep their number.
            options = replace(options, hash_bits=roles.design.hash_bits or options.hash_bits)
        sampler = Sampler()
        # A term that proves to have too many levels is hashed, and the fit starts again.
        while True:
            hashed = checkpoint.recall(_HASHED, ())
            attempt = roles.hashing(hashed, options)
            job = _prepared(job, attempt, sampler)
            if not hashed:
                check_groups_are_whole(job)
            hashed_rows = None if job.source.repeatable else _hashed_rows(job)
            try:
                if options.class_weight:
                    job = balanced(job)
                if saving is None:
                    models = learner(job)
                else:
                    from streamlin.learners.saving import learnt_live

                    models = [learnt_live(job, saving, roles, hashed_rows, first_rows)]
                break
            except (TooManyLevels, TooWide) as error:
                if not (names := _terms_to_hash(job, error, screen_columns)):
                    raise
                checkpoint.start_over(**{_HASHED: (*hashed, *names), SETTLED_DESIGN: checkpoint.peek(SETTLED_DESIGN)})
            gc.collect()  # the error, its futures and the readers that it stopped hold each other
        for warning in attempt.hashing_warnings:
            job.warn(warning)
        check_references(models[0].layout)
        if earlier is not None:
            from streamlin.learners.matching import new_class_warnings

            for warning in new_class_warnings(earlier, models[0]):
                job.warn(warning)
        if hashed_rows := hashed_rows or (_hashed_rows(job) if job.source.repeatable else None):
            from streamlin.learners.bucket_values import with_bucket_values

            models = [with_bucket_values(model, hashed_rows) for model in models]
        # A column that an earlier model left out need not come again.
        for warning in late_column_warnings(source, options) if earlier is None or source.late_columns else ():
            job.warn(warning)
        for warning in advice(job, models[0], sampler.sample()):
            job.warn(warning)
        models = _finished(job, _with_pruned_rows(models, roles.pruned_rows), roles.notes, started)
        deliver(models)
    checkpoint.remove()
    return models


def _with_settled_terms(job: Job, roles: Roles) -> tuple[Job, Roles]:
    if job.options.terms and not job.options.is_intercept_only:
        from streamlin.learners.terms.fitting import with_fitted_terms

        job, design = with_fitted_terms(job)
        roles = roles.with_design(design)
    job = replace(job, options=roles.design.options_for(job.options))
    return job, replace(roles, design=replace(roles.design, separate_buckets=job.options.penalty.is_per_term))


def _hashed_rows(job: Job) -> "RowSample | None":
    if not job.design.hash_bits:
        return None
    from streamlin.learners.bucket_values import sample_for_buckets

    return sample_for_buckets(job)


def _prepared(job: Job, roles: Roles, sampler: Sampler) -> Job:
    """Return the job for an attempt with these roles, without the warnings of a failed attempt."""
    encoder = replace(Encoder.for_training(roles.design), observer=sampler, bundles=not job.options.method.is_online)
    job = replace(job, encoder=encoder, warnings=[warning for warning in job.warnings if warning in roles.warnings])
    # A fit that can start again may hash more terms, so it tells of them all at its end.
    untold = roles.hashing_warnings if job.source.repeatable or job.rereads else []
    for warning in roles.warnings:
        if warning not in untold:
            job.warn(warning)
    return job.repeatable() if job.rereads else job


def _terms_to_hash(job: Job, error: TooManyLevels | TooWide, screen_columns: bool) -> list[str]:
    """Return the terms that another attempt can hash to avoid the error. Without screening those are only products."""
    hashable = {
        term.name for term in job.design.terms if term.hashed() and (screen_columns or isinstance(term, Product))
    }
    if not (hashable and job.source.repeatable):
        return []
    return [name for name in _past_level_limit(job, error) if name in hashable]


def _past_level_limit(job: Job, error: TooManyLevels | TooWide) -> Sequence[str]:
    """Return the categories with too many levels. A matrix runs out of room first, so then they are counted."""
    if isinstance(error, TooManyLevels):
        return error.columns
    if not error.large_categories:
        return ()
    terms = tuple(
        term for term in job.design.terms if term.name in error.large_categories or job.design.nulls == "drop"
    )
    encoder = Encoder.for_training(replace(job.design, terms=terms))
    try:
        job.runner.scan(
            job.source, Scan(encoder, partial(Summary.empty, encoder.layout)), "Counting levels", job.listener
        )
    except TooManyLevels as found:
        return found.columns
    return ()


def _finished(job: Job, models: Sequence[Fitted], notes: Sequence[str], started: float) -> list[Fitted]:
    for model in models:
        for warning in model.report.warnings:
            job.warn(warning)
    models = [replace(model, class_shares=_unbalanced_shares(job, model)) for model in models]
    if job.design.reading.skip_bad_rows and not job.is_live:
        models = _with_bad_rows_counted(job, models)
    holdouts: Sequence[dict[str, Any] | None] = [None] * len(models)
    if job.design.holdout is not None:
        from streamlin.learners.holdout import score_holdout

        holdouts = score_holdout(job, models)
    for notice in job.checkpoint.notices:
        job.warn(notice)
    facts: dict[str, Any] = {
        "warnings": tuple(job.warnings),
        "resumed": job.checkpoint.resumed,
        "seconds": time.perf_counter() - started,
    }
    if job.earlier and job.earlier.adds_rows:
        facts["earlier_rows"] = job.earlier.model.report.rows + job.earlier.model.report.skipped_rows
    return [
        replace(model, report=replace(model.report, holdout=holdout, notes=(*notes, *model.report.notes), **facts))
        for model, holdout in zip(models, holdouts, strict=True)
    ]


def _with_pruned_rows(models: Sequence[Fitted], rows: int) -> list[Fitted]:
    """No learner has seen the splits that --where skipped."""
    return [replace(m, report=replace(m.report, filtered_rows=m.report.filtered_rows + rows)) for m in models]


def _with_bad_rows_counted(job: Job, models: Sequence[Fitted]) -> list[Fitted]:
    """The count has a read of its own, so that it does not depend on which rows a learner visits or how often."""
    groups = [[split] for split in job.source.splits]
    bad_rows = sum(job.runner.map(partial(_count_bad_rows, job.encoder.batch_rows), groups))
    for warning in bad_row_warnings(bad_rows):
        job.warn(warning)
    return [replace(m, report=replace(m.report, skipped_rows=m.report.skipped_rows + bad_rows)) for m in models]


def _count_bad_rows(batch_rows: int, splits: Sequence[Split]) -> int:
    return sum(bad_rows_in(batch) for split in splits for batch in split.read([BAD_ROWS], batch_rows))


def _unbalanced_shares(job: Job, model: Fitted) -> np.ndarray:
    if job.encoder.class_weights is None:
        return model.class_shares
    shares = model.class_shares / np.array([job.encoder.class_weights[label] for label in model.layout.classes])
    return shares / shares.sum()
