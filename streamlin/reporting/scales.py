"""Where a factor's levels lie along a chart's axis, and which ticks that axis gets."""

import math
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from streamlin.reporting.axes import Axis, number_labels
from streamlin.reporting.typesetting import shortened, width_of

_LABEL_WIDTH = 24
# A curve is drawn to scale unless one step between knots would take more of the axis than this, and more than
# so many times its even share.
_WIDEST_STEP, _UNEVEN = 0.4, 2.5
# A tick may move by this share of the distance to the next, to find a round number.
_TICK_LEEWAY = 0.2


@dataclass(frozen=True)
class Scale:
    axis: Axis
    places: np.ndarray  # of the levels, rising
    is_stretched: bool = False  # the knots of a skewed number are evenly spaced, and not to scale

    @property
    def edges(self) -> np.ndarray:
        """The bounds of each level's stretch. A curve ends at its outer knots."""
        margin = 0.0 if self.is_continuous else 0.5
        middles = (self.places[1:] + self.places[:-1]) / 2
        return np.concatenate([[self.places[0] - margin], middles, [self.places[-1] + margin]])

    @property
    def is_continuous(self) -> bool:
        return self.axis.hats is not None and len(self.axis) > 1

    def ticks(self, room: int) -> tuple[np.ndarray, list[str]]:
        """Return places and labels that fit side by side in `room` characters."""
        hats = self.axis.hats
        if hats is None or not self.is_continuous:
            labels = self.labels()
            step = math.ceil(len(labels) * (max(map(width_of, labels)) + 1) / room)
            return self.places[::step], labels[::step]
        knots = np.array(hats.knots)
        count = int(np.clip(room // (max(map(width_of, self.axis.labels)) + 3), 2, 7))
        if self.is_stretched:
            values = _round_values(knots, count)
        else:
            values = np.asarray(MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(knots[0], knots[-1]))
            values = values[(knots[0] <= values) & (values <= knots[-1])]
        if len(values) < 2:
            values = knots[[0, -1]]
        return np.interp(values, knots, self.places), number_labels(hats.expression, values.tolist())

    def labels(self) -> list[str]:
        return [shortened(label, _LABEL_WIDTH) for label in self.axis.labels]

    def blending(self, steps: int) -> np.ndarray:
        """Return the weights of the levels at evenly spaced points: `steps` along a curve, else one for each level."""
        each = np.eye(len(self.axis))
        if not self.is_continuous:
            return each
        points = self.places[0] + (np.arange(steps) + 0.5) / steps * np.ptp(self.places)
        return np.column_stack([np.interp(points, self.places, weights) for weights in each])


def scale_of(axis: Axis) -> Scale:
    evenly = np.arange(len(axis), dtype=float)
    if axis.hats is None or len(axis) < 2:
        return Scale(axis, evenly)
    knots = np.array(axis.hats.knots)
    shares = (knots - knots[0]) / np.ptp(knots)
    if np.diff(shares).max() > max(_WIDEST_STEP, _UNEVEN / (len(knots) - 1)):
        return Scale(axis, evenly, is_stretched=True)
    return Scale(axis, shares)


def name_columns(axes: Axes, places: np.ndarray, labels: list[str], room: int) -> None:
    """Levels without an order all need their names, which slant if they do not fit side by side."""
    if len(labels) * (max(map(len, labels)) + 1) <= room:
        axes.set_xticks(places, labels)
    else:
        axes.set_xticks(
            places,
            [shortened(label, 16) for label in labels],
            rotation=45,
            ha="right",
            rotation_mode="anchor",
            fontsize=8,
        )


def _round_values(knots: np.ndarray, count: int) -> np.ndarray:
    """Return round numbers that lie about evenly among the knots."""
    indices = np.arange(len(knots))
    middles, step = np.linspace(0, indices[-1], count, retstep=True)
    lows, highs = (np.interp(middles + side * _TICK_LEEWAY * step, indices, knots) for side in (-1, 1))
    return np.unique([_roundest(low, high) for low, high in zip(lows.tolist(), highs.tolist(), strict=True)])


def _roundest(low: float, high: float) -> float:
    if low <= 0 <= high:
        return 0.0
    largest = math.ceil(math.log10(max(abs(low), abs(high))))
    for power in range(largest, largest - 17, -1):
        for unit in (10.0**power, 10.0**power / 2):
            if (value := math.ceil(low / unit) * unit) <= high:
                return value
    return low
