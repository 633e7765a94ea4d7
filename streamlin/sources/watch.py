"""A watch on a stream that is being learnt from: Ctrl-C ends it like the end of a file, so that the fit can finish."""

import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from streamlin.errors import DataError

Batch = TypeVar("Batch")

_POLL_SECONDS = 0.1
# One Ctrl-C also ends the writer, perhaps first, and `timeout` signals twice. Events this close together are one.
_SAME_MOMENT = 1.0
# After a stop, what the pipe already holds is still read, but not what a quick writer keeps adding.
_LAST_BYTES = 1 << 20
_PATIENCE = (0.25, 60.0)


def is_readable(stream: Any, seconds: float) -> bool:
    """Wait at most so long for a read to answer at once. Unlike `select`, this takes a descriptor of any size."""
    from multiprocessing.connection import wait

    return bool(wait([stream], seconds))


@dataclass(eq=False)
class Watch:
    save_every: float | None = None
    can_stop: bool = True
    # By time.monotonic: when the stream's first rows came, when it ended, and when it was told to.
    began: float | None = None
    ended: float | None = None
    stopped: float | None = None
    _is_open = False
    _is_in_callers_code = False

    @property
    def was_cut(self) -> bool:
        """Whether the stream has ended at some chance place, so that its last row may be incomplete."""
        return self.stopped is not None and self.ended is not None

    @property
    def patience(self) -> float:
        """The seconds left to wait for the first rows, which settle the types and the terms, before a save is due."""
        assert self.save_every is not None
        self.began = self.began or time.monotonic()
        return max(self.began + min(max(self.save_every, _PATIENCE[0]), _PATIENCE[1]) - time.monotonic(), 0.0)

    def is_out_of_patience(self) -> bool:
        return self.save_every is not None and not self.patience

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Take over the signals that would raise KeyboardInterrupt."""
        numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
        may_catch = self.can_stop and threading.current_thread() is threading.main_thread()
        taken = [number for number in numbers if may_catch and signal.getsignal(number) is signal.default_int_handler]
        for number in taken:
            signal.signal(number, self._on_signal)
        try:
            yield
        finally:
            for number in taken:
                signal.signal(number, signal.default_int_handler)

    def _on_signal(self, *details: object) -> None:
        now = time.monotonic()
        is_late = any(moment is not None and now > moment + _SAME_MOMENT for moment in (self.ended, self.stopped))
        if is_late or not self._is_open or self._is_in_callers_code:
            raise KeyboardInterrupt
        self.stopped = self.stopped or now

    def pipe(self, stream: Any) -> Any:
        """Return the stream as one that ends at a stop, if the system can watch it."""
        try:
            stream.fileno()
        except (OSError, AttributeError):
            return stream
        self._is_open = os.name == "posix"
        return _WatchedPipe(stream, self) if self._is_open else stream

    def wait(self, stream: Any, seconds: float) -> bool:
        """Return whether a read would answer at once, as soon as it would or else after so long."""
        deadline = time.monotonic() + seconds
        while self.stopped is None:
            left = max(deadline - time.monotonic(), 0)
            if is_readable(stream, min(left, _POLL_SECONDS)):
                return True
            if not left:
                return False
        return True

    def batches(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield a caller's batches until a stop. Only an exception can end a wait in its code."""
        self._is_open, coming = True, iter(batches)
        while self.stopped is None:
            try:
                self._is_in_callers_code = True
                batch = next(coming)
                self._is_in_callers_code = False
            except StopIteration:
                break
            except KeyboardInterrupt:
                if not self.can_stop:
                    raise
                self.stopped = time.monotonic()
            else:
                yield batch
        self._is_in_callers_code, self.ended = False, time.monotonic()

    def until_cut(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Yield what was read from the pipe, without the fault of a record that a stop has cut in two."""
        try:
            yield from batches
        except DataError:
            if not self.was_cut:
                raise


class _WatchedPipe:
    def __init__(self, stream: Any, watch: Watch) -> None:
        self._stream, self._watch, self._left = stream, watch, _LAST_BYTES
        self.fileno = stream.fileno

    def read1(self, size: int) -> bytes:
        watch = self._watch
        watch.wait(self, float("inf"))
        has_more = watch.stopped is None or (self._left > 0 and is_readable(self, 0))
        piece: bytes = self._stream.read1(size) if has_more and watch.ended is None else b""
        if watch.stopped is not None:
            self._left -= len(piece)
        if not piece:
            watch.ended = watch.ended or time.monotonic()
        return piece
