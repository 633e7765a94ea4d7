"""What every kind of term provides, and what follows from its primitives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from streamlin.terms.levels import level_text
from streamlin.terms.primitives import (
    Buckets,
    Column,
    Level,
    Lookup,
    Primitive,
    RowCost,
    columns_of,
    dense_width_of,
)

# The part of the indicator that a term has no value in a row.
MISSING = "missing"


@dataclass(frozen=True)
class Term(ABC):
    """A named group of features. Its fields are its fitted parameters, and are what a model file stores.

    Besides the features of its primitives, a term gets an indicator for the rows in which it has no value.
    """

    kind: ClassVar[str]

    @classmethod
    def usual_for(cls, column: Column) -> Self | None:
        """Return the term that this column gets by default, if it is one of this kind."""
        return None

    @property
    @abstractmethod
    def name(self) -> str:
        """No two terms of a model share it."""

    @abstractmethod
    def lower(self) -> tuple[Primitive, ...]:
        """Return the primitives that compute its features. At most one of them may be dense."""

    @property
    def is_standardized(self) -> bool:
        """Whether the penalty measures its dense features in standard deviations."""
        return True

    @property
    def role(self) -> str:
        """What `inspect` calls it."""
        return self.kind

    def feature_name(self, part: str, level: Level) -> str:
        """`level` is that of a look-up, the index of an element or entry, or None for a single value."""
        if part == MISSING:
            return f"{self.name}:missing"
        return self.name if level is None else f"{self.name}={level_text(level)}"

    @cached_property
    def primitives(self) -> tuple[Primitive, ...]:
        return self.lower()

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(dict.fromkeys(column for primitive in self.primitives for column in columns_of(primitive)))

    @cached_property
    def dense_width(self) -> int:
        return sum(map(dense_width_of, self.primitives))

    @property
    def lookups(self) -> list[Lookup]:
        return [primitive for primitive in self.primitives if isinstance(primitive, Lookup)]

    @property
    def is_hashed(self) -> bool:
        return any(isinstance(primitive, Buckets) for primitive in self.primitives)

    @property
    def cost(self) -> RowCost:
        """A look-up keeps one position a row, and its column is first decoded to codes."""
        lookups = len(self.lookups)
        return RowCost(self.dense_width + lookups, len(self.columns) if lookups else 0)

    def hashed(self) -> "Term | None":
        """Return what this term becomes when it has too many levels to list, if it can be hashed."""
        return None


@dataclass(frozen=True)
class ColumnTerm(Term):
    """A term that reads one column, and goes by that column's name."""

    column: Column

    @property
    def name(self) -> str:
        return self.column.name
