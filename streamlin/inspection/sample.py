"""A bounded number of rows from places all over a source."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.design.filtering import FilteredSource
from streamlin.encoding.encoder import Piece
from streamlin.sources import Source, Split

_CELLS = 1 << 23
_ROWS = (256, 500_000)
_BATCH_ROWS = 32_768
# Each place costs a page of every column, so a wide table is sampled in fewer.
_PLACES = (2, 16)
_PAGES = 1024


@dataclass(frozen=True)
class Sample:
    columns: Sequence[str]
    pieces: Sequence[Piece]  # in the order of the source
    places: int
    source_rows: int | None  # if the footers tell, or the sample reached the end

    @property
    def whole(self) -> bool:
        return self.rows == self.source_rows

    @cached_property
    def rows(self) -> int:
        return sum(piece.batch.num_rows for piece in self.pieces)

    def __getitem__(self, name: str) -> pa.Array:
        """Join a column's pieces, in the widest of their types, since later text may need a wider one."""
        tables = [pa.table([arrays.plain(piece.batch[name])], [name]) for piece in self.pieces]
        if not tables:
            return pa.nulls(0)
        return pa.concat_tables(tables, promote_options="permissive")[name].combine_chunks()


def draw_sample(source: Source, columns: Sequence[str], cells: int) -> Sample:
    """Read the first rows of evenly spread splits. A row of `columns` holds about `cells` values."""
    budget = int(np.clip(_CELLS // max(cells, 1), *_ROWS))
    if source.parsed and not source.repeatable:
        return _peeked(source, columns, budget)
    splits = _spread(source, budget, int(np.clip(_PAGES // max(len(columns), 1), *_PLACES)))
    pieces: list[Piece] = []
    whole = len(splits) == len(source.splits)
    fits = source.rows is not None and source.rows <= budget
    for left, split in zip(range(len(splits), 0, -1), splits, strict=True):
        found, ended = _first_rows(source, split, columns, budget if fits else max(budget // left, 1))
        budget -= sum(piece.batch.num_rows for piece in found)
        pieces += found
        whole &= ended
    rows = sum(piece.batch.num_rows for piece in pieces) if whole else None if source.is_filtered else source.rows
    return Sample(columns, pieces, len(splits), rows)


def _peeked(source: Source, columns: Sequence[str], budget: int) -> Sample:
    """Sample the first rows of piped text, which are kept so that they can be read again."""
    pieces, rows = [], 0
    for batch in source.head(columns, budget + 1):
        if kept := min(batch.num_rows, budget - rows):
            pieces.append(Piece(batch.slice(0, kept), source.name, 0, rows))
        rows += batch.num_rows
    return Sample(columns, pieces, 1, rows if rows <= budget and not source.is_filtered else None)


def _spread(source: Source, budget: int, places: int) -> list[Split]:
    count = len(source.splits)
    if source.rows:  # small splits fill the budget only if there are more of them
        places = max(places, budget * count // source.rows)
    return [source.splits[at] for at in np.linspace(0, count - 1, min(places, count)).round().astype(int)]


def _first_rows(source: Source, split: Split, columns: Sequence[str], wanted: int) -> tuple[list[Piece], bool]:
    """At most `wanted` rows, and whether the split has no more."""
    pieces, rows = [], 0
    if isinstance(source, FilteredSource):
        batches = source.matching(split, columns, _BATCH_ROWS)
    else:
        batches = split.read(columns, min(wanted, _BATCH_ROWS))
    for batch in batches:
        if kept := min(batch.num_rows, wanted - rows):
            pieces.append(Piece(batch.slice(0, kept), split.origin, split.part, split.first_row + rows))
        rows += batch.num_rows
        if rows > wanted or (rows == wanted and split.rows not in (None, rows)):
            return pieces, False
    return pieces, True
