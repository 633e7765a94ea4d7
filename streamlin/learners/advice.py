"""Warnings about a fit that stands, but is probably not the one that its user meant."""

from collections.abc import Iterator

from streamlin.features.targets import near_duplicates
from streamlin.learners.job import Job
from streamlin.model.fitted import Fitted


def advice(job: Job, model: Fitted) -> Iterator[str]:
    yield from near_duplicates(model.layout.classes)
    if job.options.hash_bits is not None and not job.design.hash_bits:
        yield "--hash-bits had no effect, since no column needed hashing. Name columns with --hash."
