"""JSON Lines: an object on each line, whose keys are the columns.

No line says which keys there are, so the files of a fit are examined to their end before they are read. A stream, and
data that a model scores, are examined only at their start.
"""

import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import pyarrow as pa

from streamlin.errors import DataError, UsageError
from streamlin.read_options import Reading, ReadOptions
from streamlin.sources.base import BAD_ROWS, CLASH_KEY, FIELD_KEY, QUOTED_KEY, UNSEEN_KEY, ColumnError, Kind, Source
from streamlin.sources.columns import check_width, common_type, convert, make_batch
from streamlin.sources.spark_vectors import dense_rows, unpacked, vector_field
from streamlin.sources.structs import LeafField, leaf_batch, parents_of
from streamlin.sources.text.cells import BadCell, Spelling, numbers_among
from streamlin.sources.text.compute import joined
from streamlin.sources.text.feed import Feed, Span, count_lines, shown
from streamlin.sources.text.json_columns import (
    JsonColumn,
    column_for,
    column_keys,
    converted,
    from_records,
    has_quoted_integers,
)
from streamlin.sources.text.json_keys import NUMBER_FORMS, JsonKey, Path
from streamlin.sources.text.json_parsing import JsonRecord, QuickParser, records_of
from streamlin.sources.text.source import TextSource, TextSplit, run_ahead, with_counts

_HONOURED = ("format", "encoding", "skip_rows", "na", "date_format", "skip_bad_rows")
_ARRAY = re.compile(r'\s*\[\s*(?:\{|\[\s*[-\d"]|$)')
_SURVEYED_LINES = 10_000
_SURVEYED_BYTES = 32 << 20
# A key that so many lines lack is more likely misnamed than optional.
_TELLING_LINES = 100
# Every key takes room in every row of a span, whether it is there or not.
_SPAN_CELLS = 1 << 21
# Past this many keys, a reader stops looking out for new ones.
_MOST_LATE_KEYS = 20_000


