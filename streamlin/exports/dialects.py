"""How each database spells the pieces of a scoring query. All of the user's text is quoted here."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from streamlin.exports.coefficients import refusal
from streamlin.exports.comparisons import in_both_precisions
from streamlin.exports.zones import DAY, fixed_offset
from streamlin.terms.primitives import Column, Level

# Well within every limit on the depth of an expression and on the arguments of a function.
_GROUP = 40
# A backslash is an escape under some settings, and editors and clients rewrite control characters.
_UNSAFE = re.compile(r"([\x00-\x1f\x7f\\])")
# So few alternatives are as quickly tried one by one.
_FEW_CASES = 16
# The logarithms of the smallest double, and of a number that is too large for any expression but still a double.
_LEAST_LOG, _MOST_LOG = -745, 700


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


def _between(value: str, bounds: Sequence[str], results: Sequence[str]) -> str:
    """Return the result before the first of the rising bounds that exceeds the value, else the last; NULL for NULL."""

    def bisected(first: int, last: int) -> str:
        if first == last:
            return results[first]
        middle = (first + last) // 2
        below, above = bisected(first, middle), bisected(middle + 1, last)
        return f"CASE WHEN {value} < {bounds[middle]} THEN {below} ELSE {above} END"

    return f"CASE WHEN {value} IS NOT NULL THEN {bisected(0, len(bounds))} END"


class Dialect(ABC):
    title: str
    double = "DOUBLE PRECISION"
    character = "chr"
    greatest = "GREATEST"
    array_brackets = ("[", "]")
    fence = ""  # ends a subquery, so that the planner cannot paste its sums into each place that uses them
    most_columns = math.inf
    lacks_utf8: str | None = None  # a condition under which `utf8` gives other bytes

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

    def key(self, value: Level) -> str:
        """Return a literal to compare values with, so that its last bit matters."""
        return self.literal(value)

    def label(self, value: Level) -> str:
        return f"CAST({real(value)} AS {self.double})" if isinstance(value, float) else self.literal(value)

    def number(self, value: str) -> str:
        """As a double; NULL for NaN."""
        return f"NULLIF(CAST({value} AS {self.double}), 'NaN')"

    def flag(self, value: str) -> str:
        return f"CAST(CAST({value} AS INTEGER) AS {self.double})"

    def text_level(self, value: str) -> str:
        # The column's own collation may ignore letter case or accents, and levels do not.
        return f'(CAST({value} AS TEXT) COLLATE "C")'

    def number_level(self, value: str) -> str:
        # Through its shortest text, so that 0.1 is one level in float32 and float64.
        return self.number(f"CAST({value} AS TEXT)")

    def element(self, value: str, index: int) -> str:
        return f"{value}[{index + 1}]"

    def _array(self, numbers: Sequence[float], kind: str) -> str:
        """One string is parsed far faster than thousands of literals."""
        opening, closing = self.array_brackets
        return f"CAST('{opening}{', '.join(map(str, numbers))}{closing}' AS {kind}[])"

    def entry(self, numbers: Sequence[float], index: str) -> str:
        """Return the number at an index from 0; NULL for NULL."""
        return f"({self._array(numbers, self.double)})[{index} + 1]"

    def position(self, value: str, keys: Sequence[Level]) -> str:
        """Return the value's index among texts, doubles or integers, or their number if it is none; NULL for NULL."""
        if not keys:
            return self.interval(value, [])
        if isinstance(keys[0], str):
            found = f"array_position(CAST(ARRAY[{', '.join(map(self.key, keys))}] AS TEXT[]), {value})"
        else:
            kind = self.double if isinstance(keys[0], float) else "BIGINT"
            found = f"array_position({self._array(keys, kind)}, CAST({value} AS {kind}))"
        return f"CASE WHEN {value} IS NOT NULL THEN COALESCE({found} - 1, {len(keys)}) END"

    def interval(self, value: str, edges: Sequence[float]) -> str:
        """Return how many of the rising edges are at most the value; NULL for NULL."""
        bounds = [self.key(float(edge)) for edge in edges]
        return _between(value, bounds, [str(count) for count in range(len(edges) + 1)])

    def product(self, left: str, right: str) -> str:
        return f"{left} * {right}"

    def quotient(self, left: str, right: str) -> str:
        return f"{left} / NULLIF({right}, 0)"

    def power(self, base: str, exponent: str) -> str:
        return f"power({base}, {exponent})"

    def fold(self, count: str, item: Callable[[str], str], step: Callable[[str, str], str], start: str) -> str:
        """Return the state after a step with each of the items numbered from 0 to just below `count`."""
        return (
            f"(WITH RECURSIVE steps(done, state, item) AS (SELECT 0, {start}, {item('0')} UNION ALL "
            f"SELECT done + 1, {step('state', 'item')}, {item('(done + 1)')} FROM steps WHERE done < {count}) "
            f"SELECT state FROM steps WHERE done = {count})"
        )

    @abstractmethod
    def xor(self, left: str, right: str) -> str: ...

    @abstractmethod
    def utf8(self, text: str) -> tuple[str, str]:
        """Return the text's bytes as `byte` takes them, followed by four zeros, and their number without those."""

    @abstractmethod
    def byte(self, content: str, index: str) -> str:
        """Return the byte at an index from 0, as a BIGINT."""

    def seconds(self, value: str, column: Column) -> str:
        """Return a time as a double of seconds since 1970, in UTC if it had a zone in training."""
        clock = f"CAST({value} AS TIMESTAMP)"
        seconds = f"EXTRACT(EPOCH FROM {clock})"
        if column.zone is not None:
            if (offset := fixed_offset(column.zone)) is not None:
                of_local = f"{seconds} - {offset}"
            else:
                of_local = f"EXTRACT(EPOCH FROM {clock} AT TIME ZONE {self._zone(column.zone)})"
            of_instant = f"EXTRACT(EPOCH FROM CAST({value} AS TIMESTAMPTZ))"
            seconds = f"CASE WHEN {self._has_zone(value)} THEN {of_instant} ELSE {of_local} END"
        return f"CAST({seconds} AS {self.double})"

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
            "date": f"CAST({clock} AS DATE) - DATE '1970-01-01'",
        }

    def _local_clock(self, instant: str, zone: str) -> str:
        if (offset := fixed_offset(zone)) is not None:  # as a zone, PostgreSQL reads +05:30 as west of Greenwich
            return f"({instant} AT TIME ZONE 'UTC') + INTERVAL '{offset} seconds'"
        return f"{instant} AT TIME ZONE {self._zone(zone)}"

    def _zone(self, zone: str) -> str:
        return self.literal(zone)

    def _has_zone(self, value: str) -> str:
        return f"lower(CAST(pg_typeof({value}) AS TEXT)) LIKE '%with time zone'"

    @abstractmethod
    def unreadable(self, value: str, column: Column) -> str | None:
        """A condition for a value that `predict` would refuse and the database would let pass."""


