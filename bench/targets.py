"""Targets, and the figures they limit: arithmetic on the results of one group."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bench.jobs import Job
from bench.results import Result

Results = Mapping[str, Result]
Figure = Callable[[Results], float]
COMPARISONS = {"≤": operator.le, "≥": operator.ge, ">": operator.gt}


class Unmeasured(Exception):
    pass


class LowerBound(float):
    """A figure that rests on a job stopped at the time limit."""


@dataclass(frozen=True)
class Target:
    text: str
    figure: Figure
    comparison: str
    limit: float
    unit: str = "×"

    def judge(self, results: Results) -> tuple[str, str]:
        """The measured value as text, and the verdict."""
        try:
            value = self.figure(results)
        except Unmeasured as reason:
            return str(reason), "not measured"
        met = COMPARISONS[self.comparison](value, self.limit)
        # A loss can miss its limit in the fourth digit.
        digits = 3 if self.unit else 4
        text = (f"{value:,.0f}" if value >= 1000 else f"{value:.{digits}g}") + self.unit
        if isinstance(value, LowerBound):
            return f"over {text}", "met" if met else "not measured"
        return text, "met" if met else "**missed**"


def _field(name: str) -> Callable[[Job], Figure]:
    def of(job: Job) -> Figure:
        def figure(results: Results) -> float:
            result = results.get(job.name)
            if result is None or not result.ok or getattr(result, name) is None:
                raise Unmeasured(f"no result for {job.name}")
            return getattr(result, name)

        return figure

    return of


seconds, peak_mb, file_mb, passes, accuracy, rows = map(
    _field, ["seconds", "peak_mb", "file_mb", "passes", "accuracy", "rows"]
)
distance, converged = map(_field, ["distance", "converged"])


def ratio(top: Figure, bottom: Figure) -> Figure:
    return lambda results: top(results) / bottom(results)


def difference(first: Figure, second: Figure) -> Figure:
    return lambda results: first(results) - second(results)


def relative_gap(first: Figure, second: Figure) -> Figure:
    return lambda results: abs(first(results) / second(results) - 1)


def at_least(figure: Figure, floor: float) -> Figure:
    return lambda results: max(figure(results), floor)


def time_ratio(top: Job, bottom: Job) -> Figure:
    return ratio(seconds(top), seconds(bottom))


def memory_ratio(top: Job, bottom: Job) -> Figure:
    return ratio(peak_mb(top), peak_mb(bottom))


def per_row(small: Job, large: Job) -> Figure:
    """Seconds for each further row, which leaves out start-up and every other fixed cost."""

    def figure(results: Results) -> float:
        more_seconds = seconds(large)(results) - seconds(small)(results)
        more_rows = rows(large)(results) - rows(small)(results)
        if more_seconds <= 0 or more_rows <= 0:
            raise Unmeasured("lost in the noise")
        return more_seconds / more_rows

    return figure


def speedup(ours: Job, *peers: Job, within: float | None = None) -> Figure:
    """Over the fastest of the peers whose accuracy is `within` bounds."""

    def figure(results: Results) -> float:
        times = []
        for job in peers:
            if job.name in results and (limit := results[job.name].stopped_after):
                times.append(LowerBound(limit))
            elif within is None or accuracy(job)(results) <= within:
                times.append(seconds(job)(results))
        if not times:
            raise Unmeasured("no peer was accurate enough")
        best = min(times)
        factor = best / seconds(ours)(results)
        return LowerBound(factor) if isinstance(best, LowerBound) else factor

    return figure
