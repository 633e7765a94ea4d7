"""How each database spells the pieces of a scoring query. All of the user's text is quoted here."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from streamlin.exports.coefficients import Table, refusal
from streamlin.exports.zones import fixed_offset
from streamlin.terms.primitives import Column, Level

# Well within every limit on the depth of an expression and on the arguments of a function.
_GROUP = 40
# A backslash is an escape under some settings, and editors and clients rewrite control characters.
_UNSAFE = re.compile(r"([\x00-\x1f\x7f\\])")


def nested(items: Sequence[str], combine: Callable[[Sequence[str]], str]) -> str:
    """An associative operation on any number of items, as a shallow tree."""
    while len(items) > 1:
        groups = [items[start : start + _GROUP] for start in range(0, len(items), _GROUP)]
        items = [combine(group) if len(group) > 1 else group[0] for group in groups]
    return items[0]


def chain(operator: str, items: Sequence[str]) -> str:
    return nested(items, lambda group: f"({operator.join(group)})")


def call(function: str, items: Sequence[str]) -> str:
    return nested(items, lambda group: f"{function}({', '.join(group)})")


def real(value: float) -> str:
    """With an exponent, or DuckDB would read it as a DECIMAL."""
    text = repr(float(value))
    return text if "e" in text else f"{text}e0"


class Dialect(ABC):
    title: str
    double = "DOUBLE PRECISION"
    character = "chr"
    greatest = "GREATEST"
    fence = ""  # ends a subquery, so that the planner cannot paste its sums into each place that uses them
    most_columns = math.inf

    def name(self, name: str) -> str:
        if not name or "\0" in name:
            raise refusal(self.title, "a name that is empty or holds a NUL", [name])
        return '"' + name.replace('"', '""') + '"'

    def stored(self, name: str) -> bytes:
        """As much of a name as the database keeps."""
        return name.encode()

    def identity(self, name: str) -> bytes:
        """Equal for names that refer to the same column of a table."""
        return self.stored(name).lower()

    def literal(self, value: Level) -> str:
        if isinstance(value, str):
            pieces = [
                f"{self.character}({ord(piece)})" if _UNSAFE.match(piece) else "'" + piece.replace("'", "''") + "'"
                for piece in _UNSAFE.split(value)
                if piece
            ]
            return chain(" || ", pieces or ["''"])
        return real(value) if isinstance(value, float) else str(value).upper()

    def label(self, value: Level) -> str:
        return f"CAST({real(value)} AS {self.double})" if isinstance(value, float) else self.literal(value)

    def number(self, value: str) -> str:
        """As a double; NULL for NaN."""
        return f"NULLIF(CAST({value} AS {self.double}), 'NaN')"

    def flag(self, value: str) -> str:
        return f"CAST(CAST({value} AS INTEGER) AS {self.double})"

    def text_levels(self, value: str, table: Table) -> tuple[str, Table]:
        # The column's own collation may ignore letter case or accents, and levels do not.
        return f'(CAST({value} AS TEXT) COLLATE "C")', table

    def number_levels(self, value: str, table: Table) -> tuple[str, Table]:
        # Through its shortest text, so that 0.1 is one level in float32 and float64.
        return self.number(f"CAST({value} AS TEXT)"), table

    def element(self, value: str, index: int) -> str:
        return f"{value}[{index + 1}]"

    def lookup(self, value: str, coef: Mapping[Level, float]) -> str:
        """The coefficient of the level that `value` holds, else 0. A CASE would compute it once a level."""
        levels, numbers = ", ".join(map(self.literal, coef)), ", ".join(map(real, coef.values()))
        kind = "TEXT" if isinstance(next(iter(coef)), str) else self.double
        place = f"array_position(CAST(ARRAY[{levels}] AS {kind}[]), {value})"
        return f"COALESCE((CAST(ARRAY[{numbers}] AS {self.double}[]))[{place}], 0)"

    def calendar(self, value: str, column: Column) -> dict[str, str]:
        clock = f"CAST({value} AS TIMESTAMP)"
        if column.zone is not None:
            # A column without a zone is on the local clock already. The session's zone plays no part.
            local = self._local_clock(f"CAST({value} AS TIMESTAMPTZ)", column.zone)
            clock = f"CASE WHEN {self._has_zone(value)} THEN {local} ELSE {clock} END"
        return {
            "month": f"EXTRACT(MONTH FROM {clock})",
            "weekday": f"EXTRACT(ISODOW FROM {clock}) - 1",
            "hour": f"EXTRACT(HOUR FROM {clock})",
        }

    def _local_clock(self, instant: str, zone: str) -> str:
        if (offset := fixed_offset(zone)) is not None:  # as a zone, PostgreSQL reads +05:30 as west of Greenwich
            return f"({instant} AT TIME ZONE 'UTC') + INTERVAL '{offset} seconds'"
        return f"{instant} AT TIME ZONE {self.literal(zone)}"

    def _has_zone(self, value: str) -> str:
        return f"lower(CAST(pg_typeof({value}) AS TEXT)) LIKE '%with time zone'"

    @abstractmethod
    def unreadable(self, value: str, column: Column) -> str | None:
        """A condition for a value that `predict` would refuse and the database would let pass."""


class DuckDB(Dialect):
    title = "DuckDB"
    double = "DOUBLE"

    def unreadable(self, value: str, column: Column) -> str | None:
        return f"len({value}) <> {column.width}" if column.kind == "vector" else None


class Postgres(Dialect):
    title = "PostgreSQL"
    fence = " OFFSET 0"
    most_columns = 1664

    def stored(self, name: str) -> bytes:
        return name.encode()[:63].decode(errors="ignore").encode()

    def identity(self, name: str) -> bytes:
        return self.stored(name)

    def text_levels(self, value: str, table: Table) -> tuple[str, Table]:
        # Its text cannot hold a NUL, so no row has such a level.
        rows = [row for row, level in enumerate(table.levels) if "\0" not in level]
        return super().text_levels(value, Table([table.levels[row] for row in rows], table.coef[rows]))

    def _local_clock(self, instant: str, zone: str) -> str:
        # It would take these for abbreviations, which have no summer time.
        places = {"CET": "Brussels", "MET": "Brussels", "EET": "Athens", "WET": "Lisbon"}
        return super()._local_clock(instant, f"Europe/{places[zone]}" if zone in places else zone)

    def unreadable(self, value: str, column: Column) -> str | None:
        return f"cardinality({value}) <> {column.width}" if column.kind == "vector" else None


class SQLite(Dialect):
    """Any column may hold any type. Times are ISO text, vectors are JSON arrays, and NaN is NULL."""

    title = "SQLite"
    double = "REAL"
    character = "char"
    greatest = "max"
    fence = " LIMIT -1 OFFSET 0"
    most_columns = 2000

    def number(self, value: str) -> str:
        return f"CAST({value} AS REAL)"

    def text_levels(self, value: str, table: Table) -> tuple[str, Table]:
        return f"CAST({value} AS TEXT) COLLATE BINARY", table

    def number_levels(self, value: str, table: Table) -> tuple[str, Table]:
        return self.number(value), table.with_float32_levels()

    def element(self, value: str, index: int) -> str:
        return f"json_extract({value}, '$[{index}]')"

    def lookup(self, value: str, coef: Mapping[Level, float]) -> str:
        cases = " ".join(f"WHEN {self.literal(level)} THEN {real(number)}" for level, number in coef.items())
        return f"CASE {value} {cases} ELSE 0 END"

    def calendar(self, value: str, column: Column) -> dict[str, str]:
        if column.zone is not None and fixed_offset(column.zone) != 0:
            advice = "Use another --dialect, or fit on times in UTC or without a zone."
            raise refusal(self.title, f"the time zone {column.zone!r} of a column", [column.name], advice)
        # Without the fraction, which it would round up into the next hour.
        clock = f"substr({value}, 1, 19)"
        if column.zone is not None:
            clock += f" || ltrim(substr({value}, 20), '.0123456789')"
        return {
            "month": f"CAST(strftime('%m', {clock}) AS INTEGER)",
            "weekday": f"(strftime('%w', {clock}) + 6) % 7",
            "hour": f"CAST(strftime('%H', {clock}) AS INTEGER)",
        }

    def unreadable(self, value: str, column: Column) -> str | None:
        match column.kind:
            case "vector":
                return f"json_array_length({value}) <> {column.width}"
            case "date" | "time":
                return f"({value} NOT GLOB '????-??-??*' OR ({value} IS NOT NULL AND date({value}) IS NULL))"
            case "number" | "bool":  # a cast turns a word into 0
                return f"CAST({value} AS NUMERIC) <> {value}"
        return None


DIALECTS: dict[str, Dialect] = {"duckdb": DuckDB(), "postgres": Postgres(), "sqlite": SQLite()}
