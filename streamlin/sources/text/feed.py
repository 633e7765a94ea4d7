"""A file or a one-shot stream as spans of whole lines in UTF-8."""

import codecs
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamlin.errors import DataError, LimitError
from streamlin.limits import MAX_LINE_BYTES
from streamlin.sources.live import LivePipe
from streamlin.sources.watch import Watch

SPAN_BYTES = 1 << 20
# Types are judged on the first span. It is smaller, so that opening many files stays quick.
FIRST_SPAN_BYTES = 1 << 18
_LINE_END = re.compile(rb"\r\n?|\n")
_ENCODING_ADVICE = "name its encoding with --encoding (such as cp1252 or utf-16)"


class Span(NamedTuple):
    """Consecutive whole lines of a file, in UTF-8."""

    data: bytes  # ends with a line end
    line: int  # the number of its first line in the file, from 1

    def line_at(self, offset: int) -> int:
        return self.line + count_lines(self.data[:offset])


def count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    feeds = codes == ord("\n")
    if b"\r" not in data:
        return int(np.count_nonzero(feeds))
    returns = codes == ord("\r")
    return int(np.count_nonzero(feeds | returns) - np.count_nonzero(returns[:-1] & feeds[1:]))


def shown(text: str) -> str:
    """Quote a piece of the user's text for a message, cut short and with control characters escaped."""
    return repr(text if len(text) <= 40 else text[:40] + "…")


def decoded(span: Span, origin: str) -> str:
    try:
        return span.data.decode()
    except UnicodeDecodeError as error:
        line = span.line_at(error.start)
        raise DataError(f"{origin}, line {line}: this is not UTF-8 text; {_ENCODING_ADVICE}.") from None


def _buffers(stream: pa.NativeFile) -> Iterator[bytes]:
    size = FIRST_SPAN_BYTES
    while buffer := stream.read(size):
        yield buffer
        size = SPAN_BYTES


class _Paused(Exception):
    """A look ahead has seen all that a live stream has given, whose last line may yet go on."""


@dataclass
class Feed:
    """The text of a file or, with `once`, of a stream that cannot be rewound."""

    opener: Callable[[], pa.NativeFile]
    origin: str
    encoding: str | None
    skip_rows: int
    once: bool
    live: LivePipe | None = None  # what `opener` reads, if its lines are wanted as they arrive
    watch: Watch | None = None

    def __post_init__(self) -> None:
        self._stream: Generator[bytes] | None = None
        self._kept: list[bytes] = []
        self._spent = False
        self._failure: DataError | None = None

    def spans(self, *, peek: bool = False) -> Generator[Span]:
        """Yield the lines after the skipped ones. A one-shot stream keeps what a `peek` reads, to give it again."""
        line = 1
        with closing(self._replayed(peek) if self.once else self._read()) as buffers, suppress(_Paused):
            for data in self._whole_lines(buffers):
                if line == 1:
                    data = data.removeprefix(codecs.BOM_UTF8)
                start = 0
                while line <= self.skip_rows and (end := _LINE_END.search(data, start)):
                    start = end.end()
                    line += 1
                if data := data[start:]:
                    yield Span(data, line)
                    line += count_lines(data)

    def opening(self) -> str:
        """Return the first span that is not blank, and refuse data that is not text."""
        with closing(self.spans(peek=True)) as spans:
            for span in spans:
                text = decoded(span, self.origin)
                if 10 * text.count("\0", 0, 1000) > min(len(text), 1000):
                    raise DataError(
                        f"{self.origin} is not UTF-8 text. If it is text, {_ENCODING_ADVICE}; "
                        "otherwise name its format with --format."
                    )
                if text.strip():
                    return text
        after = f" after --skip-rows {self.skip_rows}" if self.skip_rows else ""
        raise DataError(f"{self.origin} is empty{after}: it has no rows.")

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()

    def _read(self) -> Generator[bytes]:
        try:
            with self.opener() as raw:
                if self.live and self.encoding:
                    # Arrow's transcoder waits until it can fill a read.
                    yield from map(str.encode, codecs.iterdecode(_buffers(raw), self.encoding))
                else:
                    yield from _buffers(pa.transcoding_input_stream(raw, self.encoding or "utf-8", "utf-8"))
        except UnicodeError:
            raise DataError(f"{self.origin} is not {self.encoding} text; {_ENCODING_ADVICE}.") from None
        except (OSError, EOFError, pa.ArrowInvalid) as error:
            raise DataError(f"{self.origin} cannot be read: {error}") from error

    def _replayed(self, peek: bool) -> Generator[bytes]:
        if self._spent:
            raise DataError(f"{self.origin} can be read only once; save it to a file first.")
        self._spent = not peek
        self._stream = self._stream or self._read()
        yield from self._kept
        if not peek:
            self._kept = []
        # A stream that broke under a peek must not pass for one that ended.
        if self._failure:
            raise self._failure
        try:
            while True:
                if peek and self._kept:
                    self._check_not_paused()
                if (buffer := next(self._stream, None)) is None:
                    return
                if peek:
                    self._kept.append(buffer)
                yield buffer
        except DataError as error:
            self._failure = error
            raise

    def _check_not_paused(self) -> None:
        """A fit that must save in time looks no further than the rows that have come, once it has one."""
        is_idle = self.live is not None and self.live.is_idle()
        if is_idle and sum(map(count_lines, self._kept)) > self.skip_rows + 1:
            raise _Paused

    def _whole_lines(self, buffers: Iterator[bytes]) -> Iterator[bytes]:
        rest = b""
        for buffer in buffers:
            # A final \r waits for the next buffer, which may begin with its \n.
            end = buffer.rfind(b"\n") + 1 or buffer.rfind(b"\r", 0, -1) + 1
            first = _LINE_END.search(buffer) if end else None
            if len(rest) + (first.start() if first else len(buffer)) > MAX_LINE_BYTES:
                raise LimitError(
                    f"{self.origin} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MiB. "
                    "JSON must have one object on each line. If it is not text, name its format with --format."
                )
            if end:
                yield b"".join((rest, memoryview(buffer)[:end]))
                rest = b""
            rest += buffer[end:]
        if rest and not (self.watch and self.watch.was_cut):
            yield rest + b"\n"
