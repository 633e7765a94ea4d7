"""Merging two trainers, whose columns and held rows may differ."""

from copy import deepcopy
from dataclasses import replace

from streamlin.api.incremental.batches import after_batch, held_rows
from streamlin.api.incremental.learnt import Learnt
from streamlin.errors import UsageError
from streamlin.learners.late_columns import joining_from
from streamlin.learners.moments.merging import check_same_terms, design_difference
from streamlin.learners.sampling import sample_rows
from streamlin.runners.base import one_blas_thread
from streamlin.sources import open_source
from streamlin.states.fading import aged
from streamlin.states.moments import Moments


def merge_learnt(ours: Learnt, theirs: Learnt) -> Learnt:
    # Rows that are still held have chosen no knots, so the other trainer can learn them.
    for holding, other in ((theirs, ours), (ours, theirs)):
        if holding.held is not None:
            table, weighted = held_rows(holding)
            with open_source(table) as source, one_blas_thread():
                return after_batch(deepcopy(other), source, weighted)
    assert ours.design and theirs.design
    check_same_terms([ours.design, theirs.design], ours.options, "trainers")
    from_theirs = joining_from(theirs.design, ours.design, ours.left_out)
    theirs = theirs.with_late(joining_from(ours.design, theirs.design, theirs.left_out))
    ours = ours.with_late(from_theirs)
    assert ours.design and theirs.design
    ours = ours.with_terms(theirs.design.terms)
    assert ours.design
    theirs = theirs.with_terms(ours.design.terms)
    assert ours.design and theirs.design and isinstance(ours.state, Moments) and isinstance(theirs.state, Moments)
    if difference := design_difference(ours.design, theirs.design):
        raise UsageError(f"The trainers cannot be merged: {difference}.")
    state = aged(ours.state, theirs.tally.used, ours.options.half_life).merge(theirs.state.reordered(ours.design.terms))
    return replace(
        ours,
        state=state,
        blank=tuple(name for name in ours.blank if name in theirs.blank),
        warnings=tuple(dict.fromkeys((*ours.warnings, *theirs.warnings))),
        late=tuple(dict.fromkeys((*ours.late, *theirs.late))),
        left_out=tuple(dict.fromkeys((*ours.left_out, *theirs.left_out))),
        sample=max(ours.sample, theirs.sample, key=sample_rows),
    )
