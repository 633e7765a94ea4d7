"""Which rows a rule holds for, by SQL's logic for nulls. NaN counts as null."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.arrays import kind_of
from streamlin.errors import DataError
from streamlin.rules import OPERATORS, Comparison, Compound, Rule, iso_time
from streamlin.terms.levels import as_level

_WANTED = {"number": "a number", "bool": "true or false", "text": "a quoted string", "time": "an ISO date"}
_ARROW_ORDERINGS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
# With SQL's three values in this order, `and` is the least, `or` the greatest and `not` a change of sign.
_FALSE, _UNKNOWN, _TRUE = np.int8(-1), np.int8(0), np.int8(1)
_JOINS = {"and": np.minimum, "or": np.maximum}
_FEW_VALUES = 8
# Every clock is within a day of UTC, so a change of the clocks more than two days from a moment cannot affect it.
_SECONDS_AROUND = np.arange(-48, 49) * 3600

ArrayOf = Callable[[str], pa.Array]


def mismatch(rule: Comparison, kind: pa.DataType) -> DataError:
    wanted = _WANTED.get(kind_of(kind) or "")
    advice = f"compare it with {wanted}" if wanted else "no rule can compare that"
    return DataError(f"The rule {str(rule)!r} does not fit column {rule.column!r}, which holds {kind}: {advice}.")


def rule_codes(rule: Rule, array_of: ArrayOf) -> np.ndarray:
    """Return 1 where the rule holds, 0 where it does not, and -1 where a missing value leaves that unknown."""
    return np.array([-1, 1, 0], np.int32)[_truth(rule, array_of)]


def rule_holds(rule: Rule, array_of: ArrayOf) -> np.ndarray:
    return np.asarray(_truth(rule, array_of) == _TRUE)


def _truth(rule: Rule, array_of: ArrayOf) -> np.ndarray:
    if isinstance(rule, Compound):
        parts = (_truth(part, array_of) for part in rule.parts)
        return -next(parts) if rule.operator == "not" else reduce(_JOINS[rule.operator], parts)
    assert isinstance(rule, Comparison)
    truth = _unnegated_truth(rule, array_of(rule.column))
    if rule.lists_null:
        truth = np.maximum(truth, _UNKNOWN)
    return -truth if rule.is_negated else truth


def _unnegated_truth(rule: Comparison, array: pa.Array) -> np.ndarray:
    """Return the truth of an ordering, or else of ==, `in` or `is null`, of which the other operators are negations."""
    if array.null_count == len(array):
        return np.full(len(array), _TRUE if rule.tests_null else _UNKNOWN)
    if pa.types.is_dictionary(array.type) and len(array.dictionary) <= len(array) and rule.kind == "text":
        by_entry = np.append(_unnegated_truth(rule, array.dictionary), _TRUE if rule.tests_null else _UNKNOWN)
        return by_entry[arrays.codes_in(array.indices)]
    array = arrays.plain(array)
    missing = np.isnan(arrays.floats(array)) if pa.types.is_floating(array.type) else arrays.nulls(array)
    if rule.tests_null:
        return np.full(len(array), _FALSE) if missing is None else _as_truth(missing)
    holds = _text_holds(rule, array) if arrays.is_text(array.type) else _holds(rule, *operands(rule, array))
    return _as_truth(holds) if missing is None else _as_truth(holds) * ~missing


def _as_truth(holds: np.ndarray) -> np.ndarray:
    return 2 * holds.view(np.int8) - 1


def _text_holds(rule: Comparison, array: pa.Array) -> np.ndarray:
    if rule.kind in ("number", "bool"):
        # The column is read as it is written, to be a category.
        codes, levels = arrays.level_codes(array)
        values = [as_level(level, rule.kind) for level in levels]
        if any(isinstance(value, str) for value in values):
            raise mismatch(rule, array.type)
        return np.append(_holds(rule, np.array(values, object), rule.values), False)[codes]
    import pyarrow.compute as pc

    texts = arrays.levels_to_arrow(tuple(rule.values)).cast(array.type)
    if rule.is_ordering:
        return arrays.raw(pc.call_function(_ARROW_ORDERINGS[rule.operator], [array, texts[0]]))
    return arrays.raw(pc.is_in(array, value_set=texts))


def operands(rule: Comparison, array: pa.Array) -> tuple[np.ndarray, list[Any]]:
    """Return the numbers or times of a plain array, and the rule's values in the same units."""
    kind = kind_of(array.type)
    if kind == "time" and rule.kind == "time":
        moments = [iso_time(value) or datetime.min for value in rule.values]
        # A moment without a zone is read on the column's own clock. Placing it in UTC spares moving every row.
        if not moments[0].tzinfo and (zone := getattr(array.type, "tz", None)):
            moments = _with_offsets(tuple(moments), zone) or moments
        ticks, per_second = arrays.wall_clock(array, "UTC" if moments[0].tzinfo else None)
        return ticks, [_ticks(moment, per_second) for moment in moments]
    if kind not in ("number", "bool") or rule.kind not in ("number", "bool"):
        raise mismatch(rule, array.type)
    if pa.types.is_integer(array.type):
        return arrays.raw(array), rule.values
    numbers = arrays.floats(array)
    # The values are rounded to a float32 column's type, so that a stored 0.1 equals 0.1.
    with np.errstate(over="ignore"):
        return numbers, list(np.array(rule.values, np.float64).astype(numbers.dtype))


@lru_cache
def _with_offsets(moments: tuple[datetime, ...], zone: str) -> list[datetime] | None:
    """Return these moments with the zone's offsets from UTC, or None if its clocks change near one."""
    instants = []
    for moment in moments:
        offsets = arrays.utc_offsets(int(_ticks(moment, 1)) + _SECONDS_AROUND, pa.timestamp("s", zone))
        if offsets.min() != offsets.max():
            return None
        instants.append(moment.replace(tzinfo=timezone(timedelta(seconds=int(offsets[0])))))
    return instants


def _holds(rule: Comparison, values: np.ndarray, constants: list[Any]) -> np.ndarray:
    if rule.is_ordering:
        return np.asarray(OPERATORS[rule.operator](values, constants[0]))
    if len(constants) <= _FEW_VALUES:
        return np.asarray(reduce(np.logical_or, (values == constant for constant in constants)))
    if values.dtype.kind in "iu":
        limits = np.iinfo(values.dtype)
        constants = [int(each) for each in constants if limits.min <= each <= limits.max and each == int(each)]
    return np.isin(values, np.array(constants, values.dtype))


def _ticks(moment: datetime, per_second: int) -> float:
    since = moment - datetime(1970, 1, 1, tzinfo=UTC if moment.tzinfo else None)
    whole, rest = divmod(since // timedelta(microseconds=1) * per_second, 10**6)
    return whole + 0.5 if rest else whole
