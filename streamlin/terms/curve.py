"""A curve: piecewise linear through knots, and flat beyond the first and the last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from streamlin.limits import MAX_KNOTS
from streamlin.terms.base import MISSING, Term, TrainingSample
from streamlin.terms.expression import expression_text
from streamlin.terms.primitives import LARGEST_NUMBER, Expression, Hats, Level, Lookup, Primitive
from streamlin.terms.syntax import Call, literal_text

if TYPE_CHECKING:
    from streamlin.terms.building import Builder

_KNOTS, _FEW_KNOTS, _FEW_ROWS = 32, 16, 5000


@dataclass(frozen=True)
class Curve(Term):
    """It has a feature for each knot, whose coefficient is the curve's height there."""

    kind = "curve"
    functions = ("curve",)
    needs_own_penalty = True

    expression: Expression
    most_knots: int | None = None
    knots: tuple[float, ...] = ()
    knots_given: bool = False  # and not taken from the data
    # Where the knots lie on the scale, from 0 to 1, along which a penalty measures roughness.
    places: tuple[float, ...] = ()

    @classmethod
    def from_call(cls, call: Call, builder: Builder) -> Self:
        usage = "curve(x), curve(x, knots=20), or the knots themselves, as in curve(x, 18, 30, 65)"
        has_knots = len(call.arguments) > 1
        builder.check(
            call, usage, range(3, MAX_KNOTS + 2) if has_knots else range(1, 2), () if has_knots else ("knots",)
        )
        return cls(
            builder.varying_expression(call.arguments[0]),
            builder.whole_keyword(call, "knots", 2, MAX_KNOTS),
            builder.rising_numbers(call.arguments[1:]),
            has_knots,
            _even_places(len(call.arguments) - 1),
        )

    @property
    def text(self) -> str:
        arguments = [expression_text(self.expression)]
        if self.knots_given:
            arguments += map(literal_text, self.knots)
        elif self.most_knots is not None:
            arguments.append(f"knots={self.most_knots}")
        return f"curve({', '.join(arguments)})"

    @property
    def is_fitted(self) -> bool:
        return bool(self.knots)

    @property
    def features_asked(self) -> int:
        return len(self.knots) or self.most_knots or _KNOTS

    def fitted(self, sample: TrainingSample) -> Self:
        if self.is_fitted:
            return self
        most = self.most_knots or (_FEW_KNOTS if sample.rows < _FEW_ROWS else _KNOTS)
        knots, places = place_knots(*sample.distribution(self.expression), most)
        return replace(self, knots=tuple(knots.tolist()), places=tuple(places.tolist()))

    def pinned(self) -> Self:
        if len(self.knots) < 2:
            return self
        return replace(self, most_knots=None, knots_given=True, places=_even_places(len(self.knots)))

    def spanning(self, others: Sequence[Self]) -> Self:
        knots = spread_among([curve.knots for curve in (self, *others)])
        return replace(self, knots=knots, places=_even_places(len(knots)))

    def lower(self) -> tuple[Primitive, ...]:
        return (Lookup("level", Hats(self.expression, self.knots)),)

    def feature_name(self, part: str, level: Level) -> str:
        curve = f"curve({expression_text(self.expression)})"
        return f"{curve}:missing" if part == MISSING else f"{curve}[{self.knots[level]:.7g}]"


def spread_among(choices: Sequence[tuple[float, ...]]) -> tuple[float, ...]:
    """Return as many points as the longest choice has, from the least of them all to the greatest, evenly by rank."""
    points = sorted({point for choice in choices for point in choice})
    count = max(*map(len, choices), min(len(points), 2))
    return tuple(points[round(rank)] for rank in np.linspace(0, len(points) - 1, count))


def _even_places(knots: int) -> tuple[float, ...]:
    return tuple(np.linspace(0, 1, knots).tolist())


def place_knots(values: np.ndarray, weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose knots among distinct, rising values, and return them with their places from 0 to 1.

    The knots include the first and the last value, and are evenly spaced on the mean of three scales. The rank among
    the rows gives them to where the data is, the rank among the distinct values keeps a spike from taking them all,
    and a squashed distance from the median reaches into the tails.
    """
    if len(values) < 2:
        return (values if len(values) else np.zeros(1)), np.zeros(1)
    offsets = values - _median(values, weights)
    usual_distance = _median(np.abs(offsets[offsets != 0]), weights[offsets != 0])
    chosen = np.arange(len(values))
    # The floor keeps the ratio finite.
    unit = max(2 * usual_distance, 1 / LARGEST_NUMBER)
    scales = (np.cumsum(weights) - weights / 2, chosen, np.arcsinh(offsets / unit))
    places = np.mean([(scale - scale[0]) / (scale[-1] - scale[0]) for scale in scales], axis=0)
    if len(values) > most:
        chosen = np.unique(np.interp(np.linspace(0, 1, most), places, chosen).round().astype(int))
    return values[chosen], places[chosen]


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
