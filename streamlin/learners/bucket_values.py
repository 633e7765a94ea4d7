"""Finding the commonest values behind a model's largest hash buckets, in a bounded sample of its training rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamlin.design.design import Design
from streamlin.design.layout import Layout
from streamlin.encoding.bags import EntryFactors
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.encoding.factors import Factors
from streamlin.learners.job import Job
from streamlin.learners.terms.held import HeldRows
from streamlin.learners.terms.sample import STREAM_ROWS, RowSample, sample_of, sample_of_first_rows
from streamlin.model.bucket_values import BucketValue
from streamlin.model.fitted import Fitted
from streamlin.runners.stream import pieces
from streamlin.sources import Source, Split
from streamlin.terms import Term
from streamlin.terms.base import BAG_PART
from streamlin.terms.primitives import Bag, Buckets, Cells, Items, Level, Levels, simple_factors

_BUCKETS, _VALUES_A_BUCKET, _NAME_LENGTH = 500, 3, 120
_PLACES, _ROWS, _CELLS = 16, 1 << 16, 1 << 21


class _Occurrences(NamedTuple):
    """Each time that a row has a hashed level."""

    buckets: np.ndarray  # counted from the term's first
    codes: Sequence[np.ndarray]  # for each factor
    level: Callable[[list[int]], Level]  # of one code for each factor


def reading_hashed(design: Design) -> Design:
    """Return a design with the same training rows that reads no more columns than the hashed terms need."""
    hashed = tuple(term for term in design.terms if term.is_hashed)
    return replace(design, terms=hashed) if design.nulls == "impute" else design


def sample_for_buckets(job: Job) -> RowSample | None:
    """Read the first rows at a few places. Those of a stream must be asked for before it is fitted."""
    design, source = reading_hashed(job.design), job.source
    encoder = Encoder.for_training(design)
    rows = min(_ROWS, _CELLS // sum(encoder.layout.cost))
    if not source.repeatable:
        head = source.head(encoder.inputs, min(rows, STREAM_ROWS))
        return sample_of_first_rows(design, source.name, head) if all(map(_is_utf8, head)) else None
    splits = [split for split in source.splits if split.rows != 0]
    places = np.unique(np.linspace(0, len(splits) - 1, min(_PLACES, len(splits))).round().astype(int))
    read = partial(_first_piece, replace(encoder, batch_rows=max(rows // max(len(places), 1), 1)))
    found = job.runner.map(read, [[splits[place]] for place in places])
    return sample_of(design, source.name, [piece for piece in found if piece is not None and _is_utf8(piece.batch)])


def _is_utf8(batch: pa.RecordBatch) -> bool:
    """Any bytes can be hashed, but only text can be shown."""
    try:
        batch.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _first_piece(encoder: Encoder, splits: Sequence[Split]) -> Piece | None:
    piece = next(pieces(splits, encoder), None)
    return piece and piece._replace(batch=piece.batch.slice(0, encoder.batch_rows))


def held_for_buckets(encoder: Encoder, source: Source) -> HeldRows | None:
    """Keep the first rows of a batch that a Trainer is fed, as far as its hashed terms read them."""
    if not encoder.design.hash_bits:
        return None
    design = reading_hashed(replace(encoder.design, nulls="impute"))
    columns = [encoder.source_names.get(name, name) for name in design.kinds()]
    if not all(map(_is_utf8, source.head(columns, STREAM_ROWS))):
        return HeldRows(design.terms)
    return HeldRows(design.terms).extended(replace(encoder, design=design), source)


def sample_of_held(held: HeldRows | None, design: Design) -> RowSample | None:
    if held is None or not held.rows:
        return None
    return sample_of_first_rows(replace(design, terms=held.terms, nulls="impute"), "", held.table().to_batches())


def with_bucket_values(model: Fitted, sample: RowSample | None) -> Fitted:
    layout = model.layout
    if sample is None or not (sample.rows and layout.buckets):
        return model
    buckets = slice(layout.buckets_start, layout.sparse_start)
    effects = np.abs(model.theta[buckets]).max(axis=1) * model.spread[buckets]
    largest = effects > 0
    if np.count_nonzero(largest) > _BUCKETS:
        largest &= effects >= np.partition(effects[largest], -_BUCKETS)[-_BUCKETS]
        largest[np.flatnonzero(largest)[2 * _BUCKETS :]] = False  # Any number of buckets can tie.
    hashed = {term.name for term in sample.design.terms if term.is_hashed}
    terms = (term for term in layout.terms if term.name in hashed)
    values = [value for term in terms for value in _commonest(term, layout, sample, largest)]
    return replace(model, bucket_values=tuple(sorted(values, key=lambda each: (each.bucket, -each.rows, each.name))))


def _commonest(term: Term, layout: Layout, sample: RowSample, wanted: np.ndarray) -> Iterator[BucketValue]:
    positions = layout.bucket_ranges[term.name]
    buckets, codes, level_of = _occurrences(term, Factors(sample.expressions()), len(positions))
    own = buckets + (positions.start - layout.buckets_start)
    kept = (buckets >= 0) & wanted[own]
    found, counts = np.unique(np.stack([own[kept], *(each[kept] for each in codes)], 1), axis=0, return_counts=True)
    order = np.lexsort((-counts, found[:, 0]))
    found, counts = found[order], counts[order]
    is_first = np.arange(len(found)) - np.searchsorted(found[:, 0], found[:, 0]) < _VALUES_A_BUCKET
    for (bucket, *cell), rows in zip(found[is_first].tolist(), counts[is_first].tolist(), strict=True):
        yield BucketValue(bucket, term.name, term.feature_name(BAG_PART, level_of(cell))[:_NAME_LENGTH], rows)


def _occurrences(term: Term, factors: Factors, buckets: int) -> _Occurrences:
    factor = next(each.factor for each in term.primitives if isinstance(each, Buckets | Bag))
    if isinstance(factor, Items):
        items = factors.items(factor)
        codes = items.codes[items.codes >= len(items.known)] - len(items.known)
        return _Occurrences(
            items.hashes(items.others, buckets)[codes], [codes], lambda at: items.levels(items.others[at[0] :][:1])[0]
        )
    if isinstance(factor, Cells) and term.bag:
        factors = EntryFactors(factors, factor)
    coded = [factors.coded(each) for each in simple_factors(factor)]

    def level(cell: list[int]) -> Level:
        levels = tuple(each.levels[code] for each, code in zip(coded, cell, strict=True))
        return levels[0] if isinstance(factor, Levels) else levels

    # The slots of a product follow the combinations of its factors' slots.
    by_factor = zip(*product(*(each.slots for each in coded)), strict=True)
    hashed = np.concatenate([slot.codes for slot in factors.buckets(factor, term.name, buckets)])
    return _Occurrences(hashed, [np.concatenate([slot.codes for slot in slots]) for slots in by_factor], level)
