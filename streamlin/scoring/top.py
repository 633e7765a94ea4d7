"""`--top K`: the classes that score highest for a row."""

import numbers

import numpy as np

from streamlin.errors import UsageError
from streamlin.model.fitted import Fitted


def checked_top(fitted: Fitted, top: object) -> int | None:
    if top is None:
        return None
    if fitted.design.numeric_target:
        raise UsageError("--top ranks classes, and this model predicts a number; leave it out.")
    classes = len(fitted.layout.classes)
    if isinstance(top, bool) or not isinstance(top, numbers.Integral) or not 1 <= int(top) <= classes:
        raise UsageError(f"--top must be a whole number from 1 to {classes:,}, this model's classes, not {top!r}.")
    return int(top)


def highest(values: np.ndarray, count: int) -> np.ndarray:
    """Return where each column has its `count` highest values, highest first. A tie goes to the earlier place."""
    if count > len(values).bit_length():
        return np.argsort(-values, axis=0, stable=True)[:count]
    remaining, columns = values.copy(), np.arange(values.shape[1])
    places = np.empty((count, len(columns)), np.intp)
    for place in places:
        remaining.argmax(axis=0, out=place)
        remaining[place, columns] = -np.inf
    return places
