"""The bounds of a column in a row group, from the statistics in a Parquet footer."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamlin import arrays
from streamlin.sources.base import Bounds
from streamlin.sources.data_file import DataFile
from streamlin.sources.parquet_footers import FOOTERS

_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}
_FLOATS = {"FLOAT": np.float32, "DOUBLE": np.float64}
# Writers cut long strings short, and not all of them then raise the greatest to keep it a bound.
_MAY_BE_CUT = 16
_LAST_CHARACTER = "\U0010ffff"
# A decimal is compared as a float, and two conversions may round it differently.
_DECIMAL_SLACK = 1e-12


def bounds_of(file: DataFile, row_group: int, name: str) -> Bounds | None:
    footer = FOOTERS.of(file)
    if len(places := footer.places_of([name])) != 1:
        return None
    group, kind = footer.metadata.row_group(row_group), arrays.value_type(footer.schema.field(name).type)
    statistics = group.column(places[0]).statistics
    if statistics is None or arrays.kind_of(kind) is None:
        return None
    nulls = statistics.null_count if statistics.has_null_count else None
    ends = _ends(statistics, kind) if statistics.has_min_max else None
    # NaN is missing, and no statistic counts it.
    return Bounds(ends, has_nulls=nulls != 0 or pa.types.is_floating(kind), has_values=nulls != group.num_rows)


def _ends(statistics: pq.Statistics, kind: pa.DataType) -> pa.Array | None:
    stored, raw = statistics.physical_type, [statistics.min_raw, statistics.max_raw]
    if arrays.is_text(kind) and stored == "BYTE_ARRAY":
        return _text_ends(*raw)
    if pa.types.is_floating(kind) and stored in _FLOATS:
        return _ordered(np.array(raw, _FLOATS[stored]))
    if pa.types.is_boolean(kind) and stored == "BOOLEAN":
        return _ordered(np.array(raw, bool))
    if pa.types.is_decimal(kind) and statistics.logical_type.type == "DECIMAL":
        ends = np.array([float(statistics.min), float(statistics.max)])
        return _ordered(ends + np.abs(ends) * [-_DECIMAL_SLACK, _DECIMAL_SLACK])
    if stored not in ("INT32", "INT64"):
        return None
    whole = np.array(raw, stored.lower())
    if pa.types.is_integer(kind):
        return _ordered(whole.view("u" + stored.lower()) if pa.types.is_unsigned_integer(kind) else whole)
    if statistics.logical_type.type == "DATE" and pa.types.is_date(kind):
        return _ordered(whole, pa.date32())
    if statistics.logical_type.type == "TIMESTAMP" and pa.types.is_timestamp(kind):
        unit = _UNITS[json.loads(statistics.logical_type.to_json())["timeUnit"]]
        return _ordered(whole, pa.timestamp(unit, kind.tz))
    return None


def _ordered(ends: np.ndarray, kind: pa.DataType | None = None) -> pa.Array | None:
    """Ends that are out of order, or NaN, come from a writer that compared them wrongly."""
    if not ends[0] <= ends[1]:
        return None
    return arrays.to_arrow(ends) if kind is None else arrays.to_arrow(ends).view(kind)


def _text_ends(low: bytes, high: bytes) -> pa.Array | None:
    try:
        ends = low.decode(), high.decode() + _LAST_CHARACTER * (len(high) >= _MAY_BE_CUT)
    except UnicodeDecodeError:
        return None
    return arrays.levels_to_arrow(ends) if ends[0] <= ends[1] else None
