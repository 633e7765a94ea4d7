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

    def admits(self, value: Any) -> bool:
        """The machine code trusts whatever this lets through."""
        if not (isinstance(value, np.ndarray) and value.dtype == self.dtype and value.ndim == self.dimensions):
            return False
        flags = value.flags
        return flags.c_contiguous and (flags.writeable or not self.is_written)


class Signature(NamedTuple):
    arguments: tuple[Array | np.dtype, ...]
    result: type[int] | type[float] | None


def link(code: bytes, signature: Signature) -> Callable[..., Any]:
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    function: Any = ctypes.CFUNCTYPE(_RESULTS[signature.result])(engine.get_function_address(ENTRY))
    function.argtypes = [
        ctypes.py_object if isinstance(each, Array) else _NUMBERS[each.kind] for each in signature.arguments
    ]
    # The code must outlive any thread that is still inside it when the interpreter ends.
    engine.detach()
    arrays = [(place, each) for place, each in enumerate(signature.arguments) if isinstance(each, Array)]

    # ctypes could call the checks itself, but it would turn a Ctrl-C during one into an error of its own.
    def checked(*values: Any) -> Any:
        for place, kind in arrays:
            if not kind.admits(values[place]):
                raise TypeError(f"A kernel's argument {place + 1} must be a contiguous {kind}.")
        return function(*values)

    return checked
