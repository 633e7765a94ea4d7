"""What every fit goes through, before and after its learner."""

import gc
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from streamlin.design.layout import TooManyLevels
from streamlin.design.roles import Roles, assign_roles
from streamlin.encoding.encoder import Encoder, bad_rows_in
from streamlin.encoding.tally import bad_row_warnings
from streamlin.learners.advice import advice
from streamlin.learners.balancing import balanced
from streamlin.learners.job import Job
from streamlin.learners.sampling import Sample, can_look_again, first_rows
from streamlin.listener import Listener
from streamlin.model.fitted import Fitted
from streamlin.options import FitOptions, RunOptions
from streamlin.runners.checkpoint import Checkpoint
from streamlin.runners.opening import open_runner
from streamlin.runners.scan import Scan
from streamlin.sources import BAD_ROWS, Source, Split
from streamlin.states.moments import TooWide
from streamlin.states.summary import Summary

Learner = Callable[[Job], Sequence[Fitted]]


def learn(job: Job) -> list[Fitted]:
    """The one model that the options ask for. Only its learner is imported."""
    return [import_module(f"streamlin.learners.{job.options.method.family}.learner").fit(job)]


def train(
    source: Source,
    options: FitOptions,
    run: RunOptions,
    listener: Listener,
    learner: Learner = learn,
    judge: bool = True,
    deliver: Callable[[list[Fitted]], None] = lambda models: None,
    command: str = "fit",
) -> list[Fitted]:
    """The learner's models, finished. The checkpoint goes only once `deliver`, which may save them, is done.

    Without `judge`, no column is left out or hashed for its content. A checkpoint resumes only the `command` that
    wrote it.
    """
    started = time.perf_counter()
    with ExitStack() as cleanup:
        runner = cleanup.enter_context(open_runner(run, source))
        # Ahead of the runner's exit, so that an interrupted job saves before it waits for a cluster to close.
        checkpoint = cleanup.enter_context(Checkpoint.open(run, options, source, command))
        assigned = assign_roles(source, options, judge)
        job = Job(
            source=assigned.source,
            encoder=Encoder.for_training(assigned.design),
            options=options,
            runner=runner,
            checkpoint=checkpoint,
            listener=listener,
            cleanup=cleanup,
        )
        sample = None if can_look_again(source) else first_rows(assigned.source, assigned.design)
        models = _finished(job, _learnt(job, assigned, learner, judge), sample, assigned.notes, started)
        deliver(models)
    checkpoint.remove()
    return models


def _learnt(job: Job, assigned: Roles, learner: Learner, may_hash: bool) -> Sequence[Fitted]:
    """A category that proves to have too many levels is hashed, and the fit starts again."""
    while True:
        crowded = job.checkpoint.recall("crowded", ())
        roles = assigned.hashing(crowded, job.options)
        job.encoder = Encoder.for_training(roles.design)
        job.warnings = [warning for warning in job.warnings if warning in roles.warnings]  # drop a failed attempt's
        for warning in roles.warnings:
            job.warn(warning)
        counts_in_stream = job.design.reading.skip_bad_rows and not job.source.repeatable
        if job.design.holdout is not None or job.options.class_weight or counts_in_stream:
            job.make_repeatable()
        try:
            if job.options.class_weight:
                job.encoder = balanced(job)
            return _learnt_unless_crowded(job, learner, may_hash)
        except TooManyLevels as error:
            if not (may_hash and job.source.repeatable):
                raise
            job.checkpoint.start_over(crowded=(*crowded, *error.columns))
        gc.collect()  # the error, its futures and the readers that it stopped hold each other


def _learnt_unless_crowded(job: Job, learner: Learner, may_hash: bool) -> Sequence[Fitted]:
    """A matrix runs out of room before a category reaches the limit on levels, so the large ones are counted."""
    try:
        return learner(job)
    except TooWide as error:
        if may_hash and job.source.repeatable and error.large_categories:
            _check_levels(job, error.large_categories)
        raise


def _check_levels(job: Job, names: Sequence[str]) -> None:
    """Scan these categories, which raises TooManyLevels if one is past the limit."""
    terms = tuple(term for term in job.design.terms if term.name in names or job.design.nulls == "drop")
    encoder = Encoder.for_training(replace(job.design, terms=terms))
    job.runner.scan(job.source, Scan(encoder, partial(Summary.empty, encoder.layout)), "Counting levels", job.listener)


def _finished(
    job: Job, models: Sequence[Fitted], sample: Sample | None, notes: Sequence[str], started: float
) -> list[Fitted]:
    for warning in advice(job, models[0], sample):
        job.warn(warning)
    for warning in (warning for model in models for warning in model.report.warnings):
        job.warn(warning)
    models = [replace(model, class_shares=_unbalanced_shares(job, model)) for model in models]
    if job.design.reading.skip_bad_rows:
        models = _with_bad_rows_counted(job, models)
    holdouts: Sequence[dict[str, Any] | None] = [None] * len(models)
    if job.design.holdout is not None:
        from streamlin.learners.holdout import score_holdout

        holdouts = score_holdout(job, models)
    facts: dict[str, Any] = {
        "warnings": tuple(job.warnings),
        "resumed": job.checkpoint.resumed,
        "seconds": time.perf_counter() - started,
    }
    return [
        replace(model, report=replace(model.report, holdout=holdout, notes=(*notes, *model.report.notes), **facts))
        for model, holdout in zip(models, holdouts, strict=True)
    ]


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
