"""How kernels are compiled: on first use, once, with the result cached on disk."""

import functools
import logging
import threading
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.core import event

from streamlin.kernels.cache import KernelCache

# Full fastmath would make every NaN check false. These two flags are enough to vectorise sums.
_FLAGS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_COMPILING = threading.Lock()

Function = Callable[..., Any]
f8, i8, i4, u2, u1, flag = types.float64, types.int64, types.int32, types.uint16, types.uint8, types.boolean


def reads(dtype: Any, dimensions: int = 1) -> Any:
    """An input array. One read-only signature takes Arrow's buffers and NumPy's alike."""
    return types.Array(dtype, dimensions, "C", readonly=True)


def writes(dtype: Any, dimensions: int = 1) -> Any:
    return types.Array(dtype, dimensions, "C")


def inline(function: Function, **flags: Any) -> Function:
    """A part of a kernel."""
    options = {**_FLAGS, **flags, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(forceinline=True, **options)(function)


class _Announcer(event.Listener):
    def on_start(self, _: object) -> None:
        logging.getLogger("streamlin").info("Compiling kernels for this machine; later runs skip this.")

    def on_end(self, _: object) -> None:
        pass


def _load_or_compile(function: Function, arguments: tuple[Any, ...]) -> Function:
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_FLAGS)(function)
    dispatcher._cache = KernelCache(f"{function.__module__}.{function.__name__}")
    with event.install_listener("numba:compile", _Announcer()):
        dispatcher.compile(arguments)
    dispatcher.disable_compile()
    return dispatcher


def kernel(*arguments: Any) -> Callable[[Function], Function]:
    """A function that Python calls with these argument types. It runs without the GIL."""

    def decorate(function: Function) -> Function:
        compiled = functools.cache(lambda: _load_or_compile(function, arguments))

        @functools.wraps(function)
        def call(*values: Any) -> Any:
            with _COMPILING:
                dispatcher = compiled()
            return dispatcher(*values)

        return call

    return decorate
