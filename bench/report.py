"""The results and the targets as Markdown tables."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from bench.groups import GROUPS
from bench.jobs import Check
from bench.results import GroupRun, Result

COLUMNS = ["workload", "tool", "job", "seconds", "runs", "M rows/s", "peak MB", "passes", "accuracy"]
LEGEND = """\
Each job is a whole process, with the page, bytecode and Numba caches warm. Seconds are the median of its
runs, and memory is their highest. For a peer that works in memory, passes are its iterations. Accuracy is
measured against an independent float64 solution: √(ΔᵀHΔ) in standard errors, an excess over the exact
logistic fit on the same rows, or the relative error of the scores."""


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def _accuracy(result: Result) -> str:
    text = Check[result.check].value.format(result.accuracy) if result.check else ""
    if result.check == Check.SPARSE_DISTANCE.name and result.distance is not None:
        text += f"; it reports {result.distance:.2g}"
    return text


def _row(result: Result) -> list[str]:
    names = [result.workload or "", result.tool, result.label]
    if result.failure:
        return [*names, "failed", "", "", "", "", f"`{result.failure.replace('`', '')}`"]
    if result.skipped:
        return [*names, "not run", "", "", "", "", result.skipped]
    if result.stopped_after:
        return [*names, f"over {result.stopped_after:g}", "", "", "", "", "stopped at the time limit"]
    return [
        *names,
        f"{result.seconds:.2f}",
        str(len(result.times)) + (", earlier" if result.earlier else ""),
        f"{result.rows / result.seconds / 1e6:.3g}" if result.rows and result.check != Check.CALL.name else "",
        f"{result.peak_mb:,.0f}",
        str(result.passes or ""),
        _accuracy(result),
    ]


def by_workload(results: Iterable[Result]) -> dict[str | None, list[Result]]:
    grouped = defaultdict(list)
    for result in results:
        grouped[result.workload].append(result)
    return grouped


def _setups(runs: Mapping[str, GroupRun]) -> list[str]:
    groups = defaultdict(list)
    for name, run in runs.items():
        mixed = any(result.earlier for result in run.results.values())
        groups[run.setup + (" Slow peers are from an earlier run." if mixed else "")].append(name)
    return [setup if len(groups) == 1 else f"{', '.join(names)}: {setup}" for setup, names in groups.items()]


def results_page(runs: Mapping[str, GroupRun]) -> str:
    parts = ["# Benchmark results", *_setups(runs), LEGEND]
    for name, group in GROUPS.items():
        if name in runs:
            rows = [_row(result) for same in by_workload(runs[name].results.values()).values() for result in same]
            parts += [f"## {group.title}", _table(COLUMNS, rows)]
    return "\n\n".join(parts) + "\n"


def targets_page(runs: Mapping[str, GroupRun]) -> str:
    rows = [
        [name, target.text, f"{target.comparison} {target.limit:g}{target.unit}", *target.judge(runs[name].results)]
        for name, group in GROUPS.items()
        if name in runs
        for target in group.targets
    ]
    tally = f"{sum(row[-1] == 'met' for row in rows)} of {len(rows)} are met."
    table = _table(["group", "figure", "target", "measured", "verdict"], rows)
    return "\n\n".join(["# Benchmark targets", *_setups(runs), tally, table]) + "\n"
