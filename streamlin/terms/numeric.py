"""Numbers as they are: a column of numbers or bools, and a column of vectors."""

from dataclasses import dataclass
from typing import Self

from streamlin.terms.base import MISSING, ColumnTerm
from streamlin.terms.primitives import Column, Elements, Level, Primitive, Value


@dataclass(frozen=True)
class Numeric(ColumnTerm):
    kind = "numeric"

    @classmethod
    def usual_for(cls, column: Column) -> Self | None:
        return cls(column) if column.kind in ("number", "bool") else None

    def lower(self) -> tuple[Primitive, ...]:
        return (Value(self.column),)

    @property
    def is_standardized(self) -> bool:
        """A bool is an indicator, and keeps its values as the others do."""
        return self.column.kind == "number"

    @property
    def role(self) -> str:
        return self.column.kind


@dataclass(frozen=True)
class Vector(ColumnTerm):
    kind = "vector"

    @classmethod
    def usual_for(cls, column: Column) -> Self | None:
        return cls(column) if column.kind == "vector" else None

    def lower(self) -> tuple[Primitive, ...]:
        return (Elements(self.column),)

    def feature_name(self, part: str, level: Level) -> str:
        element = self.name if level is None else f"{self.name}[{level}]"
        return f"{element}:missing" if part == MISSING else element
