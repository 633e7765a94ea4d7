"""Sources that read a struct's fields from the whole struct, or from a null that stands for it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from streamlin.sources.base import FIELD_KEY, Kind, Source, Split
from streamlin.sources.columns import conform, conversions, make_batch, require_columns
from streamlin.sources.structs import LeafField, has_structs, leaf_batch, leaves_of, parents_of, whole_leaf
from streamlin.sources.verbatim import is_verbatim
from streamlin.sources.wrapper import WrappedSource, WrappedSplit


@dataclass(frozen=True, kw_only=True, eq=False)
class _FieldsSplit(WrappedSplit):
    leaves: Mapping[str, LeafField]

    def stored_columns(self, columns: Sequence[str]) -> Sequence[str]:
        return list(dict.fromkeys(self.leaves[name].path[0] if name in self.leaves else name for name in columns))

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        require_columns([name for name in columns if not is_verbatim(name)], self.leaves, self.origin)
        leaves = [self.leaves.get(name) or whole_leaf(name, name) for name in columns]
        types = conversions(pa.schema([leaf.field for leaf in leaves if len(leaf.path) > 1]))
        for batch in self.inner.read(self.stored_columns(columns), batch_rows):
            yield conform(leaf_batch(batch, leaves), types, self.origin)


def with_fields(stored: pa.Schema, splits: Sequence[Split]) -> Sequence[Split]:
    """Splits that yield the fields of the structs that these yield."""
    if not has_structs(stored):
        return splits
    leaves = leaves_of(stored)
    return [_FieldsSplit.around(split, leaves=leaves) for split in splits]


def _padded(batch: pa.RecordBatch, columns: Sequence[str], absent: Sequence[str]) -> pa.RecordBatch:
    return make_batch(
        [pa.nulls(len(batch)) if name in absent else batch[name] for name in columns], columns, len(batch)
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class _NullFieldsSplit(WrappedSplit):
    absent: Sequence[str]

    def stored_columns(self, columns: Sequence[str]) -> Sequence[str]:
        return [name for name in columns if name not in self.absent]

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        for batch in self.inner.read(self.stored_columns(columns), batch_rows):
            yield _padded(batch, columns, self.absent)


class _NullFieldsSource(WrappedSource):
    def __init__(self, inner: Source, absent: Sequence[str]) -> None:
        super().__init__(inner)
        self._absent = absent
        added = [pa.field(name, pa.null(), metadata={FIELD_KEY: b"1"}) for name in absent]
        self.schema = pa.schema([*inner.schema, *added], inner.schema.metadata)
        self.splits = [_NullFieldsSplit.around(split, absent=absent) for split in inner.splits]

    def head(self, columns: Sequence[str], rows: int) -> list[pa.RecordBatch]:
        own = [name for name in columns if name not in self._absent]
        return [_padded(batch, columns, self._absent) for batch in self.inner.head(own, rows)]

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> Source:
        return with_null_fields(self.inner.with_kinds(kinds, target), self._absent)


def under_nulls(schema: pa.Schema, names: Iterable[str]) -> list[str]:
    """Those of the names that the schema lacks only because their struct is null in every row, and so has no type."""
    dotted = [name for name in names if "." in name and schema.get_field_index(name) < 0]
    nulls = {field.name for field in schema if pa.types.is_null(field.type)} if dotted else set()
    return [name for name in dotted if not nulls.isdisjoint(parents_of(name))]


def with_null_fields(source: Source, names: Iterable[str]) -> Source:
    absent = under_nulls(source.schema, names)
    return _NullFieldsSource(source, absent) if absent else source
