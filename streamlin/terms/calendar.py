"""A date or time: an indicator for each month, weekday and hour, or for the levels of one such part."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from streamlin.terms.base import MISSING, ColumnTerm, Term
from streamlin.terms.primitives import CalendarPart, Column, Level, Lookup, Primitive
from streamlin.terms.syntax import Call, quoted_name

if TYPE_CHECKING:
    from streamlin.terms.building import Builder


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


@dataclass(frozen=True)
class TimePart(Term):
    kind = "time part"
    functions = ("month", "weekday", "hour", "date")

    column: Column
    part: str

    @classmethod
    def from_call(cls, call: Call, builder: Builder) -> Self:
        column = builder.time_column(call)
        if call.function == "hour" and column.kind == "date":
            raise builder.error(call, f"{column.name!r} holds dates, which have no hour.")
        return cls(column, call.function)

    @property
    def text(self) -> str:
        return f"{self.part}({quoted_name(self.column.name)})"

    def lower(self) -> tuple[Primitive, ...]:
        return (Lookup("level", CalendarPart(self.column, self.part)),)

    def feature_name(self, part: str, level: Level) -> str:
        is_date = self.part == "date" and part != MISSING
        return super().feature_name(part, np.datetime64(level, "D") if is_date else level)
