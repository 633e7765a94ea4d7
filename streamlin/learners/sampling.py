"""Bounded samples of the numeric columns, against which a finished fit is checked."""

import threading
from dataclasses import replace
from functools import lru_cache

import numpy as np

from streamlin.blocks.block import Block
from streamlin.design.design import Design
from streamlin.design.layout import Layout
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.runners.stream import encoded, pieces
from streamlin.sources import Source

# Values by column, all of one length, with NaN for a missing one.
Sample = dict[str, np.ndarray]

_FEWEST_ROWS, _MOST_ROWS = 256, 2048
_CELLS = 1 << 18
_PLACES = 8
_LAST_SPLIT_ROWS = 1 << 20
# Multiples of 2⁶⁴ divided by the golden ratio spread evenly, and follow no period that data could share.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _keys_of(part: int, row_numbers: np.ndarray) -> np.ndarray:
    return (row_numbers.astype(np.int64, copy=False) + (part << 40)).view(np.uint64) * _GOLDEN


@lru_cache(maxsize=4)
def _sorted_keys(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys of the first so many rows in rising order, and the row of each."""
    keys = _keys_of(0, np.arange(count))
    rows = np.argsort(keys)
    return keys[rows], rows


def _rows_below(bound: np.uint64, part: int, row_numbers: range | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows whose keys are less than the bound, and those keys."""
    if not isinstance(row_numbers, range):
        keys = _keys_of(part, row_numbers)
        return np.flatnonzero(keys < bound), keys[keys < bound]
    # Consecutive rows have the keys of the first rows plus a shift, modulo 2⁶⁴, so two searches find them.
    keys, rows = _sorted_keys(1 << (len(row_numbers) - 1).bit_length())
    shift = _keys_of(part, np.array([row_numbers.start]))
    low, high = np.concatenate([-shift, bound - shift])
    first, stop = keys.searchsorted(low), keys.searchsorted(high)
    places = np.arange(first, stop + len(keys) * (high < low)) % len(keys)
    places = places[rows[places] < len(row_numbers)]
    return rows[places], keys[places] + shift


class Sampler:
    """An encoder's observer that keeps an even sample of all the training rows.

    Each row's position gives it a key, and the rows with the least keys are kept. So the sample does not depend on
    the size or the order of the blocks, or on how often they come.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._names: list[str] = []
        self._keys: list[np.ndarray] = []
        self._values: list[np.ndarray] = []
        self._bound = np.uint64(2**64 - 1)

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """A copy on a worker would never be read, so the worker gets None."""
        return type(None), ()

    def __call__(self, block: Block, part: int, row_numbers: range | np.ndarray) -> None:
        rows, keys = _rows_below(self._bound, part, row_numbers)
        numbers, places, _ = block.layout.plain_numbers
        if not (len(rows) and numbers):
            return
        size = _sample_size(len(numbers))
        if len(rows) > size:
            least = np.argpartition(keys, size)[:size]
            rows, keys = rows[least], keys[least]
        values = block.dense_rows(rows)[places]
        with self._lock:
            self._names = self._names or [block.layout.columns[index].name for index in numbers]
            self._keys.append(keys)
            self._values.append(values)
            if sum(map(len, self._keys)) >= 2 * size:
                self._trim()

    def sample(self) -> Sample:
        if not self._keys:
            return {}
        self._trim()
        return dict(zip(self._names, self._values[0], strict=True))

    def _trim(self) -> None:
        size = _sample_size(len(self._names))
        keys, places = np.unique(np.concatenate(self._keys), return_index=True)
        self._keys = [keys[:size]]
        self._values = [np.hstack(self._values).take(places[:size], axis=1)]
        if len(keys) >= size:
            self._bound = keys[size - 1]


def _numeric_columns(block: Block) -> Sample:
    numbers, places, _ = block.layout.plain_numbers
    names = [block.layout.columns[index].name for index in numbers]
    return {name: block.columns[place] for name, place in zip(names, places.tolist(), strict=True)}


def _sample_size(columns: int) -> int:
    return min(max(_CELLS // max(columns, 1), _FEWEST_ROWS), _MOST_ROWS)


def sample_rows(sample: Sample) -> int:
    return len(next(iter(sample.values()), ()))


def extended(sample: Sample, block: Block) -> Sample:
    """Return the sample with as many of the block's first rows as it has room for."""
    rows = sample_rows(sample)
    room = _sample_size(len(block.layout.plain_numbers.columns)) - rows
    if room <= 0:
        return sample
    absent = np.full(rows, np.nan)
    columns = _numeric_columns(block)
    return {name: np.concatenate([sample.get(name, absent), values[:room]]) for name, values in columns.items()}


def first_rows(source: Source, design: Design) -> Sample:
    """Read the first training rows again, for a fit whose blocks were encoded by other processes."""
    encoder = Encoder.for_training(design)
    sample: Sample = {}
    first_row = 0
    for batch in source.head(encoder.inputs, _sample_size(encoder.layout.dense)):
        block, _ = encoder.encode(Piece(batch, source.name, 0, first_row))
        first_row += batch.num_rows
        if block is not None:
            sample = extended(sample, block)
    return sample


def read_column(source: Source, design: Design, layout: Layout, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Read one column's values at places across the data, and their rows' targets in the codes of `layout`.

    A sort by the column puts its extremes at the two ends, so the last split is read whole unless it is large.
    """
    terms = tuple(term for term in design.terms if term.name == name)
    encoder = Encoder.for_training(replace(design, terms=terms, hash_bits=0))
    splits = [split for split in source.splits if split.rows != 0]
    values, targets = [np.zeros(0)], [np.zeros(0, np.int32)]
    for place in np.unique(np.linspace(0, len(splits) - 1, _PLACES).round().astype(int)).tolist():
        split, rows = splits[place], _MOST_ROWS
        if split is splits[-1] and split.rows is not None and split.rows <= _LAST_SPLIT_ROWS:
            rows = split.rows
        reader = replace(encoder, batch_rows=min(encoder.batch_rows, rows))
        for block, tally in encoded(pieces([split], reader), reader):
            if block is not None:
                present = ~np.isnan(block.columns[0])
                codes = np.array([layout.class_codes.get(label, 0) for label in block.layout.classes])
                values.append(block.columns[0][present])
                targets.append(codes[block.target[present]] if len(codes) else block.target[present])
            rows -= tally.read
            if rows <= 0:
                break
    return np.concatenate(values), np.concatenate(targets)
