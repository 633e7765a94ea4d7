"""Where the records and cells of delimited text begin and end.

Arrow parses the cells, but it forgives an unclosed quote and refuses a harmless trailing separator. So it is
handed whole records whose quoting has been checked, and tidied ones if it balks.
"""

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import csv

from streamlin.errors import DataError
from streamlin.limits import MAX_LINE_BYTES
from streamlin.sources.text.feed import Block, decoded

_INSIDE_QUOTES = r'[^"]*+(?:""[^"]*+)*+'
_QUOTED = f'"{_INSIDE_QUOTES}"'
_SPACED_NUMBERS = re.compile(r"\s*+(?:[-+]?[.\d]++(?:[eE][-+]?\d++)? ++)++\S*+\s*")


def find_delimiter(text: str, usual: str) -> str:
    """The delimiter of `text`, or `usual` where it shows no other."""
    unquoted = re.sub(rf"(?<![^\s,;|]){_QUOTED}", "q", text.lstrip()[: 1 << 16])
    lines = [line for line in re.split(r"[\r\n]+", unquoted, maxsplit=20)[:20] if line.strip()]
    # CleverCSV takes long to import, so it is asked only when there is a choice.
    candidates = [mark for mark in ",;\t|" if 2 * sum(mark in line for line in lines) >= len(lines)]
    if len(candidates) > 1:
        import clevercsv

        sample = "\n".join(line[:1000] for line in lines).replace("\0", "")
        dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
        return (dialect and dialect.delimiter) or usual
    if candidates:
        return candidates[0]
    return " " if _SPACED_NUMBERS.fullmatch(lines[-1]) else usual


