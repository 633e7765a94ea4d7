"""Where each feature and class lives in an array.

A row's coordinates are, in order: the constant 1, the dense values, the hash buckets, the sparse range, and
one indicator per key. Keys and classes are found while reading, so layouts meet by name, never by position.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from itertools import chain, compress, count, groupby, repeat
from operator import is_not, itemgetter
from typing import Any, NamedTuple, Self, cast
from weakref import ref

import numpy as np

from streamlin.errors import DataError, LimitError
from streamlin.limits import MAX_CLASSES, MAX_LEVELS
from streamlin.terms.base import BAG_PART, MISSING, Term
from streamlin.terms.levels import sorted_levels
from streamlin.terms.primitives import Column, Level, RowCost, Value
from streamlin.terms.syntax import quoted_name
from streamlin.wording import listed

# (term, part, level). The part names one of the term's look-ups, or is MISSING.
# A missing value's level is None, or the index of a single element in a vector.
Key = tuple[str, str, Level]
_FIXED_BY_THE_TERMS = ("columns", "terms_by_name", "dense_starts", "dense", "plain_numbers", "bucket_ranges")
_MOST_RECENT_KEYS = 2048


def columns_of(terms: Iterable[Term]) -> tuple[Column, ...]:
    """Return the raw columns that the terms read, each once and in order."""
    columns: dict[str, Column] = {}
    for column in (column for term in terms for column in term.columns):
        # Levels can be made of numbers and times, but not the other way round.
        if column.name not in columns or columns[column.name].kind == "category":
            columns[column.name] = column
    return tuple(columns.values())


@lru_cache(maxsize=4)
def first_keys(terms: tuple[Term, ...]) -> tuple[Key, ...]:
    """Return the keys that are known before reading. Layouts that share these very objects meet quickly."""
    by_term = (zip(repeat(term.name), repeat(BAG_PART), sorted(term.first_levels)) for term in terms)
    return tuple(chain.from_iterable(by_term))


class TooManyLevels(LimitError):
    def __init__(
        self, columns: Sequence[str], way_out: str = "name it in --hash or --exclude", limit: int = MAX_LEVELS
    ) -> None:
        """`columns` are the names of the terms."""
        super().__init__(columns, way_out, limit)
        self.columns = columns

    @classmethod
    def of(cls, terms: Sequence[Term]) -> Self:
        names = [term.name for term in terms]
        if all(term.text == quoted_name(term.name) for term in terms):
            return cls(names)
        return cls(names, "give the term fewer, or name a category that it uses in --hash", terms[0].most_levels)

    def __str__(self) -> str:
        return f"There are more than {self.args[2]:,} levels in {listed(self.columns)}; {self.args[1]}."


class Group(dict[Level, int]):
    """The position of each level of one term and part. Layouts share it, so it never changes once built."""

    # Its first levels in a form that finds them faster. `levels.known_texts` or its term's bag keeps this up to date.
    lookup: Any = None

    @cached_property
    def in_order(self) -> tuple[list[Level], np.ndarray]:
        """The sorted levels, and their positions."""
        levels = sorted_levels(self)
        return levels, np.fromiter(map(self.__getitem__, levels), np.intp, len(levels))


_NO_LEVELS = Group()


def _with_keys(groups: dict[tuple[str, str], Group], keys: Iterable[Key], start: int) -> dict[tuple[str, str], Group]:
    changed: dict[tuple[str, str], Group] = {}
    positions = count(start)
    for name, run in groupby(keys, itemgetter(0, 1)):
        if (group := changed.get(name)) is None:
            before = groups.get(name, Group())
            changed[name] = group = Group(before)
            group.lookup = before.lookup
        group.update(zip(map(itemgetter(2), run), positions, strict=False))
    return groups | changed


class _Recent(NamedTuple):
    """The keys that a layout has beyond an earlier one's, which they join only when all are asked for."""

    earlier: "Layout"
    keys: tuple[Key, ...]
    groups: dict[tuple[str, str], Group]


class _JoinedKeys:
    """The keys of a layout that was not given any, on their first use."""

    def __get__(self, layout: "Layout | None", owner: object = None) -> tuple[Key, ...]:
        if layout is None or (recent := layout._recent) is None:
            return ()
        keys: tuple[Key, ...] = vars(layout).setdefault("keys", recent.earlier.keys + recent.keys)
        return keys


class PlainNumbers(NamedTuple):
    """The terms that are a column of numbers as it stands, which a block can use without copying."""

    columns: list[int]  # indices into `Layout.columns`
    places: np.ndarray  # among the dense values
    other_terms: list[Term]


