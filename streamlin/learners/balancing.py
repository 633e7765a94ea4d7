"""Class weights that give every class the same total weight."""

from dataclasses import replace
from functools import partial

from streamlin.encoding.encoder import Encoder
from streamlin.learners.job import Job, check_trainable
from streamlin.states.summary import Summary


def balanced(job: Job) -> Job:
    """Return the job with those weights. They take a scan of the labels alone, unless null features drop rows."""
    design = job.design if job.design.nulls == "drop" else replace(job.design, terms=(), hash_bits=0)
    encoder = Encoder.for_training(design)
    start = partial(Summary.empty, encoder.layout)
    scanned = job.checkpoint.once("labels", lambda: job.scan("Counting labels", start, encoder))
    classes, totals = scanned.state.layout.classes, scanned.state.class_sums[0]
    check_trainable(job.source.name, job.design, scanned.tally, classes)
    weights = dict(zip(classes, totals.mean() / totals, strict=True))
    return replace(job, encoder=replace(job.encoder, class_weights=weights))
