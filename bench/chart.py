"""The comparisons with peers as bars: a panel for each group and workload, real tables first."""

from collections.abc import Mapping
from pathlib import Path

from bench.groups import GROUPS
from bench.jobs import RELEASE, STREAMLIN
from bench.report import by_workload
from bench.results import GroupRun, Result

COLOURS = {STREAMLIN: "#0b6bcb", RELEASE: "#9cc4ec", "PyArrow": "#d5d9de"}
PEER_COLOUR = "#8b949e"


def _length(result: Result) -> float:
    return result.seconds or result.stopped_after or 0


def _caption(result: Result) -> str:
    if result.stopped_after:
        return f"stopped after {result.stopped_after:g} s"
    return f"{result.seconds:.1f} s, {result.peak_mb:,.0f} MB" if result.ok else "failed"


def _attempted(run: GroupRun) -> list[Result]:
    return [result for result in run.results.values() if not result.skipped]


def draw_chart(runs: Mapping[str, GroupRun], path: Path) -> None:
    """Writes nothing unless some group with peers has been run."""
    panels = [
        (f"{group.title}: {workload}, {results[0].rows or 0:,} rows", sorted(results, key=_length))
        for name, group in GROUPS.items()
        if group.charted and name in runs
        for workload, results in by_workload(_attempted(runs[name])).items()
        if any(result.tool != STREAMLIN for result in results)
    ]
    if not panels:
        return
    from matplotlib.figure import Figure

    heights = [len(results) for _, results in panels]
    figure = Figure(figsize=(9, 0.3 * sum(heights) + 0.45 * len(panels) + 0.4), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (title, results) in zip(grid[:, 0], panels, strict=True):
        lengths = [_length(result) for result in results]
        bars = axes.barh(
            [f"{result.tool}: {result.label}" for result in results],
            lengths,
            color=[COLOURS.get(result.tool, PEER_COLOUR) for result in results],
        )
        axes.bar_label(bars, [_caption(result) for result in results], padding=4)
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.set(xlim=(0, 1.3 * max(lengths) or 1), xticks=[])
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.supxlabel("Whole-process time and peak memory. Shorter is better; each panel has its own scale.", size=9)
    figure.savefig(path, dpi=110)
