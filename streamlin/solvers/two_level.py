"""An approximate Hessian for problems too wide for the whole one: a matrix for the head, and a diagonal for the rest.

The head is a choice of coefficients, such as those of the commonest features. The rarer levels of a column make one
more coordinate of the matrix, an aggregate, because together they are collinear with the intercept and the common
levels. With h their curvatures and H = Σh, the aggregate stands for m = Σhβ / H, and the levels add Σhβ² − Hm² to the
quadratic. That can be inverted exactly, level by level.

Each score has its own matrix and diagonal, and the products between the scores of different classes are left out.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamlin.solvers.cholesky import factor
from streamlin.solvers.ridge import Ridge

# A share of the diagonal that keeps rounding from deciding between collinear columns.
_DAMPING = 1e-12


@dataclass(frozen=True, eq=False)
class TwoLevelHessian:
    head: np.ndarray  # the indices of coefficients. A group that a ridge couples is in it as a whole, or not at all.
    # For each coefficient the number of its aggregate. One more than the last stands for none.
    aggregates: np.ndarray
    matrices: np.ndarray  # for each score, over the head and then the aggregates
    diagonal: np.ndarray  # a row for each score, and a column for every coefficient

    @property
    def side(self) -> int:
        return int(self.matrices.shape[1] * len(self.matrices) ** (1 / 3))

    def posterior(self, ridge: Ridge, basis: np.ndarray) -> "TwoLevelPosterior":
        scores = [_OneScore(self, score, ridge) for score in range(len(self.matrices))]
        is_coupled = np.zeros(len(ridge.diagonal), bool)
        for positions, _ in ridge.blocks:
            is_coupled[positions] = True
        return TwoLevelPosterior(scores, basis, is_coupled)


class _OneScore:
    """The inverse of one score's approximate Hessian plus the ridge."""

    def __init__(self, hessian: TwoLevelHessian, score: int, ridge: Ridge) -> None:
        self._ridge = ridge
        self._head = head = hessian.head
        self._aggregates = hessian.aggregates
        self._count = hessian.matrices.shape[1] - len(head)
        curvatures = hessian.diagonal[score]
        self._inverse = 1 / np.maximum(curvatures + ridge.diagonal, np.finfo(float).tiny)
        self._inverse[head] = 0

        # The share of its own estimate that the ridge leaves a level.
        self._kept = curvatures * self._inverse
        totals, kept_totals = self._summed(curvatures), self._summed(curvatures * self._kept)
        is_empty = ~(kept_totals > 0)
        self._kept_totals = np.where(is_empty, 1.0, kept_totals)
        self._ratios = totals / self._kept_totals
        priors = np.where(is_empty, 1.0, np.maximum(totals * (self._ratios - 1), 0))

        matrix = hessian.matrices[score].copy()
        matrix[np.diag_indices_from(matrix)] += _DAMPING * matrix.diagonal()
        matrix[np.diag_indices_from(matrix)] += np.concatenate([ridge.diagonal[head], priors])
        places = np.full(len(curvatures), -1, np.int32)
        places[head] = np.arange(len(head))
        self._head_blocks = []  # places in the matrix, and the ridge's block
        self._other_blocks = []  # positions, the ridge's block, and each group's covariance
        for positions, block in ridge.blocks:
            in_head = places[positions[:, 0]] >= 0
            inside, outside = places[positions[in_head]], positions[~in_head]
            matrix[inside[:, :, None], inside[:, None, :]] += block - np.diag(block.diagonal())
            self._head_blocks.append((inside, block))
            if len(outside):
                covariances = np.linalg.inv(block + curvatures[outside][:, :, None] * np.eye(len(block)))
                self._other_blocks.append((outside, block, covariances))
                self._inverse[outside] = 0
        self._root = factor(matrix, np.inf).root

    def solve(self, vector: np.ndarray) -> np.ndarray:
        pulls = self._summed(self._kept * vector)
        coarse = self._root.T @ (self._root @ np.concatenate([vector[self._head], self._ratios * pulls]))
        shifts = self._ratios * coarse[len(self._head) :] - pulls / self._kept_totals
        solved = vector * self._inverse + self._kept * self._spread(shifts)
        solved[self._head] = coarse[: len(self._head)]
        for positions, _, covariances in self._other_blocks:
            solved[positions] = np.einsum("gij,gj->gi", covariances, vector[positions])
        return solved

    @cached_property
    def variances(self) -> np.ndarray:
        coarse = np.einsum("ij,ij->j", self._root, self._root)
        shared = self._ratios**2 * coarse[len(self._head) :] - 1 / self._kept_totals
        variances = self._inverse + self._kept**2 * self._spread(shared)
        variances[self._head] = coarse[: len(self._head)]
        for positions, _, covariances in self._other_blocks:
            variances[positions] = np.einsum("gii->gi", covariances)
        return variances

    def freedoms(self) -> np.ndarray:
        shrinkage = self.variances * self._ridge.diagonal
        for places, block in self._head_blocks:
            roots = self._root[:, places]
            pulled = (roots.reshape(-1, len(block)) @ block).reshape(roots.shape)
            shrinkage[self._head[places]] = np.einsum("igj,igj->gj", roots, pulled)
        for positions, block, covariances in self._other_blocks:
            shrinkage[positions] = np.einsum("gij,ji->gi", covariances, block)
        return 1 - shrinkage

    def _summed(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._aggregates, values, self._count + 1)[:-1]

    def _spread(self, by_aggregate: np.ndarray) -> np.ndarray:
        return np.append(by_aggregate, 0.0)[self._aggregates]


@dataclass(frozen=True)
class TwoLevelPosterior:
    """Many classes have one output fewer than scores, so what the scores give is projected on the outputs."""

    scores: list[_OneScore]
    basis: np.ndarray
    is_coupled: np.ndarray

    def solve(self, vector: np.ndarray) -> np.ndarray:
        if len(self.scores) == 1:
            return self.scores[0].solve(vector)
        by_score = self.basis @ vector.reshape(self.basis.shape[1], -1)
        solved = np.array([score.solve(row) for score, row in zip(self.scores, by_score, strict=True)])
        return (self.basis.T @ solved).ravel()

    def freedoms(self) -> np.ndarray:
        """Where the rows determine a coefficient for m classes, only their m − 1 differences count."""
        by_score = np.array([score.freedoms() for score in self.scores])
        if len(by_score) == 1:
            return by_score[0]
        shares = by_score.clip(0, 1)
        # Coupled coefficients share a few directions that are fully determined; a lone one is weakly so throughout.
        excess = (shares ** np.where(self.is_coupled, 2, 3)).sum(axis=0) / np.maximum(shares.sum(axis=0), 1e-300)
        return by_score.sum(axis=0) - excess

    def variances(self) -> np.ndarray:
        return self._projected(np.array([score.variances for score in self.scores]))

    def covariances(self, mix: np.ndarray) -> np.ndarray:
        return self._projected(np.array([score.solve(mix) for score in self.scores]))

    def _projected(self, covariances: np.ndarray) -> np.ndarray:
        return (self.basis @ self.basis.T) ** 2 @ covariances
