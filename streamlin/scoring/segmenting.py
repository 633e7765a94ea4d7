"""`evaluate --by`: which segment each row belongs to."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from streamlin import arrays
from streamlin.blocks.block import Block
from streamlin.design.codes import are_codes, with_codes_as_text
from streamlin.design.columns import level_type
from streamlin.design.finding import find_column
from streamlin.design.layout import Layout
from streamlin.design.undecodable import naming_undecodable
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.encoding.expressions import Expressions, RowNumbers
from streamlin.encoding.factors import Factors
from streamlin.encoding.missing_numbers import without_missing_numbers
from streamlin.encoding.tally import Tally
from streamlin.errors import DataError, UsageError
from streamlin.metrics.segments import SegmentedBlock
from streamlin.sources import Source
from streamlin.terms import Bins, TimePart
from streamlin.terms.building import written_terms
from streamlin.terms.primitives import CalendarPart, Column, ColumnKind, Intervals, Level, Levels, columns_in

_FORMS = "a column, a part of a time such as 'month(t)', or intervals such as 'bins(x, 18, 65)'"


@dataclass(frozen=True)
class Segmentation:
    factor: Levels | CalendarPart | Intervals

    @classmethod
    def of(cls, by: Any, source: Source, encoder: Encoder) -> "Segmentation":
        if not isinstance(by, str):
            raise UsageError(f"--by takes {_FORMS}, not {by!r}.")
        if "(" not in by or by.lower() in map(str.lower, source.schema.names):
            return cls(Levels(_column(by, "category", source, encoder)))
        try:
            terms = written_terms(by, lambda name, wanted: _column(name, wanted, source, encoder))
        except (DataError, UsageError) as error:
            raise type(error)(str(error).replace("--terms", "--by")) from None
        match terms:
            case [TimePart(column, part)]:
                return cls(CalendarPart(column, part))
            case [Bins() as bins] if bins.edges:
                return cls(Intervals(bins.expression, bins.edges))
        raise UsageError(f"--by takes {_FORMS}, not {by!r}.")

    @property
    def columns(self) -> tuple[str, ...]:
        factor = self.factor
        columns = columns_in(factor.expression) if isinstance(factor, Intervals) else [factor.column]
        return tuple(dict.fromkeys(column.name for column in columns))

    def value_of(self, level: Level | None) -> Level | None:
        """Return a segment's value as people and JSON read it."""
        match self.factor, level:
            case CalendarPart(_, "date"), int(days):
                return str(np.datetime64(days, "D"))
            case Intervals(_, edges), int(code):
                low, high = (-np.inf, *edges, np.inf)[code : code + 2]
                return f"{'[' if code else '('}{low:.12g}, {high:.12g})"
            case _, float(number) if np.isinf(number):
                return str(number)
        return level


def _column(name: str, wanted: ColumnKind | None, source: Source, encoder: Encoder) -> Column:
    name = find_column(name, source, "--by")
    kind = arrays.value_type(source.schema.field(name).type)
    found = arrays.kind_of(kind)
    if found is None:
        raise DataError(f"{source.name}: --by needs one value in each row, and column {name!r} holds {kind}.")
    if wanted == "category" or found == "text":
        return Column(name, "category", levels_are=level_type(kind))
    if found != "time":
        return Column(name, "number")
    if not hasattr(kind, "tz"):
        return Column(name, "date")
    # A month begins where it does for the model.
    zones = {encoder.source_names[column.name]: column.zone for column in encoder.design.columns}
    return Column(name, "time", zone=zones.get(name) or kind.tz)


@dataclass(frozen=True, kw_only=True, eq=False)
class SegmentingEncoder(Encoder):
    """Its blocks also say which segment each row is in."""

    segmentation: Segmentation

    def encode(self, piece: Piece, layout: Layout | None = None) -> tuple[Block | None, Tally]:
        block, tally = super().encode(piece, layout)
        if block is None:
            return None, tally
        batch = piece.batch
        columns = {name: batch.column(name) for name in self.segmentation.columns}
        if self.finds_missing_numbers:
            columns = {name: without_missing_numbers(column, self.design.reading) for name, column in columns.items()}
        rows = RowNumbers(piece.origin, range(piece.first_row, piece.first_row + batch.num_rows))
        with naming_undecodable(piece.origin, batch):
            (slot,), levels = Factors(Expressions(columns.__getitem__, rows)).coded(self.segmentation.factor)
        codes = slot.codes if len(block) == batch.num_rows else slot.codes[self.chosen_rows(piece)]
        # Two codes may have one level, as the days of a month do.
        places = {level: place for place, level in enumerate(dict.fromkeys(levels))}
        segments = np.array([*(places[level] for level in levels), -1], np.int32)[codes]
        return SegmentedBlock(**_fields_of(block), segments=segments, values=list(places)), tally


def segmenting(encoder: Encoder, source: Source, by: str) -> tuple[SegmentingEncoder, Source]:
    """Return a bound encoder that also finds the segments, and the source as that must read it."""
    segmentation = Segmentation.of(by, source, encoder)
    if isinstance(segmentation.factor, Levels):
        unread = set(segmentation.columns) - set(encoder.source_names.values())
        source = with_codes_as_text(source, unread, are_codes)
        segmentation = Segmentation.of(by, source, encoder)
    carrying = replace(encoder, carried=segmentation.columns)
    return SegmentingEncoder(**_fields_of(carrying), segmentation=segmentation), source


def _fields_of(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}
