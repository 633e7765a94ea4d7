"""Charts of an evaluation by segment, in which drift shows."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from streamlin.reporting.axes import Axis
from streamlin.reporting.charts import COLOURS, GUIDE, REACH, ROWS_COLOUR, legend
from streamlin.reporting.evaluation import segment_label
from streamlin.reporting.scales import name_columns, scale_of

Results = Mapping[str, Any]

_ROOM = 60
_MOST_MARKED = 40


def is_ordered(segments: Sequence[Results]) -> bool:
    """Whether the values are numbers, or text that starts like a date or an interval."""
    values = [each["value"] for each in segments if each["value"] is not None]
    return all(type(value) in (int, float) or str(value)[:1] in "[(" or str(value)[:4].isdigit() for value in values)


def has_intervals(results: Results) -> bool:
    """A binomial interval needs rows that count alike."""
    return "classes" in results and not results.get("weight")


def _over_rows(figure: FigureBase, results: Results, segments: Sequence[Results]) -> Axes:
    """Return axes with a place for each segment, above a strip that shows their rows."""
    axes, strip = figure.subplots(2, sharex=True, height_ratios=[6, 1])
    labels = [segment_label(each["value"]) for each in segments]
    scale = scale_of(Axis("", range(len(labels)), labels, len(labels)))
    strip.bar(scale.places, [each["rows"] for each in segments], color=ROWS_COLOUR)
    if is_ordered(segments):
        strip.set_xticks(*scale.ticks(_ROOM))
    else:
        name_columns(strip, scale.places, labels, _ROOM)
    strip.set(xlabel=segment_label(results["by_column"]), yticks=[])
    strip.grid(False)
    strip.spines["left"].set_visible(False)
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(bottom=False)
    return axes


def _plot(axes: Axes, segments: Sequence[Results], values: Sequence[float | None], **style: Any) -> Any:
    """A line joins the segments only where they have an order, and never reaches the nulls, which come last."""
    heights = np.array(values, float)
    if is_ordered(segments):
        axes.plot(heights[: -1 if segments[-1]["value"] is None else None], color=style["color"], linewidth=1.3)
    return axes.plot(heights, "o", markersize=4.5 if len(heights) <= _MOST_MARKED else 1.5, **style)[0]


def wilson_interval(shares: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unlike the usual interval, it has a width where the share is 0 or 1."""
    middle = rows * shares + REACH**2 / 2
    reach = REACH * np.sqrt(rows * shares * (1 - shares) + REACH**2 / 4)
    return (middle - reach) / (rows + REACH**2), (middle + reach) / (rows + REACH**2)


def drift(results: Results, segments: Sequence[Results], figure: FigureBase) -> None:
    axes = _over_rows(figure, results, segments)
    observed = [each["calibration"]["observed"] for each in segments]
    marks = [_plot(axes, segments, observed, color=COLOURS[0])]
    if has_intervals(results):
        bounds = wilson_interval(np.array(observed, float), np.array([each["rows"] for each in segments]))
        axes.vlines(range(len(segments)), *bounds, color=COLOURS[0], alpha=0.55)
    if results["calibration"]["predicted"] is not None:
        predicted = [each["calibration"]["predicted"] for each in segments]
        marks.append(_plot(axes, segments, predicted, color=COLOURS[1], markerfacecolor="white"))
    names = ["accuracy", "confidence"] if len(results.get("classes", ())) > 2 else ["observed", "predicted"]
    axes.legend(marks, names[: len(marks)], loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderpad=0)
    axes.set_ylabel("Share" if "classes" in results else "Mean")


def metric(results: Results, key: str, name: str, segments: Sequence[Results], figure: FigureBase) -> None:
    axes = _over_rows(figure, results, segments)
    _plot(axes, segments, [each[key] for each in segments], color=COLOURS[0])
    axes.axhline(results[key], **GUIDE)
    axes.set_ylabel(name)


def calibration(segments: Sequence[Results], figure: FigureBase) -> None:
    axes = figure.subplots()
    rising = matplotlib.colormaps["viridis"](np.linspace(0, 0.92, len(segments)))
    marks: list[Any] = []
    for each, colour in zip(segments, rising if is_ordered(segments) else COLOURS, strict=False):
        points = [(group["predicted"], group["observed"]) for group in each["gains"] if group["rows"]]
        marks += axes.plot(*np.transpose(points), "o-", color=colour, markersize=2.5, linewidth=1.1)
    limit = min(1.0, 1.05 * max(axes.dataLim.max))
    axes.plot([0, limit], [0, limit], **GUIDE)
    axes.set(xlabel="Predicted probability", ylabel="Observed share")
    legend(axes, marks, [segment_label(each["value"]) for each in segments])
