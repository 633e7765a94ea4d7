"""Matching a batch's columns to a trainer's: those that come late, and those that have only been null."""

from dataclasses import replace

import pyarrow as pa

from streamlin.api.incremental.learnt import Learnt
from streamlin.api.incremental.single_rows import (
    SAMPLE_WEIGHT,
)
from streamlin.encoding.binding import bind
from streamlin.encoding.encoder import Encoder
from streamlin.encoding.padding import PaddedSource
from streamlin.learners.late_columns import can_be_null, is_wanted, terms_of, why_left_out
from streamlin.sources import Source, is_index
from streamlin.sources.structs import parents_of


def bound(learnt: Learnt, source: Source, weighted: bool) -> tuple[Encoder, Source]:
    assert learnt.design and learnt.state
    reading = replace(learnt.design, weight=SAMPLE_WEIGHT) if weighted else learnt.design
    padded = PaddedSource(source, learnt.late) if learnt.late else source
    return bind(Encoder(design=reading, layout=learnt.state.layout, batch_rows=1), padded)


def _null_columns(source: Source) -> set[str]:
    return {field.name for field in source.schema if pa.types.is_null(field.type)}


def _new_names(learnt: Learnt, source: Source, weighted: bool) -> list[str]:
    """Return the batch's columns that the options would make features, and that no earlier batch had."""
    assert learnt.design
    known = {*learnt.design.kinds(), *learnt.left_out, source.label_column}
    # A struct that is null throughout a batch looks like a column of its own.
    known |= {parent for name in learnt.design.kinds() for parent in parents_of(name)} & _null_columns(source)
    if weighted:
        known.add(SAMPLE_WEIGHT)
    names = [name for name in source.schema.names if name not in known and is_wanted(name, learnt.options)]
    if not names:
        return []
    # A known column may have come in another letter case, or in an array, which has no names of its own.
    encoder, typed = bound(learnt, source, weighted)
    spare = set(typed.schema.names) - set(encoder.source_names.values())
    return [name for name in names if name in spare and not is_index(source.schema.field(name))]


def with_new_columns(learnt: Learnt, source: Source, weighted: bool) -> Learnt:
    """Columns that first come in this batch join the features, or are named in a warning."""
    assert learnt.design
    if not (names := _new_names(learnt, source, weighted)):
        return learnt
    reasons = why_left_out(names, learnt.design, learnt.options, source)
    return learnt.leaving_out(reasons).with_late([name for name in names if name not in reasons])


def with_blanks_typed(learnt: Learnt, source: Source) -> Learnt:
    """Blank columns take the kind that this batch gives them."""
    present = set(source.schema.names)
    if not learnt.design or not (names := tuple(name for name in learnt.blank if name in present)):
        return learnt
    terms, _ = terms_of(names, learnt.options, source)
    return learnt.with_terms(filter(can_be_null, terms))
