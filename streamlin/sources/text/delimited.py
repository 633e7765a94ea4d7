"""CSV and TSV.

Each span is parsed on its own, so an irregular one (1.5 among integers, a blank row) is parsed again with
more care while the rest keep Arrow's speed, and a stream never has to be rewound.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import pyarrow as pa

from streamlin.arrays import to_arrow
from streamlin.errors import DataError
from streamlin.limits import MAX_COLUMNS
from streamlin.read_options import CELL_OPTIONS, FILE_OPTIONS, Reading, ReadOptions
from streamlin.sources.base import BAD_ROWS, INDEX_KEY, POINTS_KEY, ColumnError, Kind, RowFilter, Source
from streamlin.sources.live import LivePipe
from streamlin.sources.text import dates, header
from streamlin.sources.text.cells import BadCell, ColumnFormat, Spelling, numbers_among
from streamlin.sources.text.compute import joined, matches, nulled
from streamlin.sources.text.dialect import Dialect
from streamlin.sources.text.feed import Feed, Span, count_lines, shown
from streamlin.sources.text.points import are_points_in_doubt, doubtful_cell
from streamlin.sources.text.shapes import CellProfile, has_decimal_commas, profiles_of
from streamlin.sources.text.source import TextSource, TextSplit, run_ahead, with_counts

# How far to look for the first values of a column that begins empty. A stream must keep all that it shows.
_SEARCH_BYTES = 256 << 20
_STREAM_SEARCH_BYTES = 32 << 20
_PREVIEW_LINES = 51
_PREVIEW_BYTES = 8 << 20


@dataclass(frozen=True, kw_only=True)
class DelimitedSplit(TextSplit):
    dialect: Dialect
    spelling: Spelling
    columns: Mapping[str, ColumnFormat]
    has_header: bool
    cells_per_row: int  # more than the columns where rows end in a separator
    # Why the first row cannot be trusted. It is raised on reading, since a model's names may yet settle it.
    header_ambiguity: str | None
    used_rows: RowFilter | None = None

    def sparing(self, rows: RowFilter) -> Self:
        return replace(self, used_rows=rows) if self.columns.keys() >= set(rows.columns) else self

    def parse(self, columns: Sequence[str], *, peek: bool) -> Generator[pa.RecordBatch]:
        if self.header_ambiguity:
            raise DataError(self.header_ambiguity)
        with closing(self._batches([name for name in columns if name != BAD_ROWS], peek)) as found:
            if BAD_ROWS in columns:
                yield from (batch.select(columns) for batch in with_counts(found, self.feed.live))
            else:
                yield from (batch for batch, _ in found)

    def _batches(self, columns: Sequence[str], peek: bool) -> Generator[tuple[pa.RecordBatch, int]]:
        """Yield each span's batch, and the number of bad rows that were left out of it."""
        # With no column asked for, one must still be parsed to count the rows.
        wanted = {name: self.columns[name] for name in columns} or {"": ColumnFormat("", 0, pa.null())}
        rows = 0
        jobs = (partial(self._convert, span, list(wanted.values())) for span in self.spans(peek=peek))
        try:
            for arrays, bad_rows in (job() for job in jobs) if peek else run_ahead(jobs, self.feed):
                for place, (name, column) in enumerate(wanted.items()):
                    if arrays[place].type == column.type:
                        continue
                    if column.type == pa.int64():
                        wanted[name] = replace(column, type=pa.float64())
                    else:  # This span was parsed before the column widened.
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

    def spans(self, *, peek: bool) -> Iterator[Span]:
        """Yield spans of whole records, without the header."""
        before_header = self.has_header
        names = b""
        # Each column costs a fixed time in each span, so wide tables take longer spans.
        spans = _merged(self.feed.spans(peek=peek), min(1 + len(self.columns) // 256, 8), self.feed.live)
        for span in self.dialect.whole_records(spans):
            if before_header:
                end = self.dialect.end_of_first_row(span.data)
                if end is None:
                    continue
                names = span.data[:end].splitlines()[-1]
                span = Span(span.data[end:], span.line_at(end))
                before_header = False
            if names and len(self.columns) > 1:
                header.refuse_repetition(names, span, self.origin)
            if span.data:
                yield span

    def _convert(self, span: Span, columns: Sequence[ColumnFormat]) -> tuple[list[pa.Array], int]:
        reading = self.spelling.reading
        width = len(self.columns)
        table = self._parse_quickly(span.data, columns)
        kept, bad_rows = span, 0
        if table is None:
            if reading.skip_bad_rows:
                kept, bad_rows = self.dialect.without_bad_rows(span, width)
            table = self.dialect.parse_text(kept, width, [column.position for column in columns])
        # A quote that the user has named is trusted.
        doubted = reading.quote is None and width > 1 and self.dialect.may_span_lines(span.data)
        if doubted and table.num_rows < count_lines(span.data):
            self.dialect.refuse_swallowed_rows(span, [column.numeric for column in self.columns.values()])
        cells = [joined(column) for column in table.itercolumns()][: len(columns)]
        try:
            return list(map(self.spelling.convert, cells, columns)), bad_rows
        except BadCell:
            if self.used_rows is None:
                raise
        unused = to_arrow(~self.used_rows.holds(partial(self._column_of, kept)))
        # The rule will be asked again, so its own columns must stay as they are.
        cells = [
            own if column.name in self.used_rows.columns else nulled(own, unused)
            for own, column in zip(cells, columns, strict=True)
        ]
        return list(map(self.spelling.convert, cells, columns)), bad_rows

    def _column_of(self, span: Span, name: str) -> pa.Array:
        column = self.columns[name]
        table = self.dialect.parse_text(span, len(self.columns), [column.position])
        return self.spelling.convert(joined(table[0]), column)

    def _parse_quickly(self, data: bytes, columns: Sequence[ColumnFormat]) -> pa.Table | None:
        """Let Arrow parse the numbers, with the rest as strings. Return None if the span is irregular."""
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
class TextPreview:
    """The first rows of a file as text, from which the names and types of its columns are decided."""

    feed: Feed
    read: ReadOptions
    dialect: Dialect
    span: Span
    profiles: Sequence[CellProfile]
    cells_per_row: int

    @classmethod
    def take(cls, feed: Feed, read: ReadOptions, dialect: Dialect) -> "TextPreview":
        top = Span(b"", 0)
        lines = _PREVIEW_LINES
        if feed.live:  # It waits only for the first row.
            lines = 0 if read.header is False or (read.header is None and read.trained.unnamed_columns) else 1
        with closing(feed.spans(peek=True)) as spans:
            for span in dialect.whole_records(spans):
                top = Span(top.data + span.data, top.line) if top.data.strip() else span
                if len(top.data) > _PREVIEW_BYTES or (top.data.strip() and count_lines(top.data.strip()) >= lines):
                    break
        known_header = read.trained.header if read.header is None else read.header
        top, width, cells_per_row = header.measure(dialect, top, bool(known_header))
        if read.skip_bad_rows:
            top, _ = dialect.without_bad_rows(top, width)
        profiles = profiles_of(dialect.parse_text(top, width, range(width)), read)
        return cls(feed, read, dialect, top, profiles, cells_per_row)

    def split(self, kinds: Mapping[str, Kind], target: str | None) -> DelimitedSplit:
        origin = self.feed.origin
        profiles = list(self.profiles)
        verdict = header.has_header(profiles, kinds) if self.read.header is None else self.read.header
        has_header = header.could_be_names(profiles) if verdict is None else verdict
        while len(profiles) > 1 and _is_blank(profiles[-1]) and (has_header or f"c{len(profiles)}" not in kinds):
            profiles.pop()
        if len(profiles) > MAX_COLUMNS:
            raise header.too_wide(origin, len(profiles))
        top = [profile.cells[0].as_py() for profile in profiles]
        if has_header:
            if verdict and self.read.header is None:
                header.refuse_second_header(profiles, self.dialect, self.span)
            names = header.names_from(top, kinds, origin)
            profiles = [profile[1:] for profile in profiles]
        else:
            header.check_unnamed_width(len(profiles), self.read.trained.unnamed_columns, kinds, target, origin)
            names = header.positional_names(len(profiles), kinds, target)
        split = DelimitedSplit(
            origin=origin,
            part=0,
            first_row=0,
            rows=None,
            feed=self.feed,
            schema=pa.schema([]),
            dialect=self.dialect,
            spelling=self._spelling(profiles, has_header),
            columns={name: ColumnFormat(name, place, pa.string()) for place, name in enumerate(names)},
            has_header=has_header,
            cells_per_row=self.cells_per_row,
            header_ambiguity=header.header_ambiguity(top, origin) if verdict is None else None,
        )
        if verdict and not len(profiles[0].cells) and not any(b.data.strip() for b in split.spans(peek=True)):
            split = replace(split, rows=0)
        return self._typed(split, profiles, top, kinds)

    def _spelling(self, profiles: Sequence[CellProfile], has_header: bool) -> Spelling:
        commas = self.dialect.delimiter != "," and has_decimal_commas(profiles)
        decimal = self.read.decimal or ("," if commas else ".")
        reading = Reading(
            **{name: getattr(self.read, name) for name in (*CELL_OPTIONS, *FILE_OPTIONS)},
            skip_bad_rows=self.read.skip_bad_rows,
            missing_numbers=numbers_among(self.read.na, decimal),
            unnamed_columns=0 if has_header else len(profiles),
        )
        return Spelling(reading, decimal)

    def _typed(
        self, split: DelimitedSplit, profiles: list[CellProfile], top: Sequence[str], kinds: Mapping[str, Kind]
    ) -> DelimitedSplit:
        names = list(split.columns)
        unsettled = [place for place, name in enumerate(names) if kinds.get(name) in (None, "time")]
        # A live feed waits only for the first value of a time that is needed, which tells whether it has a zone.
        awaited = [place for place in unsettled if names[place] in kinds or not self.feed.live]
        seen_all = self._find_late_values(split, profiles, awaited) and awaited == unsettled
        in_doubt = not self.read.decimal and are_points_in_doubt(profiles, self.dialect.delimiter)
        columns, fields = {}, []
        for place, (name, profile) in enumerate(zip(names, profiles, strict=True)):
            given = kinds.get(name)
            kind = given or profile.kind() or (None if seen_all else "number")
            if given == "time" and profile.empty and seen_all:
                kind = None  # nothing tells whether it has a zone
            if not given and kind == "text" and profile.is_affixed_numbers():
                kind = "number"  # Using the column is then an error that suggests --units.
            is_index = split.has_header and header.names_an_index(top[place], place)
            only_few_words = not given and kind == "text" and profile.is_few_words()
            date_format = self.read.date_format if kind == "time" and not profile.is_iso() else None
            type_ = dates.type_of(date_format) if date_format else profile.type_as(kind)
            columns[name] = ColumnFormat(name, place, type_, is_index, only_few_words, date_format, in_doubt)
            metadata = {INDEX_KEY: b"1"} if is_index else {}
            if in_doubt and kind == "number" and (cell := doubtful_cell(profile.cells)):
                metadata[POINTS_KEY] = cell.encode()
            fields.append(pa.field(name, type_, metadata=metadata or None))
        return replace(split, columns=columns, schema=pa.schema(fields))

    def _find_late_values(self, split: DelimitedSplit, profiles: list[CellProfile], places: Sequence[int]) -> bool:
        """Replace empty profiles with later ones. Returns whether those still empty are so to the end."""
        budget = _STREAM_SEARCH_BYTES if self.feed.once else _SEARCH_BYTES
        spans = split.spans(peek=True)
        while empty := [place for place in places if profiles[place].empty]:
            if budget < 0:
                return False
            span = next(spans, None)
            if span is None:
                break
            budget -= len(span.data)
            if self.read.skip_bad_rows:
                span, _ = self.dialect.without_bad_rows(span, len(profiles))
            table = self.dialect.parse_text(span, len(profiles), empty)
            for place, profile in zip(empty, profiles_of(table, self.read), strict=True):
                profiles[place] = profile
        return True


def _merged(spans: Iterator[Span], count: int, live: LivePipe | None) -> Iterator[Span]:
    for first in spans:
        group = [first]
        while len(group) < count and (live is None or live.keeps_coming()) and (more := next(spans, None)):
            group.append(more)
        yield Span(b"".join(span.data for span in group), group[0].line)


def _is_blank(profile: CellProfile) -> bool:
    return profile.empty and not matches(profile.cells, "").false_count


class DelimitedSource(TextSource):
    def __init__(
        self, preview: Callable[[], TextPreview], kinds: Mapping[str, Kind], target: str | None = None
    ) -> None:
        # The preview is taken anew and not kept, or memory would grow with the number of files.
        split = preview().split(kinds, target)
        super().__init__(split)
        self.reading = split.spelling.reading
        self._preview, self._kinds, self._target = preview, kinds, target

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> Source:
        return DelimitedSource(self._preview, {**self._kinds, **kinds}, target or self._target)
