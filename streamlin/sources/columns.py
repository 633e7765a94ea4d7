"""The few column types that sources hand on, and how columns of other types become them."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from streamlin.arrays import is_list, to_arrow, value_type
from streamlin.errors import DataError, LimitError, StreamlinError
from streamlin.limits import MAX_COLUMNS
from streamlin.sources.base import INDEX_KEY, SPARSE_TYPE
from streamlin.sources.maps import MAP_TYPE, is_entry_list, map_of_entries
from streamlin.sources.pandas_types import EXTENSION_KEYS, translation
from streamlin.sources.structs import flat_schema, is_field
from streamlin.sources.verbatim import marked, stored_name, verbatim_fields


def is_index(field: pa.Field) -> bool:
    """Whether pandas stored its index in this column."""
    return INDEX_KEY in (field.metadata or {})


def one_line(error: BaseException) -> str:
    """A library's message, fit to stand inside one of ours."""
    text = "".join(char if char.isprintable() else " " for char in str(error))
    return " ".join(text.split())[:300].rstrip(".") or type(error).__name__


@contextmanager
def reported_as(problem: str) -> Iterator[None]:
    """Turn what a library raises on bad data into a DataError that starts with `problem`."""
    try:
        yield
    except (StreamlinError, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError, OverflowError) as error:
        raise DataError(f"{problem}: {one_line(error)}.") from error


def plain_type(stored: pa.DataType) -> pa.DataType:
    """The type that a column stored as `stored` is read as."""
    if pa.types.is_float16(stored):
        return pa.float32()
    if pa.types.is_string_view(stored):
        return pa.large_string()
    if pa.types.is_binary_view(stored):
        return pa.large_binary()
    if pa.types.is_decimal32(stored) or pa.types.is_decimal64(stored):
        return pa.decimal128(stored.precision, stored.scale)
    if pa.types.is_run_end_encoded(stored):
        return plain_type(stored.value_type)
    if isinstance(stored, pa.FixedShapeTensorType):
        return plain_type(stored.storage_type)
    if isinstance(stored, pa.Bool8Type):
        return pa.bool_()
    if pa.types.is_dictionary(stored):
        # pandas sizes the codes to each frame's categories, and the next frame may have more.
        return pa.dictionary(pa.int32(), plain_type(stored.value_type))
    if is_entry_list(stored):
        return MAP_TYPE
    if pa.types.is_map(stored):
        key, item = (value_type(plain_type(each)) for each in (stored.key_type, stored.item_type))
        return stored if (key, item) == (stored.key_type, stored.item_type) else pa.map_(key, item)
    if not hasattr(stored, "value_type") or (is_list(stored) and is_entry_list(stored.value_type)):
        return stored
    if (values := value_type(plain_type(stored.value_type))) == stored.value_type:
        return stored
    if pa.types.is_fixed_size_list(stored):
        return pa.list_(values, stored.list_size)
    return pa.large_list(values)


def plain_type_of(field: pa.Field) -> pa.DataType:
    """The type that this column is read as, which its metadata may have a say in."""
    translated = translation(field)
    return translated.type if translated else plain_type(field.type)


def check_width(columns: int, origin: str) -> None:
    if columns > MAX_COLUMNS:
        raise LimitError(
            f"{origin} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Give data this wide in sparse form (LIBSVM or SciPy)."
        )


def check_names(names: Sequence[str], origin: str) -> None:
    check_width(len(names), origin)
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise DataError(f"{origin} has {count} columns named {name!r}. Give each column its own name.")


def plain_schema(stored: pa.Schema, origin: str) -> pa.Schema:
    """The schema that a source offers for data stored as `stored`."""
    check_names(stored.names, origin)
    index = _pandas_index(stored)
    flat = flat_schema(stored)
    check_width(len(flat), origin)
    fields = []
    for field in flat:
        metadata = {INDEX_KEY: b"1"} if field.name in index else field.metadata
        if metadata and translation(field):
            metadata = {key: value for key, value in metadata.items() if key not in EXTENSION_KEYS} or None
        plain = pa.field(field.name, plain_type_of(field), metadata=metadata)
        fields.append(marked(plain, field.name, plain_type(field.type)) if _may_be_translated(field) else plain)
    return pa.schema(fields)


def _may_be_translated(field: pa.Field) -> bool:
    """Whether this stored column may be offered with other values: as text, in seconds, or unpacked."""
    kind = value_type(plain_type(field.type))
    is_binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
    return not is_field(field) and bool(is_binary or pa.types.is_struct(kind) or translation(field))


