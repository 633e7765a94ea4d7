"""From a kernel's Python to machine code that stands alone. Only this module imports Numba."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target

from streamlin.kernels.jit import Function, Part
from streamlin.kernels.linking import ENTRY, Array, Signature
from streamlin.kernels.processor import target_machine
from streamlin.kernels.simd import LANES

_OPTIONS = {
    # Full fastmath would make every NaN check false. These two flags are enough to vectorise sums.
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    # Without Numba's runtime, arrays are not counted and none can be allocated.
    "_nrt": False,
}
_RUNTIME, _PICKLED_ERROR = ("NRT_", "numba_", "Py"), ".const.picklebuf"
_RESULTS = {None: types.void, int: types.int64, float: types.float64}
_BYTE, _SIZE = ir.IntType(8), cgutils.intp_t
# The start of an array's object, which NumPy's binary interface fixes: Python's header, the data, and the shape.
_NDARRAY = ir.LiteralStructType(
    [ir.ArrayType(_BYTE, object.__basicsize__), _BYTE.as_pointer(), ir.IntType(32), _SIZE.as_pointer()]
)
_DATA, _SHAPE = 1, 3

VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("streamlin.vector")


@extending.register_model(_VectorType)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


vector = _VectorType()


@functools.cache
def _compilable(part: Part) -> Any:
    if part.is_intrinsic:
        return extending.intrinsic(part.function)
    return numba.njit(forceinline=True, **_OPTIONS)(part.function)


@extending.typeof_impl.register(Part)
def _type_of_part(part: Part, _: object) -> Any:
    compilable = _compilable(part)
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(compilable)


def _numba_type(argument: Any) -> Any:
    if isinstance(argument, Array):
        return types.Array(numba.from_dtype(argument.dtype), argument.dimensions, "C", readonly=not argument.is_written)
    return numba.from_dtype(argument)


@contextmanager
def _usual_settings() -> Iterator[None]:
    """Those with which users debug their own code would make a kernel need Numba's runtime."""
    settings = vars(numba.config)
    usual = {"BOUNDSCHECK": 0, "DISABLE_JIT": 0, "OPT": type(settings["OPT"])(3)}
    before = {name: settings[name] for name in usual}
    settings.update(usual)
    try:
        yield
    finally:
        settings.update(before)


@_usual_settings()
def machine_code(function: Function, signature: Signature) -> bytes:
    """Return an object file that needs nothing but the C library."""
    typed = _RESULTS[signature.result](*map(_numba_type, signature.arguments))
    dispatcher = numba.njit(typed, **_OPTIONS)(function)
    module = binding.parse_assembly(dispatcher.inspect_llvm(typed.args))
    module.link_in(binding.parse_assembly(str(_entry(dispatcher.overloads[typed.args].fndesc))))
    # A missing symbol would end a later process without a word, and an error would be lost.
    needed = [each.name for each in module.functions if each.is_declaration and each.name.startswith(_RUNTIME)]
    needed += [each.name for each in module.global_variables if each.name.startswith(_PICKLED_ERROR)]
    if needed:
        raise TypeError(f"The kernel {function.__name__} needs Numba's runtime for {needed}.")
    return bytes(target_machine().emit_object(module))


def _entry(kernel: Any) -> ir.Module:
    """Return a module with the C function that `linking` calls, and that calls the kernel."""
    context = cpu_target.target_context
    module = context.create_module("entry")
    given = [_NDARRAY.as_pointer() if isinstance(t, types.Array) else context.get_data_type(t) for t in kernel.argtypes]
    entry = ir.Function(module, ir.FunctionType(context.get_value_type(kernel.restype), given), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    arguments = [_argument(context, builder, *each) for each in zip(kernel.argtypes, entry.args, strict=True)]
    callee = context.declare_function(module, kernel)
    _, result = context.call_conv.call_function(builder, callee, kernel.restype, kernel.argtypes, arguments)
    builder.ret(result)
    return module


def _argument(context: Any, builder: Any, kind: Any, given: Any) -> Any:
    if not isinstance(kind, types.Array):
        return context.data_model_manager[kind].from_data(builder, given)
    data, sizes = (builder.load(cgutils.gep_inbounds(builder, given, 0, field)) for field in (_DATA, _SHAPE))
    shape = [builder.load(builder.gep(sizes, [_SIZE(axis)])) for axis in range(kind.ndim)]
    strides = [_SIZE(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for size in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], size))
    array = context.make_array(kind)(context, builder)
    data = builder.bitcast(data, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()
