"""The lengths of strings, and batches that are bounded by them as well as by their rows."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from streamlin.arrays import is_text, raw

# A batch of an ordinary table holds less text than this. One that would hold more comes in pieces.
BATCH_TEXT_BYTES = 16 << 20
PIECE_TEXT_BYTES = 4 << 20

_NARROW_TEXT = (pa.string(), pa.binary())
_WIDE_TEXT = (pa.large_string(), pa.large_binary())


def is_bytes(kind: pa.DataType) -> bool:
    """Whether each value is a run of bytes, be it text or not."""
    return kind in _NARROW_TEXT or kind in _WIDE_TEXT


def has_offsets(kind: pa.DataType) -> bool:
    return bool(is_bytes(kind) or pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_map(kind))


def is_ragged(kind: pa.DataType) -> bool:
    """Whether these are maps, or lists of strings or ids, of which a row may hold any number."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return bool(is_text(kind.value_type) or pa.types.is_integer(kind.value_type))
    return bool(pa.types.is_map(kind))


def offset_dtype(kind: pa.DataType) -> np.dtype:
    return np.dtype(np.int64 if kind in _WIDE_TEXT or pa.types.is_large_list(kind) else np.int32)


def offsets_of(column: pa.Array) -> np.ndarray:
    """Where each string or list begins, and where the last one ends."""
    dtype = offset_dtype(column.type)
    if not len(column):
        return np.zeros(1, dtype)
    return np.frombuffer(column.buffers()[1], dtype, len(column) + 1, column.offset * dtype.itemsize)


def ragged_bytes(column: pa.Array) -> int:
    offsets = offsets_of(column)
    return int(column.values[int(offsets[0]) : int(offsets[-1])].nbytes)


def within_bytes(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Each batch, in halves for as long as its tags and maps are too large."""
    schema, ragged = None, []
    for batch in batches:
        # Looking at every column of every batch would slow a wide table.
        if schema is None or not batch.schema.equals(schema):
            schema = batch.schema
            ragged = [place for place, kind in enumerate(schema.types) if kind.num_fields and is_ragged(kind)]
        if len(batch) > 1 and sum(ragged_bytes(batch.column(place)) for place in ragged) > BATCH_TEXT_BYTES:
            yield from within_bytes([batch.slice(0, len(batch) // 2), batch.slice(len(batch) // 2)])
        else:
            yield batch


def text_bytes(batch: pa.RecordBatch, *, decoded: bool = False) -> int:
    """The size of the batch's strings, tags and maps. With `decoded`, a dictionary's entry counts for each row."""
    total = 0
    for column in batch.columns:
        if is_bytes(column.type):
            offsets = offsets_of(column)
            total += int(offsets[-1] - offsets[0])
        elif is_ragged(column.type):
            total += ragged_bytes(column)
        elif decoded and pa.types.is_dictionary(column.type) and is_bytes(column.type.value_type):
            lengths = np.diff(offsets_of(column.dictionary))
            codes = column.indices.drop_null() if column.null_count else column.indices
            total += int(lengths[raw(codes).astype(np.intp)].sum())
    return total


def piece_rows(row_bytes: float, batch_rows: int) -> int:
    """How many rows to read at a time, if each may hold this much text."""
    if row_bytes * batch_rows <= BATCH_TEXT_BYTES:
        return batch_rows
    return max(int(PIECE_TEXT_BYTES / row_bytes), 1)


def rejoined(pieces: Iterable[pa.RecordBatch], batch_rows: int) -> Iterator[pa.RecordBatch]:
    """Batches of `batch_rows` rows from smaller pieces. Those that would hold too much text stay in pieces."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for piece in pieces:
        while piece.num_rows:
            part = piece.slice(0, min(piece.num_rows, batch_rows - rows))
            piece = piece.slice(part.num_rows)
            held.append(part)
            rows += part.num_rows
            size += text_bytes(part)
            if size > BATCH_TEXT_BYTES:
                while held:
                    yield held.pop(0)
            if rows == batch_rows:
                if held:
                    held = [pa.concat_batches(held)]
                    yield held.pop()
                rows = size = 0
    if held:
        yield pa.concat_batches(held)
