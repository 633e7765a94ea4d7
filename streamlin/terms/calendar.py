"""A date or time: an indicator for each month, weekday and hour."""

from dataclasses import dataclass
from typing import Self

from streamlin.terms.base import MISSING, ColumnTerm
from streamlin.terms.primitives import CalendarPart, Column, Level, Lookup, Primitive


@dataclass(frozen=True)
class Calendar(ColumnTerm):
    kind = "calendar"

    @classmethod
    def usual_for(cls, column: Column) -> Self | None:
        return cls(column) if column.kind in ("date", "time") else None

    def lower(self) -> tuple[Primitive, ...]:
        factors = [CalendarPart(self.column, "month"), CalendarPart(self.column, "weekday")]
        if self.column.kind == "time":
            factors.append(CalendarPart(self.column, "hour"))
        return tuple(Lookup(factor.part, factor) for factor in factors)

    def feature_name(self, part: str, level: Level) -> str:
        return super().feature_name(part, level) if part == MISSING else f"{self.name}.{part}={level}"

    @property
    def role(self) -> str:
        return self.column.kind
