"""The part of the log loss's Hessian that a pass can gather however many features and classes there are."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streamlin.blocks.block import Block
from streamlin.states.derivatives import Coefficients
from streamlin.storage import check_shape


@dataclass(eq=False)
class HeadCurvature:
    """For each score, the diagonal of its own block of the Hessian, and that block for fewer, summed coordinates."""

    at: Coefficients
    places: np.ndarray  # in the matrices, of each coordinate. The dense ones keep theirs, or else have none.
    has_dense: bool
    stride: int  # the matrices are estimated from one row in so many
    diagonal: np.ndarray  # a column for each score
    half_grams: np.ndarray

    def __post_init__(self) -> None:
        side = int(self.places.max()) + 1
        if self.places.dtype != np.int32 or self.places.shape != (self.at.layout.width,):
            raise ValueError("the places do not match the layout")
        check_shape(self.diagonal, *self.at.theta.shape)
        check_shape(self.half_grams, self.at.theta.shape[1], side, side)
        if self.places.min() < 0 or (self.has_dense and side <= self.at.layout.dense):
            raise ValueError("a coordinate lies outside the matrices")

    @classmethod
    def empty(cls, at: Coefficients, places: np.ndarray, has_dense: bool, stride: int = 1) -> HeadCurvature:
        side = int(places.max()) + 1
        return cls(at, places, has_dense, stride, np.zeros(at.theta.shape), np.zeros((at.theta.shape[1], side, side)))

    def update(self, block: Block) -> None:
        if not (len(block) and self.at.covers(block)):
            return
        block = block.within(self.at.layout)
        shares = self.at.softmax(block)[0]
        curvatures = shares[:1] * shares[1:] if len(shares) == 2 else shares * (1 - shares)
        curvatures *= block.weights
        self._add_diagonal(block, curvatures)
        if self.stride > 1:
            rows = np.arange(0, len(block), self.stride)
            curvatures = curvatures[:, rows] * (len(block) / len(rows))
            block = block.take(rows)
        tail = block.tail.expanded().moved(0, self.places)
        summed = replace(block, tail=tail, columns=block.columns if self.has_dense else [])
        centre = self.at.centre[: len(summed.columns)]
        for half_gram, weights in zip(self.half_grams, curvatures, strict=True):
            summed.add_gram(centre, np.ascontiguousarray(weights), half_gram)

    def _add_diagonal(self, block: Block, curvatures: np.ndarray) -> None:
        squared = replace(
            block,
            columns=list(block.centred(self.at.centre) ** 2),
            tail=block.tail.squared(),
        )
        squared.add_transpose_matvec(np.zeros_like(self.at.centre), curvatures, self.diagonal)

    def continues(self, start: HeadCurvature) -> bool:
        same_plan = (self.has_dense, self.stride) == (start.has_dense, start.stride)
        return same_plan and np.array_equal(self.places, start.places) and self.at.agrees_with(start.at)

    def merge(self, other: HeadCurvature) -> HeadCurvature:
        return replace(self, diagonal=self.diagonal + other.diagonal, half_grams=self.half_grams + other.half_grams)
