"""A struct's fields as columns of their own, named `parent.field`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from streamlin.arrays import is_list, is_number
from streamlin.sources.base import CLASH_KEY, FIELD_KEY
from streamlin.sources.pandas_types import translation
from streamlin.sources.verbatim import marked

SPARK_VECTOR_FIELDS = {"type", "size", "indices", "values"}


class LeafField(NamedTuple):
    field: pa.Field  # under its full name
    path: tuple[str, ...]


def is_spark_vector(kind: pa.DataType) -> bool:
    if not pa.types.is_struct(kind) or kind.num_fields != 4 or {each.name for each in kind} != SPARK_VECTOR_FIELDS:
        return False
    indices, values = kind.field("indices").type, kind.field("values").type
    return (
        pa.types.is_integer(kind.field("type").type)
        and is_number(kind.field("size").type)
        and (pa.types.is_null(indices) or (is_list(indices) and is_number(indices.value_type)))
        and is_list(values)
        and is_number(values.value_type)
    )


def has_fields(field: pa.Field) -> bool:
    """Whether this column is read as its fields. Some structs stand for one value."""
    return pa.types.is_struct(field.type) and not is_spark_vector(field.type) and translation(field) is None


def _leaves(field: pa.Field, path: tuple[str, ...]) -> Iterator[LeafField]:
    if has_fields(field) and field.type.num_fields:
        for child in field.type:
            yield from _leaves(child, (*path, child.name))
        return
    if has_fields(field):
        field = pa.field(field.name, pa.null())
    if len(path) > 1:
        field = pa.field(".".join(path), field.type, metadata={**(field.metadata or {}), FIELD_KEY: b"1"})
    yield LeafField(field, path)


def leaves_of(stored: Iterable[pa.Field]) -> dict[str, LeafField]:
    """The columns that are read from these, in order. Of two with one name, the less nested is kept and marked."""
    found: dict[str, LeafField] = {}
    for root in stored:
        for leaf in _leaves(root, (root.name,)):
            if other := found.pop(leaf.field.name, None):
                leaf, hidden = sorted((other, leaf), key=lambda each: len(each.path))
                metadata = {**(leaf.field.metadata or {}), CLASH_KEY: hidden.path[0].encode()}
                leaf = LeafField(leaf.field.with_metadata(metadata), leaf.path)
            found[leaf.field.name] = leaf
    return found


def has_structs(stored: pa.Schema) -> bool:
    return any(map(pa.types.is_struct, stored.types)) and any(map(has_fields, stored))


def flat_schema(stored: pa.Schema) -> pa.Schema:
    if not has_structs(stored):
        return stored
    fields = {name: leaf.field for name, leaf in leaves_of(stored).items()}
    for root in filter(has_fields, stored):
        first = next(_leaves(root, (root.name,))).field.name
        fields[first] = marked(fields[first], root.name, root.type)
    return pa.schema(fields.values(), stored.metadata)


def whole_leaf(name: str, stored: str) -> LeafField:
    """The column `stored` under this name, with any fields left in it."""
    return LeafField(pa.field(name, pa.struct([])), (stored,))


def leaf_batch(batch: pa.RecordBatch, leaves: Sequence[LeafField]) -> pa.RecordBatch:
    """These columns of a nested batch. A field is null wherever a struct above it is."""
    arrays: dict[tuple[str, ...], pa.Array]
    arrays = {(name,): column for name, column in zip(batch.schema.names, batch.columns, strict=True)}

    def array_at(path: tuple[str, ...]) -> pa.Array:
        if path not in arrays:
            parent = array_at(path[:-1])
            arrays.update(zip(((*path[:-1], child.name) for child in parent.type), parent.flatten(), strict=True))
        return arrays[path]

    columns = [pa.nulls(len(batch)) if pa.types.is_null(field.type) else array_at(path) for field, path in leaves]
    fields = [leaf.field.with_type(column.type) for leaf, column in zip(leaves, columns, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields)) if leaves else batch.select([])


def parents_of(name: str) -> Iterator[str]:
    """The structs that a column of this name could be a field of, from the outermost."""
    return (name[:at] for at, sign in enumerate(name) if sign == ".")


def is_field(field: pa.Field) -> bool:
    """Whether this column is a field of a struct."""
    return FIELD_KEY in (field.metadata or {})


def struct_names(schema: pa.Schema) -> set[str]:
    """The full names of the structs whose fields are among these columns."""
    dotted = (schema.field(place) for place, name in enumerate(schema.names) if "." in name)
    return {parent for field in dotted if is_field(field) for parent in parents_of(field.name)}


def clash_of(field: pa.Field) -> str | None:
    """The struct that has a field with the same full name as this column, if there is one."""
    struct = (field.metadata or {}).get(CLASH_KEY)
    return None if struct is None else str(struct.decode())
