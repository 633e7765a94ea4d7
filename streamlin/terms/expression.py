"""One number computed from columns, such as `log(income)` or `debt / income`."""

from dataclasses import dataclass
from typing import assert_never

from streamlin.terms.base import Term
from streamlin.terms.primitives import Column, Constant, Days, Expression, Operation, Primitive, Value
from streamlin.terms.syntax import literal_text, quoted_name

# How tightly each operator binds. A negation binds between * and **.
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "**": 4}
_NEGATION, _ATOM = 3, 5


@dataclass(frozen=True)
class Formula(Term):
    kind = "expression"

    expression: Expression

    @property
    def text(self) -> str:
        return expression_text(self.expression)

    def lower(self) -> tuple[Primitive, ...]:
        return (Value(self.expression),)


def expression_text(expression: Expression, least_precedence: int = 0) -> str:
    """Return the expression as --terms takes it, in brackets if it binds less tightly than its place needs."""
    text, precedence = _spelt(expression)
    return text if precedence >= least_precedence else f"({text})"


def _spelt(expression: Expression) -> tuple[str, int]:
    match expression:
        case Column(name):
            return quoted_name(name), _ATOM
        case Constant(value):
            return literal_text(value), _NEGATION if value < 0 else _ATOM
        case Days(column):
            return f"days({quoted_name(column.name)})", _ATOM
        case Operation("-", (operand,)):
            return f"-{expression_text(operand, _NEGATION)}", _NEGATION
        case Operation("**", (base, exponent)):
            return f"{expression_text(base, _ATOM)} ** {expression_text(exponent, _NEGATION)}", _PRECEDENCE["**"]
        case Operation(operator, (left, right)):
            precedence = _PRECEDENCE[operator]
            return (
                f"{expression_text(left, precedence)} {operator} {expression_text(right, precedence + 1)}",
                precedence,
            )
        case Operation(function, operands):
            return f"{function}({', '.join(map(expression_text, operands))})", _ATOM
        case _:
            assert_never(expression)
