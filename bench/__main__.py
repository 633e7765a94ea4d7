"""The command line of the benchmark."""

from pathlib import Path

import click

from bench import results
from bench.chart import draw_chart
from bench.groups import GROUPS
from bench.jobs import STREAMLIN
from bench.report import results_page, targets_page
from bench.runner import Runner, prepare
from bench.workloads import DEFAULT_FOLDER, Store

TINY = 0.001
FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
GROUP = click.Choice(list(GROUPS))
POSITIVE = click.FloatRange(0, min_open=True)


def _outcome(result: results.Result) -> str:
    if result.ok:
        return f"{result.times[-1]:.2f} s, {result.peak_mb:,.0f} MB"
    return f"FAILED, {result.failure}" if result.failure else "stopped at the time limit"


def run_groups(names: list[str], runner: Runner, out: Path) -> list[str]:
    """Merges each group into the results in `out`. Returns the names of streamlin's jobs that failed."""
    out.mkdir(parents=True, exist_ok=True)
    runs, failed = results.load(out / "results.json"), []
    setup = results.describe_setup(runner.store.scale)
    for name in names:
        runs[name] = results.GroupRun(setup)
        for job, result in runner.run(GROUPS[name].jobs):
            click.echo(f"[{name}] {job.name}: {_outcome(result)}", err=True)
            runs[name].results[job.name] = result
            results.save(runs, out / "results.json")
            (out / "results.md").write_text(results_page(runs), encoding="utf-8")
            (out / "targets.md").write_text(targets_page(runs), encoding="utf-8")
            if job.tool == STREAMLIN and not result.ok:
                failed.append(job.name)
    click.echo(targets_page({name: runs[name] for name in names}))
    draw_chart(runs, out / "chart.png")
    return failed


@click.command(context_settings={"show_default": True})
@click.option("--only", multiple=True, type=GROUP, help="Run these groups and keep the others' results.")
@click.argument("more", nargs=-1, type=GROUP, metavar="")
@click.option("--scale", type=POSITIVE, help="Share of the full number of rows.  [default: 1]")
@click.option("--tiny", is_flag=True, help=f"Check that everything runs: scale {TINY}, one run a job.")
@click.option("--repeats", type=click.IntRange(1), help="Runs of a job; slow ones get fewer.  [default: 7]")
@click.option("--time-limit", type=POSITIVE, default=150, metavar="SECONDS", help="Stop a run after this long.")
@click.option("--data", type=FOLDER, default=DEFAULT_FOLDER, help="Keeps the workloads: 33 GB at full size.")
@click.option("--out", type=FOLDER, help="For results, tables and the chart.  [default: bench/out]")
@click.option("--prepare", "only_prepare", is_flag=True, help="Write workloads, optima and caches; run nothing.")
def main(
    only: tuple[str, ...],
    more: tuple[str, ...],
    scale: float | None,
    tiny: bool,
    repeats: int | None,
    time_limit: float,
    data: Path,
    out: Path | None,
    only_prepare: bool,
) -> None:
    """Run streamlin and its peers as whole processes, and write tables and a chart.

    The exit status is 1 if a streamlin job failed or ran out of time. A peer's failure and a missed
    target are only reported.
    """
    if tiny and scale:
        raise click.UsageError("--tiny sets the scale; give one or the other.")
    names = [name for name in GROUPS if name in (only + more or GROUPS)]
    store = Store(data, TINY if tiny else scale or 1)
    if only_prepare:
        for name in names:
            for job in GROUPS[name].jobs:
                prepare(job, store)
        return
    # A tiny run keeps apart from real results, which it would otherwise replace.
    out = out or Path(__file__).parent / "out" / ("tiny" if tiny else "")
    failed = run_groups(names, Runner(store, repeats or (1 if tiny else 7), time_limit, warm_up=not tiny), out)
    click.echo(f"Results are in {out}", err=True)
    if failed:
        raise click.ClickException("these jobs failed:\n  " + "\n  ".join(failed))


if __name__ == "__main__":
    main(prog_name="python -m bench")
