"""The progress bar. Only a terminal pays for importing Rich."""

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TextColumn, TimeRemainingColumn
from rich.text import Text


def _short(number: float) -> str:
    for unit, scale in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= scale:
            return f"{number / scale:,.1f}{unit}"
    return f"{number:.0f}"


class _Figures(ProgressColumn):
    _time_left = TimeRemainingColumn(compact=True)

    def render(self, task: Task) -> Text:
        parts = [f"{_short(task.completed)} rows"] if task.completed else []
        if speed := task.finished_speed or task.speed:
            parts.append(f"{_short(speed)} rows/s")
        if task.time_remaining is not None:
            parts.append(f"{self._time_left.render(task).plain} left")
        return Text("  ".join(parts), no_wrap=True)


def new_bar() -> Progress:
    """Return a display of one line on stderr, which is wiped when it stops."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(24),
        _Figures(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        refresh_per_second=5,
    )
