"""Batches that arrive one after another: from an iterator once, or from a function each time it is called."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass

import pyarrow as pa

from streamlin.errors import DataError
from streamlin.sources.base import Kind, Source, Split
from streamlin.sources.columns import conform, is_index, require_columns
from streamlin.sources.combined import stream_type, unify
from streamlin.sources.fields import with_null_fields
from streamlin.sources.matrices import BARE_WIDTH_KEY
from streamlin.sources.structs import parents_of
from streamlin.sources.verbatim import is_verbatim

# How far to read ahead for the type of a column that starts with nulls only.
_LOOKAHEAD_ROWS = 65_536
_LOOKAHEAD_BATCHES = 1024


class _Feed:
    """Hands out the batches pass by pass. Those that are looked at early are kept for the coming pass."""

    def __init__(
        self, name: str, start: Callable[[], Iterator[Source]], repeatable: bool, is_idle: Callable[[], bool] | None
    ) -> None:
        self._name = name
        self._is_idle = is_idle
        self._start = start
        self._repeatable = repeatable
        self._passes = 0
        self._kept: deque[Source] = deque()
        self._rest: Iterator[Source] | None = None
        self._rows: int | None = None

    def _coming(self) -> Iterator[Source]:
        if self._rest is None:
            if self._passes and not self._repeatable:
                raise DataError(
                    f"{self._name} can be read only once, and has been. "
                    "Pass a list of the batches, or a function that returns them afresh."
                )
            self._rest = self._start()
        return self._rest

    def peek(self) -> Iterator[Source]:
        rest = self._coming()
        yield from list(self._kept)
        while not (self._is_idle and any(batch.rows != 0 for batch in self._kept) and self._is_idle()):
            if (batch := next(rest, None)) is None:
                return
            self._kept.append(batch)
            yield batch

    def take(self) -> Iterator[Source]:
        rest, kept = self._coming(), self._kept
        self._rest, self._kept = None, deque()
        self._passes += 1
        while kept:
            yield kept.popleft()
        yield from rest

    def finish(self, rows: int) -> None:
        if self._rows not in (None, rows):
            raise DataError(
                f"{self._name} gave {self._rows:,} rows on one pass and {rows:,} on the next. "
                "The function must return the same batches afresh each time it is called."
            )
        self._rows = rows

    def close(self) -> None:
        self._kept.clear()
        self._rest = None
        self._passes += 1


@dataclass(frozen=True, kw_only=True, eq=False)
class StreamSplit(Split):
    batches: Callable[[Sequence[str], int], Iterator[pa.RecordBatch]]

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        return self.batches(columns, batch_rows)


class StreamSource(Source):
    local = True

    def __init__(
        self,
        name: str,
        start: Callable[[], Iterator[Source]],
        *,
        repeatable: bool,
        is_idle: Callable[[], bool] | None = None,
    ) -> None:
        """`start` begins a pass, in which each batch is a small source of its own.

        `is_idle` says when a look ahead should make do with the batches that have come.
        """
        self.name = name
        self.repeatable = repeatable
        self._feed = _Feed(name, start, repeatable, is_idle)
        self._kinds: tuple[Mapping[str, Kind], str | None] | None = None
        self.late_columns: dict[str, None] = {}
        self._describe()

    def _typed(self, batch: Source) -> Source:
        return batch if self._kinds is None else batch.with_kinds(*self._kinds)

    def _describe(self) -> None:
        schema = None
        rows = 0
        for number, batch in enumerate(map(self._typed, self._feed.peek()), 1):
            self.label_column = batch.label_column
            schema = unify([("", schema), ("", batch.schema)])[0] if rows else batch.schema
            rows += _LOOKAHEAD_ROWS if batch.rows is None else batch.rows
            settled = rows and not any(map(pa.types.is_null, schema.types))
            if settled or rows >= _LOOKAHEAD_ROWS or (rows and number >= _LOOKAHEAD_BATCHES):
                break
        if schema is None:
            raise DataError(f"{self.name} holds no batches. If it is an iterator, it may have been used up.")
        self.schema = schema
        self.splits = [StreamSplit(origin=self.name, part=0, first_row=0, rows=None, batches=self._read)]

    def _bind(self, batch: Source, number: int, columns: Sequence[str]) -> dict[str, pa.DataType]:
        """Return the types to convert this batch's columns to. A number may be wider than the first ones were."""
        if batch.schema.equals(self.schema, check_metadata=True):
            return {}
        known, found = ((each.schema.metadata or {}).get(BARE_WIDTH_KEY) for each in (self, batch))
        if known and found and known != found:
            raise DataError(f"X has {int(found)} columns in batch {number}, but {int(known)} in the first.")
        names = {known for name in self.schema.names for known in (name, *parents_of(name))}
        self.late_columns.update(
            {each.name: None for each in batch.schema if each.name not in names and not is_index(each)}
        )
        columns = [name for name in columns if not is_verbatim(name)]
        require_columns(columns, batch.schema.names, f"Batch {number} of {self.name}")
        return {
            name: stream_type(self.schema.field(name), batch.schema.field(name), f"batch {number}") for name in columns
        }

    def _read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        rows = 0
        for number, batch in enumerate(map(self._typed, self._feed.take()), 1):
            if batch.rows == 0:
                continue
            batch = with_null_fields(batch, columns)
            types = self._bind(batch, number, columns)
            for split in batch.splits:
                for piece in split.read(columns, batch_rows):
                    rows += piece.num_rows
                    yield conform(piece, types, f"batch {number}")
        self._feed.finish(rows)

    def head(self, columns: Sequence[str], rows: int) -> list[pa.RecordBatch]:
        pieces = []
        for number, batch in enumerate(map(self._typed, self._feed.peek()), 1):
            if batch.rows == 0:
                continue
            batch = with_null_fields(batch, columns)
            types = self._bind(batch, number, columns)
            for piece in batch.head(columns, rows):
                pieces.append(conform(piece, types, f"batch {number}"))
                rows -= piece.num_rows
            if rows <= 0:
                break
        return pieces

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> Source:
        typed = copy(self)
        typed._kinds = (kinds, target)
        typed._describe()
        return typed

    def close(self) -> None:
        self._feed.close()
