"""Which features matter most. A feature's effect is the change in score over one standard deviation of it."""

import numpy as np

from streamlin.design.naming import names_at, public_positions
from streamlin.model.fitted import Fitted


def effects(fitted: Fitted, positions: np.ndarray) -> np.ndarray:
    """A row for each position and a column for each output."""
    return fitted.theta[positions] * fitted.spread[positions, None]


def strongest(fitted: Fitted, count: int) -> np.ndarray:
    """The positions of the `count` largest effects on any class, the largest first."""
    positions = public_positions(fitted.layout)
    sizes = np.abs(effects(fitted, positions)).max(axis=1)
    if 0 < count < len(sizes):  # sorting a million hash buckets would take longer than the rest of a summary
        contenders = ~(sizes < np.partition(sizes, -count)[-count])
        positions, sizes = positions[contenders], sizes[contenders]
    return positions[np.argsort(-sizes, kind="stable")[:count]]


def named(fitted: Fitted, positions: np.ndarray) -> list[str]:
    """The names of these features, in the order given."""
    everything = public_positions(fitted.layout)
    in_public_order = everything[np.isin(everything, positions)].tolist()
    names = dict(zip(in_public_order, names_at(fitted.layout, in_public_order), strict=True))
    return [names[position] for position in positions.tolist()]


def leading(fitted: Fitted, count: int) -> list[tuple[str, int, float, float]]:
    """The largest effects that are not zero, as (feature, output, coefficient, effect)."""
    positions = strongest(fitted, count)
    found = effects(fitted, positions)
    outputs = np.abs(found).argmax(axis=1).tolist()
    return [
        (name, output, float(fitted.theta[position, output]), float(row[output]))
        for name, position, output, row in zip(named(fitted, positions), positions, outputs, found, strict=True)
        if row[output]
    ]
