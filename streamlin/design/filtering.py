"""A source under --where: without the splits that the rule excludes, and with first rows that it keeps.

Its splits still yield all their rows, for the encoder to filter. So a row keeps its number, by which messages name it
and a seeded holdout chooses it.
"""

import operator
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.design.pruning import may_match
from streamlin.design.truth import rule_holds
from streamlin.errors import DataError
from streamlin.rules import Rule
from streamlin.sources import ColumnError, Kind, Source, Split
from streamlin.sources.base import RowFilter
from streamlin.sources.columns import make_batch
from streamlin.sources.wrapper import WrappedSource, WrappedSplit
from streamlin.wording import counted

_BATCH_ROWS, _BATCH_CELLS = 65_536, 1 << 20
_SPARE_ROWS, _SPARE_BYTES = 10_000, 8 << 20
# A stream must keep all that is looked at before its one real read.
_LOOKAHEAD_CELLS = 1 << 22


class NoRowMatches(DataError):
    @classmethod
    def of(cls, name: str, rule: Rule) -> "NoRowMatches":
        return cls(f"{name} has no row where {str(rule)!r}. Check the values in --where.")


@contextmanager
def _parsing_every_row(rule: Rule) -> Iterator[None]:
    try:
        yield
    except ColumnError as error:
        if error.column in rule.columns:
            raise
        note = "This input is parsed before --where is applied, so the rows that it excludes count too."
        raise ColumnError(f"{error} {note}", error.column) from error


@dataclass(frozen=True, kw_only=True, eq=False)
class _FullyParsedSplit(WrappedSplit):
    rule: Rule

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        with _parsing_every_row(self.rule):
            yield from self.inner.read(columns, batch_rows)


class _MatchingRows(NamedTuple):
    columns: list[str]
    batches: list[pa.RecordBatch]
    is_all: bool  # no other row matches


class FilteredSource(WrappedSource):
    is_filtered = True

    def __init__(self, inner: Source, rule: Rule, hidden_nulls: bool = False, threads: int = 1) -> None:
        """With `hidden_nulls`, the encoder will take some stored values as missing, as under a model's --na.

        `threads` may search for the first rows.
        """
        super().__init__(inner)
        self.rule = rule
        self._hidden_nulls = hidden_nulls
        self._threads = threads
        kept = [may_match(rule, split, hidden_nulls) for split in inner.splits]
        self.splits = [split for split, is_kept in zip(inner.splits, kept, strict=True) if is_kept]
        # A stream's first rows are looked at through its source, which knows no rule.
        used = RowFilter(tuple(rule.columns), partial(rule_holds, rule))
        spared = [split.sparing(used) for split in self.splits] if self.parsed and self.repeatable else []
        self.spares_excluded_rows = bool(spared) and all(map(operator.is_not, spared, self.splits))
        if self.spares_excluded_rows:
            self.splits = spared
        elif self.parsed:
            self.splits = [_FullyParsedSplit.around(split, rule=rule) for split in self.splits]
        self._pruned = [split.rows for split, is_kept in zip(inner.splits, kept, strict=True) if not is_kept]
        # The places of the splits that have been read to their end without a match.
        self._barren: set[int] = set()
        self._latest: _MatchingRows | None = None
        # Columns whose first rows will be asked for too, and which every search therefore takes along.
        self.also_searched: tuple[str, ...] = ()

    @property
    def pruned_rows(self) -> int:
        """The rows of the splits that are never read, as far as footers tell."""
        return sum(filter(None, self._pruned))

    @property
    def notes(self) -> list[str]:
        if not (files := self._pruned.count(None)):
            return []
        return [f"Skipped {counted(files, 'file')} that --where excludes by folder, without counting their rows."]

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> Source:
        return FilteredSource(self.inner.with_kinds(kinds, target), self.rule, self._hidden_nulls, self._threads)

    def head(self, columns: Sequence[str], rows: int) -> list[pa.RecordBatch]:
        """Return the first rows that the rule keeps. Of a stream, only so many are searched."""
        batches = []
        for batch in self._search(columns, rows) if self.repeatable else self._peek(columns, rows):
            if rows > 0 and batch.num_rows:
                batches.append(batch.select(columns).slice(0, rows))
                rows -= batch.num_rows
        return batches

    def matching(self, split: Split, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        """Yield the rows of one of its splits that the rule keeps."""
        texts = frozenset(name for name in columns if self.schema.field(name).type == pa.string())
        # Most rows are passed over, and text is several times quicker to read as codes.
        for batch in split.coding(texts).read(self._with_rule_columns(columns), batch_rows):
            if len(rows := self._rows_kept(batch)):
                kept = _taken(batch, columns, rows)
                found = [arrays.plain(kept[name]) if name in texts else kept[name] for name in columns]
                yield make_batch(found, columns, kept.num_rows)

    def _search(self, columns: Sequence[str], rows: int) -> list[pa.RecordBatch]:
        """The first match may be far into a file, so a search goes on for the rows that the next call will want."""
        last = self._latest
        if last and set(columns) <= set(last.columns) and (last.is_all or sum(map(len, last.batches)) >= rows):
            return last.batches
        columns = list(dict.fromkeys([*columns, *self.also_searched]))
        batches: list[pa.RecordBatch] = []
        found = size = 0
        is_all = True
        with closing(self._all_matching(columns)) as matches:
            for batch in matches:
                batches.append(batch)
                found += batch.num_rows
                size += batch.nbytes
                if found >= rows and (found >= _SPARE_ROWS or size >= _SPARE_BYTES or not columns):
                    is_all = False
                    break
        self._latest = _MatchingRows(columns, batches, is_all) if size <= 2 * _SPARE_BYTES else None
        return batches

    def _all_matching(self, columns: Sequence[str]) -> Generator[pa.RecordBatch, None, None]:
        batch_rows = min(max(_BATCH_CELLS // max(len(columns), 1), 256), _BATCH_ROWS)
        # Arrow's pool has one size for the whole process, so it serves only a job that may use all of it.
        has_all_cores = self._threads >= pa.cpu_count()
        for place, split in enumerate(self.splits):
            if place not in self._barren:
                is_barren = True
                for batch in self.matching(split.on_all_cores() if has_all_cores else split, columns, batch_rows):
                    is_barren = False
                    yield batch
                if is_barren:
                    self._barren.add(place)

    def _peek(self, columns: Sequence[str], rows: int) -> list[pa.RecordBatch]:
        """Look further only while too few rows match, since a live stream makes its reader wait."""
        searched, most = rows, max(_LOOKAHEAD_CELLS // len(self.schema), rows)
        while True:
            with _parsing_every_row(self.rule) if self.parsed else nullcontext():
                found = self.inner.head(self._with_rule_columns(columns), searched)
            kept = [_taken(batch, columns, self._rows_kept(batch)) for batch in found]
            if searched == most or sum(map(len, kept)) >= rows or sum(map(len, found)) < searched:
                return kept
            searched = min(4 * searched, most)

    def _with_rule_columns(self, columns: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*columns, *self.rule.columns]))

    def _rows_kept(self, batch: pa.RecordBatch) -> np.ndarray:
        return np.flatnonzero(rule_holds(self.rule, batch.column))


def _taken(batch: pa.RecordBatch, columns: Sequence[str], rows: np.ndarray) -> pa.RecordBatch:
    return make_batch([arrays.take(batch.column(name), rows) for name in columns], columns, len(rows))


def filtered(source: Source, rule: Rule | None, threads: int = 1) -> Source:
    return source if rule is None or source.is_filtered else FilteredSource(source, rule, threads=threads)
