"""The column that a key of JSON Lines makes, and how its values become that column."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlin.arrays import raw, to_arrow
from streamlin.read_options import ReadOptions
from streamlin.sources.base import Kind
from streamlin.sources.maps import MAP_TYPE, map_of_entries
from streamlin.sources.structs import SPARK_VECTOR_FIELDS
from streamlin.sources.text import dates
from streamlin.sources.text.cells import BadCell, ColumnFormat, Spelling
from streamlin.sources.text.compute import nulled, strings
from streamlin.sources.text.json_keys import JsonKey, Number, Path, form_of, spelt
from streamlin.sources.text.shapes import Shape, profiles_of

# "pairs" is a map that is written as a list of keys and values. "other" is offered as JSON, and makes no feature.
Sort = Literal["scalar", "list", "map", "pairs", "spark", "other"]

_NUMBERS = pa.list_(pa.float64())
_SPARK_TYPE = pa.struct({"type": pa.int64(), "size": pa.int64(), "indices": _NUMBERS, "values": _NUMBERS})
_PAIRS_TYPE = pa.list_(pa.struct({"key": pa.string(), "value": pa.float64()}))
_ID_DIGITS = 16
_MOST_QUOTED_CODES = 20
_FORM_NAMES = {"bool": "true or false", "text": "text", "list": "a list", "object": "an object"}


@dataclass(frozen=True)
class JsonColumn:
    name: str
    path: Path
    sort: Sort
    type: pa.DataType  # of a Spark vector, before it is unpacked
    date_format: str | None = None
    vector_size: int | None = None


def _is_spark_vector(key: JsonKey, kind: Kind | None) -> bool:
    names = key.fields.keys()
    if not {"type", "values"} <= names <= SPARK_VECTOR_FIELDS or key.fields["values"].form != "list":
        return False
    types = set(key.fields["type"].sample)
    return kind in ("vector", "sparse") or (types <= {"0", "1"} if len(names) == 4 else types == {"1"})


def _is_pairs(key: JsonKey) -> bool:
    fields = key.elements.fields if key.elements else {}
    return fields.keys() == {"key", "value"} and fields["key"].form == "text" and fields["value"].is_numeric


def column_keys(key: JsonKey, kinds: Mapping[str, Kind], path: Path = ()) -> Iterator[tuple[Path, JsonKey]]:
    """The keys below this one that are columns, and not structs of them."""
    for name, inner in key.fields.items():
        kind = kinds.get(".".join((*path, name)))
        if inner.form == "object" and inner.fields and not _is_spark_vector(inner, kind):
            yield from column_keys(inner, kinds, (*path, name))
        else:
            yield (*path, name), inner


def column_for(path: Path, key: JsonKey, kind: Kind | None, read: ReadOptions, seen_all: bool) -> JsonColumn:
    """`kind` is how the caller needs it. Without `seen_all`, later lines may hold what none has yet."""
    name = ".".join(path)
    if key.map_values and key.map_values.is_numeric:
        return JsonColumn(name, path, "map", MAP_TYPE)
    if _is_pairs(key):
        return JsonColumn(name, path, "pairs", MAP_TYPE)
    if _is_spark_vector(key, kind):
        sizes = key.fields.get("size", JsonKey()).sample
        size = int(sizes[0]) if sizes and sizes[0].isdecimal() else key.fields["values"].first_length
        return JsonColumn(name, path, "spark", _SPARK_TYPE, vector_size=size)
    if key.form == "list" and key.elements and key.elements.is_scalar:
        return JsonColumn(name, path, "list", pa.list_(_element_type(key.elements, kind)))
    if key.form == "object" and not (key.fields or key.map_values):
        return JsonColumn(name, path, "other", pa.null())
    if not key.is_scalar:
        return JsonColumn(name, path, "other", pa.json_())
    return JsonColumn(name, path, "scalar", *_scalar_type(key, kind, read, seen_all))


def _number_type(key: JsonKey) -> pa.DataType:
    return pa.int64() if key.forms.keys() == {"integer"} else pa.float64()


def _has_long_ids(key: JsonKey) -> bool:
    long = sum(len(cell) >= _ID_DIGITS for cell in key.sample)
    return "long" in key.forms and "real" not in key.forms and 2 * long > len(key.sample)


def _element_type(key: JsonKey, kind: Kind | None) -> pa.DataType:
    if kind == "vector":
        return pa.bool_() if key.form == "bool" else pa.float64()
    if key.form in (None, "text") or _has_long_ids(key) or (kind == "tags" and not key.is_numeric):
        return pa.string()
    return pa.bool_() if key.form == "bool" else _number_type(key)


def has_quoted_integers(key: JsonKey) -> bool:
    """Whether its values are many different whole numbers in quotes, without the leading zeros of codes."""
    distinct = set(key.sample)
    is_whole = all(re.fullmatch(r"0|-?[1-9]\d{0,14}", cell) for cell in distinct)
    return key.forms.keys() == {"text"} and len(distinct) > _MOST_QUOTED_CODES and is_whole


def _scalar_type(key: JsonKey, kind: Kind | None, read: ReadOptions, seen_all: bool) -> tuple[pa.DataType, str | None]:
    forms = key.forms.keys()
    if kind == "text" or (kind == "level" and not (seen_all and forms in ({"integer"}, {"bool"}))):
        return pa.string(), None
    if not forms:
        expects_numbers = kind == "number" or (kind is None and not seen_all)
        return (pa.float64() if expects_numbers else pa.bool_() if kind == "bool" else pa.null()), None
    if forms == {"bool"} and kind != "time":
        return pa.bool_(), None
    if kind is None and _has_long_ids(key):
        return pa.string(), None
    if key.is_numeric and kind != "time":
        return _number_type(key), None
    (profile,) = profiles_of(pa.Table.from_arrays([strings(key.sample)], [""]), read)
    found = kind if kind in ("number", "bool", "time") else profile.kind()
    # Quotes say that "12" is a code, but many programs also quote amounts such as "19.99".
    amounts = found == "number" and profile.counts()[Shape.REAL] and len(set(key.sample)) > _MOST_QUOTED_CODES
    if kind is None and forms == {"text"} and found != "time" and not amounts:
        return pa.string(), None
    date_format = read.date_format if found == "time" and not profile.is_iso() else None
    return dates.type_of(date_format) if date_format else profile.type_as(found or "number"), date_format


def _misfit(column: JsonColumn, row: int, value: object, expected: str, holder: str = "it") -> BadCell:
    found = _FORM_NAMES.get(form_of(value), "a number")
    problem = f"{holder} holds {found}, but {expected} on earlier lines. Mend the line, or leave it out with --exclude."
    return BadCell(column.name, row, problem)


def _value_at(record: Any, column: JsonColumn, row: int) -> Any:
    for depth, name in enumerate(column.path):
        if record is None:
            break
        if not isinstance(record, dict):
            raise _misfit(column, row, record, "an object", repr(".".join(column.path[:depth])))
        record = record.get(name)
    return record


def _nulls(values: Sequence[Any]) -> pa.Array:
    return to_arrow(np.array([value is None for value in values], bool))


def _as_text(values: Sequence[Any], rows: Sequence[int], kind: pa.DataType, column: JsonColumn) -> pa.Array:
    """The values in the shape of `kind`, with each number and bool as it is written. `rows` has the row of each."""
    is_list, is_struct = pa.types.is_list(kind), pa.types.is_struct(kind)
    allowed, expected = (list, "a list") if is_list else (dict, "an object") if is_struct else (str | bool, "one value")
    for row, value in zip(rows, values, strict=True):
        if value is not None and not isinstance(value, allowed):
            raise _misfit(column, row, value, expected)
    if is_list:
        lengths = [len(value or ()) for value in values]
        flat = [element for value in values for element in value or ()]
        elements = _as_text(flat, np.repeat(rows, lengths).tolist(), kind.value_type, column)
        return pa.ListArray.from_arrays(
            to_arrow(np.cumsum([0, *lengths], dtype=np.int32)), elements, mask=_nulls(values)
        )
    if is_struct:
        fields = [
            _as_text([(value or {}).get(each.name) for value in values], rows, each.type, column) for each in kind
        ]
        return pa.StructArray.from_arrays(fields, [each.name for each in kind], mask=_nulls(values))
    # Python writes a missing float as NaN.
    values = [None if isinstance(value, Number) and value == "NaN" else value for value in values]
    return nulled(strings("" if value is None else spelt(value) for value in values), _nulls(values))


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_written(name)}:{_written(inner)}" for name, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_written, value)) + "]"
    return str(value) if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)


def from_records(records: Sequence[Mapping[str, Any]], column: JsonColumn) -> pa.Array:
    """The column's values as text, in the shape that Arrow would have parsed them in."""
    values = [_value_at(record, column, row) for row, record in enumerate(records)]
    if column.sort == "other":
        values = [None if value is None else _written(value) for value in values]
    if column.sort == "map":
        for row, value in enumerate(values):
            if isinstance(value, dict):
                values[row] = [{"key": name, "value": inner} for name, inner in value.items()]
            elif value not in (None, []):
                raise _misfit(column, row, value, "an object")
    return _as_text(values, range(len(values)), _PAIRS_TYPE if column.type == MAP_TYPE else column.type, column)


