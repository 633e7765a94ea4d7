"""Rules such as `arr_delay > 15`, which define a target or a holdout."""

import operator
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from streamlin.errors import UsageError

OPERATORS = {
    "==": operator.eq, "!=": operator.ne, "<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt,
}  # fmt: skip
_RULE = re.compile(r"""("[^"]+"|`[^`]+`|[^<>=]+?) *(==|!=|<=|>=|<|>)(.+)""", re.DOTALL)
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_FORM = "COLUMN OP VALUE, with one of == != < <= > >= and a number, an ISO date or a quoted string"


@dataclass(frozen=True)
class Rule:
    column: str
    operator: str
    value: Any  # a time is kept as its ISO text
    kind: Literal["number", "bool", "text", "time"]

    def __str__(self) -> str:
        shown = {"text": f'"{self.value}"', "bool": str(self.value).lower()}.get(self.kind, self.value)
        return f"{self.column} {self.operator} {shown}"


def looks_like_rule(text: str) -> bool:
    return any(sign in text for sign in "<>=")


def iso_time(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def parse_rule(text: str) -> Rule:
    match = _RULE.fullmatch(text.strip())
    if not match:
        raise UsageError(f"{text!r} is not a rule. Write {_FORM}.")
    column, sign, value = match[1], match[2], match[3].strip()
    if len(column) > 2 and column[0] == column[-1] and column[0] in '"`':
        column = column[1:-1]
    if len(value) >= 2 and value[0] == value[-1] and value[0] in "\"'" and value[0] not in value[1:-1]:
        return Rule(column, sign, value[1:-1], "text")
    if _NUMBER.fullmatch(value):
        return Rule(column, sign, int(value) if re.fullmatch(r"[+-]?\d{1,19}", value) else float(value), "number")
    if value.lower() in ("true", "false"):
        return Rule(column, sign, value.lower() == "true", "bool")
    if iso_time(value):
        return Rule(column, sign, value, "time")
    if re.search(r"(\s(?i:and|or)\s|[&|]).*[<>=]", value):
        raise UsageError(f"The rule {text!r} has more than one comparison. Write {_FORM}.")
    if re.fullmatch(r"[^\W\d][^\"']*", value):
        quoted = f"{match[1]} {sign} '{value}'"
        raise UsageError(f"The rule {text!r} needs quotes around its text, as in {quoted!r}.")
    raise UsageError(f"The rule {text!r} compares with {value!r}, which is no value. Write {_FORM}.")
