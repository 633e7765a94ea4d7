"""When a pass estimates the Hessian from a sample of its rows.

The optimum depends on the gradient alone, which is always that of all the rows. For p coefficients, a Hessian from n
rows leaves about √(p / n) of the distance after each step. So it costs a pass or two more, and makes each far cheaper.
"""

from streamlin.design.layout import Layout
from streamlin.losses import count_pairs

_LEAST_SHARE, _LARGEST_SHARE = 1 / 16, 1 / 3
_ROWS_A_COEFFICIENT = 400
# A pilot is itself only a sample, so its steps may be rougher.
_PILOT_ROWS_A_COEFFICIENT = 40
# A product of two tail entries is added on its own, and costs as much as this many products of dense values.
_SCATTERED_COST = 16
# The extra passes pay only if a row's Hessian costs this many times the rest of its work.
_LEAST_SAVING = 100


def hessian_share(layout: Layout, rows: int, tail_entries: float, for_pilot: bool = False) -> float:
    """Return the share of the rows that gives the Hessian, which is 1 where all of them cost little more."""
    outputs = len(layout.classes) if len(layout.classes) > 2 else 1
    dense, tail = layout.dense + 1, tail_entries
    hessian_cost = count_pairs(outputs) * (dense**2 / 2 + 4 * dense * tail + _SCATTERED_COST * tail**2 / 2)
    wanted = layout.width * outputs * (_PILOT_ROWS_A_COEFFICIENT if for_pilot else _ROWS_A_COEFFICIENT)
    if hessian_cost < _LEAST_SAVING * (dense + 2 * tail) or wanted > _LARGEST_SHARE * rows:
        return 1.0
    return max(wanted / rows, _LEAST_SHARE)
