"""The words of a text: a feature for each, weighted by its count and rarity, with every row scaled to length 1."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from streamlin.limits import MAX_NGRAMS, MAX_WORDS
from streamlin.terms.base import MISSING, Term, TrainingSample
from streamlin.terms.primitives import Bag, Column, Items, Level, Primitive
from streamlin.terms.syntax import Call, quoted_name
from streamlin.terms.vocabulary import Vocabulary

if TYPE_CHECKING:
    from streamlin.terms.building import Builder

# Only rare words are hashed, so they need fewer buckets than a hashed column does.
_FEWEST_BITS, _FEWEST_STREAM_BITS, _MOST_BITS = 12, 16, 18


@dataclass(frozen=True)
class Words(Term):
    kind = "words"
    functions = ("words",)
    needs_own_penalty = True
    most_levels = MAX_WORDS
    is_sized_by_sample = True

    column: Column
    ngrams: int = 1
    vocabulary: Vocabulary | None = None
    # Words outside the vocabulary are hashed. Otherwise they get features of their own as they are found.
    hashes_others: bool = False
    most_bits: int = _MOST_BITS  # of their buckets, by default

    @classmethod
    def from_call(cls, call: Call, builder: Builder) -> Self:
        builder.check(call, "words(text) or words(text, ngrams=2)", keywords=("ngrams",))
        column = builder.column(call.arguments[0], "category")
        if column.kind != "category" or column.levels_are != "text":
            advice = " Lists and maps need no term." if column.kind in ("tags", "map") else ""
            raise builder.error(call.arguments[0], f"words needs text, and {column.name!r} holds none.{advice}")
        return cls(column, builder.whole_keyword(call, "ngrams", 1, MAX_NGRAMS) or 1)

    @property
    def text(self) -> str:
        return f"words({quoted_name(self.column.name)}{f', ngrams={self.ngrams}' if self.ngrams > 1 else ''})"

    @property
    def is_fitted(self) -> bool:
        return self.vocabulary is not None

    def fitted(self, sample: TrainingSample) -> Self:
        return self if self.is_fitted else replace(self, vocabulary=sample.vocabulary(self.column, self.ngrams))

    def naming_at_most(self, count: int, buckets: int) -> Self:
        """Return the term that hashes its rarer words, if it is likely to meet more than `count`."""
        vocabulary = self.vocabulary
        if vocabulary is None or (vocabulary.expected_words <= count and not vocabulary.is_of_stream):
            return self
        most_bits = min(max(buckets.bit_length() - 1, _FEWEST_BITS), _MOST_BITS)
        return replace(self, vocabulary=vocabulary.first(count), hashes_others=True, most_bits=most_bits)

    def lower(self) -> tuple[Primitive, ...]:
        vocabulary = Vocabulary(self.ngrams) if self.vocabulary is None else self.vocabulary
        return (Bag(Items(self.column, vocabulary), hashes=self.hashes_others),)

    @property
    def first_levels(self) -> list[Level]:
        return [] if self.vocabulary is None else self.vocabulary.words

    @property
    def hash_bits(self) -> int:
        assert self.vocabulary is not None
        others = max(self.vocabulary.expected_words - len(self.vocabulary), 1)
        fewest = _FEWEST_STREAM_BITS if self.vocabulary.is_of_stream else _FEWEST_BITS
        return min(max(math.ceil(math.log2(others)), fewest), self.most_bits)

    def feature_name(self, part: str, level: Level) -> str:
        return super().feature_name(part, level) if part == MISSING else f"{self.column.name}~{level}"

    def hashed(self) -> Term | None:
        return None if self.hashes_others else replace(self, hashes_others=True)
