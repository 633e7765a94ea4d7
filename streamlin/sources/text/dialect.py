"""Where the records and cells of delimited text begin and end.

Arrow parses the cells, but it forgives an unclosed quote and refuses a harmless trailing separator. So it is
handed whole records whose quoting has been checked, without blank rows and spare separators if it fails.
"""

import codecs
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyarrow import csv

from streamlin.errors import DataError
from streamlin.limits import MAX_LINE_BYTES
from streamlin.sources.text.feed import Span, decoded

_SPACED_NUMBERS = re.compile(r"\s*+(?:[-+]?[.\d]++(?:[eE][-+]?\d++)? ++)++\S*+\s*")
# Of two that fit equally well, the earlier is the less likely to stand inside a cell.
_DELIMITERS = "\t;,|"
_PLAIN_CELL = re.compile(r"\s*[-+]?\d*,\d+\s*|[^\t;,|]*")
_NEVER = "(?!)"
_JUDGED_CELLS = 50
_SPARE = r"(?:{sep}{empty})*+[\r\n]"


def find_delimiter(text: str, usual: str, quote: str, trained: str | None) -> str:
    """Return the delimiter of `text`, or `usual` if it shows none. A model's `trained` one wins if it fits."""
    quoted = Dialect("", usual, quote).patterns["quoted"]
    unquoted = re.sub(rf"(?<![^\s,;|]){quoted}", "q", text.lstrip()[: 1 << 16])
    lines = [line for line in re.split(r"[\r\n]+", unquoted, maxsplit=20)[:20] if line.strip()]
    if trained:
        widths = {len(line.split(None if trained == " " else trained)) for line in lines}
        if len(widths) == 1 and widths != {1}:
            return trained

    def fit(mark: str) -> tuple[int, float]:
        """How many lines agree on the number of cells, and the share of cells that hold no other delimiter."""
        agreeing = max(Counter(line.count(mark) for line in lines if mark in line).values())
        cells = [cell for line in lines for cell in line.split(mark)]
        return agreeing, sum(bool(_PLAIN_CELL.fullmatch(cell)) for cell in cells) / len(cells)

    if candidates := [mark for mark in _DELIMITERS if 2 * sum(mark in line for line in lines) >= len(lines)]:
        return max(candidates, key=fit)
    return " " if _SPACED_NUMBERS.fullmatch(lines[-1]) else usual


