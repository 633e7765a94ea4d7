"""CSV and TSV.

Each block is parsed on its own, so one that surprises (1.5 among integers, a blank row) is parsed again with
more care while the rest keep Arrow's speed, and a stream never has to be rewound.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from streamlin.errors import DataError
from streamlin.limits import MAX_COLUMNS
from streamlin.read_options import CELL_OPTIONS, FILE_OPTIONS, Reading, ReadOptions
from streamlin.sources.base import BAD_ROWS, INDEX_KEY, ColumnError, Kind, Source
from streamlin.sources.text import dates, header
from streamlin.sources.text.arrays import joined, matches, to_arrow
from streamlin.sources.text.cells import BadCell, Column, Spelling, numbers_among
from streamlin.sources.text.dialect import Dialect
from streamlin.sources.text.feed import Block, Feed, count_lines, shown
from streamlin.sources.text.shapes import Sample, has_decimal_commas, samples_of
from streamlin.sources.text.source import TextSource, TextSplit, run_ahead

# How far to look for the first values of a column that begins empty. A stream must keep all that it shows.
_SEARCH_BYTES = 256 << 20
_STREAM_SEARCH_BYTES = 32 << 20
_SAMPLE_LINES = 50
_SAMPLE_BYTES = 8 << 20


@dataclass(frozen=True, kw_only=True)
class DelimitedSplit(TextSplit):
    dialect: Dialect
    spelling: Spelling
    columns: Mapping[str, Column]
    has_header: bool
    cells_per_row: int  # more than the columns where rows end in a separator
    # Why the first row cannot be trusted. It is raised on reading, since a model's names may yet settle it.
    doubt: str | None

    def parse(self, columns: Sequence[str], *, peek: bool) -> Generator[pa.RecordBatch]:
        if self.doubt:
            raise DataError(self.doubt)
        with closing(self._batches([name for name in columns if name != BAD_ROWS], peek)) as found:
            if BAD_ROWS in columns:
                yield from (batch.select(columns) for batch in _with_counts(found))
            else:
                yield from (batch for batch, _ in found)

    def _batches(self, columns: Sequence[str], peek: bool) -> Generator[tuple[pa.RecordBatch, int]]:
        """Each block's batch, and how many bad rows were left out of it."""
        # With no column asked for, one must still be parsed to count the rows.
        wanted = {name: self.columns[name] for name in columns} or {"": Column("", 0, pa.null())}
        rows = 0
        jobs = (partial(self._convert, block, list(wanted.values())) for block in self.blocks(peek=peek))
        try:
            for arrays, bad_rows in (job() for job in jobs) if peek else run_ahead(jobs):
                for place, (name, column) in enumerate(wanted.items()):
                    if arrays[place].type == column.type:
                        continue
                    if column.type == pa.int64():
                        wanted[name] = replace(column, type=pa.float64())
                    else:  # parsed ahead, before the column widened
                        arrays[place] = arrays[place].cast(pa.float64(), safe=False)
                batch = pa.RecordBatch.from_arrays(arrays, names=list(wanted))
                rows += batch.num_rows
                yield batch if len(columns) == len(wanted) else batch.select(columns), bad_rows
        except BadCell as bad:
            row = rows + bad.index + 1
            top = row == 1 and self.has_header and "--na" in bad.problem
            units = " If the row holds units, remove it or pass --skip-rows." if top else ""
            message = f"{self.origin}, column {shown(bad.column)}, row {row}: {bad.problem}{units}"
            raise ColumnError(message, bad.column) from None

    def blocks(self, *, peek: bool) -> Iterator[Block]:
        """Whole records, without the header."""
        before_header, names = self.has_header, b""
        # Each column costs a fixed time in each block, so wide tables take longer blocks.
        blocks = _merged(self.feed.blocks(peek=peek), min(1 + len(self.columns) // 256, 8))
        for block in self.dialect.whole_records(blocks):
            if before_header:
                end = self.dialect.end_of_first_row(block.data)
                if end is None:
                    continue
                names = block.data[:end].splitlines()[-1]
                block, before_header = Block(block.data[end:], block.line_at(end)), False
            if names and len(self.columns) > 1:
                header.refuse_repetition(names, block, self.origin)
            if block.data:
                yield block

    def _convert(self, block: Block, columns: Sequence[Column]) -> tuple[list[pa.Array], int]:
        reading, width = self.spelling.reading, len(self.columns)
        table, kept, bad_rows = self._parse_quickly(block.data, columns), block, 0
        if table is None:
            if reading.skip_bad_rows:
                kept, bad_rows = self.dialect.without_bad_rows(block, width)
            table = self.dialect.parse_text(kept, width, [column.position for column in columns])
        # A quote that the user has named is trusted.
        doubted = reading.quote is None and width > 1 and self.dialect.may_span_lines(block.data)
        if doubted and table.num_rows < count_lines(block.data):
            self.dialect.refuse_swallowed_rows(block, [column.numeric for column in self.columns.values()])
        return [self.spelling.convert(joined(table[i]), column) for i, column in enumerate(columns)], bad_rows

    def _parse_quickly(self, data: bytes, columns: Sequence[Column]) -> pa.Table | None:
        """Numbers straight from Arrow's parser and the rest as strings, if the block is clean."""
        # Arrow would take 0x1F for an integer.
        hexadecimal = (b"x" in data and b"0x" in data) or (b"X" in data and b"0X" in data)
        native = (pa.float64(),) if hexadecimal else (pa.float64(), pa.int64())
        types = {column.position: column.type if column.type in native else pa.string() for column in columns}
        types |= dict.fromkeys(range(len(self.columns), self.cells_per_row), pa.null())
        nulls = [padded for null in self.spelling.nulls for padded in (null, f" {null}", f" {null} ")]
        try:
            table = self.dialect.parse(data, self.cells_per_row, types, nulls, self.spelling.decimal)
        except pa.ArrowInvalid:
            return None
        # A blank row would have left a null in every column of numbers.
        full = any(column.type in native and not column.null_count for column in table.itercolumns())
        return table if full or not self.dialect.may_have_blank_rows(data) else None


@dataclass(frozen=True)
class Survey:
    """The first rows of a file as text, from which its columns are settled."""

    feed: Feed
    part: int
    read: ReadOptions
    dialect: Dialect
    block: Block
    samples: Sequence[Sample]
    cells_per_row: int

    @classmethod
    def take(cls, feed: Feed, part: int, read: ReadOptions, dialect: Dialect) -> "Survey":
        top = Block(b"", 0)
        with closing(feed.blocks(peek=True)) as blocks:
            for block in dialect.whole_records(blocks):
                top = Block(top.data + block.data, top.line) if top.data.strip() else block
                if len(top.data) > _SAMPLE_BYTES or count_lines(top.data.strip()) > _SAMPLE_LINES:
                    break
        known_header = read.trained.header if read.header is None else read.header
        top, width, cells_per_row = header.measure(dialect, top, bool(known_header))
        if read.skip_bad_rows:
            top, _ = dialect.without_bad_rows(top, width)
        samples = samples_of(dialect.parse_text(top, width, range(width)), read)
        return cls(feed, part, read, dialect, top, samples, cells_per_row)

    def split(self, kinds: Mapping[str, Kind], target: str | None) -> DelimitedSplit:
        origin, samples = self.feed.origin, list(self.samples)
        verdict = header.has_header(samples, kinds) if self.read.header is None else self.read.header
        has_header = header.could_be_names(samples) if verdict is None else verdict
        while len(samples) > 1 and _is_blank(samples[-1]) and (has_header or f"c{len(samples)}" not in kinds):
            samples.pop()
        if len(samples) > MAX_COLUMNS:
            raise header.too_wide(origin, len(samples))
        top = [sample.cells[0].as_py() for sample in samples]
        if has_header:
            if verdict and self.read.header is None:
                header.refuse_second_header(samples, self.dialect, self.block)
            names = header.names_from(top, kinds, origin)
            samples = [sample[1:] for sample in samples]
        else:
            header.check_unnamed_width(len(samples), self.read.trained.unnamed_columns, kinds, target, origin)
            names = header.positional_names(len(samples), kinds, target)
        split = DelimitedSplit(
            origin=origin,
            part=self.part,
            first_row=0,
            rows=None,
            feed=self.feed,
            schema=pa.schema([]),
            dialect=self.dialect,
            spelling=self._spelling(samples, has_header),
            columns={name: Column(name, place, pa.string()) for place, name in enumerate(names)},
            has_header=has_header,
            cells_per_row=self.cells_per_row,
            doubt=header.doubt(top, origin) if verdict is None else None,
        )
        if verdict and not len(samples[0].cells) and not any(b.data.strip() for b in split.blocks(peek=True)):
            split = replace(split, rows=0)
        return self._typed(split, samples, top, kinds)

    def _spelling(self, samples: Sequence[Sample], has_header: bool) -> Spelling:
        commas = self.dialect.delimiter != "," and has_decimal_commas(samples)
        decimal = self.read.decimal or ("," if commas else ".")
        reading = Reading(
            **{name: getattr(self.read, name) for name in (*CELL_OPTIONS, *FILE_OPTIONS)},
            skip_bad_rows=self.read.skip_bad_rows,
            missing_numbers=numbers_among(self.read.na, decimal),
            unnamed_columns=0 if has_header else len(samples),
        )
        return Spelling(reading, decimal)

    def _typed(
        self, split: DelimitedSplit, samples: list[Sample], top: Sequence[str], kinds: Mapping[str, Kind]
    ) -> DelimitedSplit:
        names = list(split.columns)
        unsettled = [place for place, name in enumerate(names) if kinds.get(name) in (None, "time")]
        seen_all = self._find_late_values(split, samples, unsettled)
        columns = {}
        for place, (name, sample) in enumerate(zip(names, samples, strict=True)):
            given = kinds.get(name)
            kind = given or sample.kind() or (None if seen_all else "number")
            if given == "time" and sample.empty and seen_all:
                kind = None  # nothing tells whether it has a zone
            if not given and kind == "text" and sample.is_dressed_numbers():
                kind = "number"  # so that using the column is an error
            is_index = split.has_header and header.names_an_index(top[place], place)
            doubtful = not given and kind == "text" and sample.is_few_words()
            date_format = self.read.date_format if kind == "time" and not sample.is_iso() else None
            type_ = dates.type_of(date_format) if date_format else sample.type_as(kind)
            columns[name] = Column(name, place, type_, is_index, doubtful, date_format)
        fields = [
            pa.field(column.name, column.type, metadata={INDEX_KEY: b"1"} if column.is_index else None)
            for column in columns.values()
        ]
        return replace(split, columns=columns, schema=pa.schema(fields))

    def _find_late_values(self, split: DelimitedSplit, samples: list[Sample], places: Sequence[int]) -> bool:
        """Replace empty samples with later ones. Returns whether those still empty are so to the end."""
        budget = _STREAM_SEARCH_BYTES if self.feed.once else _SEARCH_BYTES
        blocks = split.blocks(peek=True)
        while empty := [place for place in places if samples[place].empty]:
            if budget < 0:
                return False
            block = next(blocks, None)
            if block is None:
                break
            budget -= len(block.data)
            if self.read.skip_bad_rows:
                block, _ = self.dialect.without_bad_rows(block, len(samples))
            table = self.dialect.parse_text(block, len(samples), empty)
            for place, sample in zip(empty, samples_of(table, self.read), strict=True):
                samples[place] = sample
        return True


def _with_counts(found: Iterator[tuple[pa.RecordBatch, int]]) -> Iterator[pa.RecordBatch]:
    """The batches with the column BAD_ROWS. Each waits for the next, as the last block may have no row to count in."""

    def counting(batch: pa.RecordBatch, bad_rows: int) -> pa.RecordBatch:
        counts = np.zeros(batch.num_rows, np.int64)
        counts[0] = bad_rows
        return batch.append_column(BAD_ROWS, to_arrow(counts))

    held, uncounted = None, 0
    for batch, bad_rows in found:
        if batch.num_rows:
            if held is not None:
                yield counting(held, uncounted)
                uncounted = 0
            held = batch
        uncounted += bad_rows
    if held is not None:
        yield counting(held, uncounted)


def _merged(blocks: Iterator[Block], count: int) -> Iterator[Block]:
    while group := list(islice(blocks, count)):
        yield Block(b"".join(block.data for block in group), group[0].line)


def _is_blank(sample: Sample) -> bool:
    return sample.empty and not matches(sample.cells, "").false_count


class DelimitedSource(TextSource):
    def __init__(self, survey: Callable[[], Survey], kinds: Mapping[str, Kind], target: str | None = None) -> None:
        # The survey is taken anew and not kept, or memory would grow with the number of files.
        split = survey().split(kinds, target)
        super().__init__(split)
        self.reading = split.spelling.reading
        self._survey, self._kinds, self._target = survey, kinds, target

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> Source:
        return DelimitedSource(self._survey, {**self._kinds, **kinds}, target or self._target)
