"""Several files or batches as one table. Columns are bound by name, and their types may drift."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from streamlin.errors import DataError
from streamlin.sources.base import POINTS_KEY, SPARSE_WIDTH_KEY, Bounds, ColumnError, Kind, Source
from streamlin.sources.columns import check_width, common_type, conform, verbatim_types
from streamlin.sources.data_file import check_listed
from streamlin.sources.digest import digest_of
from streamlin.sources.fields import under_nulls, with_null_fields
from streamlin.sources.structs import clash_of, struct_names
from streamlin.sources.verbatim import marked
from streamlin.sources.wrapper import WrappedSplit


def width_of(field: pa.Field) -> int | None:
    """The width of a sparse column, where it is known."""
    width = (field.metadata or {}).get(SPARSE_WIDTH_KEY)
    return None if width is None else int(width)


def reconcile(known: pa.Field, known_in: str, found: pa.Field, found_in: str) -> pa.Field:
    """Return the field that holds the values of both, or raise a DataError that says why none does."""
    if known.equals(found, check_metadata=True):
        return known
    if (shared := common_type(known.type, found.type)) is None:
        raise DataError(
            f"Column {known.name!r} holds {found.type} in {found_in} but {known.type} in {known_in}. "
            "Store it as one type, name it in --categorical if it holds codes in text files, or leave it out "
            "with --exclude."
        )
    if width_of(known) != width_of(found):
        raise DataError(
            f"The sparse rows of {found_in} have {width_of(found)} columns, "
            f"but those of {known_in} have {width_of(known)}."
        )
    # A clash or a doubt in any part is one of the whole.
    field = (found if clash_of(found) or POINTS_KEY in (found.metadata or {}) else known).with_type(shared)
    for name, kind in verbatim_types([known, found]).items():
        field = marked(field, name, kind)
    return field


def stream_type(known: pa.Field, found: pa.Field, origin: str) -> pa.DataType:
    """Return the type for a later batch's column, which is that of the first rows unless it would lose values."""
    shared = reconcile(known, "the first rows", found, origin).type
    if shared == known.type or pa.types.is_null(known.type):
        return shared
    if pa.types.is_dictionary(known.type) and shared == known.type.value_type:
        return known.type
    if pa.types.is_floating(shared):
        return pa.float64()
    widens = pa.types.is_integer(shared) or pa.types.is_decimal(shared) or pa.types.is_timestamp(shared)
    return shared if widens else known.type


def unify(parts: Iterable[tuple[str, pa.Schema]]) -> tuple[pa.Schema, dict[str, str]]:
    """Return the schema of all the named parts together, and a message for each column that cannot be read."""
    distinct: list[tuple[str, pa.Schema]] = []
    for origin, schema in parts:
        if not distinct or not schema.equals(distinct[-1][1], check_metadata=True):
            distinct.append((origin, schema))
    fields: dict[str, tuple[pa.Field, str]] = {}
    faults: dict[str, str] = {}
    for origin, schema in distinct:
        for field in schema:
            known, known_in = fields.setdefault(field.name, (field, origin))
            try:
                shared = reconcile(known, known_in, field, origin)
                fields[field.name] = (shared, known_in if shared.type == known.type else origin)
            except DataError as error:
                faults.setdefault(field.name, str(error))
    # A struct that is null throughout one part has no fields there.
    for parent in struct_names(pa.schema([field for field, _ in fields.values()])):
        if parent in fields and pa.types.is_null(fields[parent][0].type):
            del fields[parent]
    for origin, schema in distinct:
        absent = fields.keys() - set(schema.names)
        for name in absent.difference(under_nulls(schema, absent)):
            faults.setdefault(
                name,
                f"{origin} has no column {name!r}, which {fields[name][1]} has. "
                "Add it, or leave it out with --exclude.",
            )
    return pa.schema([field for field, _ in fields.values()]), faults


def refuse_faulty(columns: Iterable[str], faults: Mapping[str, str]) -> None:
    for name in columns:
        if name in faults:
            raise ColumnError(faults[name], name)


