"""The first rows that a Trainer is fed, kept raw until there are enough to settle its terms on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.design.design import Design
from streamlin.design.hashing import with_terms
from streamlin.encoding.encoder import Encoder
from streamlin.errors import DataError
from streamlin.learners.terms.sample import STREAM_ROWS, sample_of
from streamlin.options import FitOptions
from streamlin.sources import Source
from streamlin.terms import Term


@dataclass(frozen=True)
class HeldRows:
    terms: tuple[Term, ...]  # as they were written
    # Arrow IPC streams. They can be saved, and share no memory with arrays that the caller may use again.
    batches: tuple[np.ndarray, ...] = ()
    rows: int = 0

    @property
    def is_full(self) -> bool:
        return self.rows >= STREAM_ROWS

    def extended(self, encoder: Encoder, source: Source) -> Self:
        """Add the source's first rows, as far as there is room, under the names that the design gives its columns."""
        names = list(encoder.design.kinds())
        columns = [encoder.source_names.get(name, name) for name in names]
        room = STREAM_ROWS - self.rows
        tables = [_plain(batch, names, source.schema) for batch in source.head(columns, room)]
        if not tables:
            return self
        # The last batch has the types that suit all so far.
        earlier = [_read(batch).slice(0, 0) for batch in self.batches[-1:]]
        table = _joined([*earlier, *tables]).slice(0, room)
        return replace(self, batches=(*self.batches, _written(table)), rows=self.rows + table.num_rows)

    def table(self, batches: int | None = None) -> pa.Table:
        """Return the rows of the first so many batches, or of all. A column is null where a batch lacked it."""
        tables = [_read(batch) for batch in self.batches]
        return _joined([tables[-1].slice(0, 0), *tables[:batches]]).combine_chunks()

    def unsettled(self, design: Design, options: FitOptions) -> Design:
        """Undo `provisional`, and keep the columns that have joined or changed their kind since."""
        written = {term.name: term for term in self.terms}
        return with_terms(design, tuple(written.get(term.name, term) for term in design.terms), options)


def provisional(design: Design, options: FitOptions) -> Design:
    """Return a design that needs no sample and stays small, by which to check each batch as it comes."""
    no_rows = sample_of(design, "", [])
    fitted = (term.fitted(no_rows) for term in design.terms)
    terms = tuple((term.hashed() or term) if term.is_sized_by_sample else term for term in fitted)
    return with_terms(design, terms, options)


def _plain(batch: pa.RecordBatch, names: Sequence[str], schema: pa.Schema) -> pa.Table:
    """A column without a value gets no type, since a later batch may give it any."""
    columns = [pa.nulls(len(column)) if _is_blank(column) else column for column in map(arrays.plain, batch.columns)]
    fields = [
        pa.field(name, column.type, metadata=schema.field(own).metadata)
        for name, own, column in zip(names, batch.schema.names, columns, strict=True)
    ]
    return pa.table(columns, schema=pa.schema(fields))


def _is_blank(column: pa.Array) -> bool:
    if pa.types.is_floating(column.type):
        return bool(np.isnan(arrays.floats(column)).all())
    return bool(column.null_count == len(column))


def _joined(tables: Sequence[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise DataError(
            f"The terms are settled on the first {STREAM_ROWS:,} rows, in which each column must keep its type. {error}"
        ) from error


def _written(table: pa.Table) -> np.ndarray:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8).copy()


def _read(batch: np.ndarray) -> pa.Table:
    """The bytes may come from a damaged file, and kernels check no bounds."""
    try:
        table = pa.ipc.open_stream(pa.py_buffer(batch)).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"The rows that the trainer holds cannot be read: {error}") from error
    return table