@dataclass(frozen=True)
class Dialect:
    origin: str
    delimiter: str  # a space stands for any run of spaces and tabs
    quote: str = '"'  # empty where nothing is quoted
    escape: str = ""

    def whole_records(self, spans: Iterable[Span]) -> Iterator[Span]:
        """Cut `spans` anew so that none ends inside quotes, and drop the padding around quoted cells."""
        rest = None
        for span in spans:
            if self.delimiter == " ":
                span = Span(span.data.replace(b"\t", b" "), span.line)
            if self.escape == "\\":
                # Databases that escape with a backslash write a null as \N, which Arrow would read as N.
                null = self._compile(r"(?<![^{sep}\r\n])\\N(?=[{sep}\r\n])")
                span = Span(null.sub(b"NA", span.data), span.line)
            if rest:
                span = Span(rest.data + span.data, rest.line)
                rest = None
            if _holds(span.data, self.escape) or (
                _holds(span.data, self.quote) and not self._plainly_quoted(span.data)
            ):
                span, rest = self._split_at_open_quote(span)
            if self.delimiter == " ":
                spare = self._compile(r"((?<![^ \r\n]){quoted}|{escaped} ?)|(?<![^ \r\n]) +| +(?=[\r\n])")
                span = Span(spare.sub(rb"\1", span.data), span.line)
            if span.data:
                yield span
        if rest:
            raise self._unclosed(rest.line)

    def rows(self, span: Span) -> Iterator[tuple[int, list[str]]]:
        """Yield the offset and the trimmed cells of each record that is not blank. It is slow, so use it for few."""
        cell = self._compile("({cell}){sep}")
        for record in self._compile(r"{blank}|({cells})[\r\n]").finditer(span.data):
            if record[1]:
                cells = cell.findall(record[1] + self.delimiter.encode())
                yield record.start(), [text.decode(errors="replace").strip(self.quote + " \t") for text in cells]

    def end_of_first_row(self, data: bytes) -> int | None:
        row = self._compile(r"(?:{blank})*+{cells}(?:\r\n?|\n)").match(data)
        return row.end() if row else None

    def may_span_lines(self, data: bytes) -> bool:
        """Whether a cell in `data` could hold a line break."""
        return _holds(data, self.quote) or _holds(data, self.escape)

    def parse(
        self, data: bytes, width: int, types: Mapping[int, pa.DataType], nulls: Sequence[str], decimal: str
    ) -> pa.Table:
        """Parse the columns at the positions in `types`, in that order. Bad data raises ArrowInvalid."""
        if not data or data.startswith(codecs.BOM_UTF8):
            # Arrow would refuse no bytes at all. It would drop the mark, and see other cells than were checked.
            data = b"\n" + data
        return csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(column_names=list(map(str, range(width))), use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char=self.quote or False,
                escape_char=self.escape or False,
                newlines_in_values=self.may_span_lines(data),
            ),
            csv.ConvertOptions(
                column_types={str(position): type_ for position, type_ in types.items()},
                include_columns=list(map(str, types)),
                null_values=nulls,
                decimal_point=decimal,
            ),
        )

    def parse_text(self, span: Span, width: int, positions: Iterable[int]) -> pa.Table:
        """Parse columns as strings, from records that may be blank or end in spare separators."""
        decoded(span, self.origin)
        types = dict.fromkeys(positions, pa.string())
        if not self.may_have_blank_rows(span.data):
            with suppress(pa.ArrowInvalid):
                return self.parse(span.data, width, types, (), ".")
        return self.parse(self._without_blanks(span, width), width, types, (), ".")

    def may_have_blank_rows(self, data: bytes) -> bool:
        """Whether a line holds only spaces and separators. Arrow skips truly empty lines itself."""
        starts = ("\n", "\r") if b"\r" in data else ("\n",)
        lines = b"\n" + data
        return any(self._compile(start + r"(?![\r\n]){blank}").search(lines) for start in starts)

    def without_bad_rows(self, span: Span, width: int) -> tuple[Span, int]:
        """Replace each record of another width with an empty line, and count those records."""
        runs = self._compile("((?:{blank}|" + _cells(width) + _SPARE + r")*+)({cells}[\r\n])?").findall(span.data)
        return Span(b"\n".join(good for good, _ in runs), span.line), sum(bool(bad) for _, bad in runs)

    def refuse_swallowed_rows(self, span: Span, numeric: Sequence[bool]) -> None:
        """Refuse a quoted cell whose lines are rows of the table, as they are between two stray quotes.

        `numeric` tells for each column whether it holds numbers, which is most of the evidence. Without it, any
        line with a comma looks like a row, so quotes that guard a separator elsewhere are taken at their word.
        """
        guarding = r"(?<![^{sep}\r\n]){quote}[^{quote}{sep}\r\n]*+{sep}[^{quote}\r\n]*+{quote}[{sep}\r\n]"
        if not any(numeric) and self._compile(guarding).search(span.data):
            return
        text = r"(?>{in_line}(?=[{sep}\r\n])|[^{sep}\r\n]*+)"
        # Without two letters in a row, unless it is as short as NULL.
        number = r"(?=(?:(?![a-zA-Z]{{2}})[^{sep}\r\n])*+[{sep}\r\n]|[^{sep}\r\n ]{{2,4}}[{sep}\r\n])" + text
        row = "{sep}".join(number if is_number else text for is_number in numeric[:_JUDGED_CELLS])
        row += ("(?:{sep}" + text + "){{" + str(len(numeric[_JUDGED_CELLS:])) + "}}") + r"[\r\n]++"
        rows = (r"(?=[^\r\n]*?\d)" + row) * 2 if any(numeric) else row * 4
        closed = r"(?>{in_line}|(?!{quote}))[^{sep}\r\n]*+"
        whole_line = closed + "(?:{sep}" + closed + r")*+[\r\n]"
        end = self._matched_length(f"{whole_line}|(?!{rows})" + r"{cells}[\r\n]", span.data)
        if end < len(span.data):
            raise DataError(
                f"{self.origin}, line {span.line_at(end)}: a quote ({self.quote}) opens a cell that takes in the "
                "rows after it. If quotes are plain text in this file, pass --quote none. If the cell does hold "
                f"those lines, pass --quote {self.quote!r}."
            )

    def _without_blanks(self, span: Span, width: int) -> bytes:
        end = self._matched_length("{blank}|" + _cells(width) + _SPARE, span.data)
        if end < len(span.data):
            _, found = next(self.rows(Span(span.data[end:], 0)))
            raise DataError(
                f"{self.origin}, line {span.line_at(end)}: {count_cells(len(found))} where the table has "
                f"{width}. Mend the line, or pass --skip-bad-rows to leave out such lines, as for a footer. "
                f"If cells hold {self.delimiter!r}, name their --quote or --escape sign. "
                "If that is not the separator, pass --delimiter; if the table starts lower, --skip-rows."
            )
        records = self._compile("{blank}|(" + _cells(width) + ")" + _SPARE).findall(span.data)
        return b"\n".join([b"", *records, b""])

    def _plainly_quoted(self, data: bytes) -> bool:
        """Whether quotes come in pairs that each touch the edges of a cell, or another pair."""
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(codes == ord(self.quote))
        edge = np.zeros(256, bool)
        edge[list(f"{self.delimiter}{self.quote}\r\n".encode())] = True
        # For a quote in the first byte, the index -1 gives the last byte, which is a line end as it should be.
        outside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
        return len(quotes) % 2 == 0 and bool(edge[outside].all())

    def _split_at_open_quote(self, span: Span) -> tuple[Span, Span | None]:
        end = self._matched_length(r"{cells}[\r\n]", span.data)
        rest = Span(span.data[end:], span.line_at(end)) if end < len(span.data) else None
        if rest:
            still_open = self._compile("(?:{cell}{sep})*+(?:{pad}{quote}{inside}|{cell})").fullmatch(rest.data)
            if not still_open or len(rest.data) > MAX_LINE_BYTES:
                raise self._unclosed(rest.line)
        padded = self._compile(r"(?<![^{sep}\r\n]){pad}({quoted})(?:{pad}(?=[{sep}\r\n]))?")
        return Span(padded.sub(rb"\1", span.data[:end]), span.line), rest

    def _unclosed(self, line: int) -> DataError:
        if not self.quote:
            return DataError(f"{self.origin}, line {line}: the row never ends, since --escape hides its line end.")
        return DataError(
            f"{self.origin}, line {line}: an unclosed quote ({self.quote}). If quotes are plain text in this file, "
            "pass --quote none; if one inside a cell follows a backslash, --escape '\\'. Otherwise close it at the "
            "end of its cell, and write a quote inside a quoted cell twice."
        )

    def _matched_length(self, record: str, data: bytes) -> int:
        """Return the length of the longest start of `data` that consists of matches of `record`."""
        run = self._compile(f"(?:{record})*+").match(data)
        return run.end() if run else 0

    def _compile(self, template: str) -> re.Pattern[bytes]:
        return re.compile(template.format_map(self.patterns).encode())

    @cached_property
    def patterns(self) -> dict[str, str]:
        """The pieces of the grammar, as regular expressions."""
        sep, signs = re.escape(self.delimiter), re.escape(self.quote + self.escape)
        quote = re.escape(self.quote) or _NEVER
        pad = {" ": "", "\t": " *+"}.get(self.delimiter, r"[ \t]*+")
        escaped, bare = _NEVER, rf"[^{sep}\r\n]*+"
        if self.escape:
            escaped, plain = rf"{re.escape(self.escape)}[\s\S]", rf"[^{sep}{re.escape(self.escape)}\r\n]*+"
            bare = f"{plain}(?:{escaped}{plain})*+"
        inside = f"[^{signs}]*+(?:(?:{quote}{quote}|{escaped})[^{signs}]*+)*+" if self.quote else _NEVER
        quoted = f"{quote}{inside}{quote}"
        # A cell is quoted; or bare; or bare but for a quoted first word, as in: "Big" Joe
        first_word = rf"{quote}[^{signs}\\{sep}\r\n]++{quote}(?!{quote})"
        cell = rf"(?>{pad}{quoted}{pad}(?![^{sep}\r\n])|(?!{pad}{quote}){bare}|{pad}{first_word}{bare})"
        empty = f"{pad}(?:{quote}{quote}{pad})?+"
        return {
            "sep": sep,
            "pad": pad,
            "quote": quote,
            "escaped": escaped,
            "inside": inside,
            "quoted": quoted,
            "in_line": rf"{quote}(?:[^{signs}\r\n]++|{quote}{quote}|{escaped})*+{quote}",
            "cell": cell,
            "cells": f"{cell}(?:{sep}{cell})*+",
            "empty": empty,
            # A lone "" is no blank row: it is how a table of one column writes a missing value.
            "blank": rf"(?:{empty}(?:{sep}{empty})++|{pad})[\r\n]",
        }


def _holds(data: bytes, sign: str) -> bool:
    return bool(sign) and sign.encode() in data


def _cells(width: int) -> str:
    """The template of exactly `width` cells."""
    return "(?:{cell}{sep}){{" + str(width - 1) + "}}{cell}"


def count_cells(count: int) -> str:
    return "1 cell" if count == 1 else f"{count} cells"
