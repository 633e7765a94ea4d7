"""Which splits can hold a row that a rule keeps, judged from their bounds alone. Any doubt keeps a split."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.design.truth import operands
from streamlin.rules import OPERATORS, Comparison, Compound, Rule
from streamlin.sources import Split

_DAY = 86_400


class _Outcomes(NamedTuple):
    """What a rule can be in some row. Unknown needs no place, since no operator turns it into true or false."""

    true: bool
    false: bool

    def negated(self) -> "_Outcomes":
        return _Outcomes(self.false, self.true)


def may_match(rule: Rule, split: Split, hidden_nulls: bool = False) -> bool:
    """With `hidden_nulls`, a stored value may yet be taken as missing, as under --na."""
    return _outcomes(rule, split, hidden_nulls).true


def _outcomes(rule: Rule, split: Split, hidden_nulls: bool) -> _Outcomes:
    if isinstance(rule, Compound):
        parts = [_outcomes(part, split, hidden_nulls) for part in rule.parts]
        if rule.operator == "not":
            return parts[0].negated()
        true, false = zip(*parts, strict=True)
        return _Outcomes(all(true), any(false)) if rule.operator == "and" else _Outcomes(any(true), all(false))
    assert isinstance(rule, Comparison)
    bounds = split.bounds(rule.column)
    if bounds is None:
        return _Outcomes(True, True)
    if rule.tests_null:
        found = _Outcomes(bounds.has_nulls or hidden_nulls, bounds.has_values)
    elif not bounds.has_values:
        found = _Outcomes(False, False)
    else:
        found = _compared(rule, bounds.ends)
    return found.negated() if rule.is_negated else found


def _compared(rule: Comparison, ends: pa.Array | None) -> _Outcomes:
    """Return the outcomes of an ordering, == or `in` for values between two ends."""
    if ends is None or arrays.kind_of(ends.type) != rule.kind:
        return _Outcomes(True, True)
    constants: list[Any] = rule.values
    if rule.kind == "text":
        low, high = ends.to_pylist()
    else:
        (low, high), constants = operands(rule, ends)
        if pa.types.is_timestamp(ends.type) and (slack := _clock_slack(ends)):
            low, high = int(low) - slack, int(high) + slack
    if rule.is_ordering:
        holds = [bool(OPERATORS[rule.operator](end, constants[0])) for end in (low, high)]
        return _Outcomes(any(holds), not all(holds))
    within = any(low <= constant <= high for constant in constants)
    return _Outcomes(within, not (within and low == high))


def _clock_slack(ends: pa.Array) -> int:
    """Where clocks are put back near an end, a time between the ends can show a clock time outside theirs."""
    if ends.type.tz is None:
        return 0
    ticks, per_second = arrays.wall_clock(ends, "UTC")
    day = _DAY * per_second
    near = np.concatenate([ticks, ticks + np.array([day, -day])])
    offsets = arrays.utc_offsets(near, ends.type)
    return 0 if (offsets[:2] == offsets[2:]).all() else day
