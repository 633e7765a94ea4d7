"""The few operations that every term is made of.

They only describe. The encoder and each export carry them out, and end every `match` on them with `assert_never`, so
that a new primitive is a type error wherever it is not handled yet.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, assert_never

from streamlin.terms.vocabulary import Vocabulary

Level = Any  # str, int, float or bool
LevelType = Literal["text", "number", "bool"]
ColumnKind = Literal["number", "bool", "vector", "category", "date", "time", "sparse", "tags", "map"]


@dataclass(frozen=True)
class Column:
    """A raw column, and how it is read."""

    name: str
    kind: ColumnKind
    width: int = 0  # of a vector, or of a sparse column that declares it
    zone: str | None = None  # of a time
    levels_are: LevelType = "text"  # of a category, of tags, or of the keys of a map


@dataclass(frozen=True)
class Constant:
    value: float


@dataclass(frozen=True)
class Days:
    """A time as days since 1970, with the fraction of the day. A time with a zone is counted in UTC."""

    column: Column


@dataclass(frozen=True)
class Operation:
    """One of + - * / ** or of FUNCTIONS. With one operand, - negates. `clip` has two constants as its bounds.

    The result is missing if an operand is, if it is undefined, and if its size is LARGEST_NUMBER or more.
    """

    operator: str
    operands: tuple["Expression", ...]


# An expression gives each row one number, or none. A column of numbers or bools is the simplest.
Expression = Column | Constant | Days | Operation
FUNCTIONS = ("log", "log1p", "sqrt", "abs", "clip")
# Squares of larger values, summed over many rows, would overflow.
LARGEST_NUMBER = 1e140


@dataclass(frozen=True)
class Levels:
    """The value of a category."""

    column: Column


# The level of all the values that a category pools.
OTHER = None


@dataclass(frozen=True)
class Pooled:
    """The value of a category if it is among those kept, and otherwise OTHER."""

    levels: Levels
    kept: tuple[Level, ...]


@dataclass(frozen=True)
class CalendarPart:
    """The month (1 to 12), weekday (0 is Monday), hour or date (days since 1970) on the clock of the column's zone."""

    column: Column
    part: str


@dataclass(frozen=True)
class Intervals:
    """How many of the rising edges are at most the number."""

    expression: Expression
    edges: tuple[float, ...]


@dataclass(frozen=True)
class Hats:
    """The indices of the two knots around the number, with the weights that interpolate between them.

    Beyond the first or the last knot, that knot has weight 1.
    """

    expression: Expression
    knots: tuple[float, ...]


@dataclass(frozen=True)
class Slope:
    """The level 0, with the number as its weight. It is how a plain number takes part in a product."""

    expression: Expression


@dataclass(frozen=True)
class Items:
    """The distinct tags of a list with weight 1, the keys of a map with their numbers, or the distinct words of a text.

    Words have the weights of the vocabulary, scaled so that their squares add up to 1. Only a Bag takes this factor.
    """

    column: Column
    vocabulary: Vocabulary | None = None  # of a text


@dataclass(frozen=True)
class Cells:
    """Each tuple of the factors' levels, with the product of their weights. There is none if any factor has none."""

    factors: tuple["Factor", ...]


# A factor gives each row a level with weight 1, a few levels with weights of their own, or none.
Factor = Levels | Pooled | CalendarPart | Intervals | Hats | Slope | Items | Cells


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

    factor: Levels | Cells


@dataclass(frozen=True)
class Entries:
    """The (index, value) pairs of a sparse column, as they are."""

    column: Column


@dataclass(frozen=True)
class Bag:
    """A feature for each level of a factor that gives a row any number of them, since it is or has Items.

    Where it both lists and hashes, it lists the words of its vocabulary and hashes the others.
    """

    factor: Items | Cells
    lists: bool = True
    hashes: bool = False


Primitive = Value | Elements | Lookup | Buckets | Entries | Bag
# How many tags or keys a row has is not known before reading.
_ASSUMED_ITEMS = 16


class RowCost(NamedTuple):
    """What one row takes, in numbers of eight bytes. Batches, samples and buffers are all sized by this."""

    kept: int  # in a block
    scratch: int  # besides, while its batch is encoded


def parts_of(whole: Primitive | Factor | Expression) -> tuple[Factor | Expression, ...]:
    """Return the factors and expressions that something is directly computed from."""
    match whole:
        case Column() | Constant():
            return ()
        case Operation(_, parts) | Cells(parts):
            return parts
        case Days(part) | Levels(part) | CalendarPart(part) | Elements(part) | Entries(part) | Items(part):
            return (part,)
        case Value(expression) | Intervals(expression) | Hats(expression) | Slope(expression):
            return (expression,)
        case Pooled(factor) | Lookup(_, factor) | Buckets(factor) | Bag(factor):
            return (factor,)
        case _:
            assert_never(whole)


def columns_in(whole: Primitive | Factor | Expression) -> tuple[Column, ...]:
    if isinstance(whole, Column):
        return (whole,)
    return tuple(column for part in parts_of(whole) for column in columns_in(part))


def computed_numbers_in(whole: Primitive | Factor | Expression) -> tuple[Operation, ...]:
    """Return the outermost operations, which can be undefined where no column is missing."""
    if isinstance(whole, Operation):
        return (whole,)
    return tuple(operation for part in parts_of(whole) for operation in computed_numbers_in(part))


def simple_factors(factor: Factor) -> tuple[Factor, ...]:
    """Return the factors of a product, or else the factor itself."""
    return factor.factors if isinstance(factor, Cells) else (factor,)


def grid_size(factor: Factor) -> int | None:
    """Return the number of a factor's levels if they are 0, 1, ... whatever the data, and otherwise None."""
    match factor:
        case Intervals(_, edges):
            return len(edges) + 1
        case Hats(_, knots):
            return len(knots)
        case Slope():
            return 1
        case Levels() | Pooled() | CalendarPart() | Items() | Cells():
            return None
        case _:
            assert_never(factor)


def numbers_kept_by(factor: Factor) -> int:
    """A level takes one number for its position, and a weighted level another for its weight."""
    factors = simple_factors(factor)
    levels = math.prod(map(_levels_a_row, factors))
    return 2 * levels if any(isinstance(each, Hats | Slope | Items) for each in factors) else levels


def _levels_a_row(factor: Factor) -> int:
    if not isinstance(factor, Items):
        return 2 if isinstance(factor, Hats) else 1
    return math.ceil(factor.vocabulary.words_a_text) if factor.vocabulary else _ASSUMED_ITEMS


def items_in(factor: Factor) -> list[Items]:
    return [each for each in simple_factors(factor) if isinstance(each, Items)]


def dense_width_of(primitive: Primitive) -> int:
    match primitive:
        case Value():
            return 1
        case Elements(column):
            return column.width
        case Lookup() | Buckets() | Entries() | Bag():
            return 0
        case _:
            assert_never(primitive)
