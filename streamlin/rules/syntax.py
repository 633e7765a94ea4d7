"""The text of a rule, parsed against a closed grammar.

    rule       = conjunct {"or" conjunct}
    conjunct   = factor {"and" factor}
    factor     = "not" factor | "(" rule ")" | column [test]
    test       = sign value | ["not"] "in" "(" value {"," value} ")" | ["not"] "between" value "and" value
               | "is" ["not"] "null"

A name needs no quotes, even with spaces or keywords in it, since the parser knows the table's columns.
"""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Literal

from streamlin.errors import UsageError
from streamlin.rules.tree import Comparison, Compound, Rule, ValueKind

MAX_LENGTH, MAX_DEPTH = 100_000, 16
_CONTEXT = 30

_SIGN = r"==|!=|<>|<=|>=|<|>|="
_SPELLINGS = {"=": "==", "<>": "!="}
_WORDED_TEST = r"\s(?:not\s+)?(?:in\s*\(|between\s)|\sis\s+(?:not\s+)?null\b"
_JOINT = r"\s(?:and|or)\b|[)&|]|$"
_NAME_END = re.compile(rf"{_SIGN}|{_WORDED_TEST}|\s(?:in|is|not|like)\s|{_JOINT}", re.IGNORECASE)
_AFTER_NAME = re.compile(rf"\s*(?:{_SIGN}|{_WORDED_TEST}|{_JOINT})", re.IGNORECASE)
_VALUE_END = re.compile(rf",|{_JOINT}", re.IGNORECASE)
_QUOTED_NAME = r'"(?:[^"]|"")+"|`(?:[^`]|``)+`'
_QUOTED_TEXT = r"""'(?:[^']|'')*'|"(?:[^"]|"")*\""""
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_ONE_COMPARISON = re.compile(r"""("[^"]+" *|`[^`]+` *|[^<>=]+?)(==|!=|<=|>=|<|>)(.+)""", re.DOTALL)
_VALUES = "a number, true, false, an ISO date or a quoted string"

Value = tuple[Any, ValueKind]


def looks_like_rule(text: str) -> bool:
    return bool(re.search(rf"[<>=]|{_WORDED_TEST}|^\s*not\s", text, re.IGNORECASE))


