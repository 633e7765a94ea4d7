"""Which columns a model reads, and what each is for."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING

from streamlin.design.layout import Column, Layout, LevelType
from streamlin.read_options import Reading
from streamlin.rules import Rule
from streamlin.storage import storable

if TYPE_CHECKING:
    from streamlin.sources import Kind

_READ_AS: "dict[str, Kind]" = {
    "number": "number", "bool": "bool", "vector": "vector", "sparse": "sparse",
    "date": "time", "time": "time",
}  # fmt: skip


def read_as(column: Column) -> "Kind":
    return _READ_AS.get(column.kind, "text" if column.levels_are == "text" else "level")


def column_of(role: str | Rule) -> str:
    return role.column if isinstance(role, Rule) else role


@storable("design")
@dataclass(frozen=True, kw_only=True)
class Encoding:
    """What turns a batch into a block. Checkpoints hold a digest of it, so its tag and fields must stay."""

    columns: tuple[Column, ...]
    target: str | Rule
    labels_are: LevelType = "text"
    response: bool = False  # the target is a number to regress on
    weight: str | None = None
    nulls: str = "impute"
    hash_bits: int = 0  # 0 where no column is hashed
    holdout: float | Rule | None = None
    seed: int = 0


@storable("design")
@dataclass(frozen=True, kw_only=True)
class Design(Encoding):
    """An encoding, and how the text that it was chosen for was read. A stored design opens as this class."""

    reading: Reading = field(default_factory=Reading)

    def encoding(self) -> Encoding:
        return Encoding(**{each.name: getattr(self, each.name) for each in fields(Encoding)})

    def empty_layout(self) -> Layout:
        """The layout before any row has been read."""
        width = sum(column.width for column in self.columns if column.kind == "sparse")
        buckets = 1 << self.hash_bits if self.hash_bits else 0
        return Layout(self.columns, self.response, buckets, sparse_first=0 if width else 1, sparse_stop=width)

    def feature_kinds(self) -> "dict[str, Kind]":
        return {column.name: read_as(column) for column in self.columns}

    def kinds(self) -> "dict[str, Kind]":
        """Every column that training reads, and how."""
        kinds = self.feature_kinds()
        kinds.setdefault(column_of(self.target), self.target.kind if isinstance(self.target, Rule) else self.labels_are)
        if self.weight is not None:
            kinds.setdefault(self.weight, "number")
        if isinstance(self.holdout, Rule):
            kinds.setdefault(self.holdout.column, self.holdout.kind)
        return kinds
