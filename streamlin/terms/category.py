"""A category: an indicator for each level."""

from dataclasses import dataclass
from typing import Self

from streamlin.terms.base import ColumnTerm, Term
from streamlin.terms.hashed import Hashed
from streamlin.terms.primitives import Column, Levels, Lookup, Primitive


@dataclass(frozen=True)
class Category(ColumnTerm):
    kind = "category"

    @classmethod
    def usual_for(cls, column: Column) -> Self | None:
        return cls(column) if column.kind == "category" else None

    def lower(self) -> tuple[Primitive, ...]:
        return (Lookup("level", Levels(self.column)),)

    def hashed(self) -> Term:
        return Hashed(self.column)