def _spans(feed: Feed, root: JsonKey, rows: int, peek: bool) -> Iterator[Span]:
    """The feed's spans, halved while they hold too many cells or more than `rows` lines."""
    with closing(feed.spans(peek=peek)) as spans:
        for whole in spans:
            most = max(min(rows, _SPAN_CELLS // root.size()), 2)
            waiting = [whole]
            while waiting:
                data, line = span = waiting.pop()
                middle = data.rfind(b"\n", 0, len(data) // 2) + 1 or data.find(b"\n") + 1
                if 0 < middle < len(data) and count_lines(data) > most:
                    waiting += [Span(data[middle:], span.line_at(middle)), Span(data[:middle], line)]
                else:
                    yield span


@dataclass
class Inventory:
    """What some files were found to hold."""

    read: ReadOptions
    feeds: Sequence[Feed]
    structs: frozenset[str] = frozenset()  # the objects whose fields are wanted, however many they have
    root: JsonKey = field(default_factory=JsonKey)
    lines: int = 0
    bad_rows: int = 0
    seen_all: bool = True
    # The keys that reading has met since, in order.
    late_columns: dict[str, None] = field(default_factory=dict)
    _parser: QuickParser = field(default=QuickParser.of(JsonKey()), init=False)

    def __post_init__(self) -> None:
        for feed in self.feeds:
            self._add(feed)

    def __getstate__(self) -> dict[str, object]:
        """Each split takes the inventory to its worker, but needs only its own feed."""
        return {**self.__dict__, "feeds": ()}

    def with_structs(self, names: Iterable[str]) -> "Inventory":
        """This inventory, or a new one if it took for a map an object of which these names are fields."""
        structs = self.structs.union(*map(parents_of, names))
        mistaken = any(key.map_values for name in structs for _, key in self.root.named(name))
        return Inventory(self.read, self.feeds, structs) if mistaken else self

    def _add(self, feed: Feed) -> None:
        to_the_end = not (feed.once or self.read.scoring)
        if not to_the_end and self.lines >= _SURVEYED_LINES:
            self.seen_all = False
            return
        size = 0
        jobs = (partial(_tried, self._parser, each) for each in _spans(feed, self.root, _SPAN_CELLS, peek=True))
        with closing(run_ahead(jobs, feed) if to_the_end else (job() for job in jobs)) as tried:
            for span, parser, table in tried:
                if table is None and parser != self._parser:
                    table = self._parser.parse(span.data)
                self.lines += self._learn(span, feed.origin) if table is None else table.num_rows
                size += len(span.data)
                enough = self.lines >= (1 if feed.live else _SURVEYED_LINES) or size >= _SURVEYED_BYTES
                if enough and not to_the_end:
                    self.seen_all = False
                    return

    def _learn(self, span: Span, origin: str) -> int:
        records, bad_rows = records_of(span, origin, self.read.skip_bad_rows)
        self.bad_rows += bad_rows
        for record in records:
            self.root.learn(record.value)
        self.root.find_maps(self.structs)
        check_width(len(self.root.fields), origin)
        self._parser = QuickParser.of(self.root)
        return len(records)


def _tried(parser: QuickParser, span: Span) -> tuple[Span, QuickParser, pa.Table | None]:
    return span, parser, parser.parse(span.data)


@dataclass(frozen=True, eq=False)
class _Columns:
    """The columns of all the examined files, as `kinds` want them."""

    inventory: Inventory
    kinds: Mapping[str, Kind]
    # The latest that was derived from this one, which all the files then share.
    _derived: list["_Columns"] = field(default_factory=list)

    def with_kinds(self, kinds: Mapping[str, Kind]) -> "_Columns":
        wanted = {**self.kinds, **kinds}
        if not self._derived or self._derived[0].kinds != wanted:
            self._derived[:] = [_Columns(self.inventory.with_structs(wanted), wanted)]
        return self._derived[0]

    @cached_property
    def root(self) -> JsonKey:
        maps = [name for name, kind in self.kinds.items() if kind == "map"]
        root = deepcopy(self.inventory.root) if maps else self.inventory.root
        for name in maps:
            for _, key in root.named(name):
                if key.form == "object":
                    key.become_map()
        return root

    def column_at(self, path: Path, key: JsonKey) -> JsonColumn:
        return column_for(path, key, self.kinds.get(".".join(path)), self.inventory.read, self.inventory.seen_all)

    @cached_property
    def known(self) -> dict[str, JsonColumn]:
        """Of two keys with one full name, the less nested is the column."""
        found: dict[str, JsonColumn] = {}
        for path, key in column_keys(self.root, self.kinds):
            name = ".".join(path)
            if name not in found or len(path) < len(found[name].path):
                found[name] = self.column_at(path, key)
        return found

    @cached_property
    def unseen(self) -> dict[str, JsonColumn]:
        """The columns that are wanted and that no line has had. A name in another letter case is not absent."""
        taken = {each.lower() for name in self.known for each in (name, *parents_of(name))}
        absent = [name for name in self.kinds if name.lower() not in taken and self.kinds[name] != "sparse"]
        # Data that has none of them is the wrong data.
        if len(absent) == len(self.kinds) and (self.inventory.seen_all or self.inventory.lines >= _TELLING_LINES):
            return {}
        return {name: self.column_at((name,), JsonKey()) for name in absent}

    @cached_property
    def spelling(self) -> Spelling:
        read = self.inventory.read
        honoured = {name: getattr(read, name) for name in _HONOURED if name != "format"}
        return Spelling(Reading(**honoured, missing_numbers=numbers_among(read.na, ".")), ".")

    @cached_property
    def schema(self) -> pa.Schema:
        doubted = {UNSEEN_KEY: b"1"} if self.inventory.lines >= _TELLING_LINES else None
        unseen = [pa.field(name, column.type, metadata=doubted) for name, column in self.unseen.items()]
        return pa.schema([*map(self._field, self.known.values()), *unseen])

    @cached_property
    def _quotes_every_number(self) -> bool:
        """Whether it has amounts, and no number without quotes. Its quotes then do not tell codes from quantities."""
        keys = (key for _, key in column_keys(self.root, self.kinds))
        has_amounts = any(column.type == pa.float64() for column in self.known.values())
        return has_amounts and not any(key.forms.keys() & NUMBER_FORMS for key in keys)

    def _field(self, column: JsonColumn) -> pa.Field:
        metadata = {FIELD_KEY: b"1"} if len(column.path) > 1 else {}
        for path, key in self.root.named(column.name):
            if column.name not in self.kinds and self._quotes_every_number and has_quoted_integers(key):
                metadata[QUOTED_KEY] = b"1"
            if path != column.path and not key.fields:
                metadata[CLASH_KEY] = path[0].encode()
        plain = pa.field(column.name, column.type, metadata=metadata or None)
        return vector_field(plain, column.vector_size, "JSON Lines") if column.sort == "spark" else plain


class _Reader:
    """One reading of one file. Unless the inventory saw every line, it goes on learning what the keys hold."""

    def __init__(self, columns: _Columns, names: Sequence[str], origin: str) -> None:
        self._columns, self._inventory, self._origin = columns, columns.inventory, origin
        self.root = columns.root if self._inventory.seen_all else deepcopy(columns.root)
        self._wanted = {name: columns.known.get(name) or columns.unseen[name] for name in names}
        self._awaited = {name for name in names if name in columns.unseen}
        self._most_keys = self.root.size() + _MOST_LATE_KEYS
        self._types: dict[str, pa.DataType] = {}
        self._rows = 0
        self.parser = self._parser()

    @property
    def most_rows(self) -> int:
        sizes = [column.vector_size for column in self._wanted.values() if column.sort == "spark"]
        return dense_rows(sizes)

    def _parser(self) -> QuickParser:
        inventory, read = self._inventory, self._inventory.read
        found = [column for name, column in self._wanted.items() if name not in self._awaited]
        as_text = {column.path[-1] for column in found if column.type == pa.string()}
        # Which lines are bad must not depend on which keys are wanted.
        looks_out = (
            inventory.bad_rows if inventory.seen_all else self._awaited or read.skip_bad_rows or not read.scoring
        )
        if looks_out or not found:
            return QuickParser.of(self.root, None, as_text)
        return QuickParser.of(self.root, [column.path for column in found], as_text)

    def batch(self, span: Span, parser: QuickParser, table: pa.Table | None) -> tuple[pa.RecordBatch, int]:
        """Return the span's rows, and how many bad lines it has. `table` is what `parser` made of it."""
        if parser != self.parser:
            table = self.parser.parse(span.data)
        if table is not None and not any(column.type == pa.json_() for column in self._wanted.values()):
            try:
                return self._finished(self._from_table(table), table.num_rows), 0
            except BadCell:
                pass  # Only the other way knows the numbers of the lines.
        records, bad_rows = records_of(span, self._origin, self._inventory.read.skip_bad_rows)
        if not self._inventory.seen_all:
            self._learn(records)
        values = [record.value for record in records]
        try:
            arrays = {name: from_records(values, column) for name, column in self._found().items()}
            return self._finished(arrays, len(records)), bad_rows
        except BadCell as bad:
            place = f"{self._origin}, line {records[bad.index].line}, key {shown(bad.column)}"
            raise ColumnError(f"{place}: {bad.problem}", bad.column) from None

    def _found(self) -> dict[str, JsonColumn]:
        return {name: column for name, column in self._wanted.items() if name not in self._awaited}

    def _from_table(self, table: pa.Table) -> dict[str, pa.Array]:
        found = self._found()
        batch = make_batch([joined(column) for column in table.columns], table.column_names, table.num_rows)
        leaves = [LeafField(pa.field(name, pa.string()), column.path) for name, column in found.items()]
        return dict(zip(found, leaf_batch(batch, leaves).columns, strict=True))

    def _finished(self, arrays: Mapping[str, pa.Array], rows: int) -> pa.RecordBatch:
        finished = []
        for name, column in self._wanted.items():
            values = converted(arrays.get(name, pa.nulls(rows)), column, self._columns.spelling)
            if column.sort == "spark":
                values = unpacked(values, column.vector_size, name, self._origin, self._rows)
            # Integers that have once been floats stay so.
            self._types[name] = common_type(self._types.get(name, values.type), values.type) or values.type
            finished.append(convert(values, self._types[name], name, self._origin))
        self._rows += rows
        return make_batch(finished, list(self._wanted), rows)

    def _learn(self, records: Sequence[JsonRecord]) -> None:
        if self.root.size() > self._most_keys:
            raise DataError(
                f"{self._origin} keeps bringing new keys, as if they were data. Put those in an object of their own, "
                "which is then read as a map."
            )
        for record in records:
            self.root.learn(record.value)
        for name, column in self._wanted.items():
            self._wanted[name] = self._updated(column)
        self.root.find_maps({each for name in self._wanted for each in (name, *parents_of(name))})
        known = self._columns.schema.names
        late = dict.fromkeys(".".join(path) for path, _ in column_keys(self.root, self._columns.kinds))
        self._inventory.late_columns.update({name: None for name in late if name not in known})
        self.parser = self._parser()

    def _updated(self, column: JsonColumn) -> JsonColumn:
        """The column with the place and the type that its first values give it."""
        keys = [(path, key) for path, key in self.root.named(column.name) if key.forms]
        clashed = CLASH_KEY in (self._columns.schema.field(column.name).metadata or {})
        if len(keys) > 1 and not clashed:
            problem = f"{shown(column.name)} is both a key and a field of the object {shown(keys[-1][0][0])}"
            raise ColumnError(f"{self._origin}: {problem}. Rename one.", column.name)
        untyped = column.sort == "scalar" and pa.types.is_null(column.type)
        if not keys or not (untyped or column.name in self._awaited):
            return column
        self._awaited.discard(column.name)
        path, key = keys[0]
        if self._columns.kinds.get(column.name) == "map" and key.form == "object":
            key.become_map()
        return self._columns.column_at(path, key) if untyped else replace(column, path=path)


@dataclass(frozen=True, kw_only=True)
class JsonLinesSplit(TextSplit):
    columns: _Columns

    def parse(self, columns: Sequence[str], *, peek: bool) -> Generator[pa.RecordBatch]:
        with closing(self._batches([name for name in columns if name != BAD_ROWS], peek)) as found:
            if BAD_ROWS in columns:
                yield from (batch.select(columns) for batch in with_counts(found, self.feed.live))
            else:
                yield from (batch for batch, _ in found)

    def _batches(self, names: Sequence[str], peek: bool) -> Generator[tuple[pa.RecordBatch, int]]:
        reader = _Reader(self.columns, names, self.origin)
        spans = _spans(self.feed, reader.root, reader.most_rows, peek)
        jobs = (partial(_tried, reader.parser, span) for span in spans)
        for tried in (job() for job in jobs) if peek else run_ahead(jobs, self.feed):
            yield reader.batch(*tried)


class JsonLinesSource(TextSource):
    def __init__(self, feed: Feed, columns: _Columns) -> None:
        self._feed, self._columns = feed, columns
        split = JsonLinesSplit(
            origin=feed.origin, part=0, first_row=0, rows=None, feed=feed, schema=columns.schema, columns=columns
        )
        super().__init__(split)
        self.reading = columns.spelling.reading
        self.late_columns = None if columns.inventory.seen_all else columns.inventory.late_columns

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> Source:
        return JsonLinesSource(self._feed, self._columns.with_kinds(kinds))


def open_json_lines(feeds: Sequence[Feed], read: ReadOptions) -> list[Source]:
    """A source for each feed. They share one inventory, so that a key which only some have is null in the rest."""
    for name in read.given():
        if name not in _HONOURED:
            flag = "no-header" if read.header is False and name == "header" else name.replace("_", "-")
            raise UsageError(f"--{flag} does not apply to {feeds[0].origin}, which is JSON Lines. Leave it out.")
    remembered = read.with_remembered()
    for feed in feeds:
        if _ARRAY.match(feed.opening()):
            raise DataError(
                f"{feed.origin} is JSON, but an array and not JSON Lines, which has one object on each line. "
                "`jq -c '.[]'` turns an array of objects into that."
            )
    inventory = Inventory(replace(read, na=remembered.na, date_format=remembered.date_format), feeds)
    if not inventory.lines:
        raise DataError(f"{feeds[0].origin} has no line that is a JSON object.")
    columns = _Columns(inventory, {})
    check_width(len(columns.schema), feeds[0].origin)
    return [JsonLinesSource(feed, columns) for feed in feeds]
