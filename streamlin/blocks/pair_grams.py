"""A weighted Gram matrix for each pair of classes, which together are the Hessian of a softmax.

Seven classes have 21 pairs. Where rows are mostly zeros, as they are with categories or ready-made indicators, a row's
few products are formed once and go to all the pairs in a few vector instructions.
"""

import numpy as np

from streamlin.blocks.block import Block
from streamlin.blocks.tail import Tail
from streamlin.kernels import sparse
from streamlin.kernels.simd import LANES
from streamlin.kernels.tiles import aligned_zeros, in_whole_lines
from streamlin.losses import pair_products

_PROBED_ROWS = 64
# The values and weights of the rows that are laid out together, and the sums of all the pairs.
_RUN_CELLS, _MOST_SUMS = 1 << 17, 1 << 20
# In vector instructions on a tile: a vector that is added to memory, and a sum's way into its own matrix.
_SCATTERED_COST, _FOLDING_COST = 2.5, 12


def add_pair_grams(
    block: Block,
    rows: np.ndarray | None,
    centre: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    half_grams: np.ndarray,
) -> None:
    """Add Zᵀ diag(weights × the product of a pair's shares) Z for each pair, over these rows or else all."""
    chosen = np.arange(len(block)) if rows is None else rows
    if not len(chosen):
        return
    probed = chosen[:: len(chosen) // _PROBED_ROWS + 1]
    filled = np.count_nonzero(block.dense_rows(probed), axis=1) / len(probed)
    # Centring would fill a column in. Its values are small enough here to be centred afterwards without loss.
    is_sparse = (filled < 0.5) & (np.abs(centre) <= 1)
    entries = block.tail.take(probed).entries / len(probed)
    if _at_once_is_cheaper(np.where(is_sparse, filled, 1), entries, len(chosen), half_grams.shape):
        _add_at_once(block, chosen, centre, is_sparse, shares, weights, half_grams)
        return
    block = block if rows is None else block.take(rows)
    for half_gram, products in zip(half_grams, pair_products(shares), strict=True):
        block.add_gram(centre, products * weights, half_gram)


def _at_once_is_cheaper(filled: np.ndarray, tail_entries: float, rows: int, shape: tuple[int, ...]) -> bool:
    pairs, width, _ = shape
    dense, sums = 1 + len(filled), in_whole_lines(pairs) * width**2
    row_entries = 1 + filled.sum() + tail_entries
    at_once = (
        _SCATTERED_COST * (row_entries**2 / 2 * in_whole_lines(pairs) / LANES + dense) + _FOLDING_COST * sums / rows
    )
    of_tail = _SCATTERED_COST * tail_entries * (tail_entries / 2 + dense / LANES + 1)
    return bool(sums <= _MOST_SUMS and at_once < pairs * (dense * (dense / 2 + 4) / LANES + of_tail))


def _add_at_once(
    block: Block,
    rows: np.ndarray,
    centre: np.ndarray,
    is_sparse: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    half_grams: np.ndarray,
) -> None:
    pairs, width, _ = half_grams.shape
    sums = aligned_zeros(width, width, in_whole_lines(pairs))
    first, second = np.triu_indices(len(shares), 1)
    step = max(_RUN_CELLS // (len(centre) + pairs), 1)
    for start in range(0, len(rows), step):
        run = slice(start, start + step)
        entries = _dense_entries(block, rows[run], centre, is_sparse).beside(block.tail.take(rows[run]))
        by_row = aligned_zeros(len(rows[run]), sums.shape[2])
        by_row[:, :pairs] = (shares[first, run] * shares[second, run] * weights[run]).T
        sparse.add_half_grams(*entries.arrays, by_row, sums)
    (columns,) = np.nonzero(is_sparse)
    for side in (sums, sums.transpose(1, 0, 2)):
        side[1 + columns] -= centre[columns, None, None] * side[0]
    half_grams += sums[:, :, :pairs].transpose(2, 0, 1)


def _dense_entries(block: Block, rows: np.ndarray, centre: np.ndarray, is_sparse: np.ndarray) -> Tail:
    """Return the constant and the dense values that are not zero. The sparse columns are not centred."""
    values = np.ones((1 + len(centre), len(rows)))
    found = block.dense_rows(rows)
    np.copyto(found, centre[:, None], where=np.isnan(found))
    np.subtract(found, np.where(is_sparse, 0, centre)[:, None], out=values[1:])
    positions = np.repeat(np.arange(len(values), dtype=np.int32), len(rows)).reshape(values.shape)
    return Tail.packed_with(positions, values, len(rows))
