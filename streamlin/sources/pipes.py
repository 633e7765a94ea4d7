"""Standard input and named pipes, whose bytes come only once."""

import io
import sys
import weakref
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from streamlin.errors import DataError, UsageError
from streamlin.read_options import ReadOptions
from streamlin.sources import formats, packing
from streamlin.sources.base import Source
from streamlin.sources.columns import reported_as
from streamlin.sources.ipc import piped_tables
from streamlin.sources.live import LivePipe
from streamlin.sources.streams import StreamSource
from streamlin.sources.tables import TableSource
from streamlin.sources.watch import Watch

_PIECE_BYTES = 1 << 16


class _Interruptible:
    """A buffered `read` loops in C, where a Ctrl-C that comes between two pieces waits for the next."""

    def __init__(self, read_some: Callable[[int], bytes]) -> None:
        self._read_some = read_some

    def read(self, size: int) -> bytes:
        pieces = []
        while size and (piece := self._read_some(min(size, _PIECE_BYTES))):
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)


class _Replayed(io.RawIOBase):
    """A stream with its first bytes, which were taken to learn its format, put back."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.start = self._unread = stream.read(formats.MAGIC_BYTES)

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            first, self._unread = self._unread, b""
            return first + self.readall()
        first, self._unread = self._unread[:size], self._unread[size:]
        return first + self._stream.read(size - len(first))


def _text(
    stream: pa.NativeFile, origin: str, format: str | None, read: ReadOptions, live: LivePipe | None = None
) -> Source:
    from streamlin.sources.text import open_text

    return open_text(lambda: stream, origin, format, read, once=True, live=live)


def open_pipe(location: str, read: ReadOptions) -> Source:
    origin = "stdin" if location == "-" else location
    if location == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("'-' reads standard input, but nothing is piped in. Pipe data in, or name a file.")
    with reported_as(f"{origin} cannot be read"):
        raw: Any = sys.stdin.buffer if location == "-" else open(location, "rb")  # noqa: SIM115
        # A signal that comes just before a blocking read would wait for the pipe's next bytes, so every pipe is polled.
        watched = (read.watch or Watch(can_stop=False)).pipe(raw)
        live = LivePipe.of(watched, read.watch) if read.live else None
        start = live.peek(formats.MAGIC_BYTES) if live else b""
        interruptible = _Interruptible(live.read1 if live else watched.read1)
        if location != "-":
            weakref.finalize(live or interruptible, raw.close)
        if live and not packing.codec_of(start):
            format = formats.format_of(origin, start, read)
            if format not in formats.BINARY_FORMATS:
                return _text(pa.PythonFile(live, mode="r"), origin, format, read, live)
        replayed = _Replayed(interruptible)
        if codec := packing.codec_of(replayed.start):
            replayed = _Replayed(packing.unpacked(pa.PythonFile(replayed, mode="r"), codec))
    stream = pa.PythonFile(replayed, mode="r")
    format = formats.format_of(origin, replayed.start, read)
    if format not in formats.BINARY_FORMATS:
        return _text(stream, origin, format, read)
    if format == "parquet" or replayed.start.startswith(b"ARROW1"):
        raise DataError(
            f"{origin} is a pipe, and {format.title()} files are read from their end. "
            "Name the file itself, or pipe text or an Arrow IPC stream."
        )
    formats.refuse_text_options(read, f"the Arrow stream in {origin}")
    tables = piped_tables(stream, origin)
    batches = map(TableSource, read.watch.until_cut(tables) if read.watch else tables)
    return StreamSource(origin, lambda: batches, repeatable=False, is_idle=live.is_idle if live else None)
