"""How kernels are compiled: on first use, once, with the result cached on disk."""

import functools
import logging
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

# Full fastmath would make every NaN check false. These two flags are enough to vectorise sums.
_FLAGS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
# Numba's cache misses a change to a callee in another file, so each entry is named after all the sources.
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
_COMPILING = threading.Lock()

Function = Callable[..., Any]
f8, i8, i4, u1, flag = types.float64, types.int64, types.int32, types.uint8, types.boolean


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


class _LoadingContext:
    """Numba's target context, less the `refresh` that imports all of its compiler, and SciPy with it.

    A cached kernel needs only the runtime, and those imports are a third of a small fit's time.
    """

    def __init__(self, context: Any) -> None:
        self._context = context

    def refresh(self) -> None:
        from numba.core.runtime import rtsys

        rtsys.initialize(self._context)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def _load_or_compile(function: Function, arguments: tuple[Any, ...]) -> Function:
    function.__qualname__ = f"{function.__name__}_{_SOURCES:08x}"
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_FLAGS)(function)
    with suppress(RuntimeError):  # no folder is writable
        dispatcher.enable_caching()
    # This shortcut rests on Numba's internals. Should they change, `compile` loads the kernel the slow way.
    with suppress(AttributeError, ImportError, TypeError), global_compiler_lock:
        if cached := dispatcher._cache.load_overload(arguments, _LoadingContext(dispatcher.targetctx)):
            dispatcher.add_overload(cached)
    with event.install_listener("numba:compile", _Announcer()):
        try:
            dispatcher.compile(arguments)
        except OSError:  # a full disk loses the cache entry, not the compiled code
            if not dispatcher.signatures:
                raise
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
