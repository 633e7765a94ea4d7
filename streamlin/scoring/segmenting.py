"""`evaluate --by`: which segment each row belongs to."""

import re
from collections.abc import Sequence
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
from streamlin.metrics.segments import SegmentedBlock, Segments
from streamlin.sources import Source
from streamlin.terms import Bins, TimePart
from streamlin.terms.building import written_terms
from streamlin.terms.primitives import CalendarPart, Column, ColumnKind, Intervals, Level, Levels, columns_in

_FORMS = "a column, a part of a time such as 'year_month(t)', or intervals such as 'bins(x, 18, 65)'"
# These are runs of days, with NumPy's unit for each. They are no terms, since a model could not score the next one.
_PERIODS = {"year_month": "M", "year": "Y"}
_PERIOD_CALL = re.compile(rf"\s*({'|'.join(_PERIODS)})\s*\(.*", re.DOTALL)


@dataclass(frozen=True)
class Segmentation:
    factor: Levels | CalendarPart | Intervals
    unit: str = "D"  # of the periods that dates are gathered into

    @classmethod
    def of(cls, by: Any, source: Source, encoder: Encoder) -> "Segmentation":
        if not isinstance(by, str):
            raise UsageError(f"--by takes {_FORMS}, not {by!r}.")
        if "(" not in by or by.lower() in map(str.lower, source.schema.names):
            return cls(Levels(_column(by, "category", source, encoder)))
        period = _PERIOD_CALL.fullmatch(by)
        # The padding keeps the places that a message points to.
        text = by.replace(period[1], "date".ljust(len(period[1])), 1) if period else by
        try:
            terms = written_terms(text, lambda name, wanted: _column(name, wanted, source, encoder))
        except (DataError, UsageError) as error:
            message = str(error).replace("--terms", "--by").replace(text, by)
            raise type(error)(message.replace(": date ", f": {period[1]} ") if period else message) from None
        match terms:
            case [TimePart(column, part)]:
                return cls(CalendarPart(column, part), _PERIODS[period[1]] if period else "D")
            case [Bins() as bins] if bins.edges:
                return cls(Intervals(bins.expression, bins.edges))
        raise UsageError(f"--by takes {_FORMS}, not {by!r}.")

    @property
    def columns(self) -> tuple[str, ...]:
        factor = self.factor
        columns = columns_in(factor.expression) if isinstance(factor, Intervals) else [factor.column]
        return tuple(dict.fromkeys(column.name for column in columns))

    def gathered(self, levels: Sequence[Level]) -> Sequence[Level]:
        """Return the levels with each day replaced by the first of its period."""
        return levels if self.unit == "D" else _first_days(levels, self.unit)

    def months(self, factors: Factors, rows: np.ndarray | slice) -> frozenset[Level]:
        """Return the months of these rows, each with its year, where the segments leave the year out."""
        if not (isinstance(self.factor, CalendarPart) and self.factor.part == "month"):
            return frozenset()
        (slot,), days = factors.coded(replace(self.factor, part="date"))
        return frozenset(_first_days([days[code] for code in np.unique(slot.codes[rows]) if code >= 0], "M"))

    def warnings(self, segments: Segments) -> list[str]:
        if len(segments.months) <= len(segments.parts.keys() - {None}):
            return []
        advice = segments.by.strip().replace("month", "year_month", 1)
        return [f"--by {segments.by!r} puts the same month of different years together. To see drift, use {advice!r}."]

    def value_of(self, level: Level | None) -> Level | None:
        """Return a segment's value as people and JSON read it."""
        match self.factor, level:
            case CalendarPart(_, "date"), int(days):
                return str(np.datetime64(days, "D").astype(f"datetime64[{self.unit}]"))
            case Intervals(_, edges), int(code):
                low, high = (-np.inf, *edges, np.inf)[code : code + 2]
                return f"{'[' if code else '('}{low:.12g}, {high:.12g})"
            case _, float(number) if np.isinf(number):
                return str(number)
        return level


def _first_days(days: Sequence[Level], unit: str) -> list[Level]:
    periods = np.array(days, np.int64).astype("datetime64[D]").astype(f"datetime64[{unit}]")
    return list(periods.astype("datetime64[D]").astype(np.int64).tolist())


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
            factors = Factors(Expressions(columns.__getitem__, rows))
            (slot,), found = factors.coded(self.segmentation.factor)
        chosen = slice(None) if len(block) == batch.num_rows else self.chosen_rows(piece)
        codes, levels = slot.codes[chosen], self.segmentation.gathered(found)
        months = self.segmentation.months(factors, chosen)
        # Two codes may have one level, as the days of a month do.
        places = {level: place for place, level in enumerate(dict.fromkeys(levels))}
        segments = np.array([*(places[level] for level in levels), -1], np.int32)[codes]
        return SegmentedBlock(**_fields_of(block), segments=segments, values=list(places), months=months), tally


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
