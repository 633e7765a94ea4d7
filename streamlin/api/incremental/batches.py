"""Learning one more batch. Rows are held, and learnt again, until there are enough to settle the terms on."""

from collections.abc import Sequence
from contextlib import closing
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.api.incremental.columns import bound, with_blanks_typed, with_new_columns
from streamlin.api.incremental.learnt import DATA_NAME, Learnt, read_options, with_empty_state
from streamlin.api.incremental.single_rows import (
    SAMPLE_WEIGHT,
    after_row,
    row_block,
)
from streamlin.blocks.block import Block
from streamlin.design.hashing import hashed_warnings, newly_hashed
from streamlin.design.layout import TooManyLevels
from streamlin.design.roles import assign_roles
from streamlin.design.written import constant_term_warnings
from streamlin.encoding.binding import time_warnings
from streamlin.encoding.tally import Tally
from streamlin.learners.bucket_values import held_for_buckets
from streamlin.learners.online.state import Online
from streamlin.learners.rehashing import crowded_names
from streamlin.learners.retyping import has_values
from streamlin.learners.sampling import extended
from streamlin.learners.terms.fitting import needs_sample, settled_design
from streamlin.learners.terms.held import HeldRows, provisional
from streamlin.learners.terms.sample import sample_of_first_rows
from streamlin.runners.base import one_blas_thread
from streamlin.runners.budget import usable_memory
from streamlin.runners.mixing import Mixer, MixingOrder
from streamlin.sources import Source, open_source
from streamlin.states.fading import with_blocks
from streamlin.states.moments import Moments, TooWide
from streamlin.terms.building import has_auto


def after_data(
    learnt: Learnt, batch: tuple[Any, Any, Any], block: Block | None = None
) -> tuple[Learnt, Block | None, bool]:
    """Also return the block of a dict, which may be given, and whether the data is one row that can be read again."""
    data, y, sample_weight = batch
    block = block or row_block(learnt, data, y, sample_weight)
    if block and (after := after_row(learnt, block)):
        return after, block, True
    extra = None if sample_weight is None else {SAMPLE_WEIGHT: sample_weight}
    with open_source(data, y, read=read_options(learnt), extra=extra) as source, one_blas_thread():
        after = learnt if source.rows == 0 else after_batch(learnt, source, weighted=extra is not None)
        return after, None, source.rows == 1 and source.repeatable


def after_batch(before: Learnt, source: Source, weighted: bool) -> Learnt:
    """A term that proves to have too many levels is hashed, and the batch is tried again."""
    hashed: list[str] = []
    while True:
        try:
            return _after_attempt(before, source, weighted, hashed)
        except (TooManyLevels, TooWide) as error:
            names = [name for name in crowded_names(error) if name not in hashed]
            if not (names and source.repeatable):
                raise
            hashed += names


def _after_attempt(before: Learnt, source: Source, weighted: bool, hashed: Sequence[str]) -> Learnt:
    if before.state:
        # The known columns must have their kinds before new ones are looked for, and new ones begin as blank.
        learnt = with_blanks_typed(with_new_columns(with_blanks_typed(before, source), source, weighted), source)
    else:
        learnt = _started(before, source, weighted)
    learnt = learnt.with_hashed(hashed)
    if learnt.held is not None:
        earlier = len(learnt.held.batches)
        held = learnt.held.extended(*bound(learnt, source, weighted))
        learnt = replace(learnt, held=held)
        if held.is_full:
            learnt = with_settled_terms(learnt, earlier).with_hashed(hashed)
    return _after_rows(learnt, source, weighted, before.state)


def _started(learnt: Learnt, source: Source, weighted: bool) -> Learnt:
    options = learnt.options
    roles = assign_roles(source, replace(options, weight=SAMPLE_WEIGHT) if weighted else options, screen=False)
    design = replace(roles.design, weight=None) if weighted else roles.design
    held = None
    if has_auto(options.terms_text) or any(map(needs_sample, design.terms)):
        held = HeldRows(tuple(term for term in design.terms if needs_sample(term)))
        design = provisional(design, options)
    notes, warnings = tuple(roles.notes), tuple(roles.warnings)
    told = Learnt(options, learnt.tally, notes=notes, warnings=warnings, left_out=tuple(roles.left_out), held=held)
    return with_empty_state(told, design)


