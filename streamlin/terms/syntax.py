"""The closed grammar of --terms, from text to a tree. Nothing in the text is ever run.

terms   = term {"," term}
term    = sum {":" sum}
sum     = product {("+" | "-") product}
product = signed {("*" | "/") signed}
signed  = "-" signed | atom ["**" signed]
atom    = number | 'text' | name | `name` | "(" sum ")" | name "(" argument {"," argument} ")"
argument = [name "="] sum
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from streamlin.errors import UsageError
from streamlin.limits import MAX_TERM_DEPTH, MAX_TERMS_TEXT

_NAME = r"[^\W\d]\w*(?:\.\w+)*"
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?![\w.]))
    |(?P<name>{_NAME})
    |(?P<quoted>`(?:[^`]|``)*+`)
    |(?P<text>'(?:[^']|'')*+'|"(?:[^"]|"")*+")
    |(?P<sign>\*\*|[-+*/:,()=])""",
    re.VERBOSE,
)
_SPACE = re.compile(r"\s*")
_HINTS = {"^": "Write a power as x ** 2.", "~": "Name the target with --target, and list only the terms here."}
_SHOWN_AROUND = 30
AUTO = "auto"


@dataclass(frozen=True)
class Literal:
    place: int  # of its first character, from 0
    value: int | float | str


@dataclass(frozen=True)
class Name:
    place: int
    name: str
    quoted: bool = False


@dataclass(frozen=True)
class Call:
    """A function or an operator, with its arguments. A negation is "-" with one argument."""

    place: int
    function: str
    arguments: tuple["Node", ...]
    keywords: dict[str, "Node"] = field(default_factory=dict)
    depth: int = 1


Node = Literal | Name | Call


def is_auto(node: Node) -> bool:
    return isinstance(node, Name) and node.name == AUTO and not node.quoted


def quoted_name(name: str) -> str:
    """Return a column's name as --terms takes it."""
    if re.fullmatch(_NAME, name) and name != AUTO:
        return name
    return "`" + name.replace("`", "``") + "`"


def literal_text(value: object) -> str:
    """Return a number, bool or text as --terms takes it, without losing a digit."""
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return repr(value).lower().removesuffix(".0")


def error_at(text: str, place: int, problem: str) -> UsageError:
    """Return an error that shows the text around a place, and points at it."""
    start = max(place - _SHOWN_AROUND, 0)
    shown = "".join(each if each.isprintable() else " " for each in text[start : place + _SHOWN_AROUND])
    return UsageError(f"--terms, at character {place + 1}: {problem}\n  {shown}\n  {' ' * (place - start)}^")


def parse(text: str) -> list[Node]:
    """Return a tree for each term. A product of terms is a call of ":"."""
    if len(text) > MAX_TERMS_TEXT:
        raise UsageError(f"--terms has {len(text):,} characters, and the limit is {MAX_TERMS_TEXT:,}.")
    return _Parser(text).terms()


class _Token(NamedTuple):
    kind: str  # a group of _TOKEN, or "end"
    text: str
    place: int


def _tokens(text: str) -> list[_Token]:
    tokens = []
    place = _after_space(text, 0)
    while place < len(text):
        match = _TOKEN.match(text, place)
        if match is None:
            sign = text[place]
            if sign in "`'\"":
                raise error_at(text, place, "this quote is never closed.")
            hint = _HINTS.get(sign, "Put an odd name in backticks, as in `net income`.")
            raise error_at(text, place, f"{sign!r} has no meaning here. {hint}")
        tokens.append(_Token(match.lastgroup or "", match[0], place))
        place = _after_space(text, match.end())
    return [*tokens, _Token("end", "", len(text))]


def _after_space(text: str, place: int) -> int:
    match = _SPACE.match(text, place)
    assert match
    return match.end()


