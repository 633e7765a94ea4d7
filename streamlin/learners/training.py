"""What every fit goes through, before and after its learner."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module

import numpy as np

from streamlin.errors import UsageError
from streamlin.features.encoder import Encoder
from streamlin.features.layout import TooManyLevels
from streamlin.features.roles import assign_roles
from streamlin.features.targets import near_duplicates
from streamlin.learners.balancing import balanced
from streamlin.learners.job import Job
from streamlin.listener import Listener
from streamlin.model.fitted import Fitted
from streamlin.options import ONE_PASS, ONLINE, FitOptions, RunOptions
from streamlin.runners.checkpoint import Checkpoint
from streamlin.runners.opening import open_runner
from streamlin.sources import Source

Learner = Callable[[Job], Sequence[Fitted]]


def _learn(job: Job) -> list[Fitted]:
    method = job.options.method
    module = "one_pass" if method in ONE_PASS else "online" if method in ONLINE else "logistic"
    return [import_module(f"streamlin.learners.{module}").fit(job)]


def train(
    source: Source,
    options: FitOptions,
    run: RunOptions,
    listener: Listener,
    learner: Learner = _learn,
    judge: bool = True,
    deliver: Callable[[list[Fitted]], None] = lambda models: None,
) -> list[Fitted]:
    """The learner's models, finished. The checkpoint goes only once `deliver`, which may save them, is done.

    Without `judge`, no column is left out or hashed for its content.
    """
    started = time.perf_counter()
    with ExitStack() as cleanup:
        runner = cleanup.enter_context(open_runner(run, source))
        # Ahead of the runner's exit, so that an interrupted job saves before it waits for a cluster to close.
        checkpoint = cleanup.enter_context(Checkpoint.open(run, options, source))
        warnings: list[str] = []
        while True:
            roles = assign_roles(source, options, judge, checkpoint.recall("crowded", ()))
            if options.hash_bits is not None and not any(c.kind in ("hashed", "category") for c in roles.design.columns):
                raise UsageError("--hash-bits has no effect, since no column is a category; leave it out.")
            job = Job(
                source=roles.source,
                encoder=Encoder.for_training(roles.design),
                options=options,
                runner=runner,
                checkpoint=checkpoint,
                listener=listener,
                cleanup=cleanup,
                warnings=warnings,
            )
            for warning in roles.warnings:
                job.warn(warning)
            try:
                models = [_finished(job, model, roles.notes) for model in _prepared_and_learnt(job, learner)]
                break
            except TooManyLevels as error:
                if not (judge and job.source.repeatable):
                    raise
                source = source if source.repeatable else job.source
                warnings = [warning for warning in warnings if not warning.startswith("Hashed ")]
                checkpoint.start_over(crowded=(*checkpoint.recall("crowded", ()), *error.columns))
        seconds = time.perf_counter() - started
        models = [replace(model, report=replace(model.report, seconds=seconds)) for model in models]
        deliver(models)
    checkpoint.remove()
    return models


def _prepared_and_learnt(job: Job, learner: Learner) -> Sequence[Fitted]:
    if job.design.holdout is not None or job.options.class_weight:
        job.make_repeatable()
    if job.options.class_weight:
        job.encoder = balanced(job)
    return learner(job)


def _finished(job: Job, model: Fitted, notes: Sequence[str]) -> Fitted:
    shares = model.class_shares
    if job.encoder.class_weights is not None:
        shares = shares / np.array([job.encoder.class_weights[label] for label in model.layout.classes])
        shares /= shares.sum()
    model = replace(model, class_shares=shares)
    for warning in (*near_duplicates(model.layout.classes), *model.report.warnings):
        job.warn(warning)
    if job.options.hash_bits is not None and not job.design.hash_bits:
        job.warn("--hash-bits had no effect, since no column needed hashing. Name columns with --hash.")
    holdout = None
    if job.design.holdout is not None:
        from streamlin.learners.holdout import score_holdout

        holdout = score_holdout(job, model)
    report = replace(
        model.report,
        holdout=holdout,
        notes=(*notes, *model.report.notes),
        warnings=tuple(job.warnings),
        resumed=job.checkpoint.resumed,
    )
    return replace(model, report=report)
