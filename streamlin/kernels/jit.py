"""How kernels are declared. One is compiled on its first use, and later processes load its machine code.

Importing Numba would be a third of a small fit's time, so nothing here does: `compiler` is imported only to compile.
"""

import functools
import importlib
import logging
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from streamlin.kernels import cache
from streamlin.kernels.linking import Array, Signature, link

_COMPILING = threading.Lock()

Function = Callable[..., Any]
f8, i8, i4, u2, u1, flag = map(np.dtype, ("f8", "i8", "i4", "u2", "u1", "bool"))


def reads(dtype: np.dtype, dimensions: int = 1) -> Array:
    """An input array, which may be one of Arrow's read-only buffers."""
    return Array(dtype, dimensions, is_written=False)


def writes(dtype: np.dtype, dimensions: int = 1) -> Array:
    return Array(dtype, dimensions, is_written=True)


class Part:
    """A function that only kernels can call. Numba gets to see it when it compiles one of them."""

    def __init__(self, function: Function, is_intrinsic: bool) -> None:
        self.function, self.is_intrinsic = function, is_intrinsic


def inline(function: Function) -> Any:
    """A part of a kernel, written in Python."""
    return Part(function, is_intrinsic=False)


def intrinsic(function: Function) -> Any:
    """A part of a kernel that writes LLVM's instructions, as `numba.extending.intrinsic` describes."""
    return Part(function, is_intrinsic=True)


class LazyModule:
    """A module that intrinsics use, and that is imported only when one of them is compiled."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


def _load_or_compile(function: Function, arguments: tuple[Any, ...]) -> Function:
    name = f"{function.__module__}.{function.__name__}"
    signature = Signature(arguments, function.__annotations__["return"])
    if (code := cache.load(name)) is None:
        from streamlin.kernels.compiler import machine_code

        logging.getLogger("streamlin").info("Compiling kernels for this machine; later runs skip this.")
        code = machine_code(function, signature)
        cache.save(name, code)
    return link(code, signature)


def kernel(*arguments: Any) -> Callable[[Function], Function]:
    """A function that Python calls with these argument types. It runs without the GIL.

    It can neither allocate an array nor raise an error, and it returns what its annotation says: None, int or float.
    """

    def decorate(function: Function) -> Function:
        compiled = functools.cache(lambda: _load_or_compile(function, arguments))

        @functools.wraps(function)
        def call(*values: Any) -> Any:
            with _COMPILING:
                linked = compiled()
            return linked(*values)

        return call

    return decorate
