"""LDA, least squares, the perceptron and SGD on one shared scan, ranked on a holdout."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from streamlin.errors import DataError, LimitError, UsageError
from streamlin.learners.job import Job
from streamlin.learners.moments.learner import moments_start, solve
from streamlin.learners.online import solution
from streamlin.learners.online.learner import follow
from streamlin.learners.training import train
from streamlin.listener import Listener
from streamlin.model.fitted import Fitted
from streamlin.options import COMPARE_OPTIONS, FitOptions, RunOptions, flag, refuse_leftovers
from streamlin.reporting.comparison import ranked
from streamlin.sources import Source

_DEFAULT_HOLDOUT = 0.2


def compare(
    source: Source,
    keywords: dict[str, Any],
    run: RunOptions,
    listener: Listener,
    deliver: Callable[[list[Fitted]], None] = lambda models: None,
) -> list[Fitted]:
    """Return the models, best first. `keywords` are those of FitOptions that all four honour."""
    given = {name: value for name, value in keywords.items() if value is not None}
    for name in (option.name for option in fields(FitOptions)):
        if name in given and name not in COMPARE_OPTIONS:
            raise UsageError(f"{flag(name)} does not apply to all the models of compare; leave it out, or use fit.")
    refuse_leftovers({name: None for name in given if name not in COMPARE_OPTIONS}, "compare")
    given.setdefault("holdout", _DEFAULT_HOLDOUT)
    # As LDA's, so that hashed columns get few enough features for a matrix.
    options = FitOptions(model="lda", **given)
    models = train(
        source, options, run, listener, _learn, deliver=lambda models: deliver(ranked(models)), command="compare"
    )
    return ranked(models)


def _learn(job: Job) -> list[Fitted]:
    # Each model takes the default penalty that it has with these terms.
    shared = replace(job.options, alpha=None, hash_bits=job.design.hash_bits or job.options.hash_bits)
    moments, refusal = None, None
    try:
        moments = moments_start(job)()
    except LimitError as error:
        refusal = str(error)
    online = replace(shared, model="logistic", solver="sgd"), replace(shared, model="perceptron")
    progress = follow(job, online, moments)
    models = [solution.solve(state, progress.tally, job.design, progress.passes) for state in progress.states]
    if progress.moments is None:
        job.warn(f"Left out lda and least-squares. {refusal or progress.no_moments}")
        return models
    for name in ("lda", "least-squares"):
        try:
            options = replace(shared, model=name)
            models.append(solve(progress.moments, progress.tally, job.design, options, job.source.name))
        except DataError as error:
            job.warn(f"Left out {name}. {error}")
    return models