@dataclass(frozen=True, eq=False)
class Layout:
    terms: tuple[Term, ...]
    buckets: int = 0
    sparse_first: int = 1  # 0 once index 0 has been seen
    sparse_stop: int = 0
    keys: tuple[Key, ...] = cast(tuple[Key, ...], _JoinedKeys())
    classes: tuple[Level, ...] = ()
    separate_buckets: bool = False  # each hashed term has an equal share of them to itself

    # These only save time, and no copy has them.
    _recent = cast(_Recent | None, None)
    _parent = cast("ref[Layout] | None", None)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return columns_of(self.terms)

    @cached_property
    def terms_by_name(self) -> dict[str, Term]:
        return {term.name: term for term in self.terms}

    @cached_property
    def dense_starts(self) -> dict[str, int]:
        """The first position of each term that has dense features."""
        starts, position = {}, 1
        for term in self.terms:
            if term.dense_width:
                starts[term.name] = position
                position += term.dense_width
        return starts

    @cached_property
    def dense(self) -> int:
        """How many dense values a row has."""
        return sum(term.dense_width for term in self.terms)

    @cached_property
    def cost(self) -> RowCost:
        costs = [term.cost for term in self.terms]
        return RowCost(sum(cost.kept for cost in costs), sum(cost.scratch for cost in costs))

    @cached_property
    def plain_numbers(self) -> PlainNumbers:
        numbers = {Value(column): index for index, column in enumerate(self.columns) if column.kind == "number"}
        columns, places, others = [], [], []
        for term in self.terms:
            if len(term.primitives) == 1 and isinstance(value := term.primitives[0], Value) and value in numbers:
                columns.append(numbers.pop(value))
                places.append(self.dense_starts[term.name] - 1)
            else:
                others.append(term)
        return PlainNumbers(columns, np.array(places, np.intp), others)

    @property
    def buckets_start(self) -> int:
        return 1 + self.dense

    @cached_property
    def bucket_ranges(self) -> dict[str, range]:
        """The positions that each hashed term's levels can fall on."""
        names = [term.name for term in self.terms if term.is_hashed]
        # The share of each is a power of two.
        size = self.buckets >> (len(names) - 1).bit_length()
        if not (self.separate_buckets and size):
            return dict.fromkeys(names, range(self.buckets_start, self.sparse_start))
        firsts = range(self.buckets_start, self.sparse_start, size)
        return {name: range(first, first + size) for name, first in zip(names, firsts, strict=False)}

    @property
    def sparse_start(self) -> int:
        return self.buckets_start + self.buckets

    @property
    def keys_start(self) -> int:
        return self.sparse_start + self.sparse_stop

    @property
    def width(self) -> int:
        if self._recent is not None:
            return self._recent.earlier.width + len(self._recent.keys)
        return self.keys_start + len(self.keys)

    @cached_property
    def groups(self) -> dict[tuple[str, str], Group]:
        """Each key's position, by term and part, then by level."""
        if (recent := self._recent) is not None:
            return _with_keys(recent.earlier.groups, recent.keys, recent.earlier.width)
        return _with_keys({}, self.keys, self.keys_start)

    def position_of(self, key: Key) -> int | None:
        recent, name = self._recent, key[:2]
        position = (recent.earlier if recent else self).groups.get(name, _NO_LEVELS).get(key[2])
        if position is None and recent:
            return recent.groups.get(name, _NO_LEVELS).get(key[2])
        return position

    @cached_property
    def class_codes(self) -> dict[Level, int]:
        return {label: code for code, label in enumerate(self.classes)}

    @cached_property
    def missing(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of positions: a dense value, and an indicator that it is missing."""
        pairs = []
        for term in self.terms:
            if start := self.dense_starts.get(term.name):
                for element, position in self.groups.get((term.name, MISSING), {}).items():
                    elements = range(term.dense_width) if element is None else [element]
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
            keys=(*self.keys, *new_keys) if new_keys else self.keys,
            classes=(*self.classes, *new_classes),
            sparse_first=first,
            sparse_stop=stop,
        )
        vars(grown).update({name: getattr(self, name) for name in _FIXED_BY_THE_TERMS})
        if stop == self.sparse_stop:  # no position has moved
            vars(grown).update(groups=_with_keys(self.groups, new_keys, self.width), _parent=ref(self))
        grown._check_limits()
        return grown

    def with_new_keys(self, keys: Iterable[Key]) -> Self:
        """As `extended`, for keys that come a few at a time. Only now and then does it copy all the others."""
        new = tuple(dict.fromkeys(keys))
        earlier, recent, groups = self._recent or (self, (), {})
        groups = _with_keys(groups, new, self.width)
        counts = ((key[0], len(earlier.groups.get(key[:2], ())) + len(groups[key[:2]])) for key in new)
        if len(recent) > _MOST_RECENT_KEYS or any(size > self.terms_by_name[name].most_levels for name, size in counts):
            return self.extended(new)
        grown = object.__new__(type(self))
        names = [*(field.name for field in fields(self) if field.name != "keys"), *_FIXED_BY_THE_TERMS, "class_codes"]
        unchanged = {name: getattr(self, name) for name in names}
        vars(grown).update(unchanged, _recent=_Recent(earlier, recent + new, groups), _parent=ref(self))
        return grown

    def follows(self, other: "Layout") -> bool:
        """Whether this is known to be the other with keys or classes appended."""
        return self._parent is not None and self._parent() is other

    def _check_limits(self) -> None:
        names = {
            name
            for (name, part), levels in self.groups.items()
            if part != MISSING and len(levels) > self.terms_by_name[name].most_levels
        }
        if names:
            raise TooManyLevels.of([term for term in self.terms if term.name in names])
        if len(self.classes) > MAX_CLASSES:
            raise LimitError(
                f"The target has more than {MAX_CLASSES:,} classes. If it is continuous, use --model linear "
                "or a rule such as --target 'COLUMN > VALUE'."
            )
        if len({(isinstance(label, str), isinstance(label, bool)) for label in self.classes}) > 1:
            raise DataError(f"The labels are of more than one type: {listed(self.classes)}.")

    def union(self, other: "Layout") -> Self:
        if other is self or other.follows(self):
            return cast(Self, other)
        keys = other.keys[self._shared_keys(other) :]
        return self.extended(keys, other.classes, range(other.sparse_first, other.sparse_stop))

    def _shared_keys(self, other: "Layout") -> int:
        """How many keys the two have from a common forebear. Comparing identities is quick, and enough."""
        if self.keys is other.keys:
            return len(self.keys)
        return next(compress(count(), map(is_not, self.keys, other.keys)), min(len(self.keys), len(other.keys)))

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def sorted(self) -> Self:
        """The same features and classes in an order that does not depend on the order of the rows."""
        start = self.keys_start
        by_group = (group.in_order[1] - start for _, group in sorted(self.groups.items()))
        keys = [self.keys[place] for places in by_group for place in places.tolist()]
        classes = sorted(self.classes)
        if any(isinstance(label, float) for label in classes):
            classes = [float(label) for label in classes]
        if any(map(is_not, keys, self.keys)):
            return replace(self, keys=tuple(keys), classes=tuple(classes))
        # A vocabulary is in order already, and finding its positions again would be slow.
        same = replace(self, classes=tuple(classes))
        vars(same)["groups"] = self.groups
        return same

    def moves_to(self, wider: "Layout") -> tuple[int, np.ndarray]:
        """The first coordinate that may lie elsewhere in a layout that has them all, and the places from there on."""
        if wider.follows(self):
            return self.width, np.zeros(0, np.intp)
        shared = self._shared_keys(wider) if wider.keys_start == self.keys_start else 0
        if wider.keys_start == self.keys_start and wider.keys[shared : len(self.keys)] == self.keys[shared:]:
            return self.width, np.zeros(0, np.intp)
        places = [wider.groups[term, part][level] for term, part, level in self.keys[shared:]]
        return self.keys_start + shared, np.array(places, dtype=np.intp)

    def positions_in(self, wider: "Layout") -> np.ndarray:
        """Where each coordinate lies in a layout that has them all."""
        first, places = self.moves_to(wider)
        return np.concatenate([np.arange(first), places])

    def codes_in(self, wider: "Layout") -> np.ndarray:
        return np.array([wider.class_codes[label] for label in self.classes], dtype=np.int32)

    def moved(self, array: np.ndarray, wider: "Layout", axes: str) -> np.ndarray:
        """A copy in a wider layout, padded with zeros. A letter an axis: f features, c classes, - others."""
        if wider is self:
            return array.copy()
        for axis, kind in enumerate(axes):
            # The copy that the features get serves for classes that stay where they are.
            if kind == "-" or (kind == "c" and "f" in axes and self.classes == wider.classes):
                continue
            first, places = self.moves_to(wider) if kind == "f" else (0, self.codes_in(wider))
            length = wider.width if kind == "f" else len(wider.classes)
            padded = np.zeros((*array.shape[:axis], length, *array.shape[axis + 1 :]), array.dtype)
            old, new = array.swapaxes(0, axis), padded.swapaxes(0, axis)
            new[:first], new[places] = old[:first], old[first:]
            array = padded
        return array

    def recentre(self, sums: np.ndarray, shift: np.ndarray) -> None:
        """Turn sums over rows (features on the first axis) into those about a centre `shift` further.

        A missing value sits at the centre, so it moves along: z' = z − shift × (1 − missing).
        """
        values, indicators = self.missing
        if not len(values):
            # The product takes the order in memory of the sums, which may be transposed.
            dense = sums[1 : 1 + self.dense]
            dense -= np.multiply.outer(shift, sums[0], out=np.empty_like(dense))
            return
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
