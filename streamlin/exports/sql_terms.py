"""The primitives in SQL. NULL stands for a missing number, and for the code of a row without a level."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple, assert_never

import numpy as np

from streamlin.exports.codes import CYCLES, Codes, Corner
from streamlin.exports.coefficients import Addend, addends_of, input_columns, offset_column, refusal
from streamlin.exports.comparisons import missing_numbers, tolerant_edges
from streamlin.exports.dialects import Dialect, ListDialect, call, chain, real
from streamlin.exports.hashing import LEVEL_HASHES, WORDS, seed_of
from streamlin.exports.sql_bags import ByItem, by_item, row_items, summed
from streamlin.exports.sql_hashing import SqlHashing
from streamlin.exports.sql_stages import Stages, Summand
from streamlin.exports.zones import DAY
from streamlin.model.fitted import Fitted
from streamlin.terms.primitives import (
    LARGEST_NUMBER,
    Bag,
    Buckets,
    CalendarPart,
    Cells,
    Column,
    Constant,
    Days,
    Elements,
    Entries,
    Expression,
    Factor,
    Hats,
    Intervals,
    Items,
    Level,
    Levels,
    Lookup,
    Operation,
    Pooled,
    Slope,
    Value,
)

# PostgreSQL raises an error where a product underflows, so weights that could change no score are taken as 0.
_LEAST_SHARE = 1e-20
_LEAST_SLOPE = 1e-150
# Each hashed term spells out its buckets, and a query with more numbers than this is too long to be of use.
_MOST_BUCKETS = 1 << 22


class _Coded(NamedTuple):
    code: str
    corners: Sequence[Corner] = (Corner(0),)
    slopes: Sequence[str] = ()  # the numbers that multiply every corner


class _Hash(NamedTuple):
    word: str
    weights: tuple[str, ...] = ()


class SqlTerms:
    def __init__(self, fitted: Fitted, dialect: Dialect, stages: Stages) -> None:
        self._fitted = fitted
        self._dialect = dialect
        self._column = stages.column
        self._share = stages.share
        self._addends = addends_of(fitted)
        self._bags = {
            addend.term: by_item(addend, addend.primitive, dialect)
            for addend in self._addends
            if isinstance(addend.primitive, Bag)
        }
        crossed = [lookup for bag in self._bags.values() if bag.others.factors for lookup in bag.lookups.values()]
        self._codes = Codes([*self._addends, *crossed], "SQL")
        self._coded: dict[Factor, _Coded] = {}
        self._hashing = SqlHashing(dialect, stages.share)
        self._unhashable: list[str] = []  # conditions under which a row's level cannot be hashed

    def summands(self) -> list[Summand]:
        self._check_buckets()
        summands = [Summand(addend.term, self._by_score(addend)) for addend in self._addends]
        if self._unhashable:
            void = f"CASE WHEN {chain(' OR ', list(dict.fromkeys(self._unhashable)))} THEN NULL ELSE 0 END"
            summands.append(Summand("hashing", [self._share(void)] * self._fitted.theta.shape[1]))
        if offset := offset_column(self._fitted):
            summands.append(Summand(offset.name, [self._number(offset)]))
        return summands

    def _check_buckets(self) -> None:
        sizes = {
            addend.term: addend.coef.size * len(self._hashed(addend.term, addend.primitive.factor)[0])
            for addend in self._addends
            if isinstance(addend.primitive, Buckets)
        }
        if sum(sizes.values()) > _MOST_BUCKETS:
            what = f"hashed terms that need {sum(sizes.values()):,} numbers, when the limit is {_MOST_BUCKETS:,}"
            raise refusal("SQL", what, list(sizes), "Use --to json, or fit with fewer --hash-bits.")

    def faults(self) -> list[str]:
        """Return conditions for a row that `predict` would refuse."""
        faults = []
        for column in input_columns(self._fitted):
            holds_numbers = column.kind == "category" and self._codes.level_type(column) == "number"
            read_as = replace(column, kind="number") if holds_numbers else column
            if fault := self._dialect.unreadable(self._column(column.name), read_as):
                faults.append(fault)
        return faults

    def _by_score(self, addend: Addend) -> list[str | None]:
        scores = range(len(addend.missing))
        primitive = addend.primitive
        match primitive:
            case Value(expression):
                # A bare column is not worth a stage.
                number = self._number(expression) if isinstance(expression, Column) else self._value(expression)
                return [_centred(number, addend.centre[0], addend.coef[0, s], addend.missing[s]) for s in scores]
            case Elements(column):
                vector = self._column(column.name)
                numbers = [self._dialect.number(self._dialect.element(vector, i)) for i in range(column.width)]
                return [_vector(numbers, addend, score) for score in scores]
            case Lookup(_, factor):
                coded = self._code(factor)
                table = self._codes.table(factor, addend)
                return [self._looked_up(coded, table[:, score], addend.missing[score]) for score in scores]
            case Buckets(factor):
                hashes, slopes = self._hashed(addend.term, factor)
                return [self._in_buckets(hashes, slopes, addend.coef[:, s], addend.missing[s]) for s in scores]
            case Bag():
                return self._of_bag(self._bags[addend.term], addend)
            case Entries(column):
                raise refusal("SQL", "sparse columns", [column.name], "Use --to json or --to onnx.")
            case _:
                assert_never(primitive)

    def _of_bag(self, bag: ByItem, addend: Addend) -> list[str | None]:
        assert isinstance(self._dialect, ListDialect)
        column = bag.items.column
        value = self._column(column.name) if bag.items.vocabulary is None else self._level(column)
        items = row_items(bag, value, self._dialect, self._share)
        coded = self._code(bag.others) if bag.others.factors else _Coded("0")
        size = self._codes.size(bag.others) if bag.others.factors else 1
        if (numbers := len(bag.lookups) * size * len(addend.missing) * len(coded.corners)) > _MOST_BUCKETS:
            raise refusal("SQL", f"a term that needs {numbers:,} numbers, of at most {_MOST_BUCKETS:,}", [addend.term])
        table = np.zeros((len(bag.lookups), size, len(addend.missing)))
        for own, lookup in zip(table, bag.lookups.values(), strict=True):
            own[:] = self._codes.table(bag.others, lookup) if bag.others.factors else lookup.coef
        # An empty list has a value, which is 0.
        presence = f"CASE WHEN {value} IS NOT NULL AND {coded.code} IS NOT NULL THEN 1 END"
        totals: list[str | None] = []
        for score, missing in enumerate(addend.missing):
            corners = [
                " * ".join(
                    [presence, *weights, summed(items, table[..., score], f"{coded.code} + {offset}", self._dialect)]
                )
                for offset, weights in coded.corners
            ]
            totals.append(self._total(corners, coded.slopes, missing))
        return totals

    def _looked_up(self, coded: _Coded, coef: np.ndarray, missing: float) -> str | None:
        if not coef.any():
            return f"CASE WHEN {coded.code} IS NULL THEN {real(missing)} ELSE 0 END" if missing else None
        # A corner's array starts at its offset, so that all are indexed by the code itself.
        length = len(coef) - coded.corners[-1].offset
        corners = [
            " * ".join([*weights, self._dialect.entry(coef[offset : offset + length].tolist(), coded.code)])
            for offset, weights in coded.corners
        ]
        return self._total(corners, coded.slopes, missing)

    def _in_buckets(self, hashes: Sequence[_Hash], slopes: Sequence[str], coef: np.ndarray, missing: float) -> str:
        corners = [
            " * ".join([*weights, self._dialect.entry(coef.tolist(), f"({word} % {len(coef)})")])
            for word, weights in hashes
        ]
        return self._total(corners, slopes, missing)

    def _total(self, corners: Sequence[str], slopes: Sequence[str], missing: float) -> str:
        total = chain("\n      + ", corners)
        if slopes:
            slope = reduce(lambda left, right: self._share(self._dialect.product(left, right)), slopes)
            total = f"CASE WHEN abs({slope}) < {real(_LEAST_SLOPE)} THEN 0 ELSE {slope} END * {total}"
        return f"COALESCE({total}, {real(missing)})"

    def _number(self, column: Column) -> str:
        read = self._dialect.flag if "bool" in (column.kind, column.levels_are) else self._dialect.number
        return self._unless_among(read(self._column(column.name)), missing_numbers(column, self._fitted.design.reading))

    def _unless_among(self, value: str, missing: Sequence[Level]) -> str:
        if not missing:
            return value
        return f"CASE WHEN {value} IN ({', '.join(map(self._dialect.key, missing))}) THEN NULL ELSE {value} END"

    def _value(self, expression: Expression) -> str:
        """Return a double that may be repeated at no cost."""
        match expression:
            case Column():
                return self._share(self._number(expression))
            case Constant(value):
                return f"CAST({self._dialect.key(float(value))} AS {self._dialect.double})"
            case Days(column):
                return self._share(f"{self._dialect.seconds(self._column(column.name), column)} / {DAY}")
            case Operation(operator, operands):
                result = self._operation(operator, [self._value(operand) for operand in operands])
                # NaN fails this test too. The operands are shared, so the repetition does not compound.
                return self._share(f"CASE WHEN abs({result}) < {real(LARGEST_NUMBER)} THEN {result} END")
            case _:
                assert_never(expression)

    def _operation(self, operator: str, operands: list[str]) -> str:
        """No function is given a number outside its domain, for which some databases raise an error."""
        match operator, operands:
            case "-", [x]:
                return f"-{x}"
            case "+" | "-", [left, right]:
                return f"{left} {operator} {right}"
            case "*", [left, right]:
                return self._dialect.product(left, right)
            case "/", [left, right]:
                return self._dialect.quotient(left, right)
            case "**", [base, exponent]:
                return self._dialect.power(base, exponent)
            case "log", [x]:
                return f"ln(CASE WHEN {x} > 0 THEN {x} END)"
            case "log1p", [x]:
                # The quotient makes up for the rounding of 1 + x, as Kahan showed.
                log = f"ln(CASE WHEN {x} > -1 THEN 1 + {x} END)"
                return f"COALESCE({log} * ({x} / NULLIF((1 + {x}) - 1, 0)), CASE WHEN {x} > -1 THEN {x} END)"
            case "sqrt", [x]:
                return f"sqrt(CASE WHEN {x} >= 0 THEN {x} END)"
            case "abs", [x]:
                return f"abs({x})"
            case "clip", [x, low, high]:
                return f"CASE WHEN {x} < {low} THEN {low} WHEN {x} > {high} THEN {high} ELSE {x} END"
        raise NotImplementedError(f"SQL has no operation {operator!r} of {len(operands)} numbers.")

    def _code(self, factor: Factor) -> _Coded:
        if factor not in self._coded:
            coded = self._unshared_code(factor)
            self._coded[factor] = coded._replace(code=self._share(coded.code))
        return self._coded[factor]

    def _unshared_code(self, factor: Factor) -> _Coded:
        dialect = self._dialect
        match factor:
            case Levels(column) | Pooled(Levels(column)):
                return _Coded(dialect.position(self._level(column), self._codes.typed_levels(factor, column)))
            case CalendarPart(column, part):
                level = self._calendar_part(column, part)
                if part in CYCLES:
                    return _Coded(level)
                return _Coded(dialect.position(self._share(level), self._codes.listed(factor)))
            case Intervals(expression):
                return _Coded(dialect.interval(self._value(expression), tolerant_edges(factor)))
            case Hats(expression, knots):
                return self._hats(self._value(expression), knots)
            case Slope(expression):
                value = self._value(expression)
                return _Coded(dialect.interval(value, []), slopes=[value])
            case Items():
                raise ValueError("items have no one code for each row")
            case Cells():
                return self._cells(factor)
            case _:
                assert_never(factor)

    def _calendar_part(self, column: Column, part: str) -> str:
        return f"CAST({self._dialect.calendar(self._column(column.name), column)[part]} AS INTEGER)"

    def _level(self, column: Column) -> str:
        value = self._column(column.name)
        reading = self._fitted.design.reading
        match level_type := self._codes.level_type(column):
            case "text":
                return self._share(self._unless_among(self._dialect.text_level(value), reading.missing_texts))
            case "number":
                number = self._dialect.number_level(value)
                return self._share(self._unless_among(number, missing_numbers(column, reading)))
            case "bool":
                return self._share(self._number(column))
            case _:
                assert_never(level_type)

    def _hats(self, value: str, knots: Sequence[float]) -> _Coded:
        left = self._share(self._dialect.interval(value, knots[1:-1]))
        if len(knots) == 1:
            return _Coded(left)
        beyond_left = self._share(f"{value} - {self._dialect.entry(knots[:-1], left)}")
        width = self._share(self._dialect.entry(np.diff(knots).tolist(), left))
        share = self._share(
            f"CASE WHEN {beyond_left} < {width} * {real(_LEAST_SHARE)} THEN 0 WHEN {beyond_left} > {width} THEN 1 "
            f"ELSE {beyond_left} / {width} END"
        )
        return _Coded(left, [Corner(0, (f"(1 - {share})",)), Corner(1, (share,))])

    def _cells(self, cells: Cells) -> _Coded:
        coding = self._codes.cell_coding(cells)
        factors = [self._code(factor) for factor in cells.factors]
        places = [f"{factors[place].code} * {stride}" for place, stride in coding.grid_strides.items()]
        if coding.key_strides:
            keys = [f"CAST({factors[place].code} AS BIGINT) * {stride}" for place, stride in coding.key_strides.items()]
            grid = chain(" + ", keys)
            if coding.keys is not None:
                grid = self._dialect.position(self._share(grid), list(coding.keys))
            places.append(f"{grid} * {coding.grid_size}")
        corners = coding.corners([factor.corners for factor in factors])
        return _Coded(" + ".join(places), corners, [slope for factor in factors for slope in factor.slopes])

    def _hashed(self, term: str, factor: Levels | Cells) -> tuple[list[_Hash], list[str]]:
        """Return the hash of each corner, and the numbers that multiply them all."""
        if isinstance(factor, Levels):
            return [_Hash(self._level_hash(factor.column))], []
        hashes = [_Hash(f"CAST({seed_of(term)} AS BIGINT)")]
        slopes: list[str] = []
        for each in factor.factors:
            coded = self._level_number(each)
            slopes += coded.slopes
            hashes = [
                _Hash(self._hashing.mixed(word, f"({coded.code} + {corner.offset})"), weights + corner.weights)
                for word, weights in hashes
                for corner in coded.corners
            ]
        return hashes, slopes

    def _level_number(self, factor: Factor) -> _Coded:
        """Return the word that stands for a factor's level in the hash of a cell."""
        match factor:
            case Levels(column):
                return _Coded(f"{self._level_hash(column)} % {LEVEL_HASHES}")
            case CalendarPart(column, part):
                return _Coded(self._share(f"CAST({self._calendar_part(column, part)} AS BIGINT) & {WORDS - 1}"))
            case Pooled() | Intervals() | Hats() | Slope() | Items() | Cells():
                return self._code(factor)
            case _:
                assert_never(factor)

    def _level_hash(self, column: Column) -> str:
        text = self._dialect.text_level(self._column(column.name))
        match column.levels_are:
            case "text":
                pass
            case "bool":
                text = f"CASE {self._number(column)} WHEN 1 THEN 'true' WHEN 0 THEN 'false' END"
            case "number":
                text = self._whole_number_text(self._share(text))
            case _:
                assert_never(column.levels_are)
        text = self._share(self._unless_among(text, self._fitted.design.reading.missing_texts))
        if column.levels_are == "number":  # Each database spells a fraction, and an exponent, in its own way.
            self._unhashable += [f"lower({text}) LIKE '{pattern}'" for pattern in ("%.%", "%e+%", "%e-%", "+%")]
        if self._dialect.lacks_utf8:
            self._unhashable.append(self._dialect.lacks_utf8)
        return self._hashing.of_text(text, seed_of(column.name))

    def _whole_number_text(self, text: str) -> str:
        """A column of floats or decimals spells 7 as 7.0, and may have NaN and a negative zero."""
        is_whole = f"rtrim(ltrim({text}, '-0123456789'), '0') = '.'"
        digits = f"CASE WHEN {is_whole} THEN rtrim(rtrim({text}, '0'), '.') ELSE {text} END"
        short = self._share(digits)
        return f"CASE lower({short}) WHEN 'nan' THEN NULL WHEN '-0' THEN '0' ELSE {short} END"


def _centred(number: str, centre: float, coef: float, missing: float) -> str | None:
    return f"COALESCE(({number} - {real(centre)}) * {real(coef)}, {real(missing)})" if coef or missing else None


def _vector(numbers: Sequence[str], addend: Addend, score: int) -> str | None:
    element_missing = addend.element_missing[:, score]
    pieces = list(filter(None, map(_centred, numbers, addend.centre, addend.coef[:, score], element_missing)))
    total = chain("\n      + ", pieces) if pieces else None
    if not (addend.missing[score] or element_missing.any()):
        return total
    return f"CASE WHEN {call('COALESCE', numbers)} IS NULL THEN {real(addend.missing[score])} ELSE {total or 0} END"
