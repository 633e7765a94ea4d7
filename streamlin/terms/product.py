"""The product of terms: a feature for each cell, which is a level or knot of every factor."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Self

from streamlin.limits import MAX_FACTORS, MAX_LEVELS
from streamlin.terms.base import MISSING, Term, TrainingSample
from streamlin.terms.curve import Curve
from streamlin.terms.primitives import (
    Bag,
    Buckets,
    Cells,
    Level,
    Lookup,
    Operation,
    Primitive,
    Slope,
    Value,
    items_in,
)
from streamlin.terms.syntax import Call

if TYPE_CHECKING:
    from streamlin.terms.building import Builder

# A curve's knots multiply with the other factors, so it gets fewer than it would alone.
_KNOTS = 8


@dataclass(frozen=True)
class Product(Term):
    kind = "product"
    functions = (":",)
    is_sized_by_sample = True

    factors: tuple[Term, ...]
    hashes_cells: bool = False

    @classmethod
    def from_call(cls, call: Call, builder: Builder) -> Self:
        if len(call.arguments) > MAX_FACTORS:
            raise builder.error(call.arguments[MAX_FACTORS], f"a product has at most {MAX_FACTORS} factors.")
        factors = []
        for node in call.arguments:
            term = builder.term(node)
            if term.factor is None:
                hint = " Name one part, as in month(t)." if len(term.lookups) > 1 else ""
                raise builder.error(node, f"{term.name!r} cannot be a factor of a product.{hint}")
            if term in factors and not isinstance(term.factor, Slope):
                raise builder.error(node, "this factor is in the product already.")
            factors.append(term)
        return cls(tuple(factors))

    @property
    def text(self) -> str:
        return ":".join(factor.text for factor in self.factors)

    @property
    def simple_terms(self) -> tuple[Term, ...]:
        return self.factors

    @property
    def cells(self) -> Cells:
        return Cells(tuple(term.factor for term in self.factors if term.factor is not None))

    @property
    def needs_own_penalty(self) -> bool:  # type: ignore[override]
        return not all(isinstance(factor, Slope) for factor in self.cells.factors)

    @property
    def is_fitted(self) -> bool:
        return all(factor.is_fitted for factor in self.factors)

    @property
    def counts_levels(self) -> bool:
        return any(factor.counts_levels for factor in self.factors)

    @property
    def features_asked(self) -> int:
        """Cells beyond the limit of one term are hashed, and so add no more."""
        return min(math.prod(_as_factor(factor).features_asked for factor in self.factors), MAX_LEVELS)

    def fitted(self, sample: TrainingSample) -> Self:
        return replace(self, factors=tuple(_fitted_factor(factor, sample) for factor in self.factors))

    def pinned(self) -> Self:
        return replace(self, factors=tuple(factor.pinned() for factor in self.factors))

    def spanning(self, others: Sequence[Self]) -> Self:
        versions = zip(self.factors, *(other.factors for other in others), strict=True)
        return replace(self, factors=tuple(ours.spanning(theirs) for ours, *theirs in versions))

    def lower(self) -> tuple[Primitive, ...]:
        slopes = [factor.expression for factor in self.cells.factors if isinstance(factor, Slope)]
        if len(slopes) == len(self.factors):
            return (Value(reduce(lambda left, right: Operation("*", (left, right)), slopes)),)
        if items_in(self.cells):
            return (Bag(self.cells, lists=not self.hashes_cells, hashes=self.hashes_cells),)
        return (Buckets(self.cells) if self.hashes_cells else Lookup("level", self.cells),)

    def references(self, part: str, levels: Collection[Level], margins: Collection[frozenset[object]]) -> list[Level]:
        """A factor gives up its reference level where the model has the product of the others, as in R's formulas."""
        factors = self.cells.factors
        held = {}
        for index, (term, factor) in enumerate(zip(self.factors, factors, strict=True)):
            if not isinstance(factor, Slope) and frozenset(factors) - {factor} in margins:
                held[index] = term.reference_level({cell[index] for cell in levels})
        return [cell for cell in levels if any(cell[index] == level for index, level in held.items())]

    def feature_name(self, part: str, level: Level) -> str:
        if part == MISSING or level is None:
            return super().feature_name(part, level)
        names = (
            term.name if isinstance(term.factor, Slope) else term.feature_name(part, own)
            for term, own in zip(self.factors, level, strict=True)
        )
        return ":".join(names)

    def hashed(self) -> Term | None:
        return replace(self, hashes_cells=True) if isinstance(self.factor, Cells) else None


def _as_factor(term: Term) -> Term:
    if isinstance(term, Curve) and term.most_knots is None:
        return replace(term, most_knots=_KNOTS)
    return term


def _fitted_factor(term: Term, sample: TrainingSample) -> Term:
    """A curve's text stays as it was written."""
    fitted = _as_factor(term).fitted(sample)
    if isinstance(term, Curve) and isinstance(fitted, Curve):
        return replace(fitted, most_knots=term.most_knots)
    return fitted
