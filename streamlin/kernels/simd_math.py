"""Arithmetic on the vectors of `simd`, lane by lane."""

import math
from collections.abc import Callable
from typing import Any

from streamlin.kernels.jit import intrinsic
from streamlin.kernels.simd import LANES, cgutils, ir, types

# An instruction with flags of its own is spared the kernel's licence to reorder, under which LLVM would also turn
# a product with a reciprocal back into a division.
_FUSED = ["contract"]
# In two parts, the first so short that its multiples are exact.
_LOG_TWO = (0.693145751953125, 1.4286068203094173e-06)
# Products of smaller values would be subnormal, which is slow.
_LEAST_EXPONENT = -300.0


def _lanewise(operation: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return operation(builder, *arguments)

        return left(left, right), generate

    return apply


def _unary(operation: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def apply(_: Any, vector: Any) -> Any:
        return vector(vector), lambda context, builder, signature, arguments: operation(builder, *arguments)

    return apply


def _call(builder: Any, name: str, vector: Any) -> Any:
    kind = ir.FunctionType(vector.type, [vector.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64"), [vector])


def _each(like: Any, value: float) -> Any:
    return ir.Constant(like.type, [value] * LANES)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """By Estrin's scheme, in which a result waits for four or five operations rather than for one a term."""
    terms = [_each(x, coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        joined = [builder.fadd(builder.fmul(high, x, flags=_FUSED), low, flags=_FUSED) for low, high in pairs]
        terms, x = joined + terms[2 * len(joined) :], builder.fmul(x, x, flags=_FUSED)
    return terms[0]


def _exp(builder: Any, x: Any) -> Any:
    """e^x = 2^k e^r with |r| ≤ ½ log 2, where thirteen terms of the series leave only rounding."""
    x = builder.select(builder.fcmp_ordered("<", x, _each(x, _LEAST_EXPONENT)), _each(x, _LEAST_EXPONENT), x)
    k = _call(builder, "rint", builder.fmul(x, _each(x, 1 / math.log(2))))
    for part in _LOG_TWO:
        x = builder.fadd(builder.fmul(k, _each(x, -part), flags=_FUSED), x, flags=_FUSED)
    whole = builder.sext(builder.fptosi(k, ir.VectorType(ir.IntType(32), LANES)), ir.VectorType(ir.IntType(64), LANES))
    power = builder.bitcast(builder.shl(builder.add(whole, _each(whole, 1023)), _each(whole, 52)), x.type)
    return builder.fmul(_polynomial(builder, x, [1 / math.factorial(n) for n in range(14)]), power, flags=_FUSED)


def _log1p(builder: Any, x: Any) -> Any:
    """log(1 + x) = 2 artanh z for z = x / (2 + x), which is at most ⅓."""
    z = builder.fdiv(x, builder.fadd(x, _each(x, 2.0)))
    return builder.fmul(_polynomial(builder, builder.fmul(z, z), [2 / (2 * n + 1) for n in range(17)]), z)


def _unless_nan(builder: Any, value: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered("==", value, value), value, other)


def _where(comparison: str) -> Any:
    """1 where the comparison holds, else 0."""
    return _lanewise(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(comparison, a, b), a.type))


add = _lanewise(lambda builder, a, b: builder.fadd(a, b))
multiply = _lanewise(lambda builder, a, b: builder.fmul(a, b, flags=_FUSED))
divide = _lanewise(lambda builder, a, b: builder.fdiv(a, b, flags=_FUSED))
subtract = _lanewise(lambda builder, a, b: builder.fsub(a, b))
lesser = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
greater = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
is_equal, is_greater = _where("=="), _where(">")
zero_if_nan = _unary(lambda builder, a: _unless_nan(builder, a, _each(a, 0.0)))
unless_nan = _lanewise(_unless_nan)
absolute = _unary(lambda builder, a: _call(builder, "fabs", a))
square_root = _unary(lambda builder, a: _call(builder, "sqrt", a))
# libm's are scalar, and would cost more than a row's share of the Hessian.
exp_of_negative, log1p_of_fraction = _unary(_exp), _unary(_log1p)


@intrinsic
def first_lane(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(arguments[0], ir.IntType(32)(0))

    return types.float64(vector), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,), lanes = arguments, LANES
        while lanes > 1:
            lanes //= 2
            kind = ir.VectorType(ir.IntType(32), lanes)
            halves = (ir.Constant(kind, list(range(start, start + lanes))) for start in (0, lanes))
            sums = builder.fadd(*[builder.shuffle_vector(sums, sums, half) for half in halves])
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float64(vector), generate
