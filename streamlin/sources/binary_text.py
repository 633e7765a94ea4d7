"""Text that is stored as bytes, as Impala, older Hive and NumPy's `S` arrays store it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from streamlin.sources.base import Split
from streamlin.sources.columns import conform
from streamlin.sources.wrapper import WrappedSplit

_JUDGED_ROWS = 100
_TEXT_TYPES = {
    pa.binary(): pa.string(),
    pa.large_binary(): pa.large_string(),
    pa.dictionary(pa.int32(), pa.binary()): pa.dictionary(pa.int32(), pa.string()),
    pa.dictionary(pa.int32(), pa.large_binary()): pa.dictionary(pa.int32(), pa.large_string()),
}
_TYPE_IDS = {kind.id for kind in _TEXT_TYPES}


@dataclass(frozen=True, kw_only=True, eq=False)
class _DecodedSplit(WrappedSplit):
    types: Mapping[str, pa.DataType]

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        for batch in self.inner.read(columns, batch_rows):
            # A column that comes as codes stays so.
            types = {name: _TEXT_TYPES[batch[name].type] for name in self.types if name in columns}
            yield conform(batch, types, self.origin)


def _text_type(kind: pa.DataType) -> pa.DataType | None:
    return _TEXT_TYPES.get(kind) if kind.id in _TYPE_IDS else None


def as_text(column: pa.Array) -> pa.Array:
    """The column as text if it holds bytes that are all UTF-8, and else as it is."""
    if (kind := _text_type(column.type)) is None:
        return column
    try:
        return column.cast(kind)
    except pa.ArrowInvalid:
        return column


def with_binary_as_text(schema: pa.Schema, splits: Sequence[Split]) -> tuple[pa.Schema, Sequence[Split]]:
    """The schema and splits with text for each binary column that begins as UTF-8. Images and digests stay bytes."""
    types = {field.name: kind for field in schema if (kind := _text_type(field.type))}
    if not types:
        return schema, splits
    first = next((batch for split in splits for batch in split.read(list(types), _JUDGED_ROWS)), None)
    if first is not None:
        types = {name: kind for name, kind in types.items() if as_text(first[name]).type == kind}
    if not types:
        return schema, splits
    decoded = [_DecodedSplit.around(split, types=types) for split in splits]
    return pa.schema([field.with_type(types.get(field.name, field.type)) for field in schema], schema.metadata), decoded
