"""The report's charts, each as an SVG image."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import NormalDist
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from streamlin.losses import probabilities
from streamlin.metrics.curves import Curves, Scatter
from streamlin.metrics.distribution import Ranking
from streamlin.model.fitted import Fitted
from streamlin.model.inference import CONFIDENCE
from streamlin.reporting.typesetting import shortened, visible

COLOURS = (
    "#2166ac", "#d95f02", "#1b9e77", "#c51b7d", "#7570b3", "#b8860b",
    "#17becf", "#8c564b", "#66a61e", "#e41a1c", "#222222", "#f59ac4",
)  # fmt: skip
GUIDE: dict[str, Any] = {"color": "#999999", "linestyle": "--", "linewidth": 1, "zorder": 1}
ROWS_COLOUR = "#c3c9d1"
# An interval reaches this many standard errors to each side.
REACH = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
SIZE = (5.2, 3.9)
_UNIT_RANGE = (-0.02, 1.02)
_CURVE_STEPS = 400
_CALIBRATION_GROUPS = 12
_LABEL_WIDTH = 18
_STYLE = {
    # Text stays text: the browser draws it, in any script, and a dollar sign starts no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "svg.hashsalt": "streamlin",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.handlelength": 1.2,
}


@contextmanager
def styled_figure(size: tuple[float, float]) -> Iterator[Figure]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield Figure(size, layout="constrained")


def figure_svg(draw: Callable[[Figure], object], size: tuple[float, float] = SIZE) -> bytes:
    image = io.BytesIO()
    with styled_figure(size) as figure:
        draw(figure)
        figure.savefig(image, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return image.getvalue()


def svg(draw: Callable[[Axes], None]) -> bytes:
    return figure_svg(lambda figure: draw(figure.subplots()))


def legend(axes: Axes, marks: Sequence[Any], labels: Sequence[str]) -> None:
    # A label that starts with an underscore would be left out.
    axes.legend(marks, [f" {label}" for label in labels], loc="center left", bbox_to_anchor=(1, 0.5))


def class_label(fitted: Fitted, code: int) -> str:
    return shortened(visible(fitted.layout.classes[code]), _LABEL_WIDTH)


def _operating_points(ranking: Ranking) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight of the false and of the true positives at each of some falling thresholds."""
    runs = ranking.negatives.whole(), ranking.positives.whole()
    thresholds = np.unique(np.concatenate([run.thinned(_CURVE_STEPS).values for run in runs]))
    thresholds = np.append(thresholds[::-1], -np.inf)
    false, true = (np.maximum(run.weights.sum() - run.weight_below(thresholds, ties=False), 0) for run in runs)
    return false, true


def drawable(curves: Curves) -> list[tuple[int, Ranking]]:
    """Return the charted classes that have a curve, which takes rows both in and outside the class."""
    pairs = zip(curves.charted, curves.rankings, strict=True)
    return [(code, ranking) for code, ranking in pairs if ranking.negatives.runs and ranking.positives.runs]


def _colour(curves: Curves, code: int) -> str:
    return COLOURS[curves.charted.index(code)]


def roc(fitted: Fitted, curves: Curves, axes: Axes) -> None:
    marks, labels = [], []
    for code, ranking in drawable(curves):
        false, true = (np.append(0, weights / weights[-1]) for weights in _operating_points(ranking))
        marks += axes.plot(false, true, color=_colour(curves, code), linewidth=1.4)
        labels.append(f"{class_label(fitted, code)} ({ranking.auc():.2f})")
    axes.plot([0, 1], [0, 1], **GUIDE)
    axes.set(xlabel="False positive rate", ylabel="True positive rate", xlim=_UNIT_RANGE, ylim=_UNIT_RANGE)
    if len(curves.charted) > 1:
        legend(axes, marks, labels)


def precision_recall(fitted: Fitted, curves: Curves, axes: Axes) -> None:
    marks, labels = [], []
    for code, ranking in drawable(curves):
        false, true = _operating_points(ranking)
        recall, precision = true / true[-1], true / (true + false)
        chance = precision[-1]
        rises = np.diff(recall, prepend=0) > 0
        recall, precision = recall[rises], precision[rises]
        line = np.append(0, recall), np.append(precision[0], precision)
        marks += axes.step(*line, where="pre", color=_colour(curves, code), linewidth=1.4)
        labels.append(class_label(fitted, code))
    axes.set(xlabel="Recall", ylabel="Precision", xlim=_UNIT_RANGE, ylim=_UNIT_RANGE)
    if len(curves.charted) > 1:
        legend(axes, marks, labels)
    else:
        axes.axhline(chance, **GUIDE)


def calibration(curves: Curves, axes: Axes) -> None:
    forecast, outcome = curves.reliability(_CALIBRATION_GROUPS)
    limit = min(1.0, 1.15 * max(forecast.max(), outcome.max(), 1e-9))
    axes.plot([0, limit], [0, limit], **GUIDE)
    axes.plot(forecast, outcome, "o-", color=COLOURS[0], markersize=4.5, linewidth=1.4)
    axes.set(xlabel="Predicted probability", ylabel="Observed share")


