"""The exact answers, streamed in plain float64 NumPy. It shares no code with streamlin.

A model is held as `theta`: a row for each class but the first, which is that class's score less the
first one's, over the standardised columns and then a constant 1. That form is unique for a softmax.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from scipy.linalg import cho_factor, cho_solve

from bench.workloads import whole_or_absent

BATCH_ROWS = 16_384
TOLERANCE = 1e-6  # in standard errors
MOST_HESSIANS = 50

Batches = Iterator[tuple[np.ndarray, np.ndarray]]


def _read(path: Path) -> Batches:
    """Features by rows, and the labels 0, 1, ... from the last column."""
    for batch in pq.ParquetFile(path, pre_buffer=False, buffer_size=65_536).iter_batches(BATCH_ROWS):
        *features, labels = (column.to_numpy() for column in batch.columns)
        yield np.array(features, dtype=np.float64), labels


@dataclass(frozen=True)
class Moments:
    """What one scan knows, and from it the exact LDA and least-squares models."""

    mean: np.ndarray
    scale: np.ndarray
    correlation: np.ndarray
    counts: np.ndarray
    class_means: np.ndarray  # standardised

    @classmethod
    def of(cls, path: Path) -> "Moments":
        classes = 1 + max(y.max() for y in _labels(path))
        shift = next(_read(path))[0].mean(axis=1)
        gram = sums = counts = 0
        for x, y in _read(path):
            x -= shift[:, None]
            gram += x @ x.T
            sums += (x @ np.eye(classes)[y]).T
            counts += np.bincount(y, minlength=classes)
        centre = sums.sum(axis=0) / counts.sum()
        covariance = gram / counts.sum() - np.outer(centre, centre)
        scale = np.sqrt(np.diag(covariance))
        class_means = (sums / counts[:, None] - centre) / scale
        return cls(shift + centre, scale, covariance / np.outer(scale, scale), counts, class_means)

    def design(self, path: Path) -> Batches:
        for x, y in _read(path):
            x -= self.mean[:, None]
            x /= self.scale[:, None]
            yield np.vstack([x, np.ones(len(y))]), y

    def theta(self, coef: Any, intercept: Any) -> np.ndarray:
        """From raw units: a row a class, or one row for two classes."""
        coef = np.asarray(coef)
        return _against_first(coef * self.scale, intercept + coef @ self.mean)

    def lda(self) -> np.ndarray:
        rows, means = self.counts.sum(), self.class_means
        within = rows * self.correlation - (means.T * self.counts) @ means
        coef = np.linalg.solve(within / (rows - len(means)), means.T).T
        return _against_first(coef, np.log(self.counts / rows) - (coef * means).sum(axis=1) / 2)

    def least_squares(self) -> np.ndarray:
        shares = self.counts / self.counts.sum()
        return _against_first(np.linalg.solve(self.correlation, self.class_means.T * shares).T, shares)

    def relative_error(self, theta: np.ndarray, exact: np.ndarray) -> float:
        """The root mean square, over all rows, of the error in the scores, over that of the exact scores."""

        def mean_square(t: np.ndarray) -> float:
            return np.sum(t[:, :-1] @ self.correlation * t[:, :-1]) + np.sum(t[:, -1] ** 2)

        return float(np.sqrt(mean_square(theta - exact) / mean_square(exact)))


def _labels(path: Path) -> Iterator[np.ndarray]:
    file = pq.ParquetFile(path, pre_buffer=False)
    return (batch[0].to_numpy() for batch in file.iter_batches(columns=file.schema.names[-1:]))


def _against_first(coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    rows = np.column_stack([coef, intercept])
    return rows if len(rows) == 1 else rows[1:] - rows[0]


def _log_probabilities(theta: np.ndarray, z: np.ndarray) -> np.ndarray:
    scores = np.vstack([np.zeros(z.shape[1]), theta @ z])
    scores -= scores.max(axis=0)
    return scores - np.log(np.exp(scores).sum(axis=0))


def loss_and_error_rate(path: Path, moments: Moments, theta: np.ndarray) -> np.ndarray:
    totals = np.zeros(2)
    for z, y in moments.design(path):
        log_p = _log_probabilities(theta, z)
        totals += -log_p[y, np.arange(len(y))].sum(), np.count_nonzero(log_p.argmax(axis=0) != y)
    return totals / moments.counts.sum()


class _Objective:
    """The summed log loss + ½‖β‖² on standardised columns: streamlin's default, scikit-learn's `C=1`."""

    def __init__(self, path: Path, moments: Moments) -> None:
        self.path, self.moments = path, moments
        classes, columns = moments.class_means.shape
        # A softmax is penalised on all its rows, which sum to zero at the optimum.
        coupling = np.eye(classes - 1) - (1 / classes if classes > 2 else 0)
        self.penalty = np.kron(coupling, np.diag([1.0] * columns + [0.0]))

    def value_and_gradient(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = self.penalty @ theta.ravel()
        value = gradient @ theta.ravel() / 2
        for z, y in self.moments.design(self.path):
            log_p, true_class = _log_probabilities(theta, z), (y, np.arange(len(y)))
            value -= log_p[true_class].sum()
            residuals = np.exp(log_p)
            residuals[true_class] -= 1
            gradient += (residuals[1:] @ z.T).ravel()
        return value, gradient

    def hessian(self, theta: np.ndarray) -> np.ndarray:
        hessian = self.penalty.copy()
        blocks = hessian.reshape(*theta.shape, *theta.shape)
        for z, _ in self.moments.design(self.path):
            p = np.exp(_log_probabilities(theta, z)[1:])
            for j, k in combinations_with_replacement(range(len(theta)), 2):
                weighted = z * np.sqrt(p[j] * (1 - p[j] if j == k else p[k]))
                product = weighted @ weighted.T
                if j == k:
                    blocks[j, :, j] += product
                else:
                    blocks[j, :, k] -= product
                    blocks[k, :, j] -= product
        return hessian


@dataclass(frozen=True)
class Optimum:
    """The exact logistic regression."""

    theta: np.ndarray
    hessian: np.ndarray
    loss_and_error_rate: np.ndarray

    @classmethod
    def of(cls, path: Path, moments: Moments) -> "Optimum":
        """Damped Newton from the LDA model, keeping a Hessian for as long as it halves the step."""
        objective, theta = _Objective(path, moments), moments.lda()
        value, gradient = objective.value_and_gradient(theta)
        for _ in range(MOST_HESSIANS):
            hessian = objective.hessian(theta)
            factor, previous = cho_factor(hessian), np.inf
            while True:
                step = cho_solve(factor, gradient)
                size = np.sqrt(step @ gradient)
                if size < TOLERANCE and previous == np.inf:
                    return cls(theta, hessian, loss_and_error_rate(path, moments, theta))
                # Going on to half the tolerance leaves room for the next Hessian to measure it differently.
                if not TOLERANCE / 2 < size < previous / 2:
                    break
                previous, ceiling = size, value * (1 + 1e-12)
                for damping in 0.5 ** np.arange(30):
                    trial = theta - damping * step.reshape(theta.shape)
                    value, gradient = objective.value_and_gradient(trial)
                    if value <= ceiling:
                        break
                theta = trial
        raise ArithmeticError(f"Newton's method did not converge on {path}")

    def standard_errors(self, theta: np.ndarray) -> float:
        """√(ΔᵀHΔ). The optimum's own sampling error is about the root of the number of coefficients."""
        difference = (theta - self.theta).ravel()
        return float(np.sqrt(difference @ self.hessian @ difference))


def _cached(kind: Any, path: Path, *more: Any) -> Any:
    cache = path.with_suffix(f".{kind.__name__.lower()}.npz")
    if not cache.exists():
        with whole_or_absent(cache) as unfinished:
            np.savez(unfinished, **asdict(kind.of(path, *more)))
    with np.load(cache) as arrays:
        return kind(**arrays)


def moments_of(path: Path) -> Moments:
    return _cached(Moments, path)


def optimum_of(path: Path) -> Optimum:
    return _cached(Optimum, path, moments_of(path))
