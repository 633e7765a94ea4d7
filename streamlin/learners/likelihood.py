"""Logistic regression as a problem for the optimisers: one flat vector of free coefficients, output by output."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamlin.features.naming import is_scaled
from streamlin.learners.frame import Frame
from streamlin.options import FitOptions
from streamlin.solvers.cholesky import Factor, factor
from streamlin.solvers.preconditioners import DiagonalPreconditioner, FullPreconditioner, Preconditioner
from streamlin.solvers.search import Evaluation, Problem
from streamlin.states.derivatives import Coefficients, Derivatives, contrasts
from streamlin.states.summary import Summary


@dataclass(frozen=True)
class Penalty:
    """The two strengths, per unit of weight."""

    l1: float
    l2: float

    @classmethod
    def of(cls, alpha: float, l1_ratio: float) -> "Penalty":
        return cls(alpha * l1_ratio, alpha * (1 - l1_ratio))


class Likelihood:
    """Sums are scaled as if the mean row weighed 1, so that no tolerance depends on the units of the weights."""

    def __init__(self, summary: Summary, options: FitOptions, penalised: bool, sparse: bool) -> None:
        self.summary, self.layout, self.penalised = summary, summary.layout, penalised
        self.scale = summary.rows / summary.weight
        self.shares = summary.class_sums[0] / summary.weight
        self.basis = _class_basis(len(self.shares), penalised, sparse)
        self._sparse = sparse
        self._gram = None if summary.moments is None else summary.moments.gram()
        frame = Frame.of(self.layout, summary.centre, summary.sums, summary.squares, options, penalised)
        self._factored: Factor | None = None
        if not penalised and self._gram is not None:
            self._factored = factor(frame.gram(self._gram))
        self._whole_frame = frame
        self.frame = frame if self._factored is None else frame.without(self._factored.dependent)

    def warnings(self) -> list[str]:
        leaks = self.frame.leak_warnings(self.summary.squares, self.summary.class_sums)
        return [*self._whole_frame.warnings(self._factored), *leaks]

    def problem(self, penalty: Penalty, tolerance: float) -> Problem:
        sizes, rows = np.tile(self.frame.sizes, self.basis.shape[1]), self.summary.rows
        is_offset = ~is_scaled(self.layout)
        is_offset[self.layout.sparse_start : self.layout.keys_start] = False
        return Problem(
            l1=rows * penalty.l1 * sizes,
            l2=rows * penalty.l2 * sizes**2,
            tolerance=tolerance,
            swing=self._swing,
            is_offset=np.tile(is_offset[self.frame.free], self.basis.shape[1]),
        )

    def coefficients(self, point: np.ndarray) -> Coefficients:
        theta = self.frame.theta((self.basis @ point.reshape(self.basis.shape[1], -1)).T)
        return Coefficients(self.layout, self.summary.centre, theta)

    def point_for(self, theta: np.ndarray) -> tuple[np.ndarray, bool]:
        """The nearest point to coefficients in this layout, and whether it gives the same probabilities."""
        if not self.penalised and theta.shape[1] > 1:
            theta = theta - theta[:, -1:]
        if self._factored is None:
            free = theta[self.frame.free]
            exact = np.count_nonzero(theta[1:]) == np.count_nonzero(free[self.frame.free > 0])
        else:
            free = self._factored.solve(self._whole_frame.pull(self._gram @ theta))[~self._factored.dependent]
            exact = True
        return (free @ self.basis).T.ravel(), exact

    def evaluation(self, found: Derivatives) -> Evaluation:
        """`found` is in this layout, about this centre."""
        assert found.gradient is not None
        hessian = None
        if found.halves is not None:
            grams = np.array([self.frame.gram(half + half.T) for half in found.halves])
            mixed = contrasts(len(self.basis)) @ self.basis
            blocks = np.tensordot(self.scale * mixed[:, :, None] * mixed[:, None, :], grams, (0, 0))
            hessian = blocks.transpose(0, 2, 1, 3).reshape(2 * (len(blocks) * len(self.frame.free),))
        return Evaluation(self.scale * found.loss, self._flat(found.gradient), hessian)

    @cached_property
    def null_shares(self) -> np.ndarray:
        """The probabilities of the model that has no slopes."""
        return self.shares if self.frame.through is None else np.full(len(self.shares), 1 / len(self.shares))

    @property
    def null_loss(self) -> float:
        return float(-self.summary.rows * self.shares @ np.log(self.null_shares))

    def null_point(self) -> np.ndarray:
        logs = np.log(self.null_shares)
        logs = logs[1:] - logs[0] if len(logs) == 2 else logs - (logs.mean() if self.penalised else logs[-1])
        point = np.zeros((self.basis.shape[1], len(self.frame.free)))
        point[:, self.frame.free == 0] = (logs @ self.basis)[:, None]
        return point.ravel()

    def null_gradient(self) -> np.ndarray:
        """A column for each score. It follows from the class sums, so it costs no pass."""
        class_sums = self.summary.class_sums
        return (np.outer(class_sums.sum(axis=1), self.null_shares) - class_sums)[:, -len(self.basis) :]

    def null_evaluation(self, with_hessian: bool) -> Evaluation | None:
        if not self.summary.dense_by_class or (with_hessian and self._gram is None):
            return None
        hessian = np.kron(self._null_curvature(), self._free_gram) if with_hessian else None
        return Evaluation(self.null_loss, self._flat(self.null_gradient()), hessian)

    def preconditioner(self, problem: Problem) -> Preconditioner:
        curvature, frame = self._null_curvature(), self.frame
        curvature = np.diag(curvature.diagonal()) if self._sparse else curvature
        ridge = problem.l2[: len(frame.free)]
        if self._gram is not None:
            return FullPreconditioner(curvature, self._free_gram, ridge)
        means, variances = frame.pull(self.summary.sums) / self.summary.weight, frame.spread[frame.free] ** 2
        if frame.through is None:
            variances[0], means[0] = 1, 0
        else:
            variances, means = variances + means**2, np.zeros_like(means)
        return DiagonalPreconditioner(curvature, self.summary.rows * variances, means, ridge)

    def std_error(self, hessian: np.ndarray) -> np.ndarray:
        """At an unpenalised optimum, where each output is a class's log-odds against the last."""
        root = factor(hessian / self.scale, np.inf).root
        errors = np.full((self.layout.width, len(self.basis)), np.nan)
        for output, columns in enumerate(np.split(root, self.basis.shape[1], axis=1)):
            errors[:, output] = self.frame.std_error(columns, self.summary.centre)
        return errors

    @cached_property
    def _free_gram(self) -> np.ndarray:
        assert self._gram is not None
        return self.scale * self.frame.gram(self._gram)

    def _null_curvature(self) -> np.ndarray:
        shares = self.null_shares[-len(self.basis) :]
        return self.basis.T @ (np.diag(shares) - np.outer(shares, shares)) @ self.basis

    def _flat(self, gradient: np.ndarray) -> np.ndarray:
        return self.scale * (self.frame.pull(gradient) @ self.basis).T.ravel()

    def _swing(self, move: np.ndarray) -> float:
        theta, dense = self.coefficients(move).theta, self.layout.dense
        sizes = np.abs(theta[:, 0]) if theta.shape[1] == 1 else np.ptp(theta, axis=1)
        tail = self.summary.tail_reach * sizes[1 + dense :].max(initial=0)
        return float(sizes[0] + sizes[1 : 1 + dense] @ self.summary.reach + tail)


def _class_basis(classes: int, penalised: bool, sparse: bool) -> np.ndarray:
    """Orthonormal columns, a score to a row. Adding the same to every score changes nothing, so one is spare."""
    if classes == 2:
        return np.ones((1, 1))
    if sparse:  # which coefficients are zero depends on what is added
        return np.eye(classes)
    if not penalised:
        return np.eye(classes, classes - 1)
    # A ridge's optimum sums to zero over the classes, which Helmert's contrasts span.
    counts = np.arange(1, classes)
    helmert = np.triu(np.ones((classes, classes - 1))) - np.eye(classes, classes - 1, -1) * counts
    return helmert / np.sqrt(counts * (counts + 1))
