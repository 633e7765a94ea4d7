"""The check that a holdout rule leaves each group whole."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from streamlin.encoding.encoder import Encoder
from streamlin.errors import DataError, LimitError
from streamlin.learners.job import Job
from streamlin.rules import Rule
from streamlin.runners.stream import pieces
from streamlin.sources import Split

# A key takes 8 bytes, and sorting copies it a few times.
_KEY_BYTES = 64
_FEWEST_PENDING = 1 << 16

# The distinct groups of the training rows, and those of the held-out rows.
Sides = tuple[np.ndarray, np.ndarray]


def check_groups_are_whole(job: Job) -> None:
    """Refuse a rule that puts a group on both sides. That takes a pass over the columns that choose the rows."""
    design = job.design
    if design.group is None or not isinstance(design.holdout, Rule) or design.holdout.columns == (design.group,):
        return
    job.listener.begin("Checking groups", None)
    encoder = Encoder.for_training(replace(design, terms=(), hash_bits=0) if design.nulls == "impute" else design)
    most = job.runner.budget.memory // _KEY_BYTES
    task = partial(_sides_of, encoder, most // max(job.runner.budget.threads, 1))
    with closing(job.runner.map(task, [[split] for split in job.source.splits])) as found:
        _pooled(found, encoder, most, job.source.name)


def _sides_of(encoder: Encoder, most: int, splits: Sequence[Split]) -> Sides:
    held_out = replace(encoder, subset="holdout")
    found: Iterator[Sides] = (
        (encoder.chosen_groups(piece), held_out.chosen_groups(piece)) for piece in pieces(splits, encoder)
    )
    return _pooled(found, encoder, most, splits[0].origin)


def _pooled(found: Iterable[Sides], encoder: Encoder, most: int, name: str) -> Sides:
    """Sorting waits until the new keys outnumber the known ones, so that each key is sorted only a few times."""
    parts: list[Sides] = [(np.zeros(0, np.int64), np.zeros(0, np.int64))]
    pending = 0
    for sides in found:
        parts.append(sides)
        pending += sum(map(len, sides))
        if pending > max(sum(map(len, parts[0])), _FEWEST_PENDING):
            parts, pending = [_checked(parts, encoder, most, name)], 0
    return _checked(parts, encoder, most, name)


def _checked(parts: Sequence[Sides], encoder: Encoder, most: int, name: str) -> Sides:
    trained, held = (np.unique(np.concatenate(side)) for side in zip(*parts, strict=True))
    group, rule = encoder.design.group, str(encoder.design.holdout)
    way_out = f"Give --holdout a fraction, which takes whole groups, or a rule on {group!r}, or leave out --group."
    if len(np.intersect1d(trained, held, assume_unique=True)):
        raise DataError(f"{name}: the holdout {rule!r} puts rows of one group of {group!r} on both sides. {way_out}")
    if len(trained) + len(held) > most:
        raise LimitError(f"{group!r} has too many groups to check the holdout {rule!r} within --memory. {way_out}")
    return trained, held
