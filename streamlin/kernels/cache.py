"""Compiled kernels on disk, in the user's cache folder.

Numba's own cache lies inside the installed package, where pip leaves it behind. It also misses a change to a callee
in another file, and it loads damaged machine code unchecked.
"""

import hashlib
import os
import pickle
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_BUILD = hashlib.sha256(_SOURCES + f"{sys.version} {numba.__version__} {llvmlite.__version__}".encode()).hexdigest()
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# What goes wrong if a later Numba changes the internals used here. The kernel is then compiled in each process.
_NUMBA_CHANGED = (AttributeError, ImportError, TypeError)


class KernelCache(NullCache):
    """Holds one kernel, as a checksum followed by its pickled machine code. Its methods are those that Numba calls."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _path(self, codegen: Any) -> Path:
        """Machines that share a home folder may have different processors."""
        build = hashlib.sha256(f"{_BUILD} {codegen.magic_tuple()}".encode()).hexdigest()[:16]
        folder = numba.config.CACHE_DIR or user_cache_dir("streamlin", appauthor=False)
        return Path(folder, f"kernels-{build}", f"{self._name}.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError, *_NUMBA_CHANGED):
            content = self._path(context.codegen()).read_bytes()
            checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == hashlib.sha256(code).digest():
                from numba.core.runtime import rtsys

                # Numba would refresh the whole context, whose imports are a third of a small fit's time.
                rtsys.initialize(context)
                return CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """A full disk or a read-only home folder loses the entry, not the compiled kernel."""
        with suppress(OSError, *_NUMBA_CHANGED):
            if compiled.library.has_dynamic_globals:  # It holds addresses that belong to this process.
                return
            path, code = self._path(compiled.codegen), dumps(compiled._reduce())
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                unfinished = Path(scratch, path.name)
                unfinished.write_bytes(hashlib.sha256(code).digest() + code)
                os.replace(unfinished, path)
