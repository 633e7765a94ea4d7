"""A category with too many levels to list: each level adds to the hash bucket that it falls in."""

from dataclasses import dataclass

from streamlin.terms.base import ColumnTerm
from streamlin.terms.primitives import Buckets, Levels, Primitive, RowCost


@dataclass(frozen=True)
class Hashed(ColumnTerm):
    kind = "hashed"

    def lower(self) -> tuple[Primitive, ...]:
        return (Buckets(Levels(self.column)),)

    @property
    def cost(self) -> RowCost:
        """Its levels seldom repeat, so they are decoded as whole strings."""
        return RowCost(1, 3)
