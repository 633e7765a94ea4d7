"""The candidates of `--alpha auto`, and the choice among them."""

from collections.abc import Iterable, Sequence

import numpy as np

from streamlin.learners.parametrization import Parametrization

FOLDS = 5
LEAST_SQUARES_CANDIDATES = 30
LOGISTIC_CANDIDATES = 20
# A ridge zeroes nothing, so its path starts where it shrinks everything about a hundredfold.
_LEAST_L1_RATIO = 0.01
_LEAST_SPAN = 1e3

Path = tuple[dict[str, float], ...]


def alphas_below(
    gradient: np.ndarray, parametrization: Parametrization, l1_ratio: float, weight: float, count: int
) -> list[float]:
    """Return alphas from the one at which the null model, with this mean gradient, is optimal, to a negligible one."""
    penalised = parametrization.sizes > 0
    steepest = np.abs(gradient[penalised] / parametrization.sizes[penalised, None]).max(initial=0) or 1.0
    top = steepest / max(l1_ratio, _LEAST_L1_RATIO)
    return np.geomspace(top, min(top / _LEAST_SPAN, min(steepest, 1) * 0.1 / weight), count).tolist()


def best_of(alphas: Sequence[float], losses: Iterable[float], thetas: Iterable[np.ndarray]) -> tuple[float, Path]:
    path = tuple(
        {"alpha": alpha, "loss": float(loss), "nonzeros": int(np.count_nonzero(theta[1:]))}
        for alpha, loss, theta in zip(alphas, losses, thetas, strict=True)
    )
    return min(path, key=lambda candidate: candidate["loss"])["alpha"], path
