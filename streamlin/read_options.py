"""How to read text: the options that every command with data takes, and what a model remembers of them."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

FORMATS = ("parquet", "arrow", "csv", "tsv", "libsvm", "jsonl")
# These change what a cell means, so a model applies them to the text that it scores.
CELL_OPTIONS = ("na", "decimal", "date_format", "units", "quote", "escape")
# These describe one file. Applied to another they could drop or garble rows, so they serve only as hints.
FILE_OPTIONS = ("delimiter", "encoding", "skip_rows", "header")


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How a text file was read."""

    na: tuple[str, ...] = ()
    decimal: str | None = None
    date_format: str | None = None
    units: str | None = None
    quote: str | None = None
    escape: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    skip_rows: int = 0
    header: bool | None = None
    skip_bad_rows: bool = False
    # The values of those in `na` that are numbers, which are missing in any format.
    missing_numbers: tuple[float, ...] = ()
    # The number of columns in a file without a header, and otherwise 0.
    unnamed_columns: int = 0

    @property
    def missing_texts(self) -> tuple[str, ...]:
        """How a column of text spells the missing numbers: -999 as "-999" and "-999.0"."""
        whole = [str(int(number)) for number in self.missing_numbers if number.is_integer()]
        return (*whole, *map(repr, self.missing_numbers))

    def spelt(self, names: Iterable[str]) -> str:
        """Those of the named options that are set, as they would be typed."""
        words = []
        for name in names:
            value, flag = getattr(self, name), "--" + name.replace("_", "-")
            if isinstance(value, bool):
                words.append(flag if value else flag.replace("--", "--no-"))
            elif value:
                values = value if isinstance(value, tuple) else [value]
                words += [f"{flag}={shlex.quote(str(each))}" for each in values]
        return " ".join(words)

    def hint(self) -> str:
        """A sentence to end a message about a file that the model cannot read, or nothing."""
        spelt = self.spelt((*FILE_OPTIONS, *CELL_OPTIONS))
        return f" The model's training data was read with {spelt}." if spelt else ""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int = 0
    header: bool | None = None
    na: tuple[str, ...] = ()
    # Stored fingerprints digest the repr, so further options stay out of it. See `identity`.
    quote: str | None = field(default=None, repr=False)
    escape: str | None = field(default=None, repr=False)
    date_format: str | None = field(default=None, repr=False)
    units: str | None = field(default=None, repr=False)
    skip_bad_rows: bool = field(default=False, repr=False)
    # The rest are set by the program, and are no options.
    # How the model that will score the data read its own.
    trained: Reading = field(default=Reading(), repr=False, compare=False)
    # A model will score the data, so the columns that matter are known.
    scoring: bool = field(default=False, repr=False, compare=False)
    # The rows of a pipe are wanted as they arrive, even in small batches.
    live: bool = field(default=False, repr=False, compare=False)
    # The `sources.watch.Watch` that can end a stream early.
    watch: Any = field(default=None, repr=False, compare=False)

    def given(self) -> list[str]:
        """The names of the options that are not at their defaults."""
        return [each.name for each in fields(self) if each.compare and getattr(self, each.name) != each.default]

    def identity(self) -> tuple[object, ...]:
        """What a fingerprint digests. An option at its default leaves it as it was before the option existed."""
        given = self.given()
        further = [each.name for each in fields(self) if not each.repr and each.name in given]
        return (self, *((name, getattr(self, name)) for name in further))

    def with_remembered(self) -> Self:
        """These options, with the model's own for those that change a cell's meaning and were not given again."""
        given = self.given()
        return replace(self, **{name: getattr(self.trained, name) for name in CELL_OPTIONS if name not in given})


READ_OPTIONS = tuple(each.name for each in fields(ReadOptions) if each.compare)
