"""The rank policy: a column that earlier ones determine, to within rounding, is left out."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

# A column's inflation is |t|² / variance, for the combination t of unit columns that is its residual on the
# earlier ones. Rounding perturbs that variance by about 1e-16 |t|², so past this limit it is mostly noise.
DEPENDENT = 1e13
ILL_CONDITIONED = 1e10
_BLOCK = 96
# Products with the root go by panels of this width, and skip those above its diagonal.
_PANEL = 4 * _BLOCK


@dataclass(frozen=True)
class Factor:
    """rootᵀ root is the inverse of `matrix` on its independent columns, and 0 on the others."""

    matrix: np.ndarray
    root: np.ndarray  # lower triangular
    inflation: np.ndarray
    dependent: np.ndarray

    def apply(self, right: np.ndarray) -> np.ndarray:
        return self.root.T @ (self.root @ right)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """Solve with one step of refinement, which an explicit inverse needs."""
        solution = self.apply(right)
        return solution + self.apply(right - self.matrix @ solution)


def factor(
    matrix: np.ndarray, limit: float = DEPENDENT, variances: np.ndarray | None = None, floor: float = 0.0
) -> Factor:
    """Inverse Cholesky in the order given, on the matrix scaled by `variances` (default: its diagonal).

    With a `floor`, a dependent column is kept, and that share of its variance stands in for its residual's.
    That residual's covariances are rounding, which the floor would magnify, so later columns ignore it.
    """
    variances = matrix.diagonal() if variances is None else variances
    scale = np.where(variances > 0, 1 / np.sqrt(np.where(variances > 0, variances, 1)), 0)
    size = len(matrix)
    root, dependent = np.zeros((size, size)), np.zeros(size, bool)
    for start in range(0, size, _BLOCK):
        stop = min(start + _BLOCK, size)
        columns = matrix[:stop, start:stop] * scale[:stop, None] * scale[start:stop]
        panels = [slice(first, min(first + _PANEL, start)) for first in range(0, max(start, 1), _PANEL)]
        known = np.vstack([root[panel, : panel.stop] @ columns[: panel.stop] for panel in panels])
        known[dependent[:start]] = 0
        earlier = [-known[panel.start :].T @ root[panel.start : start, panel] for panel in panels]
        residuals = np.hstack([*earlier, np.eye(stop - start)])
        remaining = columns[start:] - known.T @ known
        root[start:stop, :stop], dependent[start:stop] = _orthonormal(residuals, remaining, limit, floor)
    inflation = np.einsum("ij,ij->i", root, root)
    root *= scale
    return Factor(matrix, root, inflation, dependent)


def _orthonormal(
    residuals: np.ndarray, products: np.ndarray, limit: float, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """Gram-Schmidt on combinations whose inner products are given, and which of them proved dependent."""
    size = len(products)
    dependent = np.zeros(size, bool)
    with suppress(np.linalg.LinAlgError), np.errstate(over="ignore", invalid="ignore"):
        rows = np.tril(np.linalg.inv(np.linalg.cholesky(products))) @ residuals
        if (np.einsum("ij,ij->i", rows, rows) < limit).all():
            return rows, dependent
    mixes, lengths = np.zeros((size, size)), residuals @ residuals.T
    for column in range(size):
        shared = np.where(dependent[:column], 0, mixes[:column] @ products[:, column])
        mix = -shared @ mixes[:column]
        mix[column] = 1
        variance, length = products[column, column] - shared @ shared, mix @ lengths @ mix
        dependent[column] = not variance * limit > length
        if not dependent[column] or floor:
            mixes[column] = mix / np.sqrt(floor * length if dependent[column] else variance)
    return mixes @ residuals, dependent
