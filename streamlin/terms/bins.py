"""Bins: a level for each interval between edges, closed on the left."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from streamlin.limits import MAX_KNOTS
from streamlin.terms.base import MISSING, Term, TrainingSample
from streamlin.terms.curve import spread_among
from streamlin.terms.expression import expression_text
from streamlin.terms.primitives import Expression, Intervals, Level, Lookup, Primitive
from streamlin.terms.syntax import Call, literal_text

if TYPE_CHECKING:
    from streamlin.terms.building import Builder

_BINS = 10


@dataclass(frozen=True)
class Bins(Term):
    kind = "bins"
    functions = ("bins",)

    expression: Expression
    count: int | None = None  # how many bins of equal weight were asked for; None where the edges were given
    edges: tuple[float, ...] | None = None

    @classmethod
    def from_call(cls, call: Call, builder: Builder) -> Self:
        has_edges = len(call.arguments) > 1
        builder.check(
            call, "bins(x, 18, 30, 65) or bins(x, n=10)", range(1, MAX_KNOTS + 1), () if has_edges else ("n",)
        )
        expression = builder.varying_expression(call.arguments[0])
        if has_edges:
            return cls(expression, edges=builder.rising_numbers(call.arguments[1:]))
        return cls(expression, builder.whole_keyword(call, "n", 2, MAX_KNOTS) or _BINS)

    @property
    def text(self) -> str:
        further = [f"n={self.count}"] if self.count else map(literal_text, self.edges or ())
        return f"bins({', '.join([expression_text(self.expression), *further])})"

    @property
    def is_fitted(self) -> bool:
        return self.edges is not None

    @property
    def features_asked(self) -> int:
        return self.count or len(self.edges or ()) + 1

    def fitted(self, sample: TrainingSample) -> Self:
        """Each edge is the value that has most nearly its share of the weight below it. Ties can leave fewer bins."""
        if self.count is None or self.is_fitted:
            return self
        values, weights = sample.distribution(self.expression)
        if len(values) < 2:
            return replace(self, edges=())
        below = (np.cumsum(weights) - weights)[1:] / weights.sum()
        places = np.interp(np.arange(1, self.count) / self.count, below, np.arange(1, len(values)))
        return replace(self, edges=tuple(values[np.unique(places.round().astype(int))].tolist()))

    def pinned(self) -> Self:
        return replace(self, count=None) if self.edges else self

    def spanning(self, others: Sequence[Self]) -> Self:
        return replace(self, edges=spread_among([bins.edges or () for bins in (self, *others)]))

    def lower(self) -> tuple[Primitive, ...]:
        return (Lookup("level", Intervals(self.expression, self.edges or ())),)

    def feature_name(self, part: str, level: Level) -> str:
        bins = f"bins({expression_text(self.expression)})"
        if part == MISSING:
            return f"{bins}:missing"
        bounds = (-np.inf, *(self.edges or ()), np.inf)
        return f"{bins}={'[' if level else '('}{bounds[level]:.7g}, {bounds[level + 1]:.7g})"
