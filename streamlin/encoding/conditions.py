"""Which rows a rule holds for, and which fall to a seeded share."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.arrays import kind_of
from streamlin.design.targets import mismatch
from streamlin.rules import OPERATORS, Rule, iso_time
from streamlin.terms.levels import as_level

_GOLDEN = 0x9E3779B97F4A7C15


def rule_codes(rule: Rule, array: pa.Array) -> np.ndarray:
    """1 where the rule holds, 0 where it does not, -1 where the value is missing."""
    compare, kind = OPERATORS[rule.operator], kind_of(array.type)
    if array.null_count == len(array):
        return np.full(len(array), -1, np.int32)
    if kind == "text":
        codes, levels = arrays.level_codes(array)
        values = [as_level(level, "text" if rule.kind == "time" else rule.kind) for level in levels]
        if any(isinstance(value, str) != isinstance(rule.value, str) for value in values):
            raise mismatch(rule, array.type)
        return np.array([*(compare(value, rule.value) for value in values), -1], np.int32)[codes]
    array = arrays.plain(array)
    missing = arrays.nulls(array)
    if kind == "time" and rule.kind == "time":
        holds = compare(*_ticks(array, iso_time(rule.value) or datetime.min))
    elif kind not in ("number", "bool") or rule.kind not in ("number", "bool"):
        raise mismatch(rule, array.type)
    elif pa.types.is_integer(array.type):
        holds = compare(arrays.raw(array), rule.value)
    else:
        # NumPy rounds the rule's value to a float32 column's type, so that a stored 0.1 equals 0.1.
        numbers = arrays.floats(array)
        with np.errstate(over="ignore"):
            holds, missing = compare(numbers, rule.value), np.isnan(numbers)
    return holds.astype(np.int32) if missing is None else np.where(missing, np.int32(-1), holds)


def _ticks(array: pa.Array, moment: datetime) -> tuple[np.ndarray, float]:
    """A moment without a zone is read on the column's own clock."""
    ticks, per_second = arrays.wall_clock(array, "UTC" if moment.tzinfo else None)
    since = moment - datetime(1970, 1, 1, tzinfo=UTC if moment.tzinfo else None)
    whole, rest = divmod(since // timedelta(microseconds=1) * per_second, 10**6)
    return ticks, whole + 0.5 if rest else whole


def uniform(seed: int, purpose: str, part: int, rows: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each row, which depends only on where the row lies or on its group (SplitMix64)."""
    start = np.random.SeedSequence([seed, part, *purpose.encode()]).generate_state(1, np.uint64)
    state = rows.astype(np.uint64) * np.uint64(_GOLDEN) + start
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    return (state >> np.uint64(11)).view(np.int64) * 2.0**-53
