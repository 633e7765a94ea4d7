"""The penalty of a fit: what the options ask for, and the strengths that this comes to."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from streamlin.methods import Method

PER_TERM = "per-term"


@dataclass(frozen=True)
class Penalty:
    """alpha · (l1_ratio · ‖β‖₁ + (1 − l1_ratio) / 2 · ‖β‖₂²), which is added to the mean loss."""

    alpha: float
    l1_ratio: float = 0.0

    @property
    def l1(self) -> float:
        return self.alpha * self.l1_ratio

    @property
    def l2(self) -> float:
        return self.alpha * (1 - self.l1_ratio)

    def with_ridge_of_at_least(self, l2: float) -> "Penalty":
        return self if self.l2 >= l2 else Penalty(self.l1 + l2, self.l1 / (self.l1 + l2))


@dataclass(frozen=True)
class PenaltyChoice:
    """How a fit finds its alpha. Only `of` reads the option --alpha."""

    way: Literal["fixed", "inverse weight", "validation", "per term"]
    l1_ratio: float
    alpha: float = 0.0  # where it is fixed

    @classmethod
    def of(cls, alpha: float | str | None, l1_ratio: float, method: Method) -> Self:
        if alpha == "auto":
            return cls("validation", l1_ratio)
        if alpha == PER_TERM:
            return cls("per term", l1_ratio)
        if alpha is None and method.penalised_by_default:
            return cls("inverse weight", l1_ratio)
        return cls("fixed", l1_ratio, float(alpha or 0.0))

    @property
    def is_zero(self) -> bool:
        return self.way == "fixed" and self.alpha == 0

    @property
    def by_validation(self) -> bool:
        return self.way == "validation"

    def fixed_at(self, alpha: float) -> Self:
        return replace(self, way="fixed", alpha=alpha)

    @property
    def is_per_term(self) -> bool:
        return self.way == "per term"

    def at(self, weight: float) -> Penalty:
        """Return the penalty for rows of this total weight. One chosen from the rows is not known beforehand."""
        assert not (self.by_validation or self.is_per_term)
        return Penalty(1 / weight if self.way == "inverse weight" else self.alpha, self.l1_ratio)
