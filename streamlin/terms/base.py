"""What every kind of term provides, and what follows from its primitives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Protocol, Self

import numpy as np

from streamlin.limits import HASH_BITS, MAX_LEVELS
from streamlin.terms.levels import level_order, level_text
from streamlin.terms.primitives import (
    Bag,
    Buckets,
    Column,
    Expression,
    Factor,
    Level,
    Lookup,
    Primitive,
    RowCost,
    Slope,
    Value,
    columns_in,
    dense_width_of,
    numbers_kept_by,
)
from streamlin.terms.syntax import Call, quoted_name
from streamlin.terms.vocabulary import Vocabulary

if TYPE_CHECKING:
    from streamlin.terms.building import Builder

# The part of the indicator that a term has no value in a row.
MISSING = "missing"
# The part of the levels that a bag lists.
BAG_PART = "level"


class TrainingSample(Protocol):
    """What a term may ask of the training rows to settle its parameters."""

    @property
    def rows(self) -> int: ...

    def distribution(self, expression: Expression) -> tuple[np.ndarray, np.ndarray]:
        """Return the expression's distinct values in rising order, and the weight of each."""

    def level_counts(self, column: Column) -> Mapping[Level, int]:
        """Return the number of training rows that have each level."""

    def vocabulary(self, column: Column, ngrams: int) -> Vocabulary: ...


@dataclass(frozen=True)
class Term(ABC):
    """A named group of features. Its fields are its fitted parameters, and are what a model file stores.

    Besides the features of its primitives, a term gets an indicator for the rows in which it has no value.
    """

    kind: ClassVar[str]
    # The functions of --terms that `from_call` builds it from.
    functions: ClassVar[tuple[str, ...]] = ()
    # It has so many features that a model with it takes --alpha per-term by default.
    needs_own_penalty: ClassVar[bool] = False
    # With more levels than this it must be hashed.
    most_levels: ClassVar[int] = MAX_LEVELS
    # The sample that settles it also decides whether it is hashed.
    is_sized_by_sample: ClassVar[bool] = False
    # Scoring warns of the items of its bag that training never saw.
    warns_of_new_items: ClassVar[bool] = False

    @classmethod
    def usual_for(cls, column: Column) -> Self | None:
        """Return the term that this column gets by default, if it is one of this kind."""
        return None

    @classmethod
    def from_call(cls, call: Call, builder: Builder) -> Self:
        raise builder.error(call, f"{call.function} cannot be written as a term.")

    @property
    @abstractmethod
    def text(self) -> str:
        """The term as --terms takes it."""

    @cached_property
    def name(self) -> str:
        """No two terms of a model share it."""
        return self.text

    @property
    def is_fitted(self) -> bool:
        """Whether it has all the parameters that come from the training rows."""
        return True

    @property
    def counts_levels(self) -> bool:
        """Whether fitting it takes a count over all the training rows, and not just a sample."""
        return False

    @property
    def features_asked(self) -> int:
        """How many features its text asks for, where the levels that only the data can tell count as one."""
        return max(self.dense_width, 1)

    def fitted(self, sample: TrainingSample) -> Self:
        return self

    def pinned(self) -> Self:
        """Return the term with a text that spells out its fitted parameters, so that other data gets the same."""
        return self

    def spanning(self, others: Sequence[Self]) -> Self:
        """Return the term with parameters that suit all the rows, given the same term as fitted on the other rows."""
        return self

    @property
    def chosen_reference(self) -> Level | None:
        """The level that its text names as the reference, which is held at zero under any penalty."""
        return None

    def reference_level(self, levels: Collection[Level]) -> Level:
        return min(levels, key=level_order)

    def references(self, part: str, levels: Collection[Level], margins: Collection[frozenset[object]]) -> list[Level]:
        """Return the levels of a look-up that an unpenalised fit holds at zero.

        `margins` has the set of factors of each of the model's terms.
        """
        return [self.reference_level(levels)]

    @abstractmethod
    def lower(self) -> tuple[Primitive, ...]:
        """Return the primitives that compute its features. At most one of them may be dense."""

    @property
    def is_standardized(self) -> bool:
        """Whether the penalty measures its dense features in standard deviations."""
        return True

    @property
    def role(self) -> str:
        """What `inspect` calls it."""
        return self.kind

    def feature_name(self, part: str, level: Level) -> str:
        """`level` is that of a look-up, the index of an element or entry, or None for a single value."""
        if part == MISSING:
            return f"{self.name}:missing"
        return self.name if level is None else f"{self.name}={level_text(level)}"

    @cached_property
    def primitives(self) -> tuple[Primitive, ...]:
        return self.lower()

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(dict.fromkeys(column for primitive in self.primitives for column in columns_in(primitive)))

    @cached_property
    def dense_width(self) -> int:
        return sum(map(dense_width_of, self.primitives))

    @property
    def lookups(self) -> list[Lookup]:
        return [primitive for primitive in self.primitives if isinstance(primitive, Lookup)]

    @cached_property
    def bag(self) -> Bag | None:
        return next((primitive for primitive in self.primitives if isinstance(primitive, Bag)), None)

    @property
    def first_levels(self) -> list[Level]:
        """The levels of its bag that are known before reading."""
        return []

    @property
    def factor(self) -> Factor | None:
        """What it brings to a product, if it can be part of one."""
        match self.primitives:
            case [Value(expression)]:
                return Slope(expression)
            case [Lookup(_, factor) | Bag(factor, lists=True)]:
                return factor
        return None

    @property
    def simple_terms(self) -> tuple[Term, ...]:
        """The terms that it is a product of, or else itself."""
        return (self,)

    @property
    def is_hashed(self) -> bool:
        return any(isinstance(each, Buckets) or (isinstance(each, Bag) and each.hashes) for each in self.primitives)

    @property
    def hash_bits(self) -> int:
        """The default of --hash-bits that suits it, if it is hashed."""
        return HASH_BITS

    @property
    def cost(self) -> RowCost:
        """The columns of a look-up are first decoded to codes."""
        tail = sum(numbers_kept_by(each.factor) for each in self.primitives if isinstance(each, Lookup | Buckets | Bag))
        # Items are also held as text, with their offsets and codes.
        return RowCost(self.dense_width + tail, 2 * tail if self.bag else len(self.columns) if tail else 0)

    def hashed(self) -> Term | None:
        """Return what this term becomes when it has too many levels to list, if it can be hashed."""
        return None


@dataclass(frozen=True)
class ColumnTerm(Term):
    """A term that reads one column, and goes by that column's name."""

    column: Column

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def text(self) -> str:
        return quoted_name(self.column.name)