def _promoted(batch: pa.RecordBatch, types: Mapping[str, pa.DataType], origin: str) -> pa.RecordBatch:
    # Text can turn out wider than the type that was agreed on, and must then stay so.
    fitting = {
        field.name: common_type(types[field.name], field.type) or field.type
        for field in (batch.schema if types else ())
        if field.name in types
    }
    return conform(batch, fitting, origin)


@dataclass(frozen=True, kw_only=True, eq=False)
class CombinedSplit(WrappedSplit):
    types: Mapping[str, pa.DataType]  # of the columns that this part stores differently
    faults: Mapping[str, str]  # of the whole source, so that a scan fails at once and not at the bad file

    def coding(self, columns: frozenset[str]) -> Self:
        return super().coding(columns.difference(self.types))

    def bounds(self, column: str) -> Bounds | None:
        found = None if column in self.faults else self.inner.bounds(column)
        if found is None or found.ends is None or column not in self.types:
            return found
        # A rule sees a value in the shared type, in which a float32 0.1 no longer equals 0.1.
        try:
            return replace(found, ends=_promoted(pa.record_batch([found.ends], [column]), self.types, self.origin)[0])
        except DataError:
            return None

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        refuse_faulty(columns, self.faults)
        for batch in self.inner.read(columns, batch_rows):
            yield _promoted(batch, self.types, self.origin)


class CombinedSource(Source):
    def __init__(self, name: str, parts: Sequence[Source], *, numbered: bool = False) -> None:
        """With `numbered`, parts that have no names of their own are called batch 1, batch 2, ..."""
        self.name = name
        self._numbered = numbered
        names = [f"batch {at + 1}" if numbered else part.name for at, part in enumerate(parts)]
        # Writers give a part without rows whatever schema comes to hand.
        filled = [at for at, part in enumerate(parts) if part.rows != 0]
        self.schema, self._faults = unify((names[at], parts[at].schema) for at in filled or [0])
        check_width(len(self.schema), name)
        dotted = [name for name in self.schema.names if "." in name]
        self._parts = parts = [with_null_fields(part, dotted) for part in parts]
        sizes = [part.size_bytes for part in parts]
        self.size_bytes = None if None in sizes else sum(filter(None, sizes))
        self.repeatable = all(part.repeatable for part in parts)
        self.parsed = any(part.parsed for part in parts)
        self.local = any(part.local for part in parts)
        self.label_column = parts[filled[0] if filled else 0].label_column
        self.reading = next((parts[at].reading for at in filled or [0] if parts[at].reading), None)
        late: list[Any] = [part.late_columns for part in parts if part.late_columns is not None]
        self.late_columns = ChainMap(*late) if late else None
        self._types = {at: self._differences(parts[at].schema) for at in filled}
        self.splits = [
            CombinedSplit.around(
                split, origin=names[at] if numbered else split.origin, part=at, types=types, faults=self._faults
            )
            for at, types in self._types.items()
            for split in parts[at].splits
        ]

    def _differences(self, schema: pa.Schema) -> dict[str, pa.DataType]:
        if schema.equals(self.schema):
            return {}
        shared = dict(zip(self.schema.names, self.schema.types, strict=True))
        return {field.name: shared[field.name] for field in schema if field.type != shared.get(field.name, field.type)}

    def head(self, columns: Sequence[str], rows: int) -> list[pa.RecordBatch]:
        refuse_faulty(columns, self._faults)
        batches = []
        for at, types in self._types.items():
            if rows <= 0:
                break
            for batch in self._parts[at].head(columns, rows):
                batches.append(_promoted(batch, types, self._parts[at].name))
                rows -= batch.num_rows
        return batches

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> Source:
        parts = [part.with_kinds(kinds, target) for part in self._parts]
        return CombinedSource(self.name, parts, numbered=self._numbered)

    def paths(self) -> list[Path]:
        return [path for part in self._parts for path in part.paths()]

    def fingerprint(self) -> str | None:
        digests = [part.fingerprint() for part in self._parts]
        return None if None in digests else digest_of(*digests)

    def check_unchanged(self) -> None:
        if listed := [part.listed_file for part in self._parts if part.listed_file]:
            check_listed(listed)
        for part in self._parts:
            if not part.listed_file:
                part.check_unchanged()

    def close(self) -> None:
        for part in self._parts:
            part.close()
