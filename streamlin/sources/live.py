"""A pipe whose reader answers as the rows arrive, and so cannot wait for a whole span of them."""

import io
import os
import time
from typing import Any, Self

from streamlin.sources.base import Source
from streamlin.sources.watch import Watch, is_readable
from streamlin.sources.wrapper import WrappedSplit

# A read gives what it has after this long, or sooner if the writer pauses.
_LONGEST_WAIT, _PAUSE = 0.25, 0.02
_FULL_BYTES = 1 << 20


class LivePipe(io.RawIOBase):
    """A fast writer fills every read, so it is read in the same spans as a file."""

    def __init__(self, stream: Any, watch: Watch | None = None) -> None:
        self._stream = stream
        self._watch = watch
        self._held = bytearray()
        self._ended = False
        self._gathered = False  # since the last read
        # Bad rows after the last good one, which no batch was left to count.
        self.last_bad_rows = 0

    @classmethod
    def of(cls, stream: Any, watch: Watch | None = None) -> Self | None:
        """Return None for a stream that the system cannot watch."""
        try:
            stream.fileno()
        except (OSError, AttributeError):
            return None
        return cls(stream, watch) if os.name == "posix" else None

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytes:
        """The first rows decide the types of the columns, so they get the longest wait."""
        self._take()
        wait = self._watch.patience if self._watch else _LONGEST_WAIT
        self._gather(wait, wait)
        return bytes(self._held[:size])

    def read(self, size: int | None = -1) -> bytes:
        if not self._held:
            self._take()
            self._gathered = False
        self._gather(_PAUSE)
        self._gathered = False
        return self.read1(len(self._held) if size is None or size < 0 else size)

    def read1(self, size: int) -> bytes:
        """Return what there is without waiting for more, for a format that knows how much it needs."""
        if not self._held:
            self._take()
        data = bytes(memoryview(self._held)[:size])
        del self._held[:size]
        return data

    def keeps_coming(self) -> bool:
        """Whether the next read is full already. If not, what is under way should be finished before it."""
        self._gather(_PAUSE)
        return len(self._held) >= _FULL_BYTES or self._ended

    def is_idle(self) -> bool:
        """Whether a fit has waited for more of its first rows as long as its first save allows."""
        if self._watch is None or self._held or self._ended:
            return False
        return self._watch.is_out_of_patience() or not self._has_more(self._watch.patience)

    def _has_more(self, seconds: float) -> bool:
        if self._watch is not None:
            return self._watch.wait(self._stream, seconds)
        return is_readable(self._stream, seconds)

    def _gather(self, pause: float, longest: float = _LONGEST_WAIT) -> None:
        deadline = time.monotonic() + longest
        while not (self._gathered or self._ended) and len(self._held) < _FULL_BYTES:
            left = deadline - time.monotonic()
            if left <= 0 or not self._has_more(min(pause, left)):
                break
            self._take()
        self._gathered = True

    def _take(self) -> None:
        if not self._ended:
            piece = self._stream.read1(1 << 16)
            self._held += piece
            self._ended = not piece


def live_pipe_of(source: Source) -> LivePipe | None:
    split = None if source.repeatable else source.splits[0]
    while isinstance(split, WrappedSplit):
        split = split.inner
    return getattr(split, "live", None)