def converted(values: pa.Array, column: JsonColumn, spelling: Spelling) -> pa.Array:
    """The parsed values as the column's type, except that integers may become floats."""
    if pa.types.is_null(column.type):
        return pa.nulls(len(values))
    if column.sort == "other":
        return pa.ExtensionArray.from_storage(column.type, values.cast(pa.string()))
    if column.type != MAP_TYPE:
        return _converted(values, column.type, column, spelling)
    try:
        return map_of_entries(_converted(values, _PAIRS_TYPE, column, spelling))
    except ValueError as error:
        raise BadCell(column.name, 0, f"here or soon after, {error}. Mend the line.") from None


def _converted(values: pa.Array, kind: pa.DataType, column: JsonColumn, spelling: Spelling) -> pa.Array:
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if pa.types.is_list(kind):
        try:
            elements = _converted(values.values, kind.value_type, column, spelling)
        except BadCell as bad:
            row = int(np.searchsorted(raw(values.offsets), bad.index, "right")) - 1
            raise BadCell(bad.column, row, bad.problem) from None
        return pa.ListArray.from_arrays(values.offsets, elements, mask=values.is_null())
    if pa.types.is_struct(kind):
        found = dict(zip((each.name for each in values.type), values.flatten(), strict=True))
        fields = [_converted(found.get(each.name, pa.nulls(len(values))), each.type, column, spelling) for each in kind]
        return pa.StructArray.from_arrays(fields, [each.name for each in kind], mask=values.is_null())
    if kind == pa.string():
        # JSON has a null of its own, so "NA" and "" are text unless --na names them.
        values, na = values.cast(kind), (*spelling.reading.na, *spelling.reading.missing_texts)
        return nulled(values, pc.is_in(values, value_set=strings(na))) if na else values
    if values.type == kind == pa.bool_():
        return values
    format = ColumnFormat(column.name, 0, kind, date_format=column.date_format)
    if not (format.numeric and values.type in (pa.int64(), pa.float64())):
        values = values.cast(pa.string())
    elif kind == pa.float64():
        values = values.cast(kind, safe=False)
    return spelling.convert(values, format)
