"""Columns as they are stored, for --keep, where a source offers something else: a struct's fields, or seconds.

Splits of binary data yield any stored column under its `verbatim` name. A schema does not list those names. Their
types ride in the metadata of an offered column, which passes through every wrapper.
"""

from collections.abc import Iterable
from typing import TypeVar

import pyarrow as pa

_PREFIX = "\0verbatim "
_KEY = b"streamlin.verbatim."

Rows = TypeVar("Rows", pa.Table, pa.RecordBatch)


def verbatim(name: str) -> str:
    return _PREFIX + name


def is_verbatim(name: str) -> bool:
    return name.startswith(_PREFIX)


def stored_name(name: str) -> str:
    return name.removeprefix(_PREFIX)


def marked(field: pa.Field, name: str, kind: pa.DataType) -> pa.Field:
    """Note on an offered column that it comes from the stored column `name`, of this type."""
    described = pa.schema([(name, kind)]).serialize().to_pybytes()
    return field.with_metadata({**(field.metadata or {}), _KEY + name.encode(): described})


def verbatim_fields(offered: Iterable[pa.Field]) -> list[pa.Field]:
    """The stored columns that these are marked with. Parts that differ may give one name several types."""
    marks = (value for field in offered for key, value in (field.metadata or {}).items() if key.startswith(_KEY))
    return [pa.ipc.read_schema(pa.py_buffer(mark)).field(0) for mark in marks]


def selected(rows: Rows, columns: Iterable[str]) -> Rows:
    """These columns of stored rows, some of which may be wanted verbatim."""
    names = list(columns)
    if not any(map(is_verbatim, names)):
        return rows.select(names)
    chosen = rows.select([name if name in rows.schema.names else stored_name(name) for name in names])
    schema = pa.schema([field.with_name(name) for field, name in zip(chosen.schema, names, strict=True)])
    return type(rows).from_arrays(chosen.columns, schema=schema)
