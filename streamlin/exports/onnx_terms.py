"""The primitives as nodes of an ONNX graph. NaN stands for a missing number."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, assert_never

import numpy as np

from streamlin.design.naming import distinct
from streamlin.exports.codes import CYCLES, Codes, Corner
from streamlin.exports.coefficients import Addend, addends_of, input_columns, offset_column, refusal
from streamlin.exports.comparisons import in_both_precisions, missing_numbers, tolerant_edges
from streamlin.exports.hashing import FINALISER, WORDS, seed_of
from streamlin.exports.onnx_calendar import calendar_part, local_seconds
from streamlin.exports.onnx_graph import Graph, Operand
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
    Levels,
    Lookup,
    Operation,
    Pooled,
    Slope,
    Value,
    simple_factors,
)

# By operator and number of operands.
_OPERATORS = {
    ("+", 2): "Add", ("-", 2): "Sub", ("*", 2): "Mul", ("/", 2): "Div",
    ("-", 1): "Neg", ("log", 1): "Log", ("sqrt", 1): "Sqrt", ("abs", 1): "Abs",
}  # fmt: skip

_Weighted = tuple[str, tuple[str, ...]]  # an integer for each row, and the values that multiply its coefficient


class _Coded(NamedTuple):
    code: str  # within the factor's range even where the row has no level
    gaps: str  # true where it has none
    corners: Sequence[Corner] = (Corner(0),)


class OnnxTerms:
    def __init__(self, fitted: Fitted, graph: Graph) -> None:
        self._fitted = fitted
        self._graph = graph
        self._addends = addends_of(fitted)
        self._codes = Codes(self._addends, "ONNX")
        self._columns = {column.name: column for column in input_columns(fitted)}
        self._values: dict[Expression, Operand] = {}
        self._clocks: dict[Column, str] = {}
        self._coded: dict[Factor, _Coded] = {}
        # ONNX has no null string, so one that is no level stands for it.
        levels = {str(level) for levels in self._codes.levels_by_column.values() for level in levels}
        self.missing_text = distinct([*levels, "<missing>"])[-1] if "" in levels else ""

    def declare_inputs(self) -> None:
        """A column that is both levels and something else is declared as the latter."""
        layout = self._fitted.layout
        for column in self._columns.values():
            declare = partial(self._graph.input, column.name)
            match column.kind:
                case "category" if self._codes.level_type(column) == "text":
                    declare(object, [], f"{self.missing_text!r} if missing")
                case "number" | "bool" | "category":
                    declare(float, [], "NaN if missing")
                case "vector":
                    declare(float, [column.width], "NaN if missing")
                case "sparse":
                    declare(float, [max(layout.sparse_stop - layout.sparse_first, 0)], "a dense matrix")
                case "date" | "time":
                    declare(float, [], "seconds since 1970; NaN if missing")
                case "tags" | "map":
                    raise refusal("ONNX", "words, tags or maps", [column.name])
                case _:
                    assert_never(column.kind)

    def summands(self) -> Iterator[str]:
        """Yield what is to be added to the scores, each of the shape [rows, scores]."""
        graph = self._graph
        values: list[str] = []
        dense: list[Addend] = []
        for addend in self._addends:
            primitive = addend.primitive
            match primitive:
                case Value(expression):
                    values.append(graph.column(self._value(expression)))
                    dense.append(addend)
                case Elements(column):
                    yield self._vector(column.name, addend)
                case Lookup(_, factor):
                    yield self._looked_up(self._code(factor), self._codes.table(factor, addend), addend.missing)
                case Buckets(factor):
                    yield self._in_buckets(factor, addend)
                case Bag():
                    raise refusal("ONNX", "words, tags or maps", [addend.term])
                case Entries(column):
                    yield graph("MatMul", column.name, addend.coef)
                case _:
                    assert_never(primitive)
        if dense:  # One product serves them all.
            centre = np.concatenate([addend.centre for addend in dense])
            coef = np.vstack([addend.coef for addend in dense])
            present, gaps = self._centred_product(graph("Concat", *values, axis=1), centre, coef)
            yield graph("Add", present, graph("MatMul", gaps, np.vstack([addend.missing for addend in dense])))
        if offset := offset_column(self._fitted):
            declared = self._columns[offset.name]
            if declared.kind == "category" and self._codes.level_type(declared) == "text":
                raise refusal("ONNX", "an offset that is also a category of text", [offset.name])
            yield graph.column(self._value(offset))

    def _centred_product(self, values: str, centre: np.ndarray, coef: np.ndarray) -> tuple[str, str]:
        """Return what the values that are present add, and 1 for each that is not."""
        graph = self._graph
        gaps = graph("IsNaN", values)
        centred = graph("Where", gaps, 0.0, graph("Sub", values, centre))
        return graph("MatMul", centred, coef), graph.cast(gaps, float)

    def _vector(self, values: str, addend: Addend) -> str:
        graph = self._graph
        present, gaps = self._centred_product(values, addend.centre, addend.coef)
        wholly = graph("ReduceMin", gaps, np.array([1]))
        of_elements = graph("MatMul", graph("Sub", gaps, wholly), addend.element_missing)
        return graph("Add", present, graph("Add", of_elements, graph("Mul", wholly, addend.missing)))

    def _looked_up(self, coded: _Coded, table: np.ndarray, missing: np.ndarray) -> str:
        graph = self._graph
        codes = [(graph("Add", coded.code, offset) if offset else coded.code, by) for offset, by in coded.corners]
        return self._total(codes, coded.gaps, table, missing)

    def _in_buckets(self, factor: Levels | Cells, addend: Addend) -> str:
        graph = self._graph
        hashes: list[_Weighted] = [(graph.named(seed_of(addend.term)), ())]
        factors = [self._level_number(each) for each in simple_factors(factor)]
        for coded in factors:
            hashes = [
                (self._mixed(word, graph("Add", coded.code, corner.offset)), weights + corner.weights)
                for word, weights in hashes
                for corner in coded.corners
            ]
        buckets = [(graph("Mod", word, len(addend.coef)), weights) for word, weights in hashes]
        return self._total(buckets, graph.fold("Or", [coded.gaps for coded in factors]), addend.coef, addend.missing)

    def _level_number(self, factor: Factor) -> _Coded:
        """Return the word that stands for a factor's level in the hash of a cell."""
        graph = self._graph
        match factor:
            case Levels(column):  # No standard operator reads the bytes of a string.
                advice = "Use --to sql or --to json, or fit with category(x, min_rows=50) as a term or factor."
                raise refusal("ONNX", "hashed columns", [column.name], advice)
            case CalendarPart(column, part):
                level = calendar_part(graph, self._clock(column), part)
                return _Coded(graph("Mod", level, WORDS), graph("IsNaN", column.name))
            case Pooled() | Intervals() | Hats() | Slope() | Items() | Cells():
                return self._code(factor)
            case _:
                assert_never(factor)

    def _mixed(self, state: str, word: str) -> str:
        """Return MurmurHash3's finaliser of the XOR of two words."""
        graph = self._graph
        state = graph("BitwiseXor", state, word)
        for shift, multiplier in FINALISER:
            state = graph("BitwiseXor", state, graph("Div", state, 1 << shift))
            state = graph("Mod", graph("Mul", state, multiplier), WORDS)
        return state

    def _total(self, codes: Sequence[_Weighted], gaps: str, table: np.ndarray, missing: np.ndarray) -> str:
        graph = self._graph
        coef = graph.named(table)
        corners = []
        for code, weights in codes:
            found = graph("Gather", coef, code)
            if weights:
                found = graph("Mul", found, graph.column(graph.fold("Mul", weights)))
            corners.append(found)
        return graph("Where", graph.column(gaps), missing, graph.fold("Add", corners))

    def _value(self, expression: Expression) -> Operand:
        if expression not in self._values:
            self._values[expression] = self._computed(expression)
        return self._values[expression]

    def _computed(self, expression: Expression) -> Operand:
        graph = self._graph
        match expression:
            case Column(name):
                value = name
                for number in missing_numbers(expression, self._fitted.design.reading):
                    value = graph("Where", graph("Equal", value, float(number)), np.nan, value)
                return value
            case Constant(number):
                return float(number)
            case Days(column):
                return graph("Div", column.name, float(DAY))
            case Operation(operator, operands):
                result = self._operation(operator, [self._value(operand) for operand in operands])
                return graph("Where", graph("Less", graph("Abs", result), LARGEST_NUMBER), result, np.nan)
            case _:
                assert_never(expression)

    def _operation(self, operator: str, operands: list[Operand]) -> str:
        graph = self._graph
        match operator, operands:
            case "**", [base, exponent]:
                # A power of 0, and any power of 1, would be 1 even where the other operand is NaN.
                gaps = graph("Or", graph("IsNaN", base), graph("IsNaN", exponent))
                return graph("Where", gaps, np.nan, graph("Pow", base, exponent))
            case "log1p", [x]:
                # The quotient makes up for the rounding of 1 + x, as Kahan showed.
                rounded = graph("Add", x, 1.0)
                log = graph("Mul", graph("Log", rounded), graph("Div", x, graph("Sub", rounded, 1.0)))
                return graph("Where", graph("Equal", rounded, 1.0), x, log)
            case "clip", [x, low, high]:
                return graph.clipped(x, low, high)
        return graph(_OPERATORS[operator, len(operands)], *operands)

    def _code(self, factor: Factor) -> _Coded:
        if factor not in self._coded:
            self._coded[factor] = self._new_code(factor)
        return self._coded[factor]

    def _new_code(self, factor: Factor) -> _Coded:
        graph = self._graph
        match factor:
            case Levels(column) | Pooled(Levels(column)):
                return self._category(factor, column)
            case CalendarPart(column, part):
                level = calendar_part(graph, self._clock(column), part)
                code = level if part in CYCLES else graph.position(level, self._codes.listed(factor))
                return _Coded(code, graph("IsNaN", column.name))
            case Intervals(expression):
                return self._interval(self._value(expression), tolerant_edges(factor))
            case Hats(expression, knots):
                return self._hats(self._value(expression), knots)
            case Slope(expression):
                value = self._value(expression)
                return self._interval(value, [])._replace(corners=[Corner(0, (graph.named(value),))])
            case Items():
                raise ValueError("items have no one code for each row")
            case Cells():
                return self._cells(factor)
            case _:
                assert_never(factor)

    def _clock(self, column: Column) -> str:
        if column not in self._clocks:
            self._clocks[column] = local_seconds(self._graph, column.name, column.zone)
        return self._clocks[column]

    def _category(self, factor: Levels | Pooled, column: Column) -> _Coded:
        graph = self._graph
        levels = self._codes.typed_levels(factor, column)
        codes = {level: code for code, level in enumerate(levels)}
        input_kind = self._columns[column.name].kind
        if input_kind == "date":
            days = np.array(levels, "datetime64[D]").astype(np.int64).tolist()
            code = graph.position(calendar_part(graph, self._clock(self._columns[column.name]), "date"), days)
            return _Coded(code, graph("IsNaN", column.name))
        if self._codes.level_type(column) != "text":
            value = self._value(column)
            # The NaN keeps the keys from being empty; runtimes differ on whether it matches.
            keys = in_both_precisions(codes) | {np.nan: len(levels)}
            return _Coded(graph.encoded(value, keys, float, len(levels)), graph("IsNaN", value))
        if input_kind != "category":
            raise refusal("ONNX", "a number that is also a category with integers past 2⁵³", [column.name])
        missing = dict.fromkeys([self.missing_text, *self._fitted.design.reading.missing_texts], -1)
        code = graph.encoded(column.name, codes | missing, object, len(levels))
        gaps = graph("Less", code, 0)
        return _Coded(graph("Where", gaps, 0, code), gaps)

    def _interval(self, value: Operand, edges: Sequence[float]) -> _Coded:
        graph = self._graph
        gaps = graph("IsNaN", value)
        if not edges:
            return _Coded(graph("Mul", graph.cast(gaps, np.int64), 0), gaps)
        return _Coded(graph.step(value, np.array(edges, float), range(len(edges) + 1)), gaps)

    def _hats(self, value: Operand, knots: Sequence[float]) -> _Coded:
        graph = self._graph
        left = self._interval(value, knots[1:-1])
        if len(knots) == 1:
            return left
        points = np.array(knots, float)
        beyond_left = graph("Sub", value, graph("Gather", points, left.code))
        share = graph.clipped(graph("Div", beyond_left, graph("Gather", np.diff(points), left.code)), 0.0, 1.0)
        return left._replace(corners=[Corner(0, (graph("Sub", 1.0, share),)), Corner(1, (share,))])

    def _cells(self, cells: Cells) -> _Coded:
        graph = self._graph
        coding = self._codes.cell_coding(cells)
        factors = [self._code(factor) for factor in cells.factors]
        places = [graph("Mul", factors[place].code, stride) for place, stride in coding.grid_strides.items()]
        if coding.key_strides:
            keys = [graph("Mul", factors[place].code, stride) for place, stride in coding.key_strides.items()]
            grid = graph.fold("Add", keys)
            if coding.keys is not None:
                grid = graph.position(grid, list(coding.keys))
            places.append(graph("Mul", grid, coding.grid_size))
        corners = coding.corners([factor.corners for factor in factors])
        return _Coded(graph.fold("Add", places), graph.fold("Or", [factor.gaps for factor in factors]), corners)