class ListDialect(Dialect):
    """A database that computes with lists."""

    @abstractmethod
    def each(self, items: str, function: Callable[[str], str]) -> str:
        """Return the list of a function of each item."""

    @abstractmethod
    def distinct(self, items: str) -> str: ...

    @abstractmethod
    def entries(self, value: str) -> tuple[str, str]:
        """Return the keys and the values of a map, as two lists in one order."""

    @abstractmethod
    def sum_along(self, items: str, addend: Callable[[str], str]) -> str:
        """Return the sum of a function of each index of a list, from 1. It passes over NULL, and is NULL if empty."""


class DuckDB(ListDialect):
    title = "DuckDB"
    double = "DOUBLE"

    def each(self, items: str, function: Callable[[str], str]) -> str:
        return f"list_transform({items}, lambda item: {function('item')})"

    def distinct(self, items: str) -> str:
        return f"list_distinct({items})"

    def entries(self, value: str) -> tuple[str, str]:
        return f"map_keys({value})", f"map_values({value})"

    def sum_along(self, items: str, addend: Callable[[str], str]) -> str:
        return f"list_sum({self.each(f'range(1, len({items}) + 1)', addend)})"

    def fold(self, count: str, item: Callable[[str], str], step: Callable[[str, str], str], start: str) -> str:
        """A correlated subquery would become a join, and lose the order of the rows."""
        items = f"list_transform(range({count}), lambda done: {item('done')})"
        return f"list_reduce({items}, lambda state, item: {step('state', 'item')}, {start})"

    def xor(self, left: str, right: str) -> str:
        return f"xor({left}, {right})"

    def utf8(self, text: str) -> tuple[str, str]:
        return f"hex({text}) || '00000000'", f"strlen({text})"

    def byte(self, content: str, index: str) -> str:
        return f"CAST('0x' || substr({content}, 2 * ({index}) + 1, 2) AS BIGINT)"

    def unreadable(self, value: str, column: Column) -> str | None:
        return f"len({value}) <> {column.width}" if column.kind == "vector" else None


