"""A source in which some columns may be absent, and then read as null."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from streamlin.sources.base import Kind, Source
from streamlin.sources.wrapper import WrappedSource, WrappedSplit


@dataclass(frozen=True, kw_only=True, eq=False)
class PaddedSplit(WrappedSplit):
    absent: frozenset[str]

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        for batch in self.inner.read([name for name in columns if name not in self.absent], batch_rows):
            arrays = [pa.nulls(batch.num_rows) if name in self.absent else batch[name] for name in columns]
            yield pa.RecordBatch.from_arrays(arrays, list(columns))


class PaddedSource(WrappedSource):
    def __init__(self, inner: Source, optional: Sequence[str]) -> None:
        """A column that is there under another letter case is not absent."""
        super().__init__(inner)
        self._optional = optional
        present = {name.lower() for name in inner.schema.names}
        absent = [name for name in optional if name.lower() not in present]
        self.schema = pa.schema([*inner.schema, *(pa.field(name, pa.null()) for name in absent)], inner.schema.metadata)
        self.splits = [
            PaddedSplit(
                origin=split.origin,
                part=split.part,
                first_row=split.first_row,
                rows=split.rows,
                inner=split,
                absent=frozenset(absent),
            )
            for split in inner.splits
        ]

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> Source:
        return PaddedSource(self.inner.with_kinds(kinds, target), self._optional)
