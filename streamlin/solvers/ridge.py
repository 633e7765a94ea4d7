"""A quadratic penalty ½ xᵀPx, which is the same for each output of a point."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Ridge:
    """P is diagonal, except within groups of coefficients, such as the knots of a curve."""

    diagonal: np.ndarray  # of one output
    # Positions, a row for each group, and the block of P that each of those groups has.
    blocks: tuple[tuple[np.ndarray, np.ndarray], ...] = ()

    def times(self, points: np.ndarray) -> np.ndarray:
        """Return Px for a point, or for each row of a matrix."""
        rows = points.reshape(-1, len(self.diagonal)) if points.size else points
        product = rows * self.diagonal
        for positions, block in self.blocks:
            members = rows[:, positions]
            product[:, positions] = (members.reshape(-1, len(block)) @ block).reshape(members.shape)
        return product.reshape(points.shape)

    def added_to(self, hessian: np.ndarray) -> np.ndarray:
        matrix = hessian.copy()
        size = len(self.diagonal)
        for start in range(0, len(matrix), size or 1):
            own = matrix[start : start + size, start : start + size]
            own[np.diag_indices(size)] += self.diagonal
            for positions, block in self.blocks:
                own[positions[:, :, None], positions[:, None, :]] += block - np.diag(block.diagonal())
        return matrix
