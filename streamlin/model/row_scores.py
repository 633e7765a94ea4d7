"""The scores of one dict, without the cost of making a table of it."""

import math

import numpy as np

from streamlin.design.layout import Key, Layout
from streamlin.encoding.row import EncodedRow
from streamlin.encoding.row_values import RowValues, Unsure, is_one_row, offset_of
from streamlin.model.fitted import Fitted
from streamlin.model.scorer import Scorer
from streamlin.terms.base import MISSING


def row_scores(fitted: Fitted, scorer: Scorer, data: object) -> np.ndarray | None:
    """Return None for anything but a dict that is one row, and for a row that may deserve a warning or an error."""
    if not is_one_row(data):
        return None
    layout = fitted.layout
    try:
        values = RowValues(data, fitted.design)
        row, offset = EncodedRow(values, layout), offset_of(values, fitted.design)
    except Unsure:
        return None
    positions, tail, unknown = row.tail(layout)
    if row.has_undefined or not all(_is_no_surprise(key, layout) for key in unknown):
        return None
    theta = np.concatenate([scorer.theta[: 1 + layout.dense], scorer.theta[positions]])
    return scores_of(row.dense, tail, offset, scorer.centre, theta)


def scores_of(
    dense: list[float], tail: list[float], offset: float, centre: np.ndarray, theta: np.ndarray
) -> np.ndarray:
    """`theta` has a row for the constant, for each dense value and for each entry of the tail."""
    centred = [0.0 if math.isnan(value) else value - mean for value, mean in zip(dense, centre.tolist(), strict=True)]
    # BLAS is not called, as its sums would depend on its threads.
    products = np.array([1.0, *centred, *tail])[:, None] * theta
    return np.asarray(products.sum(axis=0)[:, None] + offset)


def _is_no_surprise(key: Key, layout: Layout) -> bool:
    """A missing number takes the mean, and any text has new words. `Assembly` counts all other unknown keys."""
    term, part = layout.terms_by_name[key[0]], key[1]
    return bool(term.dense_width) if part == MISSING else term.bag is not None and not term.warns_of_new_items
