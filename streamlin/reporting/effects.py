"""Which features matter most. A feature's effect is the change in score over one standard deviation of it."""

import numpy as np

from streamlin.design.naming import names_at, public_positions
from streamlin.model.fitted import Fitted
from streamlin.reporting.buckets import with_values
from streamlin.reporting.typesetting import number, shortened, visible


def effects(fitted: Fitted, positions: np.ndarray) -> np.ndarray:
    """Return the effects, with a row for each position and a column for each output."""
    return fitted.theta[positions] * fitted.spread[positions, None]


def strongest(fitted: Fitted, count: int, among: np.ndarray | None = None) -> np.ndarray:
    """Return the positions of the `count` largest effects on any class, the largest first."""
    positions = public_positions(fitted.layout) if among is None else among
    sizes = np.abs(effects(fitted, positions)).max(axis=1)
    if 0 < count < len(sizes):  # sorting a million hash buckets would take longer than the rest of a summary
        contenders = ~(sizes < np.partition(sizes, -count)[-count])
        positions, sizes = positions[contenders], sizes[contenders]
    return positions[np.argsort(-sizes, kind="stable")[:count]]


def named(fitted: Fitted, positions: np.ndarray) -> list[str]:
    """Return the names of the features at these positions, in the order given."""
    everything = public_positions(fitted.layout)
    in_public_order = everything[np.isin(everything, positions)].tolist()
    names = dict(zip(in_public_order, names_at(fitted.layout, in_public_order), strict=True))
    return with_values(fitted, positions, [names[position] for position in positions.tolist()])


def effect_rows(
    fitted: Fitted, count: int, label_width: int, digits: int, among: np.ndarray | None = None
) -> tuple[list[list[str]], list[float]]:
    """Return a table, with its heading, of the largest effects that are not zero, and those effects as numbers."""
    classes = fitted.layout.classes
    positions = strongest(fitted, count, among)
    rows = [["feature", "class", "coef", "effect"] if len(classes) > 2 else ["feature", "coef", "effect"]]
    sizes = []
    for name, position, by_output in zip(named(fitted, positions), positions, effects(fitted, positions), strict=True):
        output = int(np.abs(by_output).argmax())
        if effect := float(by_output[output]):
            label = [shortened(visible(classes[output]), label_width)] if len(classes) > 2 else []
            rows.append([visible(name), *label, number(fitted.theta[position, output], digits), number(effect, 3)])
            sizes.append(effect)
    return rows, sizes
