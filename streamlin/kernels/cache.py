"""The machine code of kernels, in the user's cache folder. Each file holds a checksum and then one kernel.

Numba's own cache lies inside the installed package, where pip leaves it behind. It also misses a change to a callee
in another file, loads damaged machine code unchecked, and needs Numba itself.
"""

import hashlib
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import llvmlite
from platformdirs import user_cache_dir

from streamlin.kernels import processor

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
# Machines that share a home folder may have different processors.
_TOOLS = f"{sys.version} {llvmlite.__version__} {processor.TRIPLE} {processor.NAME} {processor.FEATURES}"
_BUILD = hashlib.sha256(_SOURCES + _TOOLS.encode()).hexdigest()[:16]
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _path(name: str) -> Path:
    folder = os.environ.get("NUMBA_CACHE_DIR") or user_cache_dir("streamlin", appauthor=False)
    return Path(folder, f"kernels-{_BUILD}", f"{name}.kernel")


def load(name: str) -> bytes | None:
    with suppress(OSError):
        content = _path(name).read_bytes()
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(code).digest():
            return code
    return None


def save(name: str, code: bytes) -> None:
    """A full disk or a read-only home folder loses the entry, not the compiled kernel."""
    with suppress(OSError):
        path = _path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            unfinished = Path(scratch, path.name)
            unfinished.write_bytes(hashlib.sha256(code).digest() + code)
            os.replace(unfinished, path)
