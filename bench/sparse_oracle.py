"""The exact logistic regression of `clicks`, in memory with SciPy. It shares no code with streamlin.

The features follow the manual: standardised counts with null indicators, levels, and buckets for the widest columns.
"""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from bench.generators import LABEL
from bench.workloads import whole_or_absent

MOST_LEVELS = 10_000
BUCKETS = 2**20
TOLERANCE = 1e-3  # in standard errors
MOST_STEPS = 50
INTERCEPT = "(intercept)"


@dataclass(frozen=True)
class Problem:
    """The summed log loss + ½‖β‖², with a free intercept as the first feature."""

    x: sparse.csr_array
    y: np.ndarray
    places: dict[str, int]
    scaling: dict[str, tuple[float, float]]  # the mean and standard deviation of each numeric column

    @classmethod
    def of(cls, path: Path) -> "Problem":
        table = pq.read_table(path)
        places: dict[str, int] = {}
        scaling: dict[str, tuple[float, float]] = {}
        indices, values = [], []
        for names, codes, column_values in _entries(table.drop_columns(LABEL), scaling):
            indices.append(np.array([places.setdefault(name, len(places)) for name in names], np.int32)[codes])
            values.append(column_values)
        starts = np.arange(len(table) + 1, dtype=np.int32) * len(indices)
        x = sparse.csr_array((np.column_stack(values).ravel(), np.column_stack(indices).ravel(), starts))
        return cls(x, table[LABEL].to_numpy(), places, scaling)

    def theta(self, model: Mapping[str, Any]) -> np.ndarray:
        """From the object of `show --json`. A feature that no row has must have no weight."""
        theta = np.zeros(len(self.places))
        theta[0] = model["intercept"][0]
        for name, coef in zip(model["features"], model["coef"][0], strict=True):
            if coef:
                mean, scale = self.scaling.get(name, (0, 1))
                theta[self.places[name]] = coef * scale
                theta[0] += coef * mean
        return theta

    def objective(self, theta: np.ndarray) -> float:
        scores = self.x @ theta
        return float(np.logaddexp(0, scores).sum() - scores @ self.y + theta[1:] @ theta[1:] / 2)

    def standard_errors(self, theta: np.ndarray, optimum: np.ndarray) -> float:
        """√(ΔᵀHΔ), with the Hessian of the optimum."""
        p, step = expit(self.x @ optimum), theta - optimum
        return float(np.sqrt(p * (1 - p) @ (self.x @ step) ** 2 + step[1:] @ step[1:]))

    def optimum(self) -> np.ndarray:
        """Damped Newton, with each step found by conjugate gradients."""
        penalty = np.r_[0.0, np.ones(len(self.places) - 1)]
        theta, squares, sums = np.zeros_like(penalty), self._squares(), self._column_sums()
        summed_x = (self.x @ sums).toarray()
        for _ in range(MOST_STEPS):
            p = expit(self.x @ theta)
            gradient, weights = self.x.T @ (p - self.y) + penalty * theta, p * (1 - p)
            coarse = (summed_x.T * weights) @ summed_x + np.diag(sums.T @ penalty)
            step = self._solve(gradient, weights, penalty, squares.T @ weights + penalty, sums, np.linalg.inv(coarse))
            if np.sqrt(step @ gradient) < TOLERANCE:
                return theta - step
            ceiling = self.objective(theta) * (1 + 1e-13)
            while self.objective(theta - step) > ceiling:
                step /= 2
            theta -= step
        raise ArithmeticError("Newton's method did not converge")

    def _squares(self) -> sparse.csr_array:
        return sparse.csr_array((self.x.data**2, self.x.indices, self.x.indptr))

    def _column_sums(self) -> sparse.csr_array:
        """A direction for each column: all the features that it uses more than any other column does.

        A column's levels add up to the intercept, so the diagonal alone is a poor preconditioner along these.
        """
        features, by_column = len(self.places), self.x.indices.reshape(len(self.y), -1).T
        owners = np.argmax([np.bincount(column, minlength=features) for column in by_column], axis=0)
        return sparse.csr_array((np.ones(features), (np.arange(features), owners)))

    def _solve(
        self,
        gradient: np.ndarray,
        weights: np.ndarray,
        penalty: np.ndarray,
        diagonal: np.ndarray,
        sums: sparse.csr_array,
        coarse_inverse: np.ndarray,
    ) -> np.ndarray:
        shape = (len(gradient), len(gradient))
        hessian = LinearOperator(shape, lambda v: self.x.T @ (weights * (self.x @ v)) + penalty * v, dtype=float)
        inverse = LinearOperator(shape, lambda v: v / diagonal + sums @ (coarse_inverse @ (sums.T @ v)), dtype=float)
        return cg(hessian, gradient, rtol=0.01, M=inverse)[0]


def _entries(
    table: pa.Table, scaling: dict[str, tuple[float, float]]
) -> Iterator[tuple[list[str], np.ndarray, np.ndarray]]:
    """Yields one entry of every row: the names it can have, which each row has, and its values. Fills `scaling`."""
    from sklearn.utils import murmurhash3_32

    first, ones = np.zeros(len(table), np.int32), np.ones(len(table))
    yield [INTERCEPT], first, ones
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_string(column.type):
            encoded = column.combine_chunks().dictionary_encode()
            levels, seed = encoded.dictionary.to_pylist(), zlib.crc32(name.encode())
            if len(levels) > MOST_LEVELS:
                names = [f"hash[{murmurhash3_32(level, seed, positive=True) % BUCKETS}]" for level in levels]
            else:
                names = [f"{name}={level}" for level in levels]
            yield names, encoded.indices.to_numpy(), ones
        else:
            values = column.cast(pa.float64()).to_numpy()
            mean = np.nanmean(values)
            centred = np.nan_to_num(values - mean)
            scaling[name] = mean, centred.std()
            yield [name], first, centred / centred.std()
            yield [f"{name}:missing"], first, np.isnan(values).astype(float)


def sparse_optimum_of(path: Path) -> np.ndarray:
    cache = path.with_suffix(".optimum.npy")
    if not cache.exists():
        with whole_or_absent(cache) as unfinished:
            np.save(unfinished, Problem.of(path).optimum())
    return np.load(cache)


def sparse_distance(path: Path, model: Mapping[str, Any]) -> float:
    """Raises `ValueError` if the model's own objective shows that it was fitted to another problem."""
    problem = Problem.of(path)
    theta = problem.theta(model)
    objective = problem.objective(theta) / len(problem.y)
    # A fit that is stopped short reports the objective from before its last step.
    if model["converged"] and not np.isclose(objective, model["objective"], rtol=1e-3):
        raise ValueError(f"the model's objective is {model['objective']:.6f}, and the oracle finds {objective:.6f}")
    return problem.standard_errors(theta, sparse_optimum_of(path))
