"""The values of one dict, as the batch path would read them. Whatever is not known for certain raises `Unsure`."""

import math
from collections.abc import Collection, Iterable
from datetime import UTC, date, datetime, timedelta, timezone
from functools import lru_cache
from typing import Any, TypeGuard
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.design.design import Design
from streamlin.limits import MAX_COLUMNS
from streamlin.read_options import Reading
from streamlin.sources.structs import SPARK_VECTOR_FIELDS, parents_of
from streamlin.terms.levels import as_level
from streamlin.terms.primitives import LARGEST_NUMBER, Column, Level, LevelType

# A float32 is left as it is, because its level is its shortest text and not its exact value.
_NUMBERS = {float, int, bool, np.float32}
_CONTAINERS = {dict, list, np.ndarray}
_LEVELS = {str, int, float, bool}
_AS_PYTHON: dict[type, type] = {np.float64: float, np.bool_: bool, np.str_: str} | dict.fromkeys(
    (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64), int
)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)


class Unsure(Exception):
    """The row must take the batch path, which gives the answer, the warning or the error."""


def is_one_row(data: object) -> TypeGuard[dict[Any, Any]]:
    """A dict whose values are all lists holds columns."""
    return type(data) is dict and any(
        value is None or isinstance(value, int | float | str | dict | date | np.generic) for value in data.values()
    )


def scalar(value: Any) -> Any:
    """Return the value in one of a few exact types, and None for a null."""
    kind = type(value)
    if kind in _AS_PYTHON:
        kind = _AS_PYTHON[kind]
        value = kind(value)
    if kind is float:
        return None if math.isnan(value) else value
    if kind is str:
        return _text(value)
    if value is None or (kind is int and -(2**63) <= value < 2**63) or kind in (bool, np.float32, date):
        return value
    if kind.__name__ == "Timestamp" and isinstance(value, datetime) and getattr(value, "nanosecond", None) == 0:
        return scalar(value.to_pydatetime())  # type: ignore[attr-defined]
    if kind is datetime and _has_plain_zone(value):
        return value
    raise Unsure


def _text(text: str) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise Unsure from None
    return text


def _has_plain_zone(moment: datetime) -> bool:
    zone = moment.tzinfo
    if type(zone) is timezone:
        return not zone.utcoffset(None) % timedelta(minutes=1)
    return zone is None or (type(zone) is ZoneInfo and zone.key is not None)


def _elements(values: list[Any] | np.ndarray) -> list[Any]:
    """Arrow says whether the elements have one type."""
    if isinstance(values, np.ndarray) and (values.ndim != 1 or values.dtype.kind not in "fiuU"):
        raise Unsure
    try:
        array = pa.array([values], from_pandas=True)
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        raise Unsure from None
    if arrays.kind_of(array.type.value_type) not in ("number", "bool", "text"):
        raise Unsure
    return list(map(scalar, array.values.to_pylist()))


def number(value: Any) -> float:
    """Return NaN for a null."""
    if value is None:
        return math.nan
    if type(value) not in _NUMBERS or abs(converted := float(value)) >= LARGEST_NUMBER:
        raise Unsure
    return converted


def level(value: Any, levels_are: LevelType) -> Level:
    """Return None for a null."""
    if type(value) is str and levels_are == "text":
        return value
    if type(value) is np.float32:
        value = scalar(float(str(value)))
    if value is None:
        return None
    if type(value) not in _LEVELS:
        raise Unsure
    return as_level(value, levels_are)


@lru_cache(maxsize=16)
def _on_clock(microseconds: int, zone: str) -> int:
    """Arrow is asked, since Python may have other rules for the zone."""
    moments = arrays.to_arrow(np.array([microseconds], np.int64)).view(pa.timestamp("us", "UTC"))
    return int(arrays.wall_clock(moments, zone)[0][0])


class RowValues:
    """One row's columns by name, with the fields of a nested dict as `parent.field`."""

    def __init__(self, row: dict[Any, Any], design: Design, optional: Collection[str] = ()) -> None:
        """The `optional` columns are null where they are absent."""
        self._maps = [column.name for column in design.columns if column.kind == "map"]
        self._reading = design.reading
        self.found: dict[str, Any] = {}
        self._add(row, "")
        if len(self.found) > MAX_COLUMNS:
            raise Unsure
        self._absent = self._absent_of(optional) if optional else ()

    def _add(self, fields: dict[Any, Any], prefix: str) -> None:
        for key, value in fields.items():
            if type(key) is not str or (name := prefix + _text(key)) in self.found:
                raise Unsure
            if type(value) not in _CONTAINERS:
                self.found[name] = scalar(value)
            elif type(value) is not dict:
                self.found[name] = _elements(value)
            elif name in self._maps:
                self.found[name] = _entries(value)
            elif value and value.keys() != SPARK_VECTOR_FIELDS:
                self._add(value, f"{name}.")
            else:
                raise Unsure

    def _absent_of(self, names: Iterable[str]) -> Collection[str]:
        """A column that is there under another letter case, or as a struct, is not absent."""
        present = {each.lower() for name in self.found for each in (name, *parents_of(name))}
        return {name for name in names if name.lower() not in present}

    def __getitem__(self, name: str) -> Any:
        if name not in self.found:
            if name in self._absent or any(self.found.get(parent, 0) is None for parent in parents_of(name)):
                return None
            raise Unsure
        value = self.found[name]
        return None if self._reading.missing_numbers and _is_declared_missing(value, self._reading) else value

    def array_of(self, name: str) -> pa.Array:
        """Return the column as the batch path would have it, for what only Arrow carries out."""
        return pa.array([self[name]], from_pandas=True)

    def vector(self, column: Column) -> list[float]:
        values = self[column.name]
        if values is None:
            return [math.nan] * column.width
        if type(values) is not list or len(values) != column.width:
            raise Unsure
        return list(map(number, values))

    def microseconds(self, column: Column, in_utc: bool) -> int | None:
        """Count from 1970 on the clock of the column's zone, or in UTC. Times of another sort deserve a warning."""
        moment = self[column.name]
        if moment is None:
            return None
        if type(moment) is date and column.kind == "date":
            moment = datetime(moment.year, moment.month, moment.day)
        if type(moment) is not datetime or (moment.tzinfo is None) != (column.zone is None):
            raise Unsure
        if column.zone is None:
            return (moment - _EPOCH) // _MICROSECOND
        since = (moment - _UTC_EPOCH) // _MICROSECOND
        return since if in_utc else _on_clock(since, column.zone)


def offset_of(values: RowValues, design: Design) -> float:
    offset = 0.0 if design.offset is None else number(values[design.offset])
    if math.isnan(offset):
        raise Unsure
    return offset


def _entries(entries: dict[Any, Any]) -> dict[str, float]:
    values = list(map(scalar, entries.values()))
    if any(type(key) is not str for key in entries) or any(type(value) is bool for value in values):
        raise Unsure
    return dict(zip(map(_text, entries), map(number, values), strict=True))


def _is_declared_missing(value: Any, reading: Reading) -> bool:
    if type(value) is np.float32:
        raise Unsure
    if type(value) is str:
        return value in reading.missing_texts
    return type(value) in (int, float) and float(value) in reading.missing_numbers
