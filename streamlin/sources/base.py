"""What every source offers: a schema, and splits that can be read on their own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pyarrow as pa

from streamlin.errors import DataError
from streamlin.read_options import Reading

if TYPE_CHECKING:
    from streamlin.sources.data_file import DataFile

# How a caller needs a column. "level" is a category whose text survives: 007 stays 007, 7 may be a number.
Kind = Literal["number", "bool", "text", "time", "level", "vector", "sparse", "tags", "map"]

# Sparse rows (LIBSVM, SciPy) travel as one column of this type. The column's name prefixes the feature names.
SPARSE_TYPE = pa.large_list(pa.struct([("index", pa.int32()), ("value", pa.float64())]))
# Field metadata of a sparse column whose width is known; its indices then count from 0.
SPARSE_WIDTH_KEY = b"streamlin.width"
# Field metadata that marks a pandas index.
INDEX_KEY = b"streamlin.index"
# Field metadata that marks a field of a struct.
FIELD_KEY = b"streamlin.field"
# Field metadata of a column that hides a field of the same full name. It names that field's struct.
CLASH_KEY = b"streamlin.clash"
# Field metadata of a column that a model needs, and that JSON Lines may bring later or never.
UNSEEN_KEY = b"streamlin.unseen"
# Field metadata of a column of text whose points may mark thousands and not decimals. It holds one such cell.
POINTS_KEY = b"streamlin.points"
# Field metadata of a column of whole numbers in quotes, in JSON Lines that quote every number.
QUOTED_KEY = b"streamlin.quoted"
# Delimited text offers this column beside those of its schema. Its sum is the number of rows that --skip-bad-rows
# left out; as a column, that count passes through every wrapper, spool and worker.
BAD_ROWS = "\0bad rows"


class ColumnError(DataError):
    """One column cannot be read or used, though the others may be."""

    def __init__(self, message: str, column: str) -> None:
        super().__init__(message, column)
        self.column = column

    def __str__(self) -> str:
        return str(self.args[0])


@dataclass(frozen=True)
class Bounds:
    """What can be in one column of a split. Each field errs on the side of more."""

    ends: pa.Array | None  # no value is below the first or above the second
    has_nulls: bool  # or NaN
    has_values: bool


@dataclass(frozen=True)
class RowFilter:
    """Which rows will be used. `holds` is given a function from the name of one of `columns` to its values."""

    columns: tuple[str, ...]
    holds: Callable[[Callable[[str], pa.Array]], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Split(ABC):
    """Consecutive rows of one file or partition. It pickles small, unless its source is `local`."""

    origin: str  # the file, as messages name it
    part: int  # which file or partition of the source, from 0
    first_row: int  # within that part, from 0
    rows: int | None  # None where only reading tells

    @abstractmethod
    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        """Yield exactly `columns`, in that order, at most `batch_rows` rows at a time, in flat memory.

        The same arguments give the same batches. A column has its type in the source's schema, except that
        text and streams may turn out wider than their first rows suggested (int64, then float64). Bad data
        raises DataError.
        """

    def coding(self, columns: frozenset[str]) -> Self:
        """Return a split of the same rows that may yield these columns dictionary-encoded, where that is quicker."""
        return self

    def sparing(self, rows: RowFilter) -> Self:
        """Return a split of the same rows that may yield nulls, and not fail, for cells of those that go unused."""
        return self

    def to_end(self) -> Self:
        """Return a split of the same rows for a reader that will take them all, so that it may fetch them at once."""
        return self

    def on_all_cores(self) -> Self:
        """Return a split of the same rows for a reader that runs alone, so that it may decode columns side by side."""
        return self

    def bounds(self, column: str) -> Bounds | None:
        """Return what is known of a column without reading it, which lets --where skip the split."""
        return None

    def dictionary_bytes(self, columns: Sequence[str]) -> int:
        """The unpacked size of the dictionaries that a reader of these columns holds, where it is known."""
        return 0


class Source(ABC):
    """A table too large to load. Closing it releases its temporary files and handles."""

    name: str
    schema: pa.Schema
    splits: Sequence[Split]
    size_bytes: int | None = None
    # Its splits can be read more than once.
    repeatable: bool = True
    # It is text, which is so slow to parse that a second pass should read a temporary Arrow copy.
    parsed: bool = False
    # Its splits can be read only in this process.
    local: bool = False
    # Only the rows that --where keeps will count, so `rows` is an upper bound.
    is_filtered: bool = False
    # The column that holds the labels, where the input itself says so (X and y, LIBSVM).
    label_column: str | None = None
    # How its delimited text is read, if it has any.
    reading: Reading | None = None
    # Of a stream, the columns that reading has met and the schema lacks, in order. Copies of a source share them.
    late_columns: Mapping[str, None] | None = None
    # Its one file, if that was found by listing a folder of an object store.
    listed_file: "DataFile | None" = None

    @property
    def rows(self) -> int | None:
        counts = [split.rows for split in self.splits]
        return None if None in counts else sum(filter(None, counts))

    def head(self, columns: Sequence[str], rows: int) -> list[pa.RecordBatch]:
        """The first `rows` rows, or all there are. A one-shot source keeps them for its one real read."""
        batches = []
        for split in self.splits:
            for batch in split.read(columns, rows):
                batches.append(batch.slice(0, rows))
                rows -= batch.num_rows
                if rows <= 0:
                    return batches
        return batches

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> "Source":
        """This source with untyped columns (text, bare arrays) read as `kinds` instead of as they look.

        `target` names the label column among `kinds`; the others are the model's columns, in order.
        """
        return self

    def paths(self) -> list[Path]:
        """The local files that hold the data."""
        return []

    def fingerprint(self) -> str | None:
        """A digest that changes with the data, or None where the data cannot be recognised again."""
        return None

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise DataError if the data has changed since the source was opened."""

    def close(self) -> None:  # noqa: B027
        """Release what the source holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
