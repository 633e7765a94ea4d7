"""A bounded sample of the numeric columns, by which a finished fit is judged."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamlin.blocks.block import Block
from streamlin.design.design import Design
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.runners.scan import encoded, pieces
from streamlin.sources import Source, Split
from streamlin.terms.base import Term

# Values by column, all of one length, with NaN for a missing one.
Sample = dict[str, np.ndarray]

_ROWS = (256, 2048)
_CELLS = 1 << 18
_PLACES = 8
_LAST_SPLIT_ROWS = 1 << 20


def _numbers(design: Design) -> tuple[Term, ...]:
    others = design.empty_layout().plain_numbers.other_terms
    names = {term.name for term in others}
    return tuple(term for term in design.terms if term.name not in names)


def _quota(columns: int) -> int:
    return min(max(_CELLS // max(columns, 1), _ROWS[0]), _ROWS[1])


def sample_rows(sample: Sample) -> int:
    return len(next(iter(sample.values()), ()))


def extended(sample: Sample, block: Block) -> Sample:
    """The sample with as many of the block's rows as it has room for. The one given is unchanged."""
    layout, rows = block.layout, sample_rows(sample)
    numbers, places, _ = layout.plain_numbers
    room = _quota(len(numbers)) - rows
    if room <= 0:
        return sample
    absent = np.full(rows, np.nan)
    names = [layout.columns[index].name for index in numbers]
    return {
        name: np.concatenate([sample.get(name, absent), block.columns[place][:room]])
        for name, place in zip(names, places.tolist(), strict=True)
    }


def can_look_again(source: Source) -> bool:
    """Whether a few rows can be read without running the user's generator, query or task graph again."""
    return source.repeatable and (source.parsed or source.rows is not None)


def first_rows(source: Source, design: Design) -> Sample:
    """The training rows among the first of the source. A stream can give them only before it is read."""
    terms = _numbers(design)
    if not terms:
        return {}
    encoder = _encoder(design, terms)
    sample: Sample = {}
    for block, _ in encoded(_head(source, encoder, _quota(len(terms))), encoder):
        if block is not None:
            sample = extended(sample, block)
    return sample


def across(source: Source, design: Design, name: str) -> tuple[np.ndarray, bool]:
    """One column's values from places across the data, and whether they include its last rows.

    A sort by the column puts its extremes at the two ends, so the last split is read whole unless it is large.
    """
    encoder = _encoder(design, tuple(term for term in design.terms if term.name == name))
    splits = [split for split in source.splits if split.rows != 0]
    reaches_end = splits[-1].rows is not None and splits[-1].rows <= _LAST_SPLIT_ROWS
    parts = [np.zeros(0)]
    for place in np.unique(np.linspace(0, len(splits) - 1, _PLACES).round().astype(int)).tolist():
        is_last = place == len(splits) - 1
        parts += _values(splits[place], encoder, _LAST_SPLIT_ROWS if is_last and reaches_end else _ROWS[1])
    values = np.concatenate(parts)
    return values[~np.isnan(values)], reaches_end


def _encoder(design: Design, terms: tuple[Term, ...]) -> Encoder:
    return Encoder.for_training(replace(design, terms=terms, hash_bits=0))


def _head(source: Source, encoder: Encoder, rows: int) -> Iterator[Piece]:
    first_row = 0
    for batch in source.head(encoder.inputs, rows):
        yield Piece(batch, source.name, 0, first_row)
        first_row += batch.num_rows


def _values(split: Split, encoder: Encoder, rows: int) -> Iterator[np.ndarray]:
    encoder = replace(encoder, batch_rows=min(encoder.batch_rows, rows))
    for block, tally in encoded(pieces([split], encoder), encoder):
        if block is not None:
            yield block.columns[0].astype(np.float64)
        rows -= tally.read
        if rows <= 0:
            return
