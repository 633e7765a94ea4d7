"""Logistic regression as a problem for the optimisers: one flat vector of free coefficients, output by output."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from streamlin.blocks.block import Block
from streamlin.blocks.importance import least_chance
from streamlin.design.naming import is_scaled
from streamlin.learners.logistic.extremes import Extremes
from streamlin.learners.parametrization import Parametrization
from streamlin.losses import log_losses, pair_contrasts
from streamlin.options import FitOptions
from streamlin.penalty import Penalty
from streamlin.solvers.cholesky import Factor, factor
from streamlin.solvers.preconditioners import DiagonalPreconditioner, FullPreconditioner, Preconditioner
from streamlin.solvers.ridge import Ridge
from streamlin.solvers.search import Evaluation, Problem
from streamlin.states.derivatives import LARGEST_RULED_OUT_VALUE, Coefficients, Derivatives, Saturation
from streamlin.states.summary import Summary

# In the errors of rows of mean weight 1. Weights ask for no less than this, which rounding still allows.
_LEAST_TOLERANCE = 1e-9
# In standard errors. The gradient of extreme rows is too noisy for the ordinary rows' part to be held to less.
_LEAST_USUAL_TOLERANCE = 1e-3
# Far values that inflate a column this much can by themselves make it look collinear with another.
_MASKING_INFLATION = 1e4


class Likelihood:
    """Translates between the model's coefficients and the optimisers' points, which hold only the free ones.

    Sums are scaled as if the mean row weighed 1, so that the optimisers never see the units of the weights. `sparse`
    says that the penalty has an L1 part, and `sample` holds a few rows that show which values are ordinary.
    """

    def __init__(
        self,
        summary: Summary,
        options: FitOptions,
        penalised: bool,
        sparse: bool,
        sample: Block | None = None,
        per_term: bool = False,
    ) -> None:
        self.summary = summary
        self.layout = summary.layout
        self.penalised = penalised
        self.scale = summary.rows / summary.weight
        # The sums are this many times the log likelihood that priors are weighed against. Weights that average less
        # than 1 are no counts, and would pass for too few rows.
        self.evidence_scale = min(self.scale, 1.0)
        self.extremes = Extremes.of(summary, sample)
        self.shares = summary.class_sums[0] / summary.weight
        self.basis = _class_basis(len(self.shares), penalised, sparse)
        self._sparse = sparse
        self._has_sampling_weights = options.error_kind != "model"
        self._with_offsets = None if sample is None or sample.offset is None else sample
        self._gram = None if summary.moments is None else summary.moments.gram()
        self._with_collinear = self.parametrization = Parametrization.of(summary, options, penalised, per_term)
        self._factored: Factor | None = None
        if not penalised and self._gram is not None:
            self._factored = factor(self._with_collinear.gram(self._gram))
            self.parametrization = self._with_collinear.without(self._factored.dependent)

    @property
    def means(self) -> np.ndarray:
        """The mean of each coordinate over the rows."""
        return self.summary.sums / self.summary.weight

    def warnings(self) -> list[str]:
        leaks = self.parametrization.leak_warnings(self.summary.squares, self.summary.class_sums)
        return [*self._with_collinear.warnings(self._factored), *leaks]

    def masked_columns(self) -> np.ndarray:
        """Return the positions dropped as collinear though far values may be all that they share with others."""
        dropped = np.setdiff1d(self._with_collinear.free, self.parametrization.free, assume_unique=True)
        return dropped[self.extremes.inflation[dropped] > _MASKING_INFLATION]

    @property
    def has_far_nulls(self) -> bool:
        """Whether nulls stand for a mean so far out that their column and its indicator look collinear."""
        has_nulls = ~np.isclose(self.summary.present, self.summary.weight, rtol=1e-13, atol=0)
        return bool((has_nulls & (self.extremes.inflation[1 : 1 + self.layout.dense] > _MASKING_INFLATION)).any())

    @property
    def usual_scales(self) -> np.ndarray:
        """Each coordinate's standard deviation or, where it has far values, the size of its ordinary ones."""
        return np.where(self.extremes.far, self.extremes.usual, self.parametrization.spread)

    @property
    def error_unit(self) -> float:
        """One of the model's standard errors, as the optimisers measure it. The sandwich ignores the weights' units."""
        return float(np.sqrt(1 / self.extremes.heaviness if self._has_sampling_weights else self.scale))

    def scaled_tolerance(self, tolerance: float) -> float:
        """Convert from the model's errors or, if smaller, from those that it would have if the median row weighed 1.

        Tiny weights make the model's errors so wide that they would excuse any coefficients.
        """
        unit = min(self.error_unit, self.extremes.heaviness**-0.5)
        return max(tolerance * unit, min(tolerance, _LEAST_TOLERANCE))

    def problem(self, penalty: Penalty | Ridge, tolerance: float) -> Problem:
        sizes, rows = self.parametrization.sizes, self.summary.rows
        if isinstance(penalty, Ridge):
            l1, ridge = np.zeros(len(sizes)), penalty
        else:
            l1, ridge = rows * penalty.l1 * sizes, Ridge(rows * penalty.l2 * sizes**2)
        is_log_odds = ~is_scaled(self.layout)
        is_log_odds[self.layout.sparse_start : self.layout.keys_start] = False
        return Problem(
            l1=np.tile(l1, self.basis.shape[1]),
            ridge=ridge,
            tolerance=self.scaled_tolerance(tolerance),
            bound_log_odds_change=self.bound_log_odds_change,
            is_log_odds=np.tile(is_log_odds[self.parametrization.free], self.basis.shape[1]),
            leverage=self.extremes.leverage,
            usual_curvature=self._usual_curvature(),
            usual_tolerance=max(tolerance, _LEAST_USUAL_TOLERANCE) / np.sqrt(self.extremes.heaviness),
        )

    def coefficients(self, point: np.ndarray) -> Coefficients:
        theta = self.parametrization.theta((self.basis @ point.reshape(self.basis.shape[1], -1)).T)
        return Coefficients(self.layout, self.summary.centre, theta)

    def point_for(self, theta: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return the nearest point to coefficients in this layout, and whether it gives the same probabilities."""
        if not self.penalised and theta.shape[1] > 1:
            theta = theta - theta[:, -1:]
        free = theta[self.parametrization.free]
        exact = np.count_nonzero(theta[1:]) == np.count_nonzero(free[self.parametrization.free > 0])
        if self._factored is not None and not (exact and self.extremes.present):
            free = self._factored.solve(self._with_collinear.free_sums(self._gram @ theta))[~self._factored.dependent]
            exact = not self.extremes.present
        return (free @ self.basis).T.ravel(), exact

    def evaluation(self, found: Derivatives, saturation: Saturation | None = None) -> Evaluation:
        """Express derivatives, which must be in this layout and about this centre, by the free coefficients."""
        assert found.gradient is not None
        hessian = None if found.half_grams is None else self.matrix(found.half_grams, self.scale)
        evaluation = Evaluation(self.scale * found.loss, self._flat(found.gradient), hessian)
        if found.hessian_share < 1:
            evaluation = replace(evaluation, least_curvature=least_chance(found.hessian_share))
        if saturation is None:
            return evaluation
        measurable = max(self.summary.reach.max(initial=0), self.summary.tail_reach) < LARGEST_RULED_OUT_VALUE
        return replace(
            evaluation,
            log_odds_change=saturation.log_odds_change if measurable else None,
            curvature_share=self._curvature_share(saturation),
        )

    def matrix(self, half_grams: np.ndarray, scale: float = 1.0) -> np.ndarray:
        """Assemble the matrix over the free coefficients, from half a Gram matrix for each pair of classes."""
        return self.parametrization.over_scores(half_grams, pair_contrasts(len(self.basis)) @ self.basis, scale)

    @cached_property
    def null_shares(self) -> np.ndarray:
        """The probabilities of the model that has no slopes."""
        return (
            self.shares
            if self.parametrization.intercept_row is None
            else np.full(len(self.shares), 1 / len(self.shares))
        )

    @property
    def null_loss(self) -> float:
        """With offsets it is only an estimate, from the sample."""
        if (rows := self._with_offsets) is not None:
            scores = rows.offset + self.coefficients(self.null_point()).theta[0][:, None]
            return self.summary.rows * float(np.average(log_losses(scores, rows.target), weights=rows.weights))
        return float(-self.summary.rows * self.shares @ np.log(self.null_shares))

    def null_point(self) -> np.ndarray:
        logs = np.log(self.null_shares)
        logs = logs[1:] - logs[0] if len(logs) == 2 else logs - (logs.mean() if self.penalised else logs[-1])
        if (rows := self._with_offsets) is not None and rows.offset is not None:
            logs -= np.average(rows.offset, weights=rows.weights)
        point = np.zeros((self.basis.shape[1], len(self.parametrization.free)))
        point[:, self.parametrization.free == 0] = (logs @ self.basis)[:, None]
        return point.ravel()

    def null_gradient(self) -> np.ndarray:
        """Return the gradient at the null model, a column for each score. The class sums give it without a pass."""
        class_sums = self.summary.class_sums
        return (np.outer(class_sums.sum(axis=1), self.null_shares) - class_sums)[:, -len(self.basis) :]

    def null_evaluation(self, with_hessian: bool) -> Evaluation | None:
        """Return None where that takes a pass: the class sums know nothing of offsets."""
        if self._with_offsets is not None or not self.summary.dense_by_class or (with_hessian and self._gram is None):
            return None
        hessian = np.kron(self._null_curvature(), self._free_gram) if with_hessian else None
        return Evaluation(self.null_loss, self._flat(self.null_gradient()), hessian)

    def preconditioner(self, problem: Problem) -> Preconditioner:
        """Approximate the Hessian by that of the null model."""
        parametrization = self.parametrization
        curvature = self._null_curvature()
        if self._sparse:
            curvature = np.diag(curvature.diagonal())
        ridge = problem.ridge.diagonal
        if self._gram is not None:
            return FullPreconditioner(curvature, self._free_gram, ridge)
        means = parametrization.free_sums(self.summary.sums) / self.summary.weight
        variances = parametrization.spread[parametrization.free] ** 2
        if parametrization.intercept_row is None:
            variances[0], means[0] = 1, 0
        else:
            variances, means = variances + means**2, np.zeros_like(means)
        return DiagonalPreconditioner(curvature, self.summary.rows * variances, means, ridge)

    def null_variances(self) -> np.ndarray | None:
        """Return the diagonal of the inverse Hessian at the null model, if the Gram matrix is known."""
        if self._gram is None:
            return None
        root = factor(self._free_gram, np.inf).root
        return np.kron(np.linalg.inv(self._null_curvature()).diagonal(), np.einsum("ij,ij->j", root, root))

    @property
    def typical_offset(self) -> float:
        rows = self._with_offsets
        return 0.0 if rows is None or rows.offset is None else float(np.median(rows.offset))

    @cached_property
    def _free_gram(self) -> np.ndarray:
        assert self._gram is not None
        return self.scale * self.parametrization.gram(self._gram)

    def _null_curvature(self) -> np.ndarray:
        shares = self.null_shares[-len(self.basis) :]
        return self.basis.T @ (np.diag(shares) - np.outer(shares, shares)) @ self.basis

    def _usual_curvature(self) -> np.ndarray | None:
        extremes, free = self.extremes, self.parametrization.free
        if not extremes.present:
            return None
        squares = np.where(extremes.far | extremes.has_heavy_weights, extremes.usual**2, np.inf)[free]
        squares[squares == 0] = np.inf
        # Heavy rows set the class shares too, which then say nothing about the ordinary ones.
        curvature = (
            np.full(self.basis.shape[1], 1 / 4) if extremes.has_heavy_weights else self._null_curvature().diagonal()
        )
        return np.outer(curvature, squares).ravel() * self.summary.rows / extremes.heaviness

    def _curvature_share(self, saturation: Saturation) -> np.ndarray:
        """Return the share of each far column's mean square that is left with rows weighted by their curvature."""
        far, shares = self.extremes.far, np.ones(self.layout.width)
        if saturation.squares[0] > 0:
            left = saturation.squares[far] / saturation.squares[0] * self.summary.weight / self.summary.squares[far]
            shares[far] = np.maximum(left, self.extremes.inflation[far] ** -2.0)
        return np.tile(shares[self.parametrization.free], self.basis.shape[1])

    def _flat(self, gradient: np.ndarray) -> np.ndarray:
        return self.scale * (self.parametrization.free_sums(gradient) @ self.basis).T.ravel()

    def bound_log_odds_change(self, move: np.ndarray) -> float:
        """Return an upper bound on how much a move changes the log-odds between any two classes in any row."""
        theta, dense = self.coefficients(move).theta, self.layout.dense
        sizes = np.abs(theta[:, 0]) if theta.shape[1] == 1 else np.ptp(theta, axis=1)
        tail = self.summary.tail_reach * sizes[1 + dense :].max(initial=0)
        return float(sizes[0] + sizes[1 : 1 + dense] @ self.summary.reach + tail)


def _class_basis(classes: int, penalised: bool, sparse: bool) -> np.ndarray:
    """Return an orthonormal basis of the scores. Adding the same to all changes nothing, so one dimension is spare."""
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
