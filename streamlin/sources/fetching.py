"""Neighbouring parts of an object in one request, since a request costs as much time as a megabyte or two."""

import io
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

import pyarrow as pa

from streamlin.thread_pool import ThreadPool

# What a reader that cannot hold its parts whole asks for at a time.
REQUEST_BYTES = 1 << 20
# Opening the object takes one request more, because PyArrow asks for its size even when it has been told.
_FEW_REQUESTS = 3
_SMALL_GAP_BYTES = 64 << 10
REQUESTS_AT_ONCE = 8
# Reading in steps holds REQUEST_BYTES of every part, so the room to hold them whole is of that order.
_ROOM_A_PART = 3 * REQUEST_BYTES // 2
_LEAST_ROOM, _MOST_ROOM = 32 << 20, 256 << 20


class Extent(NamedTuple):
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size


class Fetch(NamedTuple):
    requests: list[Extent]
    stepped: int  # the number of parts that those leave out

    @classmethod
    def of(cls, parts: Sequence[Extent]) -> "Fetch":
        """Plan to fetch all the parts if there is room, and otherwise those that are smaller than a step."""
        room = min(max(_ROOM_A_PART * len(parts), _LEAST_ROOM), _MOST_ROOM)
        held = sorted(parts, key=lambda part: part.size)
        if sum(part.size for part in held) > room:
            totals = accumulate(part.size for part in held)
            held = [
                part for part, total in zip(held, totals, strict=True) if part.size < REQUEST_BYTES and total <= room
            ]
        return cls(_joined(sorted(held), room - sum(part.size for part in held)), len(parts) - len(held))

    @property
    def held_bytes(self) -> int:
        """A reader in steps copies what was fetched."""
        fetched = sum(request.size for request in self.requests)
        return 2 * fetched + self.stepped * REQUEST_BYTES if self.stepped else fetched


def few_requests(parts: Sequence[Extent]) -> list[Extent]:
    """Cover parts of any size, with at most as many bytes again. A single run is cut, to be fetched side by side."""
    size = sum(part.size for part in parts)
    requests = _joined(sorted(parts), size, size)
    if len(requests) == 1:
        ends = [requests[0].start + requests[0].size * share // _FEW_REQUESTS for share in range(_FEW_REQUESTS + 1)]
        return [Extent(start, end - start) for start, end in pairwise(ends)]
    return requests


def _joined(parts: Sequence[Extent], spare: int, wide: int = REQUEST_BYTES * REQUESTS_AT_ONCE) -> list[Extent]:
    """Read across the narrowest gaps, while they are small or the requests are many, and `spare` bytes allow."""
    gaps = sorted((after.start - before.end, place) for place, (before, after) in enumerate(pairwise(parts), 1))
    crossed: set[int] = set()
    for gap, place in gaps:
        widest = wide if len(parts) - len(crossed) > _FEW_REQUESTS else _SMALL_GAP_BYTES
        if gap > min(spare, widest):
            break
        crossed.add(place)
        spare -= max(gap, 0)
    requests: list[Extent] = []
    for place, part in enumerate(parts):
        first = requests.pop() if place in crossed else part
        requests.append(Extent(first.start, max(first.end, part.end) - first.start))
    return requests


class Answer(Protocol):
    """The bytes of one request."""

    size: int

    def slice(self, offset: int, size: int) -> pa.Buffer: ...


class FetchedFile(io.RawIOBase):
    def __init__(self, handle: pa.NativeFile, requests: Sequence[Extent], answers: Sequence[Answer]) -> None:
        self._handle = handle
        self._starts = [request.start for request in requests]
        self._answers = answers
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._handle.size())[whence]
        return self._position

    def read_buffer(self, size: int) -> pa.Buffer:
        """PyArrow prefers this to `read`, and then copies nothing."""
        found = self._at(self._position, size)
        self._position += found.size
        return found

    def _at(self, position: int, size: int) -> pa.Buffer:
        place = bisect_right(self._starts, position) - 1
        offset, answer = position - self._starts[place], self._answers[place]
        if place < 0 or offset >= answer.size:
            return pa.py_buffer(self._handle.read_at(size, position))
        first = answer.slice(offset, min(size, answer.size - offset))
        if first.size == size:
            return first
        return pa.py_buffer(b"".join([first, self._at(position + first.size, size - first.size)]))

    def read(self, size: int | None = -1) -> bytes:
        rest = self._handle.size() - self._position
        return bytes(self.read_buffer(rest if size is None or size < 0 else size).to_pybytes())


def fetched(handle: pa.NativeFile, requests: Sequence[Extent]) -> pa.NativeFile:
    """The same file, with these extents fetched side by side and then read from memory."""
    if not requests:
        return handle
    with ThreadPool(min(len(requests), REQUESTS_AT_ONCE)) as pool:
        answers = list(pool.map(lambda each: pa.py_buffer(handle.read_at(each.size, each.start)), requests))
    return pa.PythonFile(FetchedFile(handle, requests, answers), mode="r")
