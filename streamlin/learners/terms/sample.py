"""A uniform sample of the raw training rows, from which terms take their knots and levels."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.design.design import Design
from streamlin.design.undecodable import naming_undecodable
from streamlin.encoding.conditions import uniform
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.encoding.expressions import Expressions, RowNumbers, check_finite
from streamlin.encoding.levels import category_codes
from streamlin.encoding.words import count_words
from streamlin.errors import LimitError
from streamlin.learners.job import Job
from streamlin.limits import MAX_COUNTED_LEVELS
from streamlin.runners.stream import pieces
from streamlin.sources import Split
from streamlin.terms.primitives import Column, Expression, Level
from streamlin.terms.vocabulary import Vocabulary

SAMPLE_ROWS = 131_072
STREAM_ROWS = 10_000
_CELLS, _BYTES = 1 << 23, 1 << 27
# Of data in more splits than this, only so many are read, evenly spread from the first to the last.
_SPLITS = 256
# A sample that has grown too large keeps this share of its rows.
_THINNING = 0.8


@dataclass(frozen=True)
class RowSample:
    """Raw training rows, with the columns that `design` reads in the order of its encoder."""

    design: Design
    origin: str
    batch: pa.RecordBatch
    share: float  # of all the training rows, which is 1 if they are all here and 0 if it is not known

    @property
    def rows(self) -> int:
        return int(self.batch.num_rows)

    def expressions(self) -> Expressions:
        return Expressions(self.batch.column, RowNumbers(self.origin, range(self.rows)))

    def distribution(self, expression: Expression) -> tuple[np.ndarray, np.ndarray]:
        values = self.expressions().values(expression)
        present = ~np.isnan(values)
        distinct, codes = np.unique(values[present], return_inverse=True)
        weight = self.design.weight
        weights = None if weight is None else arrays.floats(self.batch.column(weight))[present]
        return distinct, np.bincount(codes, weights).astype(np.float64)

    def count_classes(self) -> int:
        """Return how many labels the rows have, or 0 where the target is a number or a rule."""
        target = self.design.target
        if self.design.numeric_target or not isinstance(target, str):
            return 0
        return len(arrays.level_codes(self.batch.column(target))[1])

    def vocabulary(self, column: Column, ngrams: int) -> Vocabulary:
        return count_words(self.batch.column(column.name), ngrams, self.share)

    def level_counts(self, column: Column) -> Mapping[Level, int]:
        return _counts(self.batch.column(column.name), column)


def draw_sample(job: Job, design: Design) -> RowSample:
    """Sample all over data that can be read again, and take the first rows of a stream.

    Whole splits are read, since the first rows of a sorted split say nothing about its others.
    """
    encoder, source = Encoder.for_training(design), job.source
    if not source.repeatable:
        sample = sample_of_first_rows(design, source.name, source.head(encoder.inputs, STREAM_ROWS))
        return sample if design.where is None else replace(sample, share=0.0)
    job.listener.begin("Sampling", None)
    # The rows that --where keeps may be few, and in any split.
    count = min(len(source.splits), _SPLITS) if design.where is None else len(source.splits)
    places = np.unique(np.linspace(0, len(source.splits) - 1, count).round().astype(int))
    groups = [[source.splits[place]] for place in places]
    most_rows = min(SAMPLE_ROWS, _CELLS // len(encoder.inputs))
    rows_read = sum(split.rows or 0 for (split,) in groups) if design.where is None else 0
    empty = _Draws(most_rows, 1.0, np.zeros(0), pa.table({}))
    while empty.limit * _THINNING * rows_read > most_rows:
        empty = replace(empty, limit=empty.limit * _THINNING)
    drawn = reduce(_Draws.merge, job.runner.map(partial(_draw, encoder, empty), groups), empty)
    share = drawn.limit * len(groups) / max(len(source.splits), 1)
    return RowSample(design, source.name, _as_batch(drawn.table, encoder), share)


def sample_of(design: Design, origin: str, found: Iterable[Piece], share: float = 0.0) -> RowSample:
    """Return all the training rows among these, which have at least the columns that the design reads."""
    encoder = Encoder.for_training(design)
    selected = (piece._replace(batch=piece.batch.select(encoder.inputs)) for piece in found)
    tables = [_taken(piece, encoder.chosen_rows(piece), design) for piece in selected]
    return RowSample(design, origin, _as_batch(_joined(tables), encoder), share)


def sample_of_first_rows(design: Design, origin: str, batches: Sequence[pa.RecordBatch]) -> RowSample:
    """Return the training rows among the first STREAM_ROWS of a stream. Fewer are all that it has."""
    found = []
    rows = 0
    for batch in batches:
        if rows < STREAM_ROWS:
            found.append(Piece(batch.slice(0, STREAM_ROWS - rows), origin, 0, rows))
        rows += batch.num_rows
    return sample_of(design, origin, found, 1.0 if rows < STREAM_ROWS else 0.0)


def count_levels(job: Job, design: Design, column: Column) -> Mapping[Level, int]:
    """Count the training rows of each level exactly. `design` reads the column, and may read no other feature."""
    job.listener.begin("Counting levels", None)
    groups = [[split] for split in job.source.splits]
    counts: Counter[Level] = Counter()
    for found in job.runner.map(partial(_count_splits, Encoder.for_training(design), column), groups):
        _add_counts(counts, found, column)
    return counts


@dataclass(frozen=True)
class _Draws:
    """The rows whose random numbers are below a limit. Which those are does not depend on how they were read."""

    most_rows: int
    limit: float
    numbers: np.ndarray
    table: pa.Table

    def merge(self, other: "_Draws") -> "_Draws":
        numbers, table = np.concatenate([self.numbers, other.numbers]), _joined([self.table, other.table])
        room = self.most_rows
        if table.nbytes > _BYTES:
            room = min(room, len(numbers) * _BYTES // table.nbytes)
        limit = min(self.limit, other.limit)
        while np.count_nonzero(numbers < limit) > room:
            limit *= _THINNING
        kept = numbers < limit
        if not kept.all():
            numbers, table = numbers[kept], table.filter(arrays.to_arrow(kept))
        return _Draws(self.most_rows, limit, numbers, table)


def _draw(encoder: Encoder, drawn: _Draws, splits: Sequence[Split]) -> _Draws:
    for piece in pieces(splits, encoder):
        rows = encoder.chosen_rows(piece)
        numbers = uniform(encoder.design.seed, "sample", piece.part, rows + piece.first_row)
        kept = numbers < drawn.limit
        drawn = drawn.merge(replace(drawn, numbers=numbers[kept], table=_taken(piece, rows[kept], encoder.design)))
    return drawn


def _taken(piece: Piece, rows: np.ndarray, design: Design) -> pa.Table:
    """An infinite value, or text that is not UTF-8, is refused here, where its place is still known."""
    indices = arrays.to_arrow(rows)
    columns = {}
    for name, array in zip(piece.batch.schema.names, piece.batch.columns, strict=True):
        columns[name] = arrays.plain(_rows_of(array, indices))
    numbers = RowNumbers(piece.origin, rows + piece.first_row)
    for column in design.columns:
        if column.kind == "number" and pa.types.is_floating(columns[column.name].type):
            check_finite(arrays.floats(columns[column.name]), column.name, numbers)
        elif arrays.is_text(columns[column.name].type):
            _check_utf8(columns[column.name], piece)
    return pa.table(columns)


def _rows_of(array: pa.Array, indices: pa.Array) -> pa.Array:
    """Arrow cannot take rows from string views."""
    if pa.types.is_string_view(arrays.value_type(array.type)):
        array = arrays.plain(array)
    return array.take(indices)


def _check_utf8(texts: pa.Array, piece: Piece) -> None:
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        with naming_undecodable(piece.origin, piece.batch):
            texts.to_pylist()


def _joined(tables: Sequence[pa.Table]) -> pa.Table:
    """Text and streams may have turned out wider in later batches."""
    filled = [table for table in tables if table.num_rows]
    return pa.concat_tables(filled, promote_options="permissive") if filled else pa.table({})


def _as_batch(table: pa.Table, encoder: Encoder) -> pa.RecordBatch:
    columns = [table[name].combine_chunks() if table.num_rows else pa.nulls(0) for name in encoder.inputs]
    return pa.RecordBatch.from_arrays(columns, encoder.inputs)


def _count_splits(encoder: Encoder, column: Column, splits: Sequence[Split]) -> Counter[Level]:
    counts: Counter[Level] = Counter()
    for piece in pieces(splits, encoder):
        chosen = _rows_of(piece.batch.column(column.name), arrays.to_arrow(encoder.chosen_rows(piece)))
        with naming_undecodable(piece.origin, piece.batch):
            _add_counts(counts, _counts(chosen, column), column)
    return counts


def _counts(array: pa.Array, column: Column) -> Counter[Level]:
    codes, levels = category_codes(array, column)
    counts: Counter[Level] = Counter()
    for level, rows in zip(levels, np.bincount(codes[codes >= 0], minlength=len(levels)).tolist(), strict=True):
        counts[level] += rows
    return counts


def _add_counts(counts: Counter[Level], more: Mapping[Level, int], column: Column) -> None:
    counts.update(more)
    if len(counts) > MAX_COUNTED_LEVELS:
        raise LimitError(
            f"{column.name!r} has more than {MAX_COUNTED_LEVELS:,} levels, too many to count for category(). "
            "Name it in --hash instead."
        )