def _after_rows(learnt: Learnt, source: Source, weighted: bool, kept: Moments | Online | None) -> Learnt:
    """A batch of one buffer can only fail before the state changes. A larger one is learnt by a copy of `kept`."""
    state, tally, blank, sample = learnt.state, learnt.tally, learnt.blank, learnt.sample
    assert state
    encoder, source = bound(learnt, source, weighted)
    warnings = tuple(dict.fromkeys((*learnt.warnings, *time_warnings(encoder.design, source))))
    if learnt.held is None and learnt.hashed_rows is None:
        learnt = replace(learnt, hashed_rows=held_for_buckets(encoder, source))
    mixed = isinstance(state, Online) and learnt.options.mixes_rows
    order = MixingOrder.of(source.splits, state.layout, mixed, learnt.options.seed + (tally.read << 64))
    with closing(Mixer(order, encoder)) as mixer:
        for buffer in mixer:
            if not buffer.last and state is kept:
                state = deepcopy(state)
            if isinstance(state, Online):
                state.room = state.room if state.room < float("inf") else usable_memory() / 4
                state.update(buffer.blocks)
            else:
                state = with_blocks(state, buffer.blocks, learnt.options.half_life)
            for block in buffer.blocks:
                sample = extended(sample, block)
            tally = tally.merge(buffer.tally)
            blank = tuple(name for name in blank if not any(has_values(block, name) for block in buffer.blocks))
    # Rows that were all skipped say too little to fix the roles and the labels' type.
    return replace(
        learnt, state=state if tally.used else None, tally=tally, blank=blank, sample=sample, warnings=warnings
    )


def held_rows(learnt: Learnt, batches: int | None = None) -> tuple[pa.Table, bool]:
    """Return the rows of the first so many held batches, and whether any batch came with weights beside it."""
    assert learnt.held and learnt.design
    table = learnt.held.table(batches)
    if SAMPLE_WEIGHT in learnt.design.kinds() or SAMPLE_WEIGHT not in table.schema.names:
        return table, False
    weights = np.nan_to_num(arrays.floats(table[SAMPLE_WEIGHT].combine_chunks()), nan=1)
    return table.drop_columns(SAMPLE_WEIGHT).append_column(SAMPLE_WEIGHT, arrays.to_arrow(weights)), True


def with_settled_terms(learnt: Learnt, batches: int | None = None) -> Learnt:
    """Settle the terms on all the held rows, and learn the first so many batches of them again."""
    if learnt.held is None:
        return learnt
    assert learnt.design
    table, weighted = held_rows(learnt)
    written = learnt.held.unsettled(learnt.design, learnt.options)
    reading = replace(written, weight=SAMPLE_WEIGHT) if weighted else written
    design = settled_design(written, sample_of_first_rows(reading, DATA_NAME, table.to_batches()), learnt.options)
    warnings = (*hashed_warnings(newly_hashed(written, design), design), *constant_term_warnings(design.terms))
    afresh = replace(learnt, held=None, tally=Tally(), warnings=(*learnt.warnings, *warnings))
    settled = with_empty_state(afresh, design)
    if batches != 0:
        with open_source(held_rows(learnt, batches)[0]) as source:
            settled = _after_rows(settled, source, weighted, None)
    return replace(settled, tally=learnt.tally)


def without_held_rows(learnt: Learnt) -> Learnt:
    """Return a copy of an online learner that has settled its terms and its scaling, and learnt all its rows."""
    with one_blas_thread():
        settled = with_settled_terms(learnt)
        assert isinstance(settled.state, Online)
        state = copy(settled.state)
        state.flush()
    return replace(settled, state=state)
