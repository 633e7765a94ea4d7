"""The numbers that an export compares a row's values with, allowing for how those arrive."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from streamlin.read_options import Reading
from streamlin.terms.primitives import Column, Days, Expression, Intervals, Operation

Meaning = TypeVar("Meaning")

# Libraries differ in the last digits of these functions, and of a time with a fraction of a second.
_INEXACT_FUNCTIONS = ("log", "log1p", "**")
_FUNCTION_ERROR = 1e-13
_TIME_ERROR = 4e-16


def in_both_precisions(numbers: Mapping[float, Meaning]) -> dict[float, Meaning]:
    """Add the double that each number arrives as from a float32 column, such as 0.10000000149 for 0.1."""
    with np.errstate(over="ignore"):
        narrowed = np.array(list(numbers), dtype=np.float64).astype(np.float32)
    both = dict(numbers)
    for number, twin in zip(numbers, narrowed, strict=True):
        if float(str(twin)) == number:
            both.setdefault(float(twin), numbers[number])
    return both


def missing_numbers(column: Column, reading: Reading) -> list[float]:
    """Return the numbers of --na for this column. False and true are no numbers, though they arrive as 0 and 1."""
    numbers = list(in_both_precisions(dict.fromkeys(reading.missing_numbers)))
    if "bool" in (column.kind, column.levels_are):
        return [number for number in numbers if number not in (0, 1)]
    return numbers


def tolerant_edges(intervals: Intervals) -> list[float]:
    """Return the edges, each lowered by the error that another program may make in the expression.

    An edge is often the very value of many rows, which must not drop into the interval below.
    """
    error = _relative_error(intervals.expression)
    return [edge - error * abs(edge) for edge in intervals.edges]


def _relative_error(expression: Expression) -> float:
    if isinstance(expression, Operation):
        if expression.operator in _INEXACT_FUNCTIONS:
            return _FUNCTION_ERROR
        return max(map(_relative_error, expression.operands))
    return _TIME_ERROR if isinstance(expression, Days) and expression.column.kind == "time" else 0.0
