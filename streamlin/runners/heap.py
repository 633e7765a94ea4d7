"""Keeping the allocators from holding on to freed memory, without making every batch fault its pages in again."""

import ctypes
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

# glibc's numbers for two of its settings.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
# A batch's arrays are smaller than the second, and are reused. Those of a wide state are larger: they grow a little
# with each new level, so in the heap they would leave holes that nothing fits.
_KEPT_BYTES, _MAPPED_BYTES = 32_000_000, 8_000_000
# After less work than this, giving memory back and taking it again would cost too large a share.
_BRIEF_SECONDS = 0.25
# What every budget allows for Python with NumPy and PyArrow, and Numba if a kernel must be compiled, before any data.
BASE_BYTES = 250_000_000


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def shape_heap(kept: int = _KEPT_BYTES, mapped: int = _MAPPED_BYTES) -> None:
    """Keep so many free bytes, and map arrays of `mapped` bytes or more on their own. It binds the whole process."""
    if library := _glibc():
        library.mallopt(_TRIM_THRESHOLD, kept)
        library.mallopt(_MMAP_THRESHOLD, mapped)


def share_heap_with_arrow() -> None:
    """Have Arrow allocate from the shaped heap, unless the user has chosen. It must come before Arrow is imported.

    Its own allocator takes huge pages for each thread, which adds up to 100 MB and makes nothing quicker.
    """
    if _glibc():
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def give_back() -> None:
    """Return free pages to the system. Each allocator keeps its own peak, for each thread, so the peaks add up."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    if library := _glibc():
        library.malloc_trim(0)


def _resident_bytes() -> int:
    import psutil

    return int(psutil.Process().memory_info().rss)


@contextmanager
def giving_back() -> Iterator[None]:
    """Return free pages to the system after some work on threads, unless it was brief or the process is small."""
    started = time.monotonic()
    try:
        yield
    finally:
        if time.monotonic() - started > _BRIEF_SECONDS and _resident_bytes() > BASE_BYTES:
            give_back()
