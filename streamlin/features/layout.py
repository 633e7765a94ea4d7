"""Where each feature and class lives in an array.

A row's coordinates are, in order: the constant 1, the dense values, the hash buckets, the sparse range, and
one indicator per key. Keys and classes are found while reading, so layouts meet by name, never by position.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from streamlin.errors import DataError, LimitError
from streamlin.limits import MAX_CLASSES, MAX_LEVELS
from streamlin.storage import storable
from streamlin.wording import listed

ColumnKind = Literal["number", "bool", "vector", "category", "hashed", "date", "time", "sparse"]
LevelType = Literal["text", "number", "bool"]
Level = Any  # str, int, float or bool
# (column, part, level). The part is "level", "month", "weekday", "hour" or "missing".
# A missing value's level is None, or the index of a single element in a vector.
Key = tuple[str, str, Level]


def level_order(level: Level) -> tuple[bool, bool, Level]:
    """Sorts numbers by value, before any words in the same column."""
    return level is not None, isinstance(level, str), level


@storable("column")
@dataclass(frozen=True)
class Column:
    name: str
    kind: ColumnKind
    width: int = 0  # of a vector, or of a sparse column that declares it
    zone: str | None = None  # of a time
    levels_are: LevelType = "text"


class TooManyLevels(LimitError):
    def __init__(self, columns: Sequence[str]) -> None:
        super().__init__(columns)
        self.columns = columns

    def __str__(self) -> str:
        names = listed(self.columns)
        return f"There are more than {MAX_LEVELS:,} levels in {names}; name it in --hash or --exclude."


@storable("layout")
@dataclass(frozen=True, eq=False)
class Layout:
    columns: tuple[Column, ...]
    response: bool = False  # a numeric target rides as the last dense value
    buckets: int = 0
    sparse_first: int = 1  # 0 once index 0 has been seen
    sparse_stop: int = 0
    keys: tuple[Key, ...] = ()
    classes: tuple[Level, ...] = ()

    @cached_property
    def dense_starts(self) -> dict[str, int]:
        """The first position of each dense column."""
        starts, position = {}, 1
        for column in self.columns:
            if column.kind in ("number", "bool", "vector"):
                starts[column.name] = position
                position += column.width or 1
        return starts

    @cached_property
    def dense(self) -> int:
        """How many dense values a row has."""
        return sum(c.width or 1 for c in self.columns if c.name in self.dense_starts) + self.response

    @property
    def buckets_start(self) -> int:
        return 1 + self.dense

    @property
    def sparse_start(self) -> int:
        return self.buckets_start + self.buckets

    @property
    def keys_start(self) -> int:
        return self.sparse_start + self.sparse_stop

    @property
    def width(self) -> int:
        return self.keys_start + len(self.keys)

    @cached_property
    def groups(self) -> dict[tuple[str, str], dict[Level, int]]:
        """Each key's position, by column and part, then by level."""
        groups: dict[tuple[str, str], dict[Level, int]] = {}
        for position, (column, part, level) in enumerate(self.keys, self.keys_start):
            groups.setdefault((column, part), {})[level] = position
        return groups

    @cached_property
    def class_codes(self) -> dict[Level, int]:
        return {label: code for code, label in enumerate(self.classes)}

    @cached_property
    def missing(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of positions: a dense value, and an indicator that it is missing."""
        pairs = []
        for column in self.columns:
            if start := self.dense_starts.get(column.name):
                for element, position in self.groups.get((column.name, "missing"), {}).items():
                    elements = range(column.width or 1) if element is None else [element]
                    pairs += [(start + offset, position) for offset in elements]
        values, indicators = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
        return values, indicators

    def extended(self, keys: Iterable[Key] = (), classes: Iterable[Level] = (), sparse: range = range(1, 0)) -> Self:
        """This layout with whatever is new appended; the same object if nothing is."""
        new_keys = dict.fromkeys(key for key in keys if key[2] not in self.groups.get(key[:2], ()))
        new_classes = dict.fromkeys(label for label in classes if label not in self.class_codes)
        first, stop = min(self.sparse_first, sparse.start), max(self.sparse_stop, sparse.stop)
        if not new_keys and not new_classes and (first, stop) == (self.sparse_first, self.sparse_stop):
            return self
        grown = replace(
            self,
            keys=(*self.keys, *new_keys),
            classes=(*self.classes, *new_classes),
            sparse_first=first,
            sparse_stop=stop,
        )
        grown._check_limits()
        return grown

    def _check_limits(self) -> None:
        crowded = [name for (name, part), levels in self.groups.items() if part == "level" and len(levels) > MAX_LEVELS]
        if crowded:
            raise TooManyLevels(crowded)
        if len(self.classes) > MAX_CLASSES:
            raise LimitError(
                f"The target has more than {MAX_CLASSES:,} classes. If it is continuous, use --model linear "
                "or a rule such as --target 'COLUMN > VALUE'."
            )
        if len({(isinstance(label, str), isinstance(label, bool)) for label in self.classes}) > 1:
            raise DataError(f"The labels are of more than one type: {listed(self.classes)}.")

    def union(self, other: "Layout") -> Self:
        if other is self:
            return self
        return self.extended(other.keys, other.classes, range(other.sparse_first, other.sparse_stop))

    def sorted(self) -> Self:
        """The same features and classes in an order that does not depend on the order of the rows."""
        keys = sorted(self.keys, key=lambda key: (key[0], key[1], level_order(key[2])))
        classes = sorted(self.classes)
        if any(isinstance(label, float) for label in classes):
            classes = [float(label) for label in classes]
        return replace(self, keys=tuple(keys), classes=tuple(classes))

    def positions_in(self, wider: "Layout") -> np.ndarray:
        """Where each coordinate lies in a layout that has them all."""
        if wider.keys_start == self.keys_start and wider.keys[: len(self.keys)] == self.keys:
            return np.arange(self.width)
        keyed = [wider.groups[column, part][level] for column, part, level in self.keys]
        return np.concatenate([np.arange(self.keys_start), np.array(keyed, dtype=np.intp)])

    def codes_in(self, wider: "Layout") -> np.ndarray:
        return np.array([wider.class_codes[label] for label in self.classes], dtype=np.int32)

    def moved(self, array: np.ndarray, wider: "Layout", axes: str) -> np.ndarray:
        """A copy in a wider layout, padded with zeros. A letter an axis: f features, c classes, - others."""
        for axis, kind in enumerate(axes):
            if kind == "-":
                continue
            places = self.positions_in(wider) if kind == "f" else self.codes_in(wider)
            length = wider.width if kind == "f" else len(wider.classes)
            before, shape = (slice(None),) * axis, (*array.shape[:axis], length, *array.shape[axis + 1 :])
            padded = np.zeros(shape, array.dtype)
            in_place = np.array_equal(places, np.arange(len(places)))
            padded[(*before, slice(len(places)) if in_place else places)] = array
            array = padded
        return array

    def recentre(self, sums: np.ndarray, shift: np.ndarray) -> None:
        """Turn sums over rows (features on the first axis) into those about a centre `shift` further.

        A missing value sits at the centre, so it moves along: z' = z − shift × (1 − missing).
        """
        values, indicators = self.missing
        present = np.repeat(sums[:1], self.dense, axis=0)
        np.subtract.at(present, values - 1, sums[indicators])
        sums[1 : 1 + self.dense] -= (present.T * shift).T

    def recentred_coef(self, coef: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Coefficients that give the same scores about a centre that lies `shift` further."""
        values, indicators = self.missing
        moved, offsets = coef.copy(), shift[:, None] * coef[1 : 1 + self.dense]
        moved[0] += offsets.sum(axis=0)
        np.subtract.at(moved, indicators, offsets[values - 1])
        return moved
