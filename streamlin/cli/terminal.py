"""What the user sees: results on stdout; progress, warnings and errors on stderr."""

import json
import logging
import shutil
import sys
import textwrap
from typing import TYPE_CHECKING, Any, Self

import click

from streamlin.listener import Listener
from streamlin.reporting.typesetting import visible

if TYPE_CHECKING:
    from rich.progress import Progress


def harmless(text: str) -> str:
    """Escape the control characters that a terminal would act on, except for line ends."""
    return "\n".join(map(visible, text.split("\n")))


def print_text(text: str) -> None:
    click.echo(harmless(text).rstrip("\n"))


def print_json(content: dict[str, Any]) -> None:
    click.echo(json.dumps(content, indent=2 if sys.stdout.isatty() else None, allow_nan=False))


def stdout_is_file() -> bool:
    return sys.stdout.seekable() and not sys.stdout.isatty()


def _folded(message: str) -> str:
    """Wrap a message between words for a terminal, and leave it on one line for a log."""
    if not sys.stderr.isatty():
        return harmless(message)
    width = shutil.get_terminal_size().columns
    folder = textwrap.TextWrapper(width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(folder.fill, harmless(message).split("\n")))


def say(message: str) -> None:
    click.echo(_folded(message), err=True)


class Reporter(Listener, logging.Handler):
    """While entered: a progress bar if stderr is a terminal, and each warning or log message once."""

    def __init__(self, bar: bool = True) -> None:
        logging.Handler.__init__(self)
        self._wants_bar = bar and sys.stderr.isatty()
        self._logger = logging.getLogger("streamlin")
        self._said: set[str] = set()
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        self._logger.setLevel(logging.INFO)
        self._logger.addHandler(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._logger.removeHandler(self)
        self._logger.setLevel(logging.NOTSET)
        if self._bar:
            self._bar.stop()

    def begin(self, activity: str, rows: int | None) -> None:
        if self._wants_bar and self._bar is None:
            from streamlin.cli.progress import new_bar

            self._bar = new_bar()
            self._bar.start()
        if self._bar:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(activity, total=rows)

    def advance(self, rows: int) -> None:
        if self._bar:
            self._bar.advance(self._bar.task_ids[-1], rows)

    def warn(self, message: str) -> None:
        self._say_once(f"Warning: {message}")

    def emit(self, record: logging.LogRecord) -> None:
        self._say_once(record.getMessage())

    def _say_once(self, message: str) -> None:
        if message in self._said:
            return
        self._said.add(message)
        if self._bar:
            self._bar.console.out(_folded(message), highlight=False)
        else:
            say(message)
