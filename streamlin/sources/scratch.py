"""Parts of a remote object that are too large to hold, fetched into a temporary file that has no name."""

import mmap
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate

import pyarrow as pa

from streamlin.sources.fetching import REQUESTS_AT_ONCE, Extent, FetchedFile
from streamlin.thread_pool import ThreadPool

# At 1 GB a second, 10 MB arrive between two releases.
_RELEASE_SECONDS = 0.01


class _Stretch:
    """One request's bytes in the file, which are taken as those of a buffer are."""

    def __init__(self, descriptor: int, start: int, size: int) -> None:
        self._descriptor, self._start, self.size = descriptor, start, size

    def slice(self, offset: int, size: int) -> pa.Buffer:
        return pa.py_buffer(os.pread(self._descriptor, size, self._start + offset))


@contextmanager
def downloaded(handle: pa.NativeFile, requests: Sequence[Extent]) -> Iterator[pa.NativeFile | None]:
    """The same file, with these extents read from the local disk; or None if that has no room for them."""
    starts = [0, *accumulate(request.size for request in requests)]
    with ExitStack() as cleanup:
        try:
            descriptor = cleanup.enter_context(tempfile.TemporaryFile()).fileno()
            # A write to a map would crash on a full disk, so the room is reserved.
            os.posix_fallocate(descriptor, 0, starts[-1])
            mapped = mmap.mmap(descriptor, starts[-1])
        except (OSError, AttributeError):
            cleanup.close()
            mapped = None
        if mapped is None:
            yield None
            return
        _fill(mapped, handle, requests, starts)
        del mapped
        stretches = [_Stretch(descriptor, start, each.size) for start, each in zip(starts, requests, strict=False)]
        yield pa.PythonFile(FetchedFile(handle, requests, stretches), mode="r")


def _fill(mapped: mmap.mmap, handle: pa.NativeFile, requests: Sequence[Extent], starts: Sequence[int]) -> None:
    """PyArrow writes a request's whole answer to one buffer. So that is a map, whose pages are let go as they fill."""

    def fetch(request: Extent, start: int) -> None:
        target = memoryview(mapped)[start : start + request.size]
        if handle.get_stream(request.start, request.size).readinto(target) != request.size:
            raise OSError("the object is shorter than it was")

    with ThreadPool(min(len(requests), REQUESTS_AT_ONCE)) as pool:
        futures = [pool.submit(partial(fetch, *each)) for each in zip(requests, starts, strict=False)]
        while wait(futures, _RELEASE_SECONDS).not_done:
            mapped.madvise(mmap.MADV_DONTNEED)
        for future in futures:
            future.result()
