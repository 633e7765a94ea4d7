"""Which products have too many cells to list, estimated from a sample so that the fit need not start again."""

import math
from collections.abc import Sequence

import numpy as np

from streamlin import arrays
from streamlin.design.hashing import MATRIX_HASH_BITS
from streamlin.encoding.bags import EntryFactors
from streamlin.encoding.factors import Factors, distinct_levels
from streamlin.errors import LimitError
from streamlin.learners.terms.sample import RowSample
from streamlin.limits import MAX_LEVELS, MAX_MATRIX_CELLS, MAX_TERM_FEATURES
from streamlin.options import FitOptions
from streamlin.terms import Product, Term
from streamlin.terms.primitives import CalendarPart, Cells, Factor, grid_size

_CALENDAR_LEVELS = {"month": 12, "weekday": 7, "hour": 24}
# Chao's estimate of the levels still to come is a lower bound, and a stream cannot start again if it is passed.
_STREAM_MARGIN = 4


def lists_cells(term: Term) -> bool:
    return isinstance(term, Product) and isinstance(term.factor, Cells)


def products_to_hash(terms: Sequence[Term], sample: RowSample, options: FitOptions) -> list[str]:
    """Name the products with more cells than a term may list, and then the largest until the others fit together."""
    factors = Factors(sample.expressions())
    cells = {
        term.name: estimated_cells(term, EntryFactors(factors, term.cells) if term.bag else factors, sample.share)
        for term in terms
        if isinstance(term, Product) and lists_cells(term)
    }
    room = MAX_MATRIX_CELLS if options.method.holds_matrix else MAX_TERM_FEATURES
    total = sum(cells.values())
    names = []
    for name in sorted(cells, key=cells.__getitem__, reverse=True):
        # Hashing a product that has fewer cells than there are buckets would save nothing.
        if cells[name] > MAX_LEVELS or (total > room and cells[name] > 1 << MATRIX_HASH_BITS):
            names.append(name)
            total -= cells[name]
    if total > MAX_TERM_FEATURES:
        raise LimitError(
            f"The products of --terms have about {total:,.0f} cells, and the limit is {MAX_TERM_FEATURES:,}. "
            "Use fewer products, or name some of their columns in --hash."
        )
    return names


def estimated_cells(product: Product, factors: Factors, share: float) -> float:
    """Estimate the cells of all the training rows. `factors` codes a `share` of them, which is 0 if unknown."""
    grid = 1
    each_factor = []
    for factor in product.cells.factors:
        if size := _known_size(factor, share):
            grid *= size
        else:
            each_factor.append(distinct_levels(factors.coded(factor)))
    if not each_factor:
        return grid
    codes = each_factor[0][0]
    for own, levels in each_factor[1:]:
        codes, _ = arrays.whole_codes(codes * np.int64(len(levels)) + own, (codes < 0) | (own < 0))
    if_all_occur = math.prod(_estimated_levels(own, share) for own, _ in each_factor)
    return grid * min(_estimated_levels(codes, share), if_all_occur)


def _known_size(factor: Factor, share: float) -> int | None:
    """A stream is often in the order of time, so that its first rows show few of its months."""
    if isinstance(factor, CalendarPart) and not share:
        return _CALENDAR_LEVELS.get(factor.part)
    return grid_size(factor)


def _estimated_levels(codes: np.ndarray, share: float) -> float:
    """Add to the levels that occur those that are still to come, judged by how many occur once and twice."""
    counts = np.bincount(codes[codes >= 0])
    once = int(np.count_nonzero(counts == 1))
    twice = int(np.count_nonzero(counts == 2))
    to_come = once * (once - 1) / (2 * (twice + 1))
    to_come = min(to_come, once * (1 / share - 1)) if share else _STREAM_MARGIN * to_come
    return int(np.count_nonzero(counts)) + to_come
