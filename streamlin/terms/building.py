"""From the trees of --terms to terms, given a way to find columns. Each kind of term reads its own arguments."""

import difflib
from collections.abc import Callable

from streamlin.errors import DataError, StreamlinError, UsageError
from streamlin.limits import MAX_TERM_FEATURES, MAX_TERMS
from streamlin.terms import KINDS, Term, usual_term
from streamlin.terms.expression import Formula
from streamlin.terms.primitives import (
    FUNCTIONS,
    LARGEST_NUMBER,
    Column,
    ColumnKind,
    Constant,
    Days,
    Expression,
    Operation,
    columns_in,
)
from streamlin.terms.syntax import Call, Literal, Name, Node, error_at, is_auto, parse

# Given a name and the kind that its place in a term calls for, if any, returns the column or raises an error.
ColumnFinder = Callable[[str, ColumnKind | None], Column]

_OPERATORS = ("+", "-", "*", "/", "**")
_HOLDS = {
    "category": "levels", "date": "dates", "time": "times", "vector": "lists", "sparse": "sparse rows",
    "tags": "tags", "map": "maps",
}  # fmt: skip


def has_auto(text: str) -> bool:
    return bool(text) and any(map(is_auto, parse(text)))


def written_terms(text: str, find: ColumnFinder) -> list[Term]:
    """Return the terms that the text spells out, each once, without the parameters that come from the data."""
    builder = Builder(text, find)
    terms: dict[tuple[str, ...], Term] = {}
    features = 0
    for node in parse(text):
        if is_auto(node):
            continue
        if len(terms) == MAX_TERMS:
            raise builder.error(node, f"there are more than {MAX_TERMS:,} terms.")
        term = builder.term(node)
        # The order of a product's factors changes only the names of its features.
        key = tuple(sorted(each.text for each in term.simple_terms))
        if key in terms:
            continue
        terms[key] = term
        features += term.features_asked
        if features > MAX_TERM_FEATURES:
            raise builder.error(node, f"the terms up to here make more than {MAX_TERM_FEATURES:,} features.")
    return list(terms.values())


class Builder:
    def __init__(self, text: str, find: ColumnFinder) -> None:
        self._text = text
        self._find = find

    def error(self, node: Node, problem: str) -> StreamlinError:
        return error_at(self._text, node.place, problem)

    def term(self, node: Node) -> Term:
        if isinstance(node, Name):
            return usual_term(self.column(node))
        if isinstance(node, Call):
            for kind in KINDS.values():
                if node.function in kind.functions:
                    return kind.from_call(node, self)
        return Formula(self.varying_expression(node))

    def column(self, node: Node, wanted: ColumnKind | None = None) -> Column:
        if isinstance(node, Literal) and isinstance(node.value, str):
            raise self.error(node, "quotes make text. Put a column's name in backticks, or leave it bare.")
        if not isinstance(node, Name):
            raise self.error(node, "expected the name of a column.")
        if is_auto(node):
            raise self.error(node, "auto stands alone between commas. A column of that name goes in backticks.")
        try:
            return self._find(node.name, wanted)
        except (DataError, UsageError) as error:
            raise type(error)(str(self.error(node, str(error)))) from None

    def time_column(self, call: Call) -> Column:
        """Return the one argument of a function of a date or time."""
        self.check(call, f"{call.function}(t)")
        column = self.column(call.arguments[0], "time")
        if column.kind not in ("date", "time"):
            problem = f"{call.function} needs dates or times, and {column.name!r} holds none."
            raise self.error(call.arguments[0], f"{problem} In text, --date-format says how they are spelt.")
        return column

    def varying_expression(self, node: Node) -> Expression:
        expression = self._expression(node)
        if not columns_in(expression):
            raise self.error(node, "this has no column in it, so it is the same in every row.")
        return expression

    def _expression(self, node: Node) -> Expression:
        if isinstance(node, Literal) and not isinstance(node.value, str):
            return Constant(self.number(node))
        if not isinstance(node, Call):
            column = self.column(node)
            if column.kind not in ("number", "bool"):
                advice = dict.fromkeys(["category", "tags", "map"], " Write a product with levels as a:b.")
                advice |= {"vector": "", "sparse": ""}
                hint = advice.get(column.kind, " days(t) is a time as a number.")
                raise self.error(node, f"{column.name!r} holds {_HOLDS[column.kind]}, not numbers.{hint}")
            return column
        if node.function == "days":
            return Days(self.time_column(node))
        if node.function == "clip":
            self.check(node, "clip(x, 0, 90)", arguments=range(3, 4))
            low, high = map(self.number, node.arguments[1:])
            if low >= high:
                raise self.error(node.arguments[1], "the lower bound must come first.")
        elif node.function in FUNCTIONS:
            self.check(node, f"{node.function}(x)")
        elif node.function not in _OPERATORS:
            raise self._unknown(node)
        return Operation(node.function, tuple(map(self._expression, node.arguments)))

    def _unknown(self, call: Call) -> StreamlinError:
        of_terms = [function for kind in KINDS.values() for function in kind.functions if function.isidentifier()]
        if call.function in of_terms:
            return self.error(call, f"{call.function} gives many features, not one number. Multiply it as a:b.")
        known = [*FUNCTIONS, "days", *of_terms]
        close = difflib.get_close_matches(call.function.lower(), known, 1)
        advice = f"Did you mean {close[0]}?" if close else f"There are {', '.join(known)}."
        return self.error(call, f"there is no function {call.function[:40]!r}. {advice}")

    def check(self, call: Call, usage: str, arguments: range = range(1, 2), keywords: tuple[str, ...] = ()) -> None:
        """Refuse a call with other arguments than these. `usage` shows how to write it."""
        for keyword, value in call.keywords.items():
            if keyword not in keywords:
                raise self.error(value, f"{call.function} takes no {keyword}=. Write {usage}.")
        if len(call.arguments) not in arguments:
            raise self.error(call, f"{call.function} has the wrong number of arguments. Write {usage}.")

    def number(self, node: Node) -> float:
        if not isinstance(node, Literal) or isinstance(node.value, str):
            raise self.error(node, "expected a plain number.")
        if abs(node.value) >= LARGEST_NUMBER:
            raise self.error(node, "this number is too large.")
        return float(node.value) or 0.0  # never a negative zero

    def rising_numbers(self, nodes: tuple[Node, ...]) -> tuple[float, ...]:
        numbers = tuple(map(self.number, nodes))
        for node, earlier, later in zip(nodes[1:], numbers, numbers[1:], strict=False):
            if later <= earlier:
                raise self.error(node, "each number must be larger than the one before it.")
        return numbers

    def whole_keyword(self, call: Call, keyword: str, low: int, high: int) -> int | None:
        node = call.keywords.get(keyword)
        if node is None:
            return None
        if not (isinstance(node, Literal) and isinstance(node.value, int) and low <= node.value <= high):
            raise self.error(node, f"{keyword} must be a whole number from {low:,} to {high:,}.")
        return node.value
