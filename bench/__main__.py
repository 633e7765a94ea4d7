"""The command line of the benchmark."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import click

from bench import results
from bench.chart import draw_chart
from bench.groups import GROUPS
from bench.jobs import STREAMLIN, Job
from bench.process import Unavailable
from bench.report import results_page, targets_page
from bench.runner import Runner, prepare
from bench.workloads import DEFAULT_FOLDER, WORKLOADS, Store

TINY = 0.001
TINY_SLOW_SECONDS = 10
FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
GROUP = click.Choice(list(GROUPS))
POSITIVE = click.FloatRange(0, min_open=True)


def _outcome(result: results.Result) -> str:
    if result.ok:
        return f"{result.times[-1]:.2f} s, {result.peak_mb:,.0f} MB"
    if result.skipped:
        return f"not run, {result.skipped}"
    return f"FAILED, {result.failure}" if result.failure else "stopped at the time limit"


def _is_self_contained(job: Job) -> bool:
    return not job.needs("release") and not (job.workload and WORKLOADS[job.workload].public)


def _still_valid(earlier: results.GroupRun | None, setup: str, left_out: list[Job]) -> dict[str, results.Result]:
    """A slow peer's result stands until the machine, the versions or the scale change."""
    if earlier is None or earlier.setup != setup:
        return {}
    names = [job.name for job in left_out if job.slow and job.name in earlier.results]
    return {name: replace(earlier.results[name], earlier=True) for name in names}


def run_groups(names: list[str], wanted: Callable[[Job], bool], runner: Runner, out: Path) -> list[str]:
    """Merges each group into the results in `out`. Returns the names of streamlin's jobs that failed."""
    out.mkdir(parents=True, exist_ok=True)
    runs, failed = results.load(out / "results.json"), []
    setup = results.describe_setup(runner.store.scale)
    for name in names:
        jobs = GROUPS[name].jobs
        left_out = [job for job in jobs if not wanted(job)]
        runs[name] = results.GroupRun(setup, _still_valid(runs.get(name), setup, left_out))
        for job, result in runner.run([job for job in jobs if wanted(job)]):
            click.echo(f"[{name}] {job.name}: {_outcome(result)}", err=True)
            runs[name].results[job.name] = result
            results.save(runs, out / "results.json")
            (out / "results.md").write_text(results_page(runs), encoding="utf-8")
            (out / "targets.md").write_text(targets_page(runs), encoding="utf-8")
            if job.tool == STREAMLIN and not result.ok and not result.skipped:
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
@click.option("--time-limit", type=POSITIVE, default=150, metavar="SECONDS", help="For a job with no limit of its own.")
@click.option("--no-slow", is_flag=True, help="Leave out the slow peers, and keep their earlier results.")
@click.option("--slow-limit", type=POSITIVE, metavar="SECONDS", help="Stop every slow peer after this long.")
@click.option("--data", type=FOLDER, default=DEFAULT_FOLDER, help="Keeps the workloads: 37 GB at full size.")
@click.option("--out", type=FOLDER, help="For results, tables and the chart.  [default: bench/out]")
@click.option("--prepare", "only_prepare", is_flag=True, help="Write workloads, optima and caches; run nothing.")
def main(
    only: tuple[str, ...],
    more: tuple[str, ...],
    scale: float | None,
    tiny: bool,
    repeats: int | None,
    time_limit: float,
    no_slow: bool,
    slow_limit: float | None,
    data: Path,
    out: Path | None,
    only_prepare: bool,
) -> None:
    """Run streamlin and its peers as whole processes, and write tables and a chart.

    The exit status is 1 if a streamlin job failed or ran out of time. A peer's failure and a missed
    target are only reported, as is a job that needs ../shared/data or the git history where they are absent.
    --tiny leaves those jobs out unless groups are named.
    """
    if tiny and scale:
        raise click.UsageError("--tiny sets the scale; give one or the other.")
    names = [name for name in GROUPS if name in (only + more or GROUPS)]
    store = Store(data, TINY if tiny else scale or 1)

    def wanted(job: Job) -> bool:
        if tiny and not only + more and not _is_self_contained(job):
            return False
        return not (no_slow and job.slow)

    if only_prepare:
        for name in names:
            for job in filter(wanted, GROUPS[name].jobs):
                with suppress(Unavailable):
                    prepare(job, store)
        return
    # A tiny run keeps apart from real results, which it would otherwise replace.
    out = out or Path(__file__).parent / "out" / ("tiny" if tiny else "")
    if tiny:
        runner = Runner(store, repeats or 1, time_limit, warm_up=False, slow_limit=slow_limit or TINY_SLOW_SECONDS)
    else:
        runner = Runner(store, repeats or 7, time_limit, slow_limit=slow_limit)
    failed = run_groups(names, wanted, runner, out)
    click.echo(f"Results are in {out}", err=True)
    if failed:
        raise click.ClickException("these jobs failed:\n  " + "\n  ".join(failed))


if __name__ == "__main__":
    main(prog_name="python -m bench")
