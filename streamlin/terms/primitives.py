"""The few operations that every term is made of.

They only describe. The encoder and each export carry them out, and end every `match` on them with `assert_never`, so
that a new primitive is a type error wherever it is not handled yet.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, assert_never

Level = Any  # str, int, float or bool
LevelType = Literal["text", "number", "bool"]
ColumnKind = Literal["number", "bool", "vector", "category", "date", "time", "sparse"]


@dataclass(frozen=True)
class Column:
    """A raw column, and how it is read."""

    name: str
    kind: ColumnKind
    width: int = 0  # of a vector, or of a sparse column that declares it
    zone: str | None = None  # of a time
    levels_are: LevelType = "text"  # of a category


# An expression gives each row one number, or none. A column of numbers or bools is the simplest.
Expression = Column


@dataclass(frozen=True)
class Levels:
    """The value of a category."""

    column: Column


@dataclass(frozen=True)
class CalendarPart:
    """The month (1 to 12), weekday (0 is Monday) or hour of a time, on the clock of the column's zone."""

    column: Column
    part: Literal["month", "weekday", "hour"]


# A factor gives each row a level, or none.
Factor = Levels | CalendarPart


@dataclass(frozen=True)
class Value:
    """One dense feature."""

    expression: Expression


@dataclass(frozen=True)
class Elements:
    """A dense feature for each element of a vector."""

    column: Column


@dataclass(frozen=True)
class Lookup:
    """A feature for each level of a factor. `part` tells it from the other look-ups of its term."""

    part: str
    factor: Factor


@dataclass(frozen=True)
class Buckets:
    """The level of a factor, hashed to one of the features that all hashed terms share."""

    factor: Levels


@dataclass(frozen=True)
class Entries:
    """The (index, value) pairs of a sparse column, as they are."""

    column: Column


Primitive = Value | Elements | Lookup | Buckets | Entries


class RowCost(NamedTuple):
    """What one row takes, in numbers of eight bytes. Batches, samples and buffers are all sized by this."""

    kept: int  # in a block
    scratch: int  # besides, while its batch is encoded


def columns_of(primitive: Primitive) -> tuple[Column, ...]:
    match primitive:
        case Value(column) | Elements(column) | Entries(column):
            return (column,)
        case Lookup(_, factor) | Buckets(factor):
            return (factor.column,)
        case _:
            assert_never(primitive)


def dense_width_of(primitive: Primitive) -> int:
    match primitive:
        case Value():
            return 1
        case Elements(column):
            return column.width
        case Lookup() | Buckets() | Entries():
            return 0
        case _:
            assert_never(primitive)
