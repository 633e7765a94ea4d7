"""A job's progress on disk: what its learner has settled, and how far the scan under way has come."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from streamlin import storage
from streamlin.errors import DataError, LimitError, StreamlinError, UsageError
from streamlin.files import check_writable, remove_unfinished
from streamlin.options import FitOptions, RunOptions, flag
from streamlin.runners.scan import Progress
from streamlin.sources import Source

_DEFAULT_SECONDS = 60.0

Value = TypeVar("Value")


@dataclass(frozen=True)
class Saved:
    """The content of a checkpoint file. `progress` is that of the pass named `activity`."""

    options: FitOptions | None = None
    fingerprint: str | None = None
    settled: dict[str, Any] = field(default_factory=dict)
    activity: str | None = None
    progress: Progress | None = None
    command: str = "fit"


class Checkpoint:
    """Keeps a job's results so far, and writes them to a file from time to time if it has a path.

    What it is given must be storable, and never change afterwards. As a context it saves when the job is cut short.
    Whoever has the finished model safe calls `remove`.
    """

    def __init__(self, path: Path | None = None, every: float = _DEFAULT_SECONDS, saved: Saved | None = None) -> None:
        self._path = path
        self._every = every
        self._saved = saved or Saved()
        self._written = time.monotonic()
        self._from_file = set(self._saved.settled)
        self._unclaimed = self._saved.activity if self._saved.progress and self._saved.progress.rows else None
        self.resumed = False  # whether any work from the file has been reused
        self.notices: list[str] = []  # sentences for the user, about work from the file that is done again

    @classmethod
    def open(
        cls, run: RunOptions, options: FitOptions, source: Source, command: str = "fit", init: object = None
    ) -> Self:
        """`init` is the model that the fit goes on from."""
        if run.checkpoint is None:
            return cls()
        path = Path(run.checkpoint)
        check_writable(path, source.paths())
        if (fingerprint := source.fingerprint()) is None:
            raise UsageError(f"--checkpoint needs data that can be recognised again, and {source.name} is a stream.")
        fingerprint += "" if init is None else storage.digest(init)
        saved = storage.load(path, "checkpoint") if path.exists() else Saved(options, fingerprint, command=command)
        if saved.command != command:
            raise UsageError(f"{path} is from {saved.command!r}, not {command!r}. Delete it to start afresh.")
        names = [option.name for option in fields(options)]
        if changed := [flag(name) for name in names if getattr(saved.options, name) != getattr(options, name)]:
            raise UsageError(f"{path} is from a fit with another {', '.join(changed)}. Delete it to start afresh.")
        if saved.fingerprint != fingerprint:
            raise DataError(
                f"{path} is from other data, other reading options or another --init, or {source.name} has changed. "
                "Delete it to start afresh."
            )
        remove_unfinished(path)
        return cls(path, _DEFAULT_SECONDS if run.checkpoint_every is None else run.checkpoint_every, saved)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is not None and not issubclass(kind, Exception):
            self._save()
        # After bad data, bad options or a limit, the user changes something that a checkpoint would refuse.
        elif kind is not None and not issubclass(kind, DataError | UsageError | LimitError):
            with suppress(StreamlinError):  # the first failure is the one to report
                self._save()

    @property
    def has_file(self) -> bool:
        return self._path is not None

    @property
    def is_due(self) -> bool:
        """Whether the next thing to be remembered will be written."""
        return time.monotonic() - self._written >= self._every

    def is_amid(self, activity: str) -> bool:
        """Whether the file holds part of the pass of this name, which no scan has yet taken up."""
        return self._unclaimed == activity

    def state_amid(self, activity: str) -> Any:
        """Return a state from that part of the pass, or None."""
        progress = self._saved.progress
        return (progress.partial or progress.trees[0]).state if progress and self.is_amid(activity) else None

    def peek(self, name: str) -> Any:
        """Return a settled value, or None, to a caller that does not yet know whether it can use it."""
        return self._saved.settled.get(name)

    def recall(self, name: str, default: Any = None) -> Any:
        """Return a settled value to a caller that will use it."""
        if name in self._from_file:
            self.resumed = True
        return self._saved.settled.get(name, default)

    def remember(self, name: str, value: Any) -> None:
        """Settle a value. It replaces the scan that it came from."""
        self._from_file.discard(name)
        self._keep(replace(self._saved, settled={**self._saved.settled, name: value}, activity=None, progress=None))

    def once(self, name: str, compute: Callable[[], Value]) -> Value:
        if name not in self._saved.settled:
            self.remember(name, compute())
        value: Value = self.recall(name)
        return value

    def start_over(self, **settled: Any) -> None:
        self._from_file.clear()
        self._keep(replace(self._saved, settled=settled, activity=None, progress=None))

    def resume(self, activity: str, is_usable: Callable[[Progress], bool]) -> Progress:
        """Return where a pass starts: at the progress from the file, if that is its own and is usable."""
        progress = self._saved.progress
        if progress is None or activity != self._unclaimed or not is_usable(progress):
            return Progress()
        self._unclaimed = None
        self.resumed = True
        return progress

    def note_progress(self, activity: str, progress: Progress) -> None:
        if self._path is not None:
            self._keep(replace(self._saved, activity=activity, progress=progress))

    def remove(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)

    def _keep(self, saved: Saved) -> None:
        if self._unclaimed is not None:
            self.notices.append(
                f"The checkpoint's unfinished pass ({self._unclaimed!r}) was made with another release, --memory or "
                "cluster, and could not be continued. That pass alone was done again."
            )
            self._unclaimed = None
        self._saved = saved
        if self.is_due:
            self._save()

    def _save(self) -> None:
        if self._path is not None:
            storage.save(self._path, "checkpoint", self._saved)
        self._written = time.monotonic()
