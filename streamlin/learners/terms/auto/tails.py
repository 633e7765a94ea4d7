"""Which numbers keep their straight line beside their curve.

A curve is flat beyond its knots. Where a number has a long tail and the target follows it there, the few new rows
beyond the last knot would cost more squared error than the curve saves on all the others.
"""

import numpy as np

# The slope in a tail is measured across so many distinct values.
_TAIL_VALUES = 8
# The line stays if it is expected to save this share of the squared error.
_LEAST_SAVING = 0.01


def needs_line(values: np.ndarray, heights: np.ndarray, squared_error: float) -> bool:
    """`heights` are the curve's at each row's value, and `squared_error` is the model's over those rows."""
    present = ~np.isnan(values)
    values, heights = values[present].astype(np.float64), heights[present]
    centred = values - values.mean()
    slope = centred @ heights / (centred @ centred)
    distinct, rows, counts = np.unique(values, return_index=True, return_counts=True)
    inward = min(_TAIL_VALUES, len(distinct) // 2)
    saving = 0.0
    for end, inner in ((0, inward), (-1, -1 - inward)):
        # An end that several rows share is a bound, which new rows will not pass.
        if counts[end] == 1:
            rise, run = heights[rows[end]] - heights[rows[inner]], distinct[end] - distinct[inner]
            # As many new rows are expected to reach about as far again beyond the end.
            saving += rise**2 - (rise - slope * run) ** 2
    return bool(saving > _LEAST_SAVING * squared_error)
