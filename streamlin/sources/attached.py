"""Labels and weights that are given beside the data, as further columns of it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamlin.errors import DataError, UsageError
from streamlin.sources.base import Kind, Source, Split
from streamlin.sources.columns import check_names, make_batch, unique_name
from streamlin.sources.digest import digest_of, digest_of_batches
from streamlin.sources.pandas_indexes import compare_indexes, indexes_of, stored_index
from streamlin.sources.tables import TableSource
from streamlin.sources.vectors import to_column
from streamlin.sources.wrapper import WrappedSource, WrappedSplit


def label_name(taken: Iterable[str]) -> str:
    return unique_name("y", set(taken))


def length_mismatch(name: str, values: int, rows: int | str, origin: str) -> DataError:
    return DataError(f"{name} has {values} values, but {origin} has {rows} rows. Give one value a row.")


def _joined(
    batches: Iterable[pa.RecordBatch], attached: Mapping[str, pa.Array], columns: Sequence[str], origin: str
) -> Iterator[pa.RecordBatch]:
    start = 0
    for batch in batches:
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name, values in attached.items():
            if len(values) < start + batch.num_rows:
                raise length_mismatch(name, len(values), "more", origin)
            arrays[name] = values.slice(start, batch.num_rows)
        start += batch.num_rows
        yield make_batch([arrays[name] for name in columns], columns, batch.num_rows)


@dataclass(frozen=True, kw_only=True, eq=False)
class AttachedSplit(WrappedSplit):
    attached: Mapping[str, pa.Array]

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        own = [name for name in columns if name not in self.attached]
        rows = 0
        for batch in _joined(self.inner.read(own, batch_rows), self.attached, columns, self.origin):
            rows += batch.num_rows
            yield batch
        for name, values in self.attached.items():
            if len(values) != rows:
                raise length_mismatch(name, len(values), rows, self.origin)


class AttachedSource(WrappedSource):
    def __init__(self, inner: Source, labels: Any, extra: Mapping[str, Any]) -> None:
        super().__init__(inner)
        self.local = True
        self._labels = None if labels is None else to_column(labels, "y")
        self._extra = {name: to_column(values, name) for name, values in extra.items()}
        self._attached = dict(self._extra)
        if self._labels is not None:
            self.label_column = label_name([*inner.schema.names, *extra])
            self._attached = {self.label_column: self._labels, **self._extra}
        added = [pa.field(name, values.type) for name, values in self._attached.items()]
        self.schema = pa.schema([*inner.schema, *added], inner.schema.metadata)
        check_names(self.schema.names, self.name)
        self.splits = list(self._splits())
        if indexes := indexes_of({"y": labels, **extra}):
            own = stored_index(inner.table) if isinstance(inner, TableSource) else None
            compare_indexes(indexes if own is None else {"X": own, **indexes})

    def _splits(self) -> Iterator[Split]:
        rows = self.inner.rows
        if rows is None and len(self.inner.splits) > 1:
            raise UsageError(
                f"Values given beside {self.name} cannot be matched to its rows, whose number only reading "
                "tells. Store them as a column of the data."
            )
        for name, values in self._attached.items():
            if rows is not None and len(values) != rows:
                raise length_mismatch(name, len(values), rows, self.name)
        start = 0
        for split in self.inner.splits:
            attached = {name: values.slice(start, split.rows) for name, values in self._attached.items()}
            yield AttachedSplit.around(split, attached=attached)
            start += split.rows or 0

    def head(self, columns: Sequence[str], rows: int) -> list[pa.RecordBatch]:
        own = [name for name in columns if name not in self._attached]
        return list(_joined(self.inner.head(own, rows), self._attached, columns, self.name))

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> Source:
        own = {name: kind for name, kind in kinds.items() if name not in self._extra}
        return AttachedSource(self.inner.with_kinds(own, target), self._labels, self._extra)

    def fingerprint(self) -> str | None:
        if (inner := self.inner.fingerprint()) is None:
            return None
        columns = (make_batch([values], [name], len(values)) for name, values in self._attached.items())
        return digest_of(inner, digest_of_batches(columns))
