"""A source that stands for the data of another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from streamlin.sources.base import Bounds, RowFilter, Source, Split


@dataclass(frozen=True, kw_only=True, eq=False)
class WrappedSplit(Split):
    inner: Split

    @classmethod
    def around(cls, inner: Split, **fields: Any) -> Self:
        """Wrap a split. The result has the same place in the data, except where `fields` give another."""
        place: dict[str, Any] = {
            "origin": inner.origin,
            "part": inner.part,
            "first_row": inner.first_row,
            "rows": inner.rows,
        }
        return cls(inner=inner, **(place | fields))

    def coding(self, columns: frozenset[str]) -> Self:
        return self._with_inner(self.inner.coding(columns))

    def sparing(self, rows: RowFilter) -> Self:
        return self._with_inner(self.inner.sparing(rows))

    def to_end(self) -> Self:
        return self._with_inner(self.inner.to_end())

    def on_all_cores(self) -> Self:
        return self._with_inner(self.inner.on_all_cores())

    def _with_inner(self, inner: Split) -> Self:
        """A hint that changes nothing gives this very split, which is how a caller can tell."""
        return self if inner is self.inner else replace(self, inner=inner)

    def stored_columns(self, columns: Sequence[str]) -> Sequence[str]:
        """The columns of `inner` that these are made of."""
        return columns

    def bounds(self, column: str) -> Bounds | None:
        """A wrapper that changes a column's values must say so here."""
        return self.inner.bounds(column)

    def dictionary_bytes(self, columns: Sequence[str]) -> int:
        return self.inner.dictionary_bytes(self.stored_columns(columns))


class WrappedSource(Source):
    """Describes and recognises the data as `inner` does. Subclasses supply the splits."""

    def __init__(self, inner: Source) -> None:
        self.inner = inner
        self.name = inner.name
        self.schema = inner.schema
        self.size_bytes = inner.size_bytes
        self.repeatable = inner.repeatable
        self.parsed = inner.parsed
        self.local = inner.local
        self.label_column = inner.label_column
        self.reading = inner.reading
        self.late_columns = inner.late_columns
        self.listed_file = inner.listed_file

    def paths(self) -> list[Path]:
        return self.inner.paths()

    def fingerprint(self) -> str | None:
        return self.inner.fingerprint()

    def check_unchanged(self) -> None:
        self.inner.check_unchanged()

    def close(self) -> None:
        self.inner.close()
