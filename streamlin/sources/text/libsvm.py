"""LIBSVM: on each line a label, then index:value pairs."""

import re
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from streamlin.arrays import raw, to_arrow
from streamlin.errors import DataError, LimitError
from streamlin.limits import MAX_SPARSE_INDEX
from streamlin.sources.base import SPARSE_TYPE
from streamlin.sources.columns import sparse_column
from streamlin.sources.text.compute import first_uncastable, nulled, try_cast
from streamlin.sources.text.feed import Feed, Span, decoded, shown
from streamlin.sources.text.source import TextSource, TextSplit, run_ahead

LABEL, FEATURES = "label", "f"
_LINE = re.compile(r'\s*+(?:[-+]?[.,\d]++(?:[eE][-+]?\d++)?\s++)?(?:qid:\d++\s++)?-?\d++:[^\s:,;|"]++(?:\s|$)')


def looks_like_libsvm(text: str) -> bool:
    """Whether at least half of the first lines that hold more than a label go on with index:value."""
    lines = (line.partition("#")[0] for line in re.split(r"[\r\n]+", text, maxsplit=1000)[:1000])
    telling = [line for line in lines if re.search(r"[^-+.\deE\s]", line)][:20]
    return 2 * sum(bool(_LINE.match(line)) for line in telling) >= len(telling) > 0


@dataclass(frozen=True)
class _Fields:
    """The runs of bytes between spaces and colons in one span."""

    origin: str
    span: Span
    starts: np.ndarray
    texts: pa.Array

    def place(self, offset: int) -> str:
        """Name the file, the line and the whole token at `offset`, as the start of a message."""
        data = self.span.data
        start = max(data.rfind(space, 0, offset) for space in b" \t\r\n") + 1
        token = data[start : offset + 100].split()[:1] or [b""]
        return f"{self.origin}, line {self.span.line_at(offset)}: {shown(token[0].decode(errors='replace'))}"

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        if len(bad):
            raise DataError(f"{self.place(self.starts[bad[0]])} {problem}.")

    def numbers(self, which: np.ndarray, problem: str) -> np.ndarray:
        texts = self.texts.take(to_arrow(which))
        numbers = try_cast(texts, pa.float64())
        if numbers is None:
            self.refuse(which[first_uncastable(texts, pa.float64()) :], problem)
        return raw(numbers)


def parse_span(span: Span, origin: str) -> tuple[pa.Array, pa.Array]:
    """Return the labels, as floats, and the sparse rows."""
    if b"#" in span.data or b"qid:" in span.data:
        # A space stays behind, so that \r and \n around a comment do not fuse into one line end.
        span = Span(re.sub(rb"#[^\r\n]*|[ \t]qid:\d+(?=\s)", b" ", span.data), span.line)
    if not span.data.isascii():
        decoded(span, origin)
    codes = np.frombuffer(span.data, np.uint8)
    line_ends = (codes == ord("\n")) | (codes == ord("\r"))
    colons = codes == ord(":")
    gaps = line_ends | colons | (codes == ord(" ")) | (codes == ord("\t"))
    edges = np.flatnonzero(np.diff(gaps, prepend=True)).astype(np.int32)
    starts, ends = edges[::2], edges[1::2]
    # Fields and the gaps between them alternate, so the span's own bytes serve as an array of both.
    offsets = pa.py_buffer(np.append(edges, np.int32(len(codes))))
    pieces = pa.StringArray.from_buffers(len(edges), offsets, pa.py_buffer(span.data))
    fields = _Fields(origin, span, starts, pieces.take(to_arrow(np.arange(0, len(edges), 2))))

    not_a_pair = "is not index:value. If this is not LIBSVM text, pass --format"
    is_index = colons[ends]
    is_value = colons[starts - 1]
    loose = colons[:-1] & (gaps[1:] | np.roll(gaps, 1)[:-1])
    if loose.any():
        raise DataError(f"{fields.place(int(loose.argmax()))} {not_a_pair}.")
    opens_line = np.zeros(len(starts) + 1, bool)
    opens_line[np.searchsorted(starts, np.flatnonzero(line_ends))] = opens_line[0] = True
    opens_line = opens_line[:-1]
    fields.refuse(np.flatnonzero(~opens_line & (is_index == is_value) | is_index & is_value), not_a_pair)

    firsts = np.flatnonzero(opens_line)
    pairs = np.flatnonzero(is_index)
    # A line that opens with a pair has no label, as in a file to be scored.
    labelled = ~is_index[firsts]
    labels = np.full(len(firsts), np.nan)
    labels[labelled] = fields.numbers(firsts[labelled], "is no label: a line opens with one number")
    indices = fields.numbers(pairs, not_a_pair)
    values = fields.numbers(pairs + 1, "has a value that is not a number")
    fields.refuse(pairs[~(indices >= 0) | (indices != np.floor(indices))], "needs a whole index from 0 up")
    if len(beyond := pairs[indices > MAX_SPARSE_INDEX]):
        raise LimitError(
            f"{fields.place(starts[beyond[0]])} has an index past the limit of {MAX_SPARSE_INDEX:,}. "
            "Renumber or hash the features."
        )

    row_offsets = np.append(np.searchsorted(pairs, firsts), len(pairs))
    rows = np.repeat(np.arange(len(firsts)), np.diff(row_offsets))
    keys = rows * (MAX_SPARSE_INDEX + 1) + indices.astype(np.int64)
    if (np.diff(keys) <= 0).any():
        order = np.argsort(keys, kind="stable")
        fields.refuse(pairs[order[1:][np.diff(keys[order]) == 0]], "repeats an index of its line")
        indices, values = indices[order], values[order]
    known = nulled(to_arrow(labels), to_arrow(np.isnan(labels)))
    return known, sparse_column(row_offsets, indices, values)


@dataclass(frozen=True, kw_only=True)
class LibsvmSplit(TextSplit):
    def parse(self, columns: Sequence[str], *, peek: bool) -> Generator[pa.RecordBatch]:
        label_type = self.schema.field(LABEL).type
        jobs = (partial(parse_span, span, self.origin) for span in self.feed.spans(peek=peek))
        for labels, features in (job() for job in jobs) if peek else run_ahead(jobs, self.feed):
            if try_cast(labels, label_type) is None:
                label_type = pa.float64()
            arrays = [labels.cast(label_type), features]
            yield pa.RecordBatch.from_arrays(arrays, names=[LABEL, FEATURES]).select(columns)


class LibsvmSource(TextSource):
    label_column = LABEL

    def __init__(self, feed: Feed) -> None:
        with closing(feed.spans(peek=True)) as spans:
            labels, _ = parse_span(next(spans), feed.origin)
        label_type = pa.float64() if try_cast(labels, pa.int64()) is None else pa.int64()
        schema = pa.schema([(LABEL, label_type), (FEATURES, SPARSE_TYPE)])
        super().__init__(LibsvmSplit(origin=feed.origin, part=0, first_row=0, rows=None, feed=feed, schema=schema))
