"""A term's profile as a chart: a curve or levels with intervals, or a heat map, over the rows' distribution."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import FigureBase

from streamlin.model.fitted import Fitted
from streamlin.reporting.charts import COLOURS, GUIDE, REACH, ROWS_COLOUR, class_label
from streamlin.reporting.evaluation import largest
from streamlin.reporting.profiles import Profile
from streamlin.reporting.scales import Scale, name_columns, scale_of
from streamlin.reporting.typesetting import shortened

_SIZE = (5.2, 3.5)
_WIDE, _PANEL_HEIGHT = 10.8, 2.5
_LEAST_HEIGHT, _LINE_HEIGHT = 1.2, 0.26
_MOST_CLASSES = _MOST_MAPS = 8
_PANELS_IN_A_ROW = 4
_MOST_DOTS = 40
_TITLE_WIDTH = 40
# The characters that fit along the axis of a chart, and of one panel among several.
_ROOM, _SMALL_ROOM = 64, 30
_MAP_STEPS = 96
_FAINT_INK = "#566170"
# A bar this many times taller than all the others is cut short and labelled, so that they can be seen.
_SPIKE = 4.0
# The colours of a map span the heights of this share of the rows, so that an empty corner does not wash out the rest.
_COLOURED_SHARE = 0.995
_DIVERGING = LinearSegmentedColormap.from_list(
    "diverging", ["#a63603", "#f1a35f", "#fbfbfb", "#7fb2d8", "#14508c"]
).with_extremes(bad="none")


@dataclass(frozen=True)
class TermChart:
    fitted: Fitted
    profile: Profile
    score_name: str
    # The least range of the score that a chart shows, so that a term which does nothing looks flat.
    least_span: float

    @cached_property
    def _scales(self) -> list[Scale]:
        """A map has the first across and the second upwards, which leaves room for the names of levels."""
        return [scale_of(self.profile.axes[index]) for index in self._axis_order]

    @cached_property
    def _axis_order(self) -> list[int]:
        axes = self.profile.axes
        return sorted(range(len(axes)), key=lambda index: (not axes[index].is_ordered, len(axes[index]) < 3))

    @cached_property
    def _outputs(self) -> list[int]:
        return [0] if self.profile.heights.shape[-1] == 1 else largest(self.fitted.class_shares, _MOST_CLASSES)

    @cached_property
    def _maps(self) -> list[tuple[int, ...]]:
        """Each map's levels of any further factors, and then its output. Of too many, the strongest are kept."""
        heights, shares = self._ordered(self.profile.heights), self._ordered(self.profile.shares)
        strength = np.nansum(shares[..., None] * heights**2, axis=(0, 1))
        strongest = largest(strength.ravel(), _MOST_MAPS)
        return [tuple(map(int, np.unravel_index(index, strength.shape))) for index in strongest]

    def _ordered(self, values: np.ndarray) -> np.ndarray:
        return np.moveaxis(values, self._axis_order, range(len(self._axis_order)))

    @property
    def _panels(self) -> int:
        if len(self._scales) > 1:
            return len(self._maps)
        return len(self._outputs) if self._scales[0].axis.is_ordered else 1

    @property
    def is_wide(self) -> bool:
        return self._panels > 2

    @property
    def size(self) -> tuple[float, float]:
        if self.is_wide:
            return _WIDE, _PANEL_HEIGHT * _grid_shape(self._panels)[0] + 0.4
        if len(self._scales) == 1 and not self._scales[0].axis.is_ordered:
            return _SIZE[0], min(_SIZE[1], _LEAST_HEIGHT + _LINE_HEIGHT * len(self._scales[0].axis))
        return _SIZE

    @property
    def _unit(self) -> str:
        per = f" per unit of {self.profile.per_unit_of}" if self.profile.per_unit_of else ""
        return shortened(self.score_name + per, _TITLE_WIDTH)

    def remarks(self) -> list[str]:
        """Return what a reader needs to be told beside the chart."""
        profile, remarks = self.profile, []
        for scale in self._scales:
            axis = scale.axis
            if scale.is_stretched:
                remarks.append(f"The axis of {axis.title} is not to scale: its knots are evenly spaced.")
            if len(axis) < axis.all_levels:
                remarks.append(f"The {len(axis):,} commonest of {axis.all_levels:,} levels of {axis.title}.")
        if len(self._scales) > 1:
            remarks.append("Hatched areas had no training rows." if not profile.shares.all() else "")
            if len(self._maps) < (maps := self._ordered(profile.heights)[0, 0].size):
                remarks.append(f"The {len(self._maps)} strongest of {maps:,} maps.")
        elif len(self._outputs) < profile.heights.shape[-1]:
            remarks.append(f"The {len(self._outputs)} largest classes.")
        if missing := profile.missing:
            height = f", which get {missing.heights[0]:+.3g}" if len(missing.heights) == 1 else ""
            remarks.append(f"Missing in {_percent(missing.share)} of the rows{height}.")
        return [remark for remark in remarks if remark]

    def draw(self, figure: FigureBase) -> None:
        if len(self._scales) > 1:
            self._draw_maps(figure)
        elif self._scales[0].axis.is_ordered:
            self._draw_along(figure)
        else:
            self._draw_levels(figure)

    def _reach(self, output: int) -> np.ndarray | None:
        errors = self.profile.errors
        return None if errors is None else REACH * errors[:, output]

    def _limits(self) -> tuple[float, float]:
        """Return the range of the score. An interval far wider than the term itself runs off the chart."""
        heights, errors = self.profile.heights[:, self._outputs], self.profile.errors
        low, high = min(np.nanmin(heights), 0), max(np.nanmax(heights), 0)
        least = 0.0 if self.profile.per_unit_of else self.least_span
        if errors is not None:
            reach = np.minimum(REACH * errors[:, self._outputs], max(high - low, least) / 2)
            low, high = min(np.nanmin(heights - reach), 0), max(np.nanmax(heights + reach), 0)
        margin = max(0.06 * (high - low), (least - (high - low)) / 2) or 1.0
        return low - margin, high + margin

    def _draw_along(self, figure: FigureBase) -> None:
        """Each class gets a panel of its own, with the others faintly behind it."""
        scale, count = self._scales[0], len(self._outputs)
        rows, columns = _grid_shape(count)
        grid = figure.subplots(2 * rows, columns, squeeze=False, height_ratios=[6, 1] * rows)
        room = _ROOM if count == 1 else _SMALL_ROOM
        for place, (axes, strip) in enumerate(zip(grid[::2].flat, grid[1::2].flat, strict=True)):
            if place >= count:
                axes.set_axis_off()
                strip.set_axis_off()
                continue
            output = self._outputs[place]
            strip.sharex(axes)
            if count > 1:
                axes.plot(scale.places, self.profile.heights[:, self._outputs], color=ROWS_COLOUR, linewidth=0.6)
                axes.set_title(f"class {class_label(self.fitted, output)}", fontsize=9.5)
            self._draw_heights(axes, scale, output)
            axes.set(ylabel="" if place % columns else self._unit, ylim=self._limits())
            axes.spines["bottom"].set_visible(False)
            axes.tick_params(bottom=False, labelbottom=False, labelleft=not place % columns)
            _draw_distribution(strip, scale, self.profile.shares)
            strip.set_xticks(*scale.ticks(room))
            strip.set(xlabel=shortened(scale.axis.title, room), xlim=scale.edges[[0, -1]])

    def _draw_heights(self, axes: Axes, scale: Scale, output: int) -> None:
        heights, reach, colour = self.profile.heights[:, output], self._reach(output), COLOURS[0]
        has_dots = not scale.is_continuous and len(scale.places) <= _MOST_DOTS
        axes.plot(scale.places, heights, "o" if has_dots else "-", color=colour, lw=1.6, markersize=4.5, zorder=3)
        if reach is not None and has_dots:
            axes.vlines(scale.places, heights - reach, heights + reach, color=colour, alpha=0.55)
        elif reach is not None:
            axes.fill_between(scale.places, heights - reach, heights + reach, color=colour, alpha=0.2, linewidth=0)
        axes.axhline(0, **GUIDE)

    def _draw_levels(self, figure: FigureBase) -> None:
        """One output gets dots in their order, and several get a map with a column for each class."""
        profile, labels = self.profile, self._scales[0].labels()
        is_one = len(self._outputs) == 1
        order = np.argsort(-profile.heights[:, 0], kind="stable") if is_one else np.arange(len(labels))
        lines = np.arange(len(order))
        axes, strip = figure.subplots(1, 2, sharey=True, width_ratios=[5, 1])
        if is_one:
            heights, reach = profile.heights[order, 0], self._reach(0)
            axes.plot(heights, lines, "o", color=COLOURS[0], markersize=4.5, zorder=3)
            if reach is not None:
                axes.hlines(lines, heights - reach[order], heights + reach[order], color=COLOURS[0], alpha=0.55)
            axes.axvline(0, **GUIDE)
            axes.set(xlabel=self._unit, xlim=self._limits())
            axes.locator_params("x", nbins=5)
        else:
            heights = profile.heights[:, self._outputs]
            axes.imshow(heights, cmap=_DIVERGING, norm=self._colours, aspect="auto")
            names = [class_label(self.fitted, output) for output in self._outputs]
            name_columns(axes, np.arange(len(names)), names, _SMALL_ROOM)
            axes.set_xlabel("class")
            axes.grid(False)
            self._draw_key(figure, strip)
        axes.set_yticks(lines, [labels[index] for index in order])
        axes.set_ylim(len(order) - 0.5, -0.5)
        bars = strip.barh(lines, profile.shares[order], height=min(0.7, len(order) / 12), color=ROWS_COLOUR)
        strip.bar_label(bars, list(map(_percent, profile.shares[order])), padding=2, fontsize=8, color=_FAINT_INK)
        strip.set_xlim(0, 1.6 * profile.shares.max())
        strip.set_axis_off()

    @cached_property
    def _colours(self) -> Normalize:
        sizes, shares = np.nan_to_num(np.abs(self.profile.heights)).max(axis=-1), self.profile.shares
        usual = float(np.quantile(sizes, _COLOURED_SHARE, weights=shares, method="inverted_cdf"))
        reach = max(usual, 0.0 if self.profile.per_unit_of else self.least_span / 4) or 1.0
        return Normalize(-reach, reach)

    def _draw_key(self, figure: FigureBase, beside: Any) -> None:
        is_clipped = np.nanmax(np.abs(self.profile.heights)) > self._colours.vmax
        colours, ends = ScalarMappable(self._colours, _DIVERGING), "both" if is_clipped else "neither"
        key = figure.colorbar(colours, ax=beside, label=self._unit, aspect=25, pad=0.03, extend=ends)
        key.ax.spines["outline"].set_visible(False)

    def _draw_maps(self, figure: FigureBase) -> None:
        across, upwards, *further = self._scales
        heights, shares = self._ordered(self.profile.heights), self._ordered(self.profile.shares)
        count = len(self._maps)
        grid = figure.subplots(*_grid_shape(count), sharey=True, squeeze=False)
        norm = self._colours
        x, y = across.blending(_MAP_STEPS), upwards.blending(_MAP_STEPS)
        extent = (*across.edges[[0, -1]], *upwards.edges[[0, -1]])
        room = _ROOM - 20 if count == 1 else _SMALL_ROOM
        for axes, (*levels, output) in zip(grid.flat, self._maps, strict=False):
            cells: tuple[Any, ...] = (slice(None), slice(None), *levels)
            rows = shares[cells]
            surface = y @ np.nan_to_num(heights[cells][..., output]).T @ x.T
            surface[y @ (rows > 0).T @ x.T < 0.5] = np.nan
            axes.imshow(
                surface, cmap=_DIVERGING, norm=norm, extent=extent, origin="lower", aspect="auto", interpolation="none"
            )
            axes.patch.set(hatch="////", edgecolor=ROWS_COLOUR)
            _draw_rows(axes, across, upwards, rows / shares.max(), 1 / grid.shape[1])
            if across.axis.is_ordered:
                axes.set_xticks(*across.ticks(room))
            else:
                name_columns(axes, across.places, across.labels(), room)
            names = [f"{each.axis.title} = {each.labels()[level]}" for each, level in zip(further, levels, strict=True)]
            names += [f"class {class_label(self.fitted, output)}"] if heights.shape[-1] > 1 else []
            axes.set_title(shortened(", ".join(names), room), fontsize=9.5)
            axes.set_xlabel(shortened(across.axis.title, room))
            axes.grid(False)
        for axes in grid.flat[count:]:
            axes.set_axis_off()
        for axes in grid[:, 0]:
            axes.set_yticks(*(upwards.ticks(_ROOM) if upwards.axis.is_ordered else (upwards.places, upwards.labels())))
            axes.set_ylabel(shortened(upwards.axis.title, _SMALL_ROOM))
            axes.set_ylim(extent[2:] if upwards.axis.is_ordered else extent[:1:-1])
        self._draw_key(figure, grid)


