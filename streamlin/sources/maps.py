"""Maps from text to numbers, in the forms that they take where there is no type for them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamlin import arrays

MAP_TYPE = pa.map_(pa.string(), pa.float64())
# An object of numbers with more keys than this is a map, if most of them are absent from the usual row.
MOST_OPTIONAL_NUMBERS = 50
_JUDGED_ROWS = 2000


def has_open_keys(distinct: int, entries: int, objects: int, most: int = MOST_OPTIONAL_NUMBERS) -> bool:
    """Whether objects with so many entries in all, and so many different keys, use their keys as data."""
    return distinct > most and 2 * entries < distinct * objects


def is_entry_list(kind: pa.DataType) -> bool:
    """Whether this is a list of `key` and `value`, which is how Polars holds a map."""
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind)) or not pa.types.is_struct(kind.value_type):
        return False
    types = {each.name: each.type for each in kind.value_type}
    return types.keys() == {"key", "value"} and arrays.is_text(types["key"]) and arrays.is_number(types["value"])


def _map_array(counts: np.ndarray, keys: pa.Array, values: pa.Array, parent: pa.Array) -> pa.Array:
    offsets = arrays.to_arrow(np.concatenate([[0], np.cumsum(counts)]).astype(np.int32))
    mask = parent.is_null() if parent.null_count else None
    return pa.MapArray.from_arrays(offsets, keys.cast(pa.string()), values.cast(pa.float64(), safe=False), mask=mask)


def map_of_entries(column: pa.Array) -> pa.Array:
    entries = column.flatten()
    parts = dict(zip((each.name for each in entries.type), entries.flatten(), strict=True))
    if parts["key"].null_count:
        raise ValueError("an entry has no key")
    counts = np.where(arrays.raw(column.is_valid()), arrays.raw(column.value_lengths()), 0)
    return _map_array(counts, parts["key"], parts["value"], column)


def is_struct_of_numbers(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind)) and all(arrays.is_number(each.type) for each in kind)


def map_of_struct(column: pa.Array) -> pa.Array:
    """Each field that is not null becomes an entry."""
    children = column.flatten()
    held = [np.flatnonzero(arrays.raw(child.is_valid())) for child in children]
    rows = np.concatenate([np.zeros(0, np.int64), *held])
    order = arrays.to_arrow(np.argsort(rows, kind="stable"))
    numbers = [child.drop_null().cast(pa.float64(), safe=False) for child in children]
    values = pa.concat_arrays([pa.nulls(0, pa.float64()), *numbers]).take(order)
    places = arrays.to_arrow(np.repeat(np.arange(len(held)), list(map(len, held)))).take(order)
    keys = pa.array([each.name for each in column.type], pa.string()).take(places)
    return _map_array(np.bincount(rows, minlength=len(column)), keys, values, column)


def with_structs_as_maps(column: pa.Array, name: str, maps: Sequence[str]) -> pa.Array:
    """The column with a map for each struct in it whose full name is among `maps`."""
    if name in maps and is_struct_of_numbers(column.type):
        return map_of_struct(column)
    if not pa.types.is_struct(column.type) or not any(each.startswith(f"{name}.") for each in maps):
        return column
    fields = list(column.type)
    children = [with_structs_as_maps(column.field(at), f"{name}.{each.name}", maps) for at, each in enumerate(fields)]
    fields = [each.with_type(child.type) for each, child in zip(fields, children, strict=True)]
    return pa.StructArray.from_arrays(children, fields=fields, mask=column.is_null())


def _with_maps(kind: pa.DataType, sample: Sequence[Any]) -> pa.DataType:
    if not pa.types.is_struct(kind):
        return kind
    objects = [each for each in sample if isinstance(each, Mapping)]
    if is_struct_of_numbers(kind) and has_open_keys(kind.num_fields, sum(map(len, objects)), len(objects)):
        return MAP_TYPE
    return _with_inner_maps(kind, objects)


def _with_inner_maps(kind: pa.DataType, objects: Sequence[Mapping[str, Any]]) -> pa.DataType:
    return pa.struct(
        field.with_type(_with_maps(field.type, [each.get(field.name) for each in objects]))
        if pa.types.is_struct(field.type)
        else field
        for field in kind
    )


def records_type(records: Sequence[Any]) -> pa.DataType:
    """The type of a list of dicts, in which a dict whose keys are data is a map and not a vast struct."""
    kind = pa.infer_type(records, from_pandas=True)
    sample = [each for each in _spread(records) if isinstance(each, Mapping)]
    return _with_inner_maps(kind, sample) if pa.types.is_struct(kind) else kind


def _spread(values: Any) -> Sequence[Any]:
    return list(values[:: max(len(values) // _JUDGED_ROWS, 1)])


def column_of_maps(values: Any) -> pa.Array | None:
    """A list or array of Python objects as a column, if it holds maps that Arrow would not know for such."""
    if not (isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.dtype.kind == "O")):
        return None
    sample = _spread(values)
    first = next((each for each in sample if each is not None and _is_filled(each)), None)
    if isinstance(first, list) and isinstance(first[0], tuple) and list(map(type, first[0]))[:1] == [str]:
        # This is how pandas holds a map that it has read from Parquet.
        return pa.array(values, MAP_TYPE, from_pandas=True) if isinstance(first[0][-1], int | float) else None
    if not isinstance(first, dict):
        return None
    return pa.array(values, _with_maps(pa.infer_type(values, from_pandas=True), sample), from_pandas=True)


def _is_filled(value: object) -> bool:
    """pandas writes a missing object as NaN."""
    return bool(value) if isinstance(value, list | dict) else not isinstance(value, float)
