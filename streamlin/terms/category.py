"""A category: an indicator for each level, perhaps with a chosen reference level and the rare levels pooled."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from streamlin.errors import DataError, LimitError
from streamlin.limits import MAX_LEVELS
from streamlin.terms.base import MISSING, ColumnTerm, Term, TrainingSample
from streamlin.terms.hashed import Hashed
from streamlin.terms.levels import as_level, level_order
from streamlin.terms.primitives import OTHER, Column, Level, Levels, Lookup, Pooled, Primitive
from streamlin.terms.syntax import Call, Literal, Name, Node, literal_text, quoted_name
from streamlin.wording import listed

if TYPE_CHECKING:
    from streamlin.terms.building import Builder


@dataclass(frozen=True)
class Category(ColumnTerm):
    kind = "category"
    functions = ("category",)

    reference: Level = None  # which an unpenalised fit holds at zero; by default the first in sorted order
    min_rows: int | None = None
    kept: tuple[Level, ...] | None = None  # the levels that are not pooled, where any are
    written: bool = False  # as category(x), and not just x
    beside_column: bool = False  # the model has the bare column too, under the column's name

    @classmethod
    def usual_for(cls, column: Column) -> Self | None:
        return cls(column) if column.kind == "category" else None

    @classmethod
    def from_call(cls, call: Call, builder: Builder) -> Self:
        usage = "category(x, reference='a', min_rows=50), or the levels to keep, as in category(x, 'a', 'b')"
        has_levels = len(call.arguments) > 1
        builder.check(call, usage, range(1, MAX_LEVELS), ("reference",) if has_levels else ("reference", "min_rows"))
        column = builder.column(call.arguments[0], "category")
        if column.kind != "category":
            raise builder.error(call.arguments[0], f"{column.name!r} holds lists, which cannot be levels.")
        reference = _level(call.keywords["reference"], column, builder) if "reference" in call.keywords else None
        kept = {_level(node, column, builder) for node in call.arguments[1:]}
        if kept and reference is not None:
            kept.add(reference)
        return cls(
            column,
            reference=reference,
            min_rows=builder.whole_keyword(call, "min_rows", 1, 10**15),
            kept=tuple(sorted(kept, key=level_order)) or None,
            written=True,
        )

    @property
    def name(self) -> str:
        return self.text if self.beside_column else self.column.name

    @property
    def text(self) -> str:
        arguments = [quoted_name(self.column.name)]
        if not self.written:
            return arguments[0]
        if self.min_rows is None:
            arguments += map(literal_text, self.kept or ())
        if self.reference is not None:
            arguments.append(f"reference={literal_text(self.reference)}")
        if self.min_rows is not None:
            arguments.append(f"min_rows={self.min_rows}")
        return f"category({', '.join(arguments)})"

    @property
    def is_fitted(self) -> bool:
        return self.min_rows is None or self.kept is not None

    @property
    def counts_levels(self) -> bool:
        return not self.is_fitted

    @property
    def features_asked(self) -> int:
        return len(self.kept or ()) + 1

    def fitted(self, sample: TrainingSample) -> Self:
        """The reference level is never pooled."""
        if self.min_rows is None or self.is_fitted:
            return self
        counts = sample.level_counts(self.column)
        kept = [level for level, rows in counts.items() if rows >= self.min_rows or level == self.reference]
        if len(kept) >= MAX_LEVELS:
            raise LimitError(
                f"{self.text!r} keeps {len(kept):,} levels, and the limit is {MAX_LEVELS:,}. Raise min_rows."
            )
        return replace(self, kept=tuple(sorted(kept, key=level_order)))

    def pinned(self) -> Self:
        return replace(self, min_rows=None) if self.kept else self

    def spanning(self, others: Sequence[Self]) -> Self:
        kept = {level for category in (self, *others) for level in category.kept or ()}
        return replace(self, kept=tuple(sorted(kept, key=level_order))) if kept else self

    def lower(self) -> tuple[Primitive, ...]:
        levels = Levels(self.column)
        if self.kept is None and self.min_rows is None:
            return (Lookup("level", levels),)
        return (Lookup("level", Pooled(levels, self.kept or ())),)

    @property
    def chosen_reference(self) -> Level | None:
        return self.reference

    def reference_level(self, levels: Collection[Level]) -> Level:
        if self.reference is None:
            return min([level for level in levels if level is not OTHER] or levels, key=level_order)
        if self.reference not in levels:
            found = listed(sorted((level for level in levels if level is not OTHER), key=level_order))
            raise DataError(
                f"--terms: the reference {self.reference!r} of {self.column.name!r} is in no training row. "
                f"The levels are {found}."
            )
        return self.reference

    def feature_name(self, part: str, level: Level) -> str:
        if part != MISSING and level is OTHER:
            return f"{self.name}:other"
        return super().feature_name(part, level)

    def hashed(self) -> Term | None:
        """Buckets have no names, so they cannot honour a choice of levels."""
        chooses_levels = self.kept is not None or self.min_rows is not None or self.reference is not None
        return None if chooses_levels or self.beside_column else Hashed(self.column)


def _level(node: Node, column: Column, builder: Builder) -> Level:
    if isinstance(node, Name) and node.name.lower() in ("true", "false"):
        return as_level(node.name.lower() == "true", column.levels_are)
    if not isinstance(node, Literal):
        raise builder.error(node, "expected a level: a number, or text in quotes.")
    return as_level(node.value, column.levels_are)
