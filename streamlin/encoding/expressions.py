"""The values of expressions in one batch, with NaN for a missing one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, assert_never

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.sources import ColumnError
from streamlin.terms.expression import expression_text
from streamlin.terms.primitives import LARGEST_NUMBER, Column, Constant, Days, Expression, Operation, columns_in

_DAY = 86_400
# By operator and number of operands.
OPERATIONS: dict[tuple[str, int], Callable[..., Any]] = {
    ("+", 2): np.add, ("-", 2): np.subtract, ("*", 2): np.multiply, ("/", 2): np.divide, ("-", 1): np.negative,
    # NumPy takes a power of 0, and any power of 1, to be 1 even where the other operand is NaN.
    ("**", 2): lambda base, exponent: np.power(base, exponent) + 0 * base + 0 * exponent,
    ("log", 1): np.log, ("log1p", 1): np.log1p, ("sqrt", 1): np.sqrt, ("abs", 1): np.abs, ("clip", 3): np.clip,
}  # fmt: skip


@dataclass(frozen=True)
class RowNumbers:
    """Where the rows of a batch lie, for messages."""

    origin: str
    numbers: range | np.ndarray  # from 0

    def error(self, column: str, row: int | np.integer, problem: str) -> ColumnError:
        return ColumnError(f"{self.origin}, column {column!r}, row {self.numbers[int(row)] + 1:,}: {problem}", column)


def check_finite(values: np.ndarray, name: str, rows: RowNumbers) -> None:
    if (wild := np.abs(values) > np.float64(LARGEST_NUMBER)).any():
        value = values[wild.argmax()]
        raise rows.error(name, wild.argmax(), f"{value} is too large to use. Make it null, or exclude the column.")


class Expressions:
    """Each expression is computed once, however many terms use it."""

    def __init__(self, array_of: Callable[[str], pa.Array], rows: RowNumbers) -> None:
        self.array_of = array_of
        self.rows = rows
        # By an expression's text: the rows in which it is undefined though none of its columns is missing.
        self.undefined: dict[str, int] = {}
        self._values: dict[Expression, np.ndarray] = {}

    def values(self, expression: Expression) -> np.ndarray:
        if expression not in self._values:
            self._values[expression] = self._computed(expression)
            if isinstance(expression, Operation):
                self._count_undefined(expression)
        return self._values[expression]

    def _computed(self, expression: Expression) -> np.ndarray:
        match expression:
            case Column(name):
                values = arrays.floats(self.array_of(name)).astype(np.float64, copy=False)
                check_finite(values, name, self.rows)
                return values
            case Constant(value):
                return np.broadcast_to(np.float64(value), len(self.rows.numbers))
            case Days(column):
                return _days(arrays.plain(self.array_of(column.name)), column.zone)
            case Operation(operator, operands):
                inner = (
                    self._computed(each) if isinstance(each, Operation) else self.values(each) for each in operands
                )
                with np.errstate(all="ignore"):
                    values = OPERATIONS[operator, len(operands)](*inner)
                values[np.abs(values) >= LARGEST_NUMBER] = np.nan
                return values
            case _:
                assert_never(expression)

    def _count_undefined(self, operation: Operation) -> None:
        undefined = np.isnan(self._values[operation])
        if not undefined.any():
            return
        for column in columns_in(operation):
            undefined &= ~np.isnan(self.values(Days(column) if column.kind in ("date", "time") else column))
        if count := int(np.count_nonzero(undefined)):
            self.undefined[expression_text(operation)] = count


def _days(array: pa.Array, zone: str | None) -> np.ndarray:
    """`zone` is that of the column in training. Times that lack one are taken as local to it."""
    if array.null_count == len(array):
        return np.full(len(array), np.nan)
    if zone is not None and pa.types.is_timestamp(array.type) and array.type.tz is None:
        import pyarrow.compute as pc

        array = pc.assume_timezone(array, zone, ambiguous="earliest", nonexistent="earliest")
    ticks, per_second = arrays.wall_clock(array, "UTC" if zone else None)
    days = ticks / (_DAY * per_second)
    if (missing := arrays.nulls(array)) is not None:
        days[missing] = np.nan
    return days