def _grid_shape(panels: int) -> tuple[int, int]:
    rows = math.ceil(panels / _PANELS_IN_A_ROW)
    return rows, math.ceil(panels / rows)


def _draw_rows(axes: Axes, across: Scale, upwards: Scale, shares: np.ndarray, size: float) -> None:
    """Mark each cell with a dot whose area follows its share of the rows."""
    if max(shares.shape) <= _MOST_DOTS:
        x, y = np.meshgrid(across.places, upwards.places, indexing="ij")
        areas = 70 * np.sqrt(size) * shares * min(1, 12 / max(shares.shape)) ** 2
        axes.scatter(x, y, areas, color="#1c2430", alpha=0.3, linewidths=0, clip_on=False)
        axes.set_xlim(*across.edges[[0, -1]])


def _draw_distribution(strip: Axes, scale: Scale, shares: np.ndarray) -> None:
    edges = scale.edges
    densities = shares / np.diff(edges)
    peak = int(densities.argmax())
    others = np.delete(densities, peak).max(initial=0)
    strip.stairs(densities, edges, fill=True, color=ROWS_COLOUR)
    if 0 < _SPIKE * others < densities[peak]:
        strip.set_ylim(0, 2 * others)
        strip.plot(edges[peak : peak + 2], [1.3 * others, 1.5 * others], color="white", linewidth=1.5)
        is_left = peak < len(shares) / 2
        corner = (edges[peak + 1 if is_left else peak], 2 * others)
        text = f" ← {_percent(shares[peak])}" if is_left else f"{_percent(shares[peak])} → "
        strip.annotate(text, corner, ha="left" if is_left else "right", va="top", fontsize=8, color=_FAINT_INK)
    strip.set_yticks([])
    strip.grid(False)
    strip.spines["left"].set_visible(False)


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0095 else f"{share:.1%}" if share >= 0.00095 else "<0.1%"
