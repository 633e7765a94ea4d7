"""What the first rows of a source say about its columns."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.arrays import Coded
from streamlin.design.lookalikes import is_free_text
from streamlin.design.undecodable import not_utf8
from streamlin.limits import MAX_LEVELS
from streamlin.sources import Source
from streamlin.sources.lengths import text_bytes

JUDGED_ROWS = 100
_ROWS = 10_000
_COUNTED_ROWS = 1 << 18
_CELLS = 1 << 22
# An embedding is hundreds of cells, and a few rows tell its length.
_LIST_CELLS = 2048
# The strings of the rows that are held, which judging a column copies a few times.
_TEXT_BYTES, _COUNTED_TEXT_BYTES = 16 << 20, 48 << 20


def _first_batches(source: Source, columns: Sequence[str], rows: int, room: int) -> Iterable[pa.RecordBatch]:
    """Batches that begin with the first `rows` rows, without reading much more text than there is `room` for."""
    if any(arrays.is_text(source.schema.field(name).type) for name in columns):
        size = sum(map(text_bytes, source.head(columns, JUDGED_ROWS)))
        rows = min(rows, max(JUDGED_ROWS * room // max(size, 1), JUDGED_ROWS))
    return source.head(columns, rows)


def _first_rows(source: Source, columns: Sequence[str], rows: int, room: int) -> list[pa.RecordBatch]:
    """Fewer than `rows` if their strings outgrow the `room`, but always enough to judge a column by."""
    kept = []
    count = 0
    for found in _first_batches(source, columns, rows, room):
        batch = found.slice(0, rows - count)
        size = text_bytes(batch, decoded=True)
        if size > room:
            batch = batch.slice(0, max(batch.num_rows * max(room, 0) // max(size, 1), JUDGED_ROWS - count))
        kept.append(batch)
        count += batch.num_rows
        room -= size
        if count >= rows or (room < 0 and count >= JUDGED_ROWS):
            break
    return kept


class FirstRows:
    def __init__(self, source: Source, columns: Sequence[str], rows: int = _ROWS, room: int = _TEXT_BYTES) -> None:
        cells = sum(_LIST_CELLS if arrays.is_list(source.schema.field(name).type) else 1 for name in columns)
        self._batches = _first_rows(source, columns, min(rows, max(_CELLS // cells, 1000)), room) if columns else []
        self._source = source
        self.rows = sum(batch.num_rows for batch in self._batches)

    def __getitem__(self, name: str) -> pa.Array:
        pieces = [arrays.plain(batch[name]) for batch in self._batches]
        if not pieces:
            return pa.nulls(0)
        if any(piece.type != pieces[0].type for piece in pieces):
            tables = [pa.table([piece], [name]) for piece in pieces]
            pieces = pa.concat_tables(tables, promote_options="permissive")[name].chunks
        return pa.concat_arrays(pieces)

    def level_codes(self, name: str) -> Coded:
        try:
            return arrays.level_codes(self[name])
        except UnicodeDecodeError as error:
            raise not_utf8(error, self._source.name, self._batches) from error

    def counts(self, name: str) -> np.ndarray:
        """How often each distinct value occurs."""
        codes, _ = self.level_codes(name)
        return np.bincount(codes[codes >= 0])

    def is_distinct(self, name: str, share: float) -> bool:
        counts = self.counts(name)
        return bool(counts.sum() >= JUDGED_ROWS and len(counts) >= share * counts.sum())

    def is_free_text(self, name: str) -> bool:
        codes, levels = self.level_codes(name)
        return is_free_text(levels, int(np.count_nonzero(codes >= 0)))

    def has_too_many_levels(self, name: str) -> bool:
        """Whether so many levels occur only once that the column is sure to pass the limit (Chao's bound)."""
        counts = self.counts(name)
        once, twice = int((counts == 1).sum()), int((counts == 2).sum())
        to_come = once * (once - 1) / (2 * (twice + 1))
        if self._source.rows is None or self._source.is_filtered:
            return False  # a short text file would be hashed for nothing
        return bool(len(counts) + min(to_come, once * (self._source.rows / max(self.rows, 1) - 1)) > 2 * MAX_LEVELS)

    def counted_past_limit(self, names: Sequence[str]) -> set[str]:
        """Those with many levels here that pass the limit a little further on. Each would restart the fit."""
        if not self._source.repeatable or (self._source.rows or 0) < _COUNTED_ROWS:
            return set()
        names = [name for name in names if len(self.counts(name)) > MAX_LEVELS // 10]
        further = FirstRows(self._source, names, _COUNTED_ROWS, _COUNTED_TEXT_BYTES)
        return {name for name in names if len(further[name].drop_null().unique()) > MAX_LEVELS}

    def list_lengths(self, name: str) -> list[int]:
        lists = self[name]
        if lists.null_count == len(lists):
            return []
        lengths, missing = np.diff(arrays.raw(lists.offsets)), arrays.nulls(lists)
        return sorted(set((lengths if missing is None else lengths[~missing]).tolist()))
