"""Importance samples of a block's rows.

A uniform sample misses rare levels and the far end of a heavy tail, though those few rows decide a coefficient. So half
of a sample's rows are drawn by their leverage, which is reckoned as if the features were uncorrelated. Each row drawn
has its weight divided by its chance, so that sums over the sample are unbiased.
"""

from dataclasses import replace

import numpy as np

from streamlin.blocks.block import Block
from streamlin.kernels import dense, tiles


def least_chance(share: float) -> float:
    """No row of a sample of this share counts for more than the inverse of this."""
    return share / 2


def leverages(block: Block, centre: np.ndarray | None = None, by_class: bool = False) -> np.ndarray:
    """Return the sum, over a row's features, of its share of the feature's weighted squares.

    With `by_class`, a level's rows of each class count as a feature apart, so that a rare pairing stands out too.
    """
    labels = block.target if by_class else np.zeros(len(block), np.int32)
    squares = np.zeros((block.layout.width, len(block.layout.classes) if by_class else 1))
    squares[0] = np.bincount(labels, block.weights if block.weighted else None, squares.shape[1])
    block.tail.add_class_squares(labels, block.weights, squares)
    inverses = _inverse(squares)
    found = inverses[0].take(labels)
    block.tail.add_row_squares(labels, inverses, found)
    centre = block.observed()[1] if centre is None else centre
    dense.add_leverages(block.addresses, centre, block.weights, block.weighted, tiles.new_tile(1), found)
    return found * block.weights if block.weighted else found


def hessian_rows(block: Block, centre: np.ndarray, share: float, seed: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return at most about `share` of the rows, and the chance that each had. The block's weights are curvatures."""
    return _draw(least_chance(share) * (1 + _relative(leverages(block, centre))), seed)


def sample_of(block: Block, by_weight: float, by_leverage: float, seed: list[int]) -> Block:
    """Return weighted rows whose log loss stands for the block's. Each way of drawing gets a share of the rows."""
    chances = by_leverage * _relative(leverages(block, by_class=True))
    chances += by_weight * _relative(block.weights) if block.weighted else by_weight
    rows, chances = _draw(chances, seed)
    return replace(block.take(rows), weights=block.weights[rows] / chances)


def _draw(chances: np.ndarray, seed: list[int]) -> tuple[np.ndarray, np.ndarray]:
    rows = np.flatnonzero(np.random.default_rng(seed).random(len(chances), np.float32) < chances)
    return rows, np.minimum(chances[rows], 1)


def _relative(values: np.ndarray) -> np.ndarray:
    mean = float(values.mean())
    return values / mean if 0 < mean < np.inf else np.ones(len(values))


def _inverse(squares: np.ndarray) -> np.ndarray:
    return np.divide(1, squares, out=np.zeros_like(squares), where=squares > 1e-300)
