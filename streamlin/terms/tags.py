"""Columns with several named values in a row: a list is a set of tags, and a map gives each key its number."""

from dataclasses import dataclass, replace
from typing import Self

from streamlin.terms.base import MISSING, ColumnTerm, Term
from streamlin.terms.levels import level_text
from streamlin.terms.primitives import Bag, Column, Items, Level, Primitive


@dataclass(frozen=True)
class Tags(ColumnTerm):
    kind = "tags"
    warns_of_new_items = True

    hashes_items: bool = False

    @classmethod
    def usual_for(cls, column: Column) -> Self | None:
        return cls(column) if column.kind in ("tags", "map") else None

    def lower(self) -> tuple[Primitive, ...]:
        return (Bag(Items(self.column), lists=not self.hashes_items, hashes=self.hashes_items),)

    @property
    def role(self) -> str:
        return f"hashed {self.column.kind}" if self.hashes_items else self.column.kind

    def feature_name(self, part: str, level: Level) -> str:
        return super().feature_name(part, level) if part == MISSING else f"{self.name}~{level_text(level)}"

    def hashed(self) -> Term | None:
        return None if self.hashes_items else replace(self, hashes_items=True)