class _Parser:
    """Recursive descent, with a method for each line of the grammar."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = _tokens(text)
        self._index = 0
        self._nesting = 0

    def terms(self) -> list[Node]:
        terms = [self._term()]
        while self._take(",") and self._next.kind != "end":
            terms.append(self._term())
        if self._next.kind != "end":
            raise self._unexpected("a comma between terms")
        return terms

    def _term(self) -> Node:
        factors = [self._sum()]
        while self._take(":"):
            factors.append(self._sum())
        return factors[0] if len(factors) == 1 else Call(factors[0].place, ":", tuple(factors))

    def _sum(self) -> Node:
        return self._chain(self._product, "+", "-")

    def _product(self) -> Node:
        return self._chain(self._signed, "*", "/")

    def _chain(self, operand: Callable[[], Node], *operators: str) -> Node:
        node = operand()
        while operator := self._take(*operators):
            node = self._call(operator, [node, operand()], {})
        return node

    def _signed(self) -> Node:
        self._nesting += 1
        if self._nesting > MAX_TERM_DEPTH:
            raise self._too_deep(self._next.place)
        node: Node
        if minus := self._take("-"):
            node = self._signed()
            if isinstance(node, Literal) and not isinstance(node.value, str):
                node = Literal(minus.place, -node.value)
            else:
                node = self._call(minus, [node], {})
        else:
            node = self._atom()
            if power := self._take("**"):
                node = self._call(power, [node, self._signed()], {})
        self._nesting -= 1
        return node

    def _atom(self) -> Node:
        if self._take("("):
            node = self._sum()
            self._close()
            return node
        token = self._next
        if token.kind in ("sign", "end"):
            raise self._unexpected("a column, a number or a function")
        self._index += 1
        if token.kind == "number":
            if not math.isfinite(float(token.text)):
                raise error_at(self._text, token.place, "this number is too large.")
            is_whole = token.text.isdecimal() and len(token.text) <= 20
            return Literal(token.place, int(token.text) if is_whole else float(token.text))
        if token.kind == "name":
            return self._arguments(token) if self._take("(") else Name(token.place, token.text)
        quote = token.text[0]
        inside = token.text[1:-1].replace(2 * quote, quote)
        return Name(token.place, inside, quoted=True) if token.kind == "quoted" else Literal(token.place, inside)

    def _arguments(self, function: _Token) -> Call:
        arguments: list[Node] = []
        keywords: dict[str, Node] = {}
        while True:
            first = self._next
            if first.kind == "name" and self._tokens[self._index + 1].text == "=":
                if first.text in keywords:
                    raise error_at(self._text, first.place, f"{first.text} is given twice.")
                self._index += 2
                keywords[first.text] = self._sum()
            else:
                arguments.append(self._sum())
            if not self._take(","):
                self._close()
                return self._call(function, arguments, keywords)

    def _call(self, function: _Token, arguments: list[Node], keywords: dict[str, Node]) -> Call:
        inner = [node.depth for node in (*arguments, *keywords.values()) if isinstance(node, Call)]
        depth = 1 + max(inner, default=0)
        if depth > MAX_TERM_DEPTH:
            raise self._too_deep(function.place)
        return Call(function.place, function.text, tuple(arguments), keywords, depth)

    @property
    def _next(self) -> _Token:
        return self._tokens[self._index]

    def _take(self, *signs: str) -> _Token | None:
        token = self._next
        if token.kind != "sign" or token.text not in signs:
            return None
        self._index += 1
        return token

    def _close(self) -> None:
        if not self._take(")"):
            raise self._unexpected("a closing bracket")

    def _unexpected(self, wanted: str) -> UsageError:
        token = self._next
        found = "the text ends" if token.kind == "end" else f"found {token.text[:_SHOWN_AROUND]!r}"
        hint = " Put a name with spaces in backticks." if token.kind == "name" else ""
        return error_at(self._text, token.place, f"expected {wanted}, but {found}.{hint}")

    def _too_deep(self, place: int) -> UsageError:
        return error_at(self._text, place, f"the term has more than {MAX_TERM_DEPTH} operations within each other.")