@dataclass(frozen=True)
class Dialect:
    origin: str
    delimiter: str  # a space stands for any run of spaces and tabs

    def whole_records(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Cut `blocks` anew so that none ends inside quotes, and drop the padding around quoted cells."""
        rest = None
        for block in blocks:
            if self.delimiter == " ":
                block = Block(block.data.replace(b"\t", b" "), block.line)
            if rest:
                block, rest = Block(rest.data + block.data, rest.line), None
            if b'"' in block.data and not self._plainly_quoted(block.data):
                block, rest = self._split_at_open_quote(block)
            if self.delimiter == " ":
                spare = rf"((?<![^ \r\n]){_QUOTED})|(?<![^ \r\n]) +| +(?=[\r\n])"
                block = Block(re.sub(spare.encode(), rb"\1", block.data), block.line)
            if block.data:
                yield block
        if rest:
            raise self._unclosed(rest.line)

    def rows(self, block: Block) -> Iterator[tuple[int, list[str]]]:
        """The offset and the trimmed cells of each record that is not blank. Slow: for a few records only."""
        cell = self._compile("({cell}){sep}")
        for record in self._compile(r"{blank}|({cells})[\r\n]").finditer(block.data):
            if record[1]:
                cells = cell.findall(record[1] + self.delimiter.encode())
                yield record.start(), [text.decode(errors="replace").strip('" \t') for text in cells]

    def end_of_first_row(self, data: bytes) -> int | None:
        row = self._compile(r"(?:{blank})*+{cells}(?:\r\n?|\n)").match(data)
        return row.end() if row else None

    def parse(
        self, data: bytes, width: int, types: Mapping[int, pa.DataType], nulls: Sequence[str], decimal: str
    ) -> pa.Table:
        """The columns at the positions in `types`, in that order. Raises ArrowInvalid."""
        if data.startswith(codecs.BOM_UTF8):
            # Arrow would drop it, and see other cells than were checked.
            data = b"\n" + data
        return csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(column_names=list(map(str, range(width))), use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=b'"' in data),
            csv.ConvertOptions(
                column_types={str(position): type_ for position, type_ in types.items()},
                include_columns=list(map(str, types)),
                null_values=nulls,
                decimal_point=decimal,
            ),
        )

    def parse_text(self, block: Block, width: int, positions: Iterable[int]) -> pa.Table:
        """Columns as strings, from records that may be blank or end in spare separators."""
        decoded(block, self.origin)
        types = dict.fromkeys(positions, pa.string())
        if not self.may_have_blank_rows(block.data):
            with suppress(pa.ArrowInvalid):
                return self.parse(block.data, width, types, (), ".")
        return self.parse(self._tidied(block, width), width, types, (), ".")

    def may_have_blank_rows(self, data: bytes) -> bool:
        """Whether a line holds only spaces and separators. Arrow skips truly empty lines itself."""
        starts = ("\n", "\r") if b"\r" in data else ("\n",)
        lines = b"\n" + data
        return any(self._compile(start + r"(?![\r\n]){blank}").search(lines) for start in starts)

    def _tidied(self, block: Block, width: int) -> bytes:
        cells = "(?:{cell}{sep}){{" + str(width - 1) + "}}{cell}"
        spare = r"(?:{sep}{empty})*+[\r\n]"
        end = self._reach("{blank}|" + cells + spare, block.data)
        if end < len(block.data):
            _, found = next(self.rows(Block(block.data[end:], 0)))
            raise DataError(
                f"{self.origin}, line {block.line_at(end)}: {count_cells(len(found))} where the table has "
                f"{width}. Mend or remove the line, and quote any cell that holds {self.delimiter!r}. "
                "If that is not the separator, pass --delimiter; if the table starts lower, --skip-rows."
            )
        records = self._compile("{blank}|(" + cells + ")" + spare).findall(block.data)
        return b"\n".join([b"", *records, b""])

    def _plainly_quoted(self, data: bytes) -> bool:
        """Whether quotes come in pairs that each touch the edges of a cell, or another pair."""
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(codes == ord('"'))
        edge = np.zeros(256, bool)
        edge[list(f'{self.delimiter}"\r\n'.encode())] = True
        # Before the first byte comes, by wrapping round, the last: a line end.
        outside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
        return len(quotes) % 2 == 0 and bool(edge[outside].all())

    def _split_at_open_quote(self, block: Block) -> tuple[Block, Block | None]:
        end = self._reach(r"{cells}[\r\n]", block.data)
        rest = Block(block.data[end:], block.line_at(end)) if end < len(block.data) else None
        if rest:
            still_open = self._compile(r'(?:{cell}{sep})*+{pad}"' + _INSIDE_QUOTES).fullmatch(rest.data)
            if not still_open or len(rest.data) > MAX_LINE_BYTES:
                raise self._unclosed(rest.line)
        padded = self._compile(r"(?<![^{sep}\r\n]){pad}(" + _QUOTED + r")(?:{pad}(?=[{sep}\r\n]))?")
        return Block(padded.sub(rb"\1", block.data[:end]), block.line), rest

    def _unclosed(self, line: int) -> DataError:
        return DataError(
            f'{self.origin}, line {line}: an unclosed quote ("). Close it at the end of its cell, and write '
            'a quote inside a quoted cell twice ("").'
        )

    def _reach(self, record: str, data: bytes) -> int:
        """How far `data` is a run of `record`."""
        run = self._compile(f"(?:{record})*+").match(data)
        return run.end() if run else 0

    def _compile(self, template: str) -> re.Pattern[bytes]:
        sep = re.escape(self.delimiter)
        pad = {" ": "", "\t": " *+"}.get(self.delimiter, r"[ \t]*+")
        bare = rf"[^{sep}\r\n]*+"
        # Quoted; or bare; or bare but for a quoted first word, as in: "Big" Joe
        cell = rf'(?>{pad}{_QUOTED}{pad}(?![^{sep}\r\n])|(?!{pad}"){bare}|{pad}"[^"\\{sep}\r\n]++"(?!"){bare})'
        empty = f'{pad}(?:""{pad})?+'
        return re.compile(
            template.format(
                sep=sep,
                pad=pad,
                cell=cell,
                cells=f"{cell}(?:{sep}{cell})*+",
                empty=empty,
                # A lone "" is no blank row: it is how a table of one column writes a missing value.
                blank=rf"(?:{empty}(?:{sep}{empty})++|{pad})[\r\n]",
            ).encode()
        )


def count_cells(count: int) -> str:
    return "1 cell" if count == 1 else f"{count} cells"
