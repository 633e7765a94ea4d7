"""An additive model on the sample, fitted one term at a time, and the evidence for one more term.

Evidence is the logarithm of a Bayes factor: the gain in marginal likelihood, by Laplace's approximation, at the prior
variance that makes it largest. The other terms are held fixed, so no matrix is wider than one term.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from streamlin.learners.terms.auto.bases import Basis, DenseBasis
from streamlin.learners.terms.auto.response import Response

_VARIANCES = np.geomspace(1e-7, 30, 40)
_BACKTRACKS, _NEWTON_STEPS = 8, 8
# Once the noise has fallen by this factor, the effects that had settled under the old noise have not.
_NOISE_FALL = 1.1


class Proposal(NamedTuple):
    """The best prior variance and coefficients of a term, if the loss were quadratic."""

    coefficients: np.ndarray
    variance: float
    evidence: float
    complexity: float  # what the evidence has paid for the term's freedom: ½ log det(I + variance × Hessian)
    gradient: np.ndarray


class Effect(NamedTuple):
    basis: Basis
    coefficients: np.ndarray | None = None  # None stands for zeros


@dataclass(frozen=True, eq=False)
class AdditiveModel:
    response: Response
    effects: tuple[Effect, ...]
    scores: np.ndarray
    groups: np.ndarray | None  # codes, equal for rows that are not independent

    @classmethod
    def null(cls, response: Response, bases: Iterable[Basis], groups: np.ndarray | None = None) -> Self:
        return cls(response, tuple(map(Effect, bases)), response.null_scores(), groups)

    @cached_property
    def loss(self) -> float:
        return self.response.loss(self.scores)

    @cached_property
    def _derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        return self.response.derivatives(self.scores)

    def propose(self, effect: Effect) -> Proposal:
        gradient, hessian = effect.basis.derivatives(*self._derivatives)
        pull = -gradient if effect.coefficients is None else _times(hessian, effect.coefficients) - gradient
        if hessian.shape[-1] == 1:
            sizes, directions = hessian[..., 0], np.ones_like(hessian)
        else:
            sizes, directions = np.linalg.eigh(hessian)
        sizes, pull = np.maximum(sizes, 0), _times(directions.swapaxes(-1, -2), pull)
        variance, evidence = _best_variance(sizes.ravel(), pull.ravel() ** 2)
        coefficients = _times(directions, pull / (sizes + 1 / variance))
        return Proposal(coefficients, variance, evidence, float(np.log1p(variance * sizes).sum()) / 2, gradient)

    def extended(self, basis: Basis, replacing: str | None = None) -> tuple[Self, float]:
        """Return the model with one more effect, and its evidence by the loss itself and not by a quadratic.

        `replacing` names a number whose straight line the effect takes the place of, and must then outweigh.
        """
        model, refund = self._without_line(replacing)
        index = len(self.effects)
        model = replace(model, effects=(*model.effects, Effect(basis)))
        for _ in range(_NEWTON_STEPS):
            proposal = model.propose(model.effects[index])
            model, gain = model._stepped(index, proposal)
            if gain < max(0.1, 1e-5 * self.loss):
                break
        gain = self.loss - model.loss - _penalty(model.effects[index].coefficients, proposal.variance)
        if gain > 0:
            change = model.scores - self.scores
            gain /= self.response.excess_noise(model.scores, change) * self._design_effect(change)
        return model, gain - proposal.complexity + refund

    def _without_line(self, term: str | None) -> tuple[Self, float]:
        """Also return what the line pays for its freedom, less what it would gain if it were fitted again too."""
        for index, (basis, coefficients) in enumerate(self.effects):
            if isinstance(basis, DenseBasis) and coefficients is not None and term in basis.members:
                member = basis.members[term]
                feature = basis.feature(member)
                change = -np.outer(coefficients[:, 0, member], feature)
                others = np.where(np.arange(coefficients.shape[2]) == member, 0, coefficients)
                model = self._with(index, Effect(basis.without(member), others), change)
                unclaimed = self._gain_of_line(feature)
                z_squared = max(2 * (model.loss - self.loss + unclaimed) / len(change), 0)
                # This is the complexity of one coefficient at its best prior variance.
                paid = (1 + math.log(z_squared) if z_squared > 1 else z_squared) / 2
                return model, len(change) * paid - unclaimed
        return self, 0.0

    def _gain_of_line(self, feature: np.ndarray) -> float:
        """Return the fall in the loss from one step in a slope and a constant for each output."""
        residuals, curvatures = self._derivatives
        line = np.stack([np.ones(len(feature)), feature])
        gradient = residuals @ line.T
        hessian = (curvatures @ np.stack([*line, feature**2]).T)[:, [[0, 1], [1, 2]]] + 1e-6 * np.eye(2)
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        bend = self.response.bend(residuals, curvatures, step @ line)
        return float(np.vdot(gradient, step)) ** 2 / (2 * bend) if bend > 0 else 0.0

    def _design_effect(self, change: np.ndarray) -> float:
        """Return how much the gradient along a change varies between groups, against independent rows."""
        if self.groups is None:
            return 1.0
        by_row = (self._derivatives[0] * change).sum(axis=0)
        by_group = np.bincount(self.groups, by_row)
        return max(float(by_group @ by_group / (by_row @ by_row)), 1.0)

    def _with(self, index: int, effect: Effect, change: np.ndarray) -> Self:
        effects = (*self.effects[:index], effect, *self.effects[index + 1 :])
        return replace(self, effects=effects, scores=self.scores + change)

    def refitted(self, most_sweeps: int, tolerance: float) -> Self:
        """Update each effect in turn, and go on with those whose last step gained more than the tolerance."""
        model, moving = self, list(range(len(self.effects)))
        for _ in range(most_sweeps):
            gains = []
            for index in moving:
                model, gain = model._stepped(index, model.propose(model.effects[index]))
                gains.append(gain)
            moving = [index for index, gain in zip(moving, gains, strict=True) if gain > tolerance]
            loss, model = model.loss, replace(model, response=model.response.rescaled(model.scores))
            if model.loss > _NOISE_FALL * loss:
                moving = list(range(len(self.effects)))
            if not moving:
                break
        return model

    def _stepped(self, index: int, proposal: Proposal) -> tuple[Self, float]:
        """Step towards the proposal as far as helps, and return the fall in the penalised loss.

        A whole step overshoots where classes compete, where one is rare, and where a basis ignores correlations.
        """
        basis, start = self.effects[index]
        start = np.zeros_like(proposal.coefficients) if start is None else start
        step, variance = proposal.coefficients - start, proposal.variance
        change = basis.scores(step)
        slope = np.vdot(proposal.gradient + start / variance, step)
        bend = self.response.bend(*self._derivatives, change) + 2 * _penalty(step, variance)
        length = min(float(-slope / bend), 1.0) if bend > 0 else 0.0
        for _ in range(_BACKTRACKS):
            effect = Effect(basis, start + length * step)
            model = self._with(index, effect, length * change)
            gain = self.loss - model.loss + _penalty(start, variance) - _penalty(effect.coefficients, variance)
            if gain >= -1e-9 * self.loss:
                return model, gain
            length /= 3
        return self, 0.0


def _penalty(coefficients: np.ndarray | None, variance: float) -> float:
    return 0.0 if coefficients is None else float(np.vdot(coefficients, coefficients)) / (2 * variance)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...ij,...j->...i", matrices, vectors)


def _best_variance(sizes: np.ndarray, squares: np.ndarray) -> tuple[float, float]:
    """`sizes` are the Hessian's eigenvalues, and `squares` those of the gradient along its eigenvectors."""

    def evidence_at(indices: np.ndarray) -> np.ndarray:
        variances = _VARIANCES[indices, None]
        return (squares / (sizes + 1 / variances) - np.log1p(variances * sizes)).sum(axis=1) / 2

    coarse = np.arange(0, len(_VARIANCES), 4)
    near = np.clip(coarse[evidence_at(coarse).argmax()] + np.arange(-3, 4), 0, len(_VARIANCES) - 1)
    evidence = evidence_at(near)
    return float(_VARIANCES[near[evidence.argmax()]]), float(evidence.max())
