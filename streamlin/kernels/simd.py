"""Explicit vectors and raw pointers for Numba.

LLVM's own vectoriser stops at 256 bits and does not keep a block of sums in registers. LLVM lowers these
vectors to whatever the processor has, and the cache is keyed by the processor.
"""

from typing import Any

from streamlin.kernels import processor
from streamlin.kernels.jit import LazyModule, intrinsic

ir, types, cgutils = LazyModule("llvmlite.ir"), LazyModule("numba.core.types"), LazyModule("numba.core.cgutils")
compiler = LazyModule("streamlin.kernels.compiler")

LANES = 8 if "+avx512f" in processor.FEATURES else 4

_AHEAD_BYTES = 8192


def _int(value: int) -> Any:
    return ir.IntType(32)(value)


def _element(context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any) -> Any:
    """A pointer to element `arguments[1]` of the array `arguments[0]`, counted as if it were flat."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), pointee.as_pointer())


def _shuffle(builder: Any, left: Any, right: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes)))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_element(context, builder, signature, arguments, compiler.VECTOR), align=8)

    return compiler.vector(array, types.intp), generate


@intrinsic
def gather(_: Any, array: Any, index: Any, step: Any) -> Any:
    """A vector of the elements from `index` on that lie `step` apart."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, vector = (
            _element(context, builder, signature, arguments, ir.DoubleType()),
            ir.Constant(compiler.VECTOR, None),
        )
        for lane in range(LANES):
            element = builder.gep(first, [builder.mul(arguments[2], arguments[2].type(lane))])
            vector = builder.insert_element(vector, builder.load(element), _int(lane))
        return vector

    return compiler.vector(array, types.intp, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _element(context, builder, signature, arguments, compiler.VECTOR), align=8)

    return types.void(array, types.intp, vector), generate


@intrinsic
def add_truncated(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Add the whole part of each lane to an array of int64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        wholes = builder.fptosi(arguments[2], ir.VectorType(ir.IntType(64), LANES))
        pointer = _element(context, builder, signature, arguments, wholes.type)
        builder.store(builder.add(builder.load(pointer, align=8), wholes), pointer, align=8)

    return types.void(array, types.intp, vector), generate


@intrinsic
def stream(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store an aligned vector past the caches, without first reading its line. `fence` must follow."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        stored = builder.store(
            arguments[2], _element(context, builder, signature, arguments, compiler.VECTOR), align=8 * LANES
        )
        stored.set_metadata("nontemporal", builder.module.add_metadata([_int(1)]))

    return types.void(array, types.intp, vector), generate


@intrinsic
def fence(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def widen(_: Any, pointer: Any, index: Any) -> Any:
    """A vector from the float32, float64 or int32 values at a raw pointer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        narrow = ir.VectorType(context.get_value_type(pointer.dtype), LANES)
        values = builder.load(builder.bitcast(builder.gep(*arguments[:1], arguments[1:]), narrow.as_pointer()), align=4)
        if pointer.dtype == types.int32:
            return builder.sitofp(values, compiler.VECTOR)
        return values if pointer.dtype == types.float64 else builder.fpext(values, compiler.VECTOR)

    return compiler.vector(pointer, types.intp), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(ir.Constant(compiler.VECTOR, None), arguments[0], _int(0))
        return _shuffle(builder, first, first, [0] * LANES)

    return compiler.vector(types.float64), generate


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(arguments[0], arguments[1], flags=["contract"])
        return builder.fadd(product, arguments[2], flags=["contract"])

    return left(left, right, addend), generate


def _fold(builder: Any, left: Any, right: Any, run: int) -> Any:
    """Neighbouring runs of lanes, added. Runs of one stay within their 128 bits, where shuffles are cheapest."""
    if run == 1:
        even = [lane + side for lane in range(0, LANES, 2) for side in (0, LANES)]
    else:
        even = [lane + offset for lane in range(0, 2 * LANES, 2 * run) for offset in range(run)]
    halves = (_shuffle(builder, left, right, [lane + shift for lane in even]) for shift in (0, run))
    return builder.fadd(*halves, flags=["contract"])


@intrinsic
def add_totals(_: Any, matrix: Any, index: Any, width: Any, upper: Any, lower: Any) -> Any:
    """Add the sums of four vectors to four neighbouring elements, and those of four more to the row below."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows = []
        for vectors in arguments[3:]:
            a, b, c, d = cgutils.unpack_tuple(builder, vectors)
            rows.append(_fold(builder, _fold(builder, a, b, 1), _fold(builder, c, d, 1), 2))
        if LANES == 8:
            both = _fold(builder, rows[0], rows[1], 2)
            rows = [_shuffle(builder, both, both, range(start, start + 4)) for start in (0, 4)]
        for at, totals in zip((arguments[1], builder.add(arguments[1], arguments[2])), rows, strict=True):
            pointer = _element(context, builder, signature, (arguments[0], at), totals.type)
            builder.store(builder.fadd(builder.load(pointer, align=8), totals), pointer, align=8)

    return types.void(matrix, types.intp, types.intp, upper, lower), generate


def _ask_for(builder: Any, pointer: Any, locality: int) -> None:
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[ir.IntType(32)] * 3])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, _int(0), _int(locality), _int(1)])


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _ask_for(builder, _element(context, builder, signature, arguments, ir.IntType(8)), 3)

    return types.void(array, types.intp), generate


@intrinsic
def prefetch_at(_: Any, address: Any) -> Any:
    """Into the second-level cache. No address can fault."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _ask_for(builder, builder.inttoptr(arguments[0], ir.IntType(8).as_pointer()), 2)

    return types.void(types.int64), generate


@intrinsic
def prefetch_beyond(_: Any, pointer: Any, index: Any) -> Any:
    """Ask for what a loop that is at this element will soon read. The processor alone stops at each page's end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        here = builder.bitcast(builder.gep(arguments[0], arguments[1:]), ir.IntType(8).as_pointer())
        _ask_for(builder, builder.gep(here, [_int(_AHEAD_BYTES)]), 2)

    return types.void(pointer, types.intp), generate


def _pointer_to(element: str) -> Any:
    @intrinsic
    def pointer(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(getattr(types, element))(types.int64), generate

    return pointer


doubles_at, singles_at = _pointer_to("float64"), _pointer_to("float32")
words_at, codes_at = _pointer_to("uint32"), _pointer_to("int32")
bytes_at, shorts_at, longs_at = _pointer_to("uint8"), _pointer_to("uint16"), _pointer_to("int64")
