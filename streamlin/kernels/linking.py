"""Calling a kernel's machine code, which needs only LLVM's linker.

The code has one entry, a C function that takes numbers by value and each array as NumPy's own object.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding

from streamlin.kernels.processor import target_machine

ENTRY = "streamlin_kernel"
_NUMBERS = {"b": ctypes.c_bool, "i": ctypes.c_int64, "f": ctypes.c_double}
_RESULTS = {None: None, int: ctypes.c_int64, float: ctypes.c_double}


class Array(NamedTuple):
    """The type of a contiguous array."""

    dtype: np.dtype
    dimensions: int
    is_written: bool

    def from_param(self, value: Any) -> Any:
        """ctypes calls this for each argument. The machine code trusts what it lets through."""
        if isinstance(value, np.ndarray) and value.dtype == self.dtype and value.ndim == self.dimensions:
            flags = value.flags
            if flags.c_contiguous and (flags.writeable or not self.is_written):
                return ctypes.py_object(value)
        raise TypeError(f"expected a contiguous array of {self.dtype} with {self.dimensions} dimensions")


class Signature(NamedTuple):
    arguments: tuple[Array | np.dtype, ...]
    result: type[int] | type[float] | None


def link(code: bytes, signature: Signature) -> Callable[..., Any]:
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    function: Any = ctypes.CFUNCTYPE(_RESULTS[signature.result])(engine.get_function_address(ENTRY))
    function.argtypes = [each if isinstance(each, Array) else _NUMBERS[each.kind] for each in signature.arguments]
    # The code must outlive any thread that is still inside it when the interpreter ends.
    engine.detach()
    return function
