"""Signs in one column of a sample: that the rows are in its order, or that it gives the target away."""

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.terms.levels import level_order

# No verdict rests on fewer events than this.
_EVIDENCE = 20
_JUDGED_ROWS = 20_000
# The share of a constant guess's loss that a column may leave and still count as giving the target away.
_LEAK = {"classes": 0.05, "number": 0.01}


def ordinals(array: pa.Array) -> np.ndarray:
    """Numbers that sort as the values do, with NaN for a null."""
    kind = arrays.kind_of(array.type)
    if kind == "text":
        codes, levels = arrays.level_codes(array)
        ranks = np.argsort(sorted(range(len(levels)), key=lambda code: level_order(levels[code])))
        return np.append(ranks, np.nan)[codes]
    if kind == "time":
        ticks = arrays.wall_clock(array, "UTC")[0].astype(np.float64)
        missing = arrays.nulls(array)
        return ticks if missing is None else np.where(missing, np.nan, ticks)
    return arrays.floats(array)


def looks_sorted(values: np.ndarray) -> bool:
    """Whether the values nearly always move one way, or change far less often than in shuffled rows."""
    values = values[~np.isnan(values)]
    rises, falls = np.count_nonzero(values[1:] > values[:-1]), np.count_nonzero(values[1:] < values[:-1])
    changes = rises + falls
    if changes >= _EVIDENCE and min(rises, falls) <= 0.01 * changes:
        return True
    if not 0 < changes <= 0.1 * len(values):
        return False
    shares = np.unique(values, return_counts=True)[1] / len(values)
    by_chance = len(values) * (1 - shares @ shares)
    return bool(by_chance >= _EVIDENCE and changes <= 0.1 * by_chance)


class LeakTest:
    """Learns a look-up table from one half of the rows, and tries it on the other."""

    def __init__(self, target: np.ndarray, numeric: bool, seed: int) -> None:
        """`target` is the `ordinals` of the labels, or the number to predict."""
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(np.isfinite(target)))[:_JUDGED_ROWS]
        self._training, self._test = rows[::2], rows[1::2]
        self._target, self._numeric = target, numeric

    def gives_away(self, values: np.ndarray) -> bool:
        if len(self._test) < _EVIDENCE:
            return False
        losses, constant = self._losses(values), self._losses(np.zeros(len(values)))
        allowed = _LEAK["number" if self._numeric else "classes"] * constant.sum()
        return bool(np.count_nonzero(constant) >= _EVIDENCE and losses.sum() <= allowed)

    def _losses(self, values: np.ndarray) -> np.ndarray:
        """Predict each test row from the training rows with the nearest value at or above its own. NaN sorts last."""
        distinct, cells = np.unique(values[self._training], return_inverse=True)
        looked_up = np.minimum(np.searchsorted(distinct, values[self._test]), len(distinct) - 1)
        known, truth = self._target[self._training], self._target[self._test]
        if self._numeric:
            return ((np.bincount(cells, known) / np.bincount(cells))[looked_up] - truth) ** 2
        classes, labels = np.unique(known, return_inverse=True)
        pairs, counts = np.unique(cells * len(classes) + labels, return_counts=True)
        ranked = pairs[np.lexsort((counts, pairs // len(classes)))]
        last_of_cell = np.flatnonzero(np.diff(ranked // len(classes), append=len(distinct)))
        return classes[ranked[last_of_cell] % len(classes)][looked_up] != truth
