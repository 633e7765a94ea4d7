"""Sparse input, from LIBSVM text or a SciPy matrix: a feature for each index."""

from dataclasses import dataclass
from typing import Self

from streamlin.terms.base import ColumnTerm
from streamlin.terms.primitives import Column, Entries, Level, Primitive, RowCost

# The number of entries in a row is not known before reading.
_ASSUMED_ENTRIES = 64


@dataclass(frozen=True)
class Sparse(ColumnTerm):
    kind = "sparse"

    @classmethod
    def usual_for(cls, column: Column) -> Self | None:
        return cls(column) if column.kind == "sparse" else None

    def lower(self) -> tuple[Primitive, ...]:
        return (Entries(self.column),)

    def feature_name(self, part: str, level: Level) -> str:
        return f"{self.name}{level}"

    @property
    def cost(self) -> RowCost:
        return RowCost(_ASSUMED_ENTRIES, 0)
