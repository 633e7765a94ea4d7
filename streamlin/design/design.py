"""Which columns a model reads, and what each is for."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from streamlin.design.layout import Layout, columns_of, first_keys
from streamlin.options import FitOptions
from streamlin.read_options import Reading
from streamlin.rules import Rule
from streamlin.terms.base import Term
from streamlin.terms.building import has_auto
from streamlin.terms.primitives import Column, LevelType, Operation, computed_numbers_in

if TYPE_CHECKING:
    from streamlin.sources import Kind

_READ_AS: "dict[str, Kind]" = {
    "number": "number", "bool": "bool", "vector": "vector", "sparse": "sparse",
    "date": "time", "time": "time", "tags": "tags", "map": "map",
}  # fmt: skip


def read_as(column: Column) -> "Kind":
    return _READ_AS.get(column.kind, "text" if column.levels_are == "text" else "level")


def column_of(role: str | Rule) -> str:
    """Return the column of a target, or the first of several that its rule reads."""
    return columns_read_by(role)[0]


def columns_read_by(role: str | Rule) -> tuple[str, ...]:
    return role.columns if isinstance(role, Rule) else (role,)


def _add_kinds(kinds: "dict[str, Kind]", role: object) -> None:
    for comparison in role.comparisons if isinstance(role, Rule) else ():
        kinds.setdefault(comparison.column, comparison.kind)


@dataclass(frozen=True, kw_only=True)
class Design:
    terms: tuple[Term, ...]
    target: str | Rule
    labels_are: LevelType = "text"
    numeric_target: bool = False  # a number to regress on, and not a class
    weight: str | None = None
    offset: str | None = None
    group: str | None = None
    nulls: str = "impute"
    hash_bits: int = 0  # 0 where no term is hashed
    where: Rule | None = None  # which rows it was trained on; scoring takes every row
    holdout: float | Rule | None = None
    seed: int = 0
    reading: Reading = field(default_factory=Reading)  # how the training text was read
    separate_buckets: bool = False  # each hashed term has a share of the buckets to itself
    # The columns in the order of the training data, where the terms have another. A bare array follows it.
    column_order: tuple[str, ...] = ()

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """The raw columns that the terms read."""
        return columns_of(self.terms)

    @cached_property
    def operations(self) -> list[Operation]:
        """The computed numbers, which can be undefined."""
        primitives = (primitive for term in self.terms for primitive in term.primitives)
        return list(dict.fromkeys(operation for each in primitives for operation in computed_numbers_in(each)))

    def options_for(self, options: FitOptions) -> FitOptions:
        """Return the options with the default penalty that these terms call for."""
        if has_auto(options.terms_text) or any(term.needs_own_penalty for term in self.terms):
            return options.preferring_per_term()
        return options

    def empty_layout(self) -> Layout:
        """The layout before any row has been read."""
        width = sum(column.width for column in self.columns if column.kind == "sparse")
        buckets = 1 << self.hash_bits if self.hash_bits else 0
        return Layout(
            self.terms,
            buckets,
            0 if width else 1,
            width,
            first_keys(tuple(term for term in self.terms if term.bag)),
            separate_buckets=self.separate_buckets,
        )

    def feature_kinds(self) -> "dict[str, Kind]":
        kinds = {column.name: read_as(column) for column in self.columns}
        return {name: kinds[name] for name in self.column_order if name in kinds} | kinds

    def scoring_kinds(self) -> "dict[str, Kind]":
        """Every column that a score needs, and how it is read."""
        kinds = self.feature_kinds()
        if self.offset is not None:
            kinds.setdefault(self.offset, "number")
        return kinds

    def kinds(self) -> "dict[str, Kind]":
        """Every column that training reads, and how."""
        return dict(self._kinds)

    @cached_property
    def _kinds(self) -> "dict[str, Kind]":
        kinds = self.scoring_kinds()
        if isinstance(self.target, str):
            kinds.setdefault(self.target, self.labels_are)
        _add_kinds(kinds, self.target)
        if self.weight is not None:
            kinds.setdefault(self.weight, "number")
        _add_kinds(kinds, self.holdout)
        _add_kinds(kinds, self.where)
        if self.group is not None:
            kinds.setdefault(self.group, "level")
        return kinds
