"""What `--save-every` adds to a fit: its checks, and the reports of the models that are saved on the way."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from streamlin.design.roles import Roles
from streamlin.errors import UsageError
from streamlin.learners.bucket_values import with_bucket_values
from streamlin.learners.job import Job
from streamlin.learners.terms.sample import RowSample
from streamlin.model.fitted import Fitted
from streamlin.terms.building import has_auto
from streamlin.wording import counted

_ENOUGH_FIRST_ROWS = 1000


@dataclass(frozen=True)
class Saving:
    """What --save-every asks for."""

    every: float
    save: Callable[[Fitted], None]


def check_can_save(job: Job) -> None:
    if job.source.repeatable:
        raise UsageError(f"--save-every is for a stream, and {job.source.name} is none. For files, use --checkpoint.")
    if counting := [term.text for term in job.design.terms if term.counts_levels and not term.is_fitted]:
        raise UsageError(f"--save-every cannot wait for {counting[0]} to count all the rows; name the levels to keep.")


def few_first_rows(job: Job) -> int | None:
    """Return the rows that will settle the terms, if a slow stream has given few by the time of its first save."""
    if not (has_auto(job.options.terms_text) or not all(term.is_fitted for term in job.design.terms)):
        return None
    rows = sum(map(len, job.source.head(job.encoder.inputs, _ENOUGH_FIRST_ROWS)))
    return rows if rows < _ENOUGH_FIRST_ROWS else None


def _warn_of_few_rows(job: Job, first_rows: int | None, model: Fitted) -> None:
    """Nothing is amiss while those are all the rows that the stream has had."""
    if first_rows is not None and model.report.rows + model.report.skipped_rows > first_rows:
        job.warn(
            f"The terms were settled on the {counted(first_rows, 'row')} that had come when the first save was due. "
            "To settle them on more, fit a file of earlier rows and go on from it with --init."
        )


def learnt_live(
    job: Job, saving: Saving, roles: Roles, hashed_rows: RowSample | None, first_rows: int | None
) -> Fitted:
    from streamlin.learners.live import learn_live

    started = time.perf_counter()

    def save(model: Fitted) -> None:
        _warn_of_few_rows(job, first_rows, model)
        report = replace(
            model.report,
            notes=(*roles.notes, *model.report.notes),
            warnings=tuple(dict.fromkeys((*job.warnings, *model.report.warnings))),
            seconds=time.perf_counter() - started,
        )
        saving.save(with_bucket_values(replace(model, report=report), hashed_rows))

    model = learn_live(job, saving.every, save)
    _warn_of_few_rows(job, first_rows, model)
    return model