def iso_time(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def parse_rule(text: str, names: Sequence[str] = ()) -> Rule:
    """`names` are the table's columns. A rule may still name others, for the caller to refuse."""
    if len(text) > MAX_LENGTH:
        raise UsageError(
            f"A rule may have {MAX_LENGTH:,} characters, and this has {len(text):,}. Mark the rows in a column instead."
        )
    if re.search("[\ud800-\udfff]", text):
        raise UsageError(f"The rule {text[: 3 * _CONTEXT]!r} holds bytes that are not text. Type it in UTF-8.")
    folded = {name.lower() for name in names}
    return _one_comparison(text.strip(), folded) or _Parser(text.strip(), folded).whole()


def _one_comparison(text: str, names: set[str]) -> Comparison | None:
    """One known column, a sign and a value are a comparison, whatever brackets, quotes or keywords they hold."""
    if not (match := _ONE_COMPARISON.fullmatch(text)):
        return None
    column, written = match[1].rstrip(" "), match[3].strip()
    if len(column) > 2 and column[0] == column[-1] and column[0] in '"`':
        column = column[1:-1]
    is_text = len(written) >= 2 and written[0] == written[-1] in "\"'" and written[0] not in written[1:-1]
    value: Value | None = (written[1:-1], "text") if is_text else _bare_value(written)
    return Comparison(column, match[2], *value) if value and column.lower() in names else None


def _bare_value(text: str) -> Value | None:
    if _NUMBER.fullmatch(text):
        return int(text) if re.fullmatch(r"[+-]?\d{1,19}", text) else float(text), "number"
    if text.lower() in ("true", "false"):
        return text.lower() == "true", "bool"
    return (text, "time") if iso_time(text) else None


def _unquoted(text: str) -> str:
    return text[1:-1].replace(2 * text[0], text[0])


class _Parser:
    def __init__(self, text: str, names: set[str]) -> None:
        self._text = text
        self._at = 0
        self._depth = 0
        self._names = names
        self._name_lengths = sorted({len(name) for name in names if name}, reverse=True)

    def whole(self) -> Rule:
        rule = self._rule()
        if self._take(r"(?=[&|])") is not None:
            raise self._error("write 'and' or 'or' between two comparisons")
        if self._take(r"(?=\))") is not None:
            raise self._error("this bracket was never opened")
        if self._take("$") is None:
            raise self._error("expected 'and', 'or' or the end")
        return rule

    def _take(self, pattern: str) -> str | None:
        """Pass any spaces, and then the pattern if it comes next."""
        while self._text[self._at : self._at + 1].isspace():
            self._at += 1
        match = re.compile(pattern, re.IGNORECASE).match(self._text, self._at)
        if match is None:
            return None
        self._at = match.end()
        return match[0]

    def _error(self, problem: str) -> UsageError:
        text, at = self._text, self._at
        shown = text if len(text) <= 3 * _CONTEXT else text[: 2 * _CONTEXT] + "..."
        rest = text[at : at + _CONTEXT] + "..." * (len(text) > at + _CONTEXT)
        place = f"at character {at + 1:,} ({rest!r})" if rest else "at its end"
        return UsageError(f"The rule {shown!r} cannot be read {place}: {problem}.")

    def _rule(self) -> Rule:
        return self._joined("or", lambda: self._joined("and", self._factor))

    def _joined(self, word: Literal["and", "or"], part: Callable[[], Rule]) -> Rule:
        parts = [part()]
        while self._take(rf"{word}\b"):
            parts.append(part())
        return parts[0] if len(parts) == 1 else Compound(word, tuple(parts))

    def _factor(self) -> Rule:
        self._take("")
        if (name := self._known_name()) is not None:
            return self._test(name)
        if self._take(r"not\b"):
            return Compound("not", (self._nested(self._factor),))
        if self._take(r"\("):
            rule = self._nested(self._rule)
            if not self._take(r"\)"):
                raise self._error("expected 'and', 'or' or a closing bracket")
            return rule
        return self._test(self._other_name())

    def _nested(self, part: Callable[[], Rule]) -> Rule:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self._error(f"brackets and 'not' may be nested {MAX_DEPTH} deep")
        rule = part()
        self._depth -= 1
        return rule

    def _known_name(self) -> str | None:
        """Take the longest of the table's names that stands here."""
        for length in self._name_lengths:
            name = self._text[self._at : self._at + length]
            if name.lower() in self._names and _AFTER_NAME.match(self._text, self._at + len(name)):
                self._at += len(name)
                return name
        return None

    def _other_name(self) -> str:
        if quoted := self._take(_QUOTED_NAME):
            return _unquoted(quoted)
        name = self._text_before(_NAME_END)
        if not name or name[0] in "'\"`" or re.match(r"(and|or)\b", name, re.IGNORECASE):
            raise self._error("expected a column's name")
        self._at += len(name)
        return name

    def _text_before(self, end: re.Pattern[str]) -> str:
        match = end.search(self._text, self._at)
        return self._text[self._at : match.start() if match else None].rstrip()

    def _test(self, column: str) -> Rule:
        if sign := self._take(_SIGN):
            return Comparison(column, _SPELLINGS.get(sign, sign), *self._value(f"{column} {sign} "))
        if self._take(r"is\b"):
            operator = "is not null" if self._take(r"not\b") else "is null"
            if not self._take(r"null\b"):
                raise self._error("expected 'null' or 'not null'")
            return Comparison(column, operator, None, "text")
        negated = self._take(r"not\b")
        if self._take(r"in\b"):
            return Comparison(column, "not in" if negated else "in", *self._list())
        if self._take(r"between\b"):
            low = Comparison(column, ">=", *self._value())
            if not self._take(r"and\b"):
                raise self._error("expected 'and' and the upper end")
            within = Compound("and", (low, Comparison(column, "<=", *self._value())))
            return Compound("not", (within,)) if negated else within
        if negated or self._take(r"(?=(and|or)\b|[)&|]|$)") is None:
            raise self._error("expected one of == != < <= > >=, 'in', 'between' or 'is null'")
        return Comparison(column, "", True, "bool")

    def _list(self) -> Value:
        if not self._take(r"\("):
            raise self._error("expected a list in brackets, such as (1, 2)")
        values: list[Any] = []
        kinds: list[ValueKind] = []
        while not values or self._take(","):
            if self._take(r"null\b"):
                values.append(None)
                continue
            start = self._at
            value, kind = self._value()
            if kinds and kind != kinds[0] and {kind, kinds[0]} != {"text", "time"}:
                self._at = start
                raise self._error("a list holds values of one type")
            values.append(value)
            kinds.append(kind)
        if not kinds:
            raise self._error("a list needs a value besides null; to find nulls, write 'is null'")
        if not self._take(r"\)"):
            raise self._error("expected a comma or a closing bracket")
        return tuple(values), "text" if "text" in kinds else kinds[0]

    def _value(self, before: str = "") -> Value:
        """`before` is the start of the comparison, for an example in a message."""
        if self._take(r"(date|timestamp)\s+(?=')") is not None or self._take("(?=['\"])") is not None:
            if quoted := self._take(_QUOTED_TEXT):
                return _unquoted(quoted), "text"
            raise self._error("this quote is never closed")
        written = self._text_before(_VALUE_END)
        if value := _bare_value(written):
            self._at += len(written)
            return value
        if written.lower() == "null":
            raise self._error("nothing equals null; write 'is null' or 'is not null'")
        if written.lower() in self._names:
            raise self._error(f"a column is compared with {_VALUES}, not with another column")
        if re.fullmatch(r"[^\W\d][^\"']*", written):
            example = f"{before}'{written}'"
            raise self._error(f"it needs quotes around its text, as in {example!r}")
        raise self._error(f"expected {_VALUES}")