def _reached(groups: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Return the share of the rows before the first group of a gains table, and after each."""
    rows = np.cumsum([0, *(group["rows"] for group in groups)])
    return rows / rows[-1]


def gains(groups: Sequence[Mapping[str, Any]], axes: Axes) -> None:
    rate = sum(group["positives"] for group in groups) / sum(group["rows"] for group in groups)
    axes.plot(_reached(groups), [0, *(group["captured"] for group in groups)], "o-", color=COLOURS[0], markersize=4.5)
    axes.plot([0, 1], [0, 1], **GUIDE)
    axes.plot([0, rate, 1], [0, 1, 1], ":", color=GUIDE["color"], linewidth=1)
    axes.set(xlabel="Rows, from the highest score", ylabel="Positives captured", xlim=_UNIT_RANGE, ylim=_UNIT_RANGE)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def lift(groups: Sequence[Mapping[str, Any]], axes: Axes) -> None:
    tenths = np.flatnonzero([group["rows"] for group in groups])
    bars = axes.bar(tenths + 1, [groups[tenth]["lift"] for tenth in tenths.tolist()], color=COLOURS[0], alpha=0.8)
    axes.bar_label(bars, fmt="{:.2f}", padding=2, fontsize=8)
    axes.axhline(1, **GUIDE)
    axes.set(xlabel="Tenth of the rows, from the highest score", ylabel="Lift", xticks=tenths + 1)
    axes.grid(False, axis="x")


def separation(fitted: Fitted, ranking: Ranking, axes: Axes) -> None:
    """Draw each class's distribution function, and the widest gap between them."""
    runs = ranking.negatives.whole(), ranking.positives.whole()
    scores = np.unique(np.concatenate([run.thinned(_CURVE_STEPS).values for run in runs]))
    shares = [run.weight_below(np.nextafter(scores, np.inf), ties=False) / run.weights.sum() for run in runs]
    across = probabilities(scores[None])[1] if fitted.has_probabilities else scores
    marks: list[Any] = []
    for below, colour in zip(shares, COLOURS[1::-1], strict=True):
        marks += axes.step(np.append(across[0], across), np.append(0, below), where="post", color=colour, linewidth=1.4)
    widest = int(np.abs(shares[0] - shares[1]).argmax())
    marks += axes.plot([across[widest]] * 2, [below[widest] for below in shares], color="#1c2430", linewidth=1.2)
    labels = [*(f" {class_label(fitted, code)}" for code in (0, 1)), f" widest gap, at {across[widest]:.3g}"]
    axes.set(xlabel="Threshold" + " probability" * fitted.has_probabilities, ylabel="Share of the class at or below it")
    axes.legend(marks, labels, loc="lower right")


def training(fitted: Fitted, axes: Axes) -> None:
    passes, values = np.array(fitted.report.curve).T
    measure = fitted.options.method.progressive_measure
    axes.plot(passes, values, "o-" if len(passes) <= 30 else "-", color=COLOURS[0], markersize=4.5)
    if 0 < 100 * passes[0] < passes[-1]:  # an online learner does most of its learning in its first rows
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Passes", ylabel=f"Progressive {measure}" if measure else "Objective")


def fisher(fitted: Fitted, charted: Sequence[int], sample: Scatter, axes: Axes) -> None:
    _, codes, *coordinates = sample.points
    shares = np.zeros(0) if fitted.fisher_shares is None else fitted.fisher_shares
    names = [f"ld{axis + 1} ({part:.0%} of the between-class variance)" for axis, part in enumerate(shares[:2])]
    groups = [
        (class_label(fitted, code), colour, codes == code) for code, colour in zip(charted, COLOURS, strict=False)
    ]
    groups.insert(0, ("others", "#cccccc", ~np.isin(codes, charted)))
    groups = [group for group in groups if group[2].any()]
    marks: list[Any] = []
    for _, colour, rows in groups:
        if len(coordinates) > 1:
            dots = coordinates[0][rows], coordinates[1][rows]
            marks += axes.plot(*dots, "o", color=colour, markersize=4, markeredgewidth=0, alpha=0.75)
        else:
            edges = np.histogram_bin_edges(coordinates[0], 40)
            heights = np.histogram(coordinates[0][rows], edges)[0]
            marks.append(axes.stairs(heights, edges, fill=True, color=colour, alpha=0.55))
    axes.set(xlabel="ld1", ylabel="Rows")
    if len(coordinates) > 1:
        axes.set(xlabel=names[0] if names else "ld1", ylabel=names[1] if names else "ld2")
    legend(axes, marks, [label for label, _, _ in groups])


def fit_to_target(sample: Scatter, axes: Axes) -> None:
    _, truth, predicted = sample.points
    axes.plot(predicted, truth, "o", color=COLOURS[0], markersize=3.5, markeredgewidth=0, alpha=0.5)
    axes.plot(*[[predicted.min(), predicted.max()]] * 2, **GUIDE)
    axes.set(xlabel="Predicted", ylabel="Observed")


def residuals(sample: Scatter, axes: Axes) -> None:
    _, truth, predicted = sample.points
    axes.plot(predicted, truth - predicted, "o", color=COLOURS[0], markersize=3.5, markeredgewidth=0, alpha=0.5)
    axes.axhline(0, **GUIDE)
    axes.set(xlabel="Predicted", ylabel="Observed − predicted")
