"""A parsed rule: tests of single columns, joined by `and`, `or` and `not`."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

OPERATORS = {
    "==": operator.eq, "!=": operator.ne, "<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt,
}  # fmt: skip

ValueKind = Literal["number", "bool", "text", "time"]


class Rule(ABC):
    """For each row it is true, false or, as in SQL, unknown."""

    @property
    @abstractmethod
    def comparisons(self) -> "tuple[Comparison, ...]":
        """All the tests of single columns, in the order in which they were written."""

    @abstractmethod
    def mapped(self, change: "Callable[[Comparison], Comparison]") -> "Rule":
        """Return the same rule with each comparison changed."""

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(comparison.column for comparison in self.comparisons))


@dataclass(frozen=True)
class Comparison(Rule):
    column: str
    # One of OPERATORS, "in", "not in", "is null" or "is not null". It is "" for a bare column, until that is checked.
    operator: str
    value: Any  # a time is kept as its ISO text; a list is a tuple, in which None is null
    kind: ValueKind

    @property
    def comparisons(self) -> "tuple[Comparison, ...]":
        return (self,)

    def mapped(self, change: "Callable[[Comparison], Comparison]") -> Rule:
        return change(self)

    @property
    def tests_null(self) -> bool:
        return self.operator in ("is null", "is not null")

    @property
    def is_negated(self) -> bool:
        return self.operator in ("!=", "not in", "is not null")

    @property
    def is_ordering(self) -> bool:
        return self.operator in ("<", "<=", ">", ">=")

    @property
    def values(self) -> list[Any]:
        """What the column is compared with, apart from null."""
        return [each for each in (self.value if isinstance(self.value, tuple) else [self.value]) if each is not None]

    @property
    def lists_null(self) -> bool:
        """No value is then known to be outside the list."""
        return isinstance(self.value, tuple) and None in self.value

    def __str__(self) -> str:
        if self.tests_null:
            return f"{self.column} {self.operator}"
        if isinstance(self.value, tuple):
            return f"{self.column} {self.operator} ({', '.join(map(self._shown, self.value))})"
        return f"{self.column} {self.operator} {self._shown(self.value)}"

    def _shown(self, value: Any) -> str:
        if value is None:
            return "null"
        return {"text": f'"{value}"', "bool": str(value).lower()}.get(self.kind, str(value))


@dataclass(frozen=True)
class Compound(Rule):
    operator: Literal["and", "or", "not"]
    parts: tuple[Rule, ...]  # one for "not"

    @property
    def comparisons(self) -> tuple[Comparison, ...]:
        return tuple(comparison for part in self.parts for comparison in part.comparisons)

    def mapped(self, change: Callable[[Comparison], Comparison]) -> Rule:
        return Compound(self.operator, tuple(part.mapped(change) for part in self.parts))

    def __str__(self) -> str:
        if self.operator == "not":
            return f"not ({self.parts[0]})"
        texts = (f"({part})" if isinstance(part, Compound) and part.operator == "or" else part for part in self.parts)
        return f" {self.operator} ".join(map(str, texts))