def verbatim_types(offered: Iterable[pa.Field]) -> dict[str, pa.DataType]:
    """The types of the stored columns that are offered as something else."""
    types: dict[str, pa.DataType] = {}
    for field in verbatim_fields(offered):
        known = types.get(field.name, field.type)
        shared = common_type(known, field.type)
        types[field.name] = known if shared is None else shared
    return types


def _pandas_index(schema: pa.Schema) -> set[str]:
    # Tools that rewrite a pandas file drop the metadata but keep these names.
    names = {name for name in schema.names if name.startswith("__index_level_")} | {"__null_dask_index__"}
    try:
        described = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        return names | {name for name in described if isinstance(name, str)}
    except (KeyError, TypeError, ValueError):
        return names


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """The type that holds the values of both, if there is one."""
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    try:
        schemas = [pa.schema([("column", value_type(kind))]) for kind in (first, second)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def convert(column: pa.Array, wanted: pa.DataType, name: str, origin: str) -> pa.Array:
    if column.type == wanted:
        return column
    with reported_as(f"Column {name!r} of {origin} cannot be read as {wanted}"):
        if pa.types.is_run_end_encoded(column.type):
            import pyarrow.compute as pc

            column = pc.run_end_decode(column)
        if column.null_count == len(column):
            return pa.nulls(len(column), wanted)
        if wanted == MAP_TYPE and is_entry_list(column.type):
            return map_of_entries(column)
        if pa.types.is_dictionary(wanted) and not pa.types.is_dictionary(column.type):
            column = column.cast(wanted.value_type).dictionary_encode()
        # Integers past 2^53 may round on the way to a float, as they do in any model.
        return column.cast(wanted, safe=not pa.types.is_floating(wanted))


def make_batch(columns: Sequence[pa.Array], names: Sequence[str], rows: int) -> pa.RecordBatch:
    """A batch that knows its length even when it has no columns."""
    if not columns:
        return pa.RecordBatch.from_arrays([pa.nulls(rows)], names=[""]).select([])
    return pa.RecordBatch.from_arrays(list(columns), names=list(names))


def sparse_column(offsets: np.ndarray, indices: np.ndarray, values: np.ndarray) -> pa.Array:
    """Build a column of SPARSE_TYPE from the three arrays of a CSR matrix."""
    arrays = [to_arrow(indices.astype(np.int32, copy=False)), to_arrow(values)]
    entries = pa.StructArray.from_arrays(arrays, fields=list(SPARSE_TYPE.value_type))
    return pa.LargeListArray.from_arrays(to_arrow(offsets.astype(np.int64)), entries)


def conform(batch: pa.RecordBatch, types: Mapping[str, pa.DataType], origin: str) -> pa.RecordBatch:
    """`batch` with those of its columns that `types` names converted."""
    if not types:
        return batch
    names = batch.schema.names
    columns = batch.columns
    for at, name in enumerate(names):
        if name in types:
            if translated := translation(batch.schema.field(at)):
                with reported_as(f"Column {name!r} of {origin} cannot be read as {translated.type}"):
                    columns[at] = translated.apply(columns[at])
            columns[at] = convert(columns[at], types[name], name, origin)
    return make_batch(columns, names, batch.num_rows)


def conversions(stored: pa.Schema) -> dict[str, pa.DataType]:
    """The columns that are not stored as they are read, with the types they are read as."""
    return {field.name: plain for field in stored if (plain := plain_type_of(field)) != field.type}


def require_columns(wanted: Iterable[str], present: Iterable[str], origin: str) -> None:
    known = set(present)
    for name in map(stored_name, wanted):
        if name not in known:
            raise DataError(f"{origin} has no column {name!r}.")


def ipc_selection(stored: pa.Schema, columns: Sequence[str], origin: str) -> pa.ipc.IpcReadOptions:
    """Return the options with which Arrow's IPC reader unpacks only these columns."""
    require_columns(columns, stored.names, origin)
    # An empty list would mean every column.
    included = sorted({stored.get_field_index(stored_name(name)) for name in columns}) or [0]
    return pa.ipc.IpcReadOptions(use_threads=False, included_fields=included)


def unique_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def slices(batch: pa.RecordBatch, rows: int) -> Iterator[pa.RecordBatch]:
    for start in range(0, batch.num_rows, rows):
        yield batch.slice(start, min(rows, batch.num_rows - start))
