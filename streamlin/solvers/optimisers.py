"""The table of optimisers that minimise log loss exactly: what each needs from a pass, and when it stops."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Optimiser:
    name: str
    order: int  # 1 if it needs the gradient, and 2 if it needs the Hessian too
    most_passes: int
    most_passes_with_extremes: int
    tightest_tolerance: float  # in standard errors: what rounding allows
    history: int = 0  # how many earlier moves it remembers

    @property
    def uses_hessian(self) -> bool:
        return self.order == 2


# A Newton step moves an extreme row's log-odds by about 1, and they may have to reach the log of its value.
NEWTON = Optimiser("newton", order=2, most_passes=50, most_passes_with_extremes=200, tightest_tolerance=1e-12)
LBFGS = Optimiser("lbfgs", order=1, most_passes=500, most_passes_with_extremes=500, tightest_tolerance=1e-5, history=10)
GD = Optimiser("gd", order=1, most_passes=5000, most_passes_with_extremes=5000, tightest_tolerance=1e-5, history=1)
OPTIMISERS = {optimiser.name: optimiser for optimiser in (NEWTON, LBFGS, GD)}


def optimiser_for(solver: str, hessian_is_affordable: bool) -> Optimiser:
    """Return the optimiser that --solver names or, if it names none, the quickest that can be afforded."""
    return OPTIMISERS.get(solver, NEWTON if hessian_is_affordable else LBFGS)
