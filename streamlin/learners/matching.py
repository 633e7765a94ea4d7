"""New data, read as the model of --init read its own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from streamlin.design.columns import level_type
from streamlin.design.design import Design
from streamlin.design.filtering import filtered
from streamlin.design.finding import find_column
from streamlin.design.roles import Roles
from streamlin.design.targets import check_target, rule_for, where_rule
from streamlin.encoding.binding import bind, time_warnings
from streamlin.encoding.encoder import Encoder
from streamlin.encoding.missing_numbers import without_missing_numbers
from streamlin.errors import DataError
from streamlin.learners.earlier import Earlier
from streamlin.learners.late_columns import is_wanted
from streamlin.model.fitted import Fitted
from streamlin.read_options import Reading
from streamlin.sources import BAD_ROWS, Source, is_index
from streamlin.sources.wrapper import WrappedSource, WrappedSplit
from streamlin.wording import listed

_LABELS = {"bool": "true or false", "number": "numbers", "text": "text"}


@dataclass(frozen=True, kw_only=True, eq=False)
class _MatchedSplit(WrappedSplit):
    names: Mapping[str, str]  # of the model's columns in the data
    reading: Reading

    def stored_columns(self, columns: Sequence[str]) -> list[str]:
        return [self.names.get(name, name) for name in columns]

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        return (self.matched(batch, columns) for batch in self.inner.read(self.stored_columns(columns), batch_rows))

    def matched(self, batch: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        if not (columns and self.reading.missing_numbers):
            return batch.rename_columns(list(columns))
        arrays = [
            array if name == BAD_ROWS else without_missing_numbers(array, self.reading)
            for name, array in zip(columns, batch.columns, strict=True)
        ]
        return pa.RecordBatch.from_arrays(arrays, list(columns))

    def bounds(self, column: str) -> None:
        return None


class _MatchedSource(WrappedSource):
    """The data under the model's names, and with a null for each number that the model's --na named."""

    def __init__(self, inner: Source, names: Mapping[str, str], reading: Reading) -> None:
        super().__init__(inner)
        self.schema = pa.schema([inner.schema.field(found).with_name(name) for name, found in names.items()])
        self._matched = [_MatchedSplit.around(split, names=names, reading=reading) for split in inner.splits]
        self.splits = self._matched

    def head(self, columns: Sequence[str], rows: int) -> list[pa.RecordBatch]:
        return [
            split.matched(batch, columns)
            for split in self._matched[:1]
            for batch in self.inner.head(split.stored_columns(columns), rows)
        ]


@dataclass(frozen=True)
class _EarlierRoles(Roles):
    further_notes: Sequence[str] = ()
    further_warnings: Sequence[str] = ()

    @cached_property
    def notes(self) -> list[str]:
        return [*self.further_notes, *super().notes]

    @cached_property
    def warnings(self) -> list[str]:
        return [*self.further_warnings, *super().warnings]


def roles_after(earlier: Earlier, source: Source) -> Roles:
    """Return the earlier model's roles for this data, with warnings about where the two may differ."""
    model, design = earlier.model, _with_chosen_rows(earlier, source)
    try:
        encoder, typed = bind(Encoder(design=design, layout=model.layout, batch_rows=1), source)
        _check_labels(model, typed, encoder.source_names)
    except DataError as error:
        problem = str(error).removesuffix(" Name the labels with --target.")
        raise DataError(f"{problem} To go on from {earlier.name}, give data like its own.") from None
    if encoder.sparse_shift:
        raise DataError(f"{earlier.name} counts its features from 1, as LIBSVM does, and X from 0. Give such a file.")
    design, names, warnings = encoder.design, encoder.source_names, time_warnings(design, typed)
    used = set(names.values())
    spare = [each.name for each in typed.schema if each.name not in used and not is_index(each)]
    left_out = {name: f"not a column of {earlier.name}" for name in spare if is_wanted(name, earlier.options)}
    if any(name != found for name, found in names.items()) or design.reading.missing_numbers:
        typed = _MatchedSource(typed, names, design.reading)
    if earlier.is_first_format and source.parsed:
        warnings.append(
            f"Since {earlier.name} was saved by streamlin 1.0.0, it does not say how its text was read. "
            "If that was with --na or --decimal, give them again."
        )
    typed = filtered(typed, design.where)
    return _EarlierRoles(
        design,
        typed,
        left_out,
        guessed_target=False,
        auto_hashed=(),
        target_warning=check_target(typed, design, screen=False),
        further_notes=earlier.notes,
        further_warnings=[*earlier.warnings, *warnings],
    )


def _with_chosen_rows(earlier: Earlier, source: Source) -> Design:
    """Return the model's design, with the rows that are now asked for."""
    design, options, before = earlier.model.design, earlier.options, earlier.model.options
    if options.where != before.where:
        design = replace(design, where=where_rule(options.where, source))
    if not isinstance(options.holdout, str):
        design = replace(design, holdout=options.holdout)
    elif options.holdout != before.holdout:
        rule = rule_for(options.holdout, source, lambda name: find_column(name, source, "--holdout"))
        design = replace(design, holdout=rule)
    return replace(design, seed=options.seed)


def _check_labels(model: Fitted, source: Source, names: Mapping[str, str]) -> None:
    """Labels of another type would all pass for new classes."""
    design = model.design
    if design.numeric_target or not isinstance(design.target, str):
        return
    kind = source.schema.field(names[design.target]).type
    if not pa.types.is_null(kind) and (level_type(kind) == "text") != (design.labels_are == "text"):
        raise DataError(
            f"{source.name}: the target {design.target!r} holds {_LABELS[level_type(kind)]}, but the model's classes "
            f"are {listed(model.layout.classes)}."
        )


def new_class_warnings(earlier: Earlier, model: Fitted) -> list[str]:
    """A new class is welcome, but may be an old one that is spelt differently."""
    known = earlier.model.layout
    if not (new := [label for label in model.layout.classes if label not in known.class_codes]):
        return []
    return [f"Made new classes of the labels {listed(new)}. Those of {earlier.name} are {listed(known.classes)}."]
