"""A weighted Gram matrix for each pair of classes, which together are the Hessian of a softmax.

Seven classes have 21 pairs. Where rows are mostly zeros, as they are with categories or ready-made indicators, a row's
few products are formed once and go to all the pairs in a few vector instructions.
"""

import numpy as np

from streamlin.blocks.block import Block
from streamlin.kernels.pair_grams import add_pair_products, add_shifted
from streamlin.kernels.simd import LANES
from streamlin.kernels.tiles import aligned_zeros, in_whole_lines
from streamlin.losses import pair_products

_PROBED_ROWS = 64
# The values and shares of the rows that are laid out together, and the sums of all the pairs.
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
    origin = np.where(is_sparse, 0, centre)
    step = max(_RUN_CELLS // (len(centre) + len(shares)), 1)
    for start in range(0, len(rows), step):
        run = slice(start, start + step)
        tail = block.tail.take(rows[run])
        entries = 1 + len(centre) + int(np.diff(tail.starts).max())
        room = np.empty(entries, np.int32), np.empty(entries), aligned_zeros(sums.shape[2])
        features = block.dense_rows(rows[run]), centre, origin, *tail.arrays
        add_pair_products(*features, np.ascontiguousarray(shares[:, run]), weights[run], *room, sums)
    shift = np.zeros(width)
    shift[1 : 1 + len(centre)] = centre - origin
    add_shifted(sums, shift, half_grams)