class Postgres(ListDialect):
    """Arithmetic that overflows or underflows raises an error, so the size of a result is found before the result."""

    title = "PostgreSQL"
    fence = " OFFSET 0"
    most_columns = 1664
    array_brackets = ("{", "}")

    def each(self, items: str, function: Callable[[str], str]) -> str:
        return f"ARRAY(SELECT {function('item')} FROM unnest({items}) WITH ORDINALITY AS i(item, n) ORDER BY n)"

    def distinct(self, items: str) -> str:
        return f"ARRAY(SELECT DISTINCT {self.text_level('item')} FROM unnest({items}) AS item)"

    def entries(self, value: str) -> tuple[str, str]:
        source = f"jsonb_each_text(CAST({value} AS JSONB)) ORDER BY key"
        return f"ARRAY(SELECT key FROM {source})", f"ARRAY(SELECT value FROM {source})"

    def sum_along(self, items: str, addend: Callable[[str], str]) -> str:
        return f"(SELECT sum({addend('n')}) FROM generate_subscripts({items}, 1) AS n)"

    def stored(self, name: str) -> bytes:
        return name.encode()[:63].decode(errors="ignore").encode()

    def identity(self, name: str) -> bytes:
        return self.stored(name)

    def key(self, value: Level) -> str:
        # Its text cannot hold a NUL, so no row has such a level.
        return "NULL" if isinstance(value, str) and "\0" in value else super().key(value)

    def interval(self, value: str, edges: Sequence[float]) -> str:
        return f"width_bucket({value}, {self._array(edges, self.double)})" if edges else super().interval(value, edges)

    def product(self, left: str, right: str) -> str:
        return self._in_range(super().product(left, right), f"{self._log_size(left)} + {self._log_size(right)}")

    def quotient(self, left: str, right: str) -> str:
        return self._in_range(super().quotient(left, right), f"{self._log_size(left)} - {self._log_size(right)}")

    def power(self, base: str, exponent: str) -> str:
        undefined = f"({base} < 0 AND {exponent} <> floor({exponent})) OR ({base} = 0 AND {exponent} < 0)"
        # The exponent is bounded, or the estimate itself could leave the range.
        log_size = f"sign({exponent}) * LEAST(GREATEST(abs({exponent}), 1e-100), 1e100) * {self._log_size(base)}"
        return f"CASE WHEN {undefined} THEN NULL ELSE {self._in_range(super().power(base, exponent), log_size)} END"

    def xor(self, left: str, right: str) -> str:
        return f"({left} # {right})"

    def utf8(self, text: str) -> tuple[str, str]:
        content = f"convert_to({text}, 'UTF8')"
        return f"{content} || decode('00000000', 'hex')", f"length({content})"

    def byte(self, content: str, index: str) -> str:
        return f"CAST(get_byte({content}, {index}) AS BIGINT)"

    def _log_size(self, value: str) -> str:
        return f"ln(abs(NULLIF({value}, 0)))"

    def _in_range(self, result: str, log_size: str) -> str:
        return f"CASE WHEN {log_size} < {_LEAST_LOG} THEN 0 WHEN {log_size} > {_MOST_LOG} THEN NULL ELSE {result} END"

    def _zone(self, zone: str) -> str:
        # It would take these for abbreviations, which have no summer time.
        places = {"CET": "Brussels", "MET": "Brussels", "EET": "Athens", "WET": "Lisbon"}
        return super()._zone(f"Europe/{places[zone]}" if zone in places else zone)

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
    lacks_utf8 = "hex('a') <> '61'"

    def number(self, value: str) -> str:
        return f"CAST({value} AS REAL)"

    def key(self, value: Level) -> str:
        """It can misread a decimal fraction by a bit, but divides integers by powers of two exactly."""
        if not isinstance(value, float) or abs(value) >= 2**63:
            return super().key(value)
        numerator, denominator = value.as_integer_ratio()
        if denominator == 1:
            return str(numerator)
        whole_steps, rest = divmod(denominator.bit_length() - 1, 62)
        return f"({' / '.join([f'CAST({numerator} AS REAL)', str(1 << rest), *[str(1 << 62)] * whole_steps])})"

    def text_level(self, value: str) -> str:
        return f"CAST({value} AS TEXT) COLLATE BINARY"

    def number_level(self, value: str) -> str:
        return self.number(value)

    def element(self, value: str, index: int) -> str:
        return f"json_extract({value}, '$[{index}]')"

    def entry(self, numbers: Sequence[float], index: str) -> str:
        """It has no arrays, but finds a field of fixed width in a blob in one step."""
        texts = list(map(str, numbers))
        width = max(map(len, texts)) + 1
        blob = f"CAST('{''.join(text.ljust(width) for text in texts)}' AS BLOB)"
        size = f"length(CAST('{' ' * width}' AS BLOB))"  # twice the width in a database of UTF-16
        return f"CAST(substr({blob}, {index} * {size} + 1, {size}) AS REAL)"

    def position(self, value: str, keys: Sequence[Level]) -> str:
        if not keys:
            return super().position(value, keys)
        places = {key: place for place, key in enumerate(keys)}
        if isinstance(keys[0], float):
            places = in_both_precisions(places)
        # The order of other text depends on the database's encoding.
        has_order = all(key.isascii() for key in keys if isinstance(key, str))
        length = _FEW_CASES if has_order else len(places)
        rising = sorted(places)
        cases = [f"WHEN {self.key(key)} THEN {places[key]}" for key in rising]
        runs = [
            f"CASE {value} {' '.join(cases[start : start + length])} ELSE {len(keys)} END"
            for start in range(0, len(cases), length)
        ]
        return _between(value, list(map(self.key, rising[length::length])), runs)

    def xor(self, left: str, right: str) -> str:
        return f"(({left} | {right}) - ({left} & {right}))"

    def utf8(self, text: str) -> tuple[str, str]:
        return f"hex({text}) || '00000000'", f"length(CAST({text} AS BLOB))"

    def byte(self, content: str, index: str) -> str:
        high, low = (f"instr('123456789ABCDEF', substr({content}, 2 * ({index}) + {digit}, 1))" for digit in (1, 2))
        return f"(16 * {high} + {low})"

    def seconds(self, value: str, column: Column) -> str:
        fraction = f"CAST('0' || substr({value}, 20) AS REAL)"
        return f"(CAST(strftime('%s', {self._whole_seconds(value, column)}) AS REAL) + {fraction})"

    def calendar(self, value: str, column: Column) -> dict[str, str]:
        clock = self._whole_seconds(value, column)
        return {
            "month": f"strftime('%m', {clock})",
            "weekday": f"(strftime('%w', {clock}) + 6) % 7",
            "hour": f"strftime('%H', {clock})",
            "date": f"strftime('%s', date({clock})) / {DAY}",
        }

    def _whole_seconds(self, value: str, column: Column) -> str:
        """Return a time without its fraction of a second, which SQLite would round up into the next hour."""
        if column.zone is None:
            return f"substr({value}, 1, 19)"
        if fixed_offset(column.zone) != 0:
            advice = "Use another --dialect, or fit on times in UTC or without a zone."
            raise refusal(self.title, f"the time zone {column.zone!r} of a column", [column.name], advice)
        return f"substr({value}, 1, 19) || ltrim(substr({value}, 20), '.0123456789')"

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
