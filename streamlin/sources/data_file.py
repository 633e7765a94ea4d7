"""One file, local or remote, as it was when the source was opened."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from streamlin.errors import DataError
from streamlin.sources.columns import one_line, reported_as

_SECOND_NS = 10**9


@dataclass(frozen=True)
class DataFile:
    origin: str  # as the user wrote it, without a URI's keys and options
    path: str  # absolute, or within `filesystem`
    size: int
    modified_ns: int | None
    filesystem: Any = field(default=None, compare=False, repr=False)  # None for a local file
    listed_in: str | None = field(default=None, compare=False, repr=False)  # the remote folder whose listing found it

    def open(self) -> pa.NativeFile:
        """The file's bytes, seekable. Not a memory map, whose pages would count as resident."""
        try:
            handle = self.filesystem.open_input_file(self.path) if self.filesystem else pa.OSFile(self.path)
        except FileNotFoundError as error:
            raise DataError(
                f"{self.origin} cannot be found at {self.path}. It must stay in place during the run, and "
                "every worker of a cluster must see it at that path: use shared storage or a URI."
            ) from error
        except OSError as error:
            raise DataError(f"{self.origin} cannot be opened: {one_line(error)}.") from error
        # Only the size is compared here, because a worker's own copy has another time.
        if handle.size() != self.size:
            handle.close()
            raise self._changed()
        return handle

    @contextmanager
    def reading(self, problem: str) -> Iterator[pa.NativeFile]:
        """The open file. Whatever goes wrong in decoding it is reported as `problem`."""
        with self.open() as handle, reported_as(f"{self.origin} {problem}"):
            yield handle

    def check_unchanged(self) -> None:
        try:
            if self.filesystem:
                info = self.filesystem.get_file_info(self.path)
                size, modified_ns = info.size, info.mtime_ns
            else:
                status = os.stat(self.path)
                size, modified_ns = status.st_size, status.st_mtime_ns
        except OSError as error:
            raise DataError(f"{self.origin} can no longer be read: {one_line(error)}.") from error
        self.compare(size, modified_ns)

    def compare(self, size: int | None, modified_ns: int | None) -> None:
        if size != self.size or not self._has_time(modified_ns):
            raise self._changed()

    def _has_time(self, modified_ns: int | None) -> bool:
        """Object stores list times in milliseconds, but give that of one object in whole seconds."""
        if not self.filesystem or modified_ns is None or self.modified_ns is None or modified_ns % _SECOND_NS:
            return modified_ns == self.modified_ns
        return abs(modified_ns - self.modified_ns) < _SECOND_NS

    def _changed(self) -> DataError:
        return DataError(f"{self.origin} changed while it was in use. Run again once it is complete.")


def check_listed(files: Iterable[DataFile]) -> None:
    """As `check_unchanged`, with one listing for each folder and not a request for each file."""
    from pyarrow import fs

    folders: dict[tuple[int, str | None], list[DataFile]] = {}
    for file in files:
        folders.setdefault((id(file.filesystem), file.listed_in), []).append(file)
    for (_, folder), own in folders.items():
        with reported_as(f"The folder of {own[0].origin} can no longer be read"):
            listing = own[0].filesystem.get_file_info(fs.FileSelector(folder, recursive=True, allow_not_found=True))
        found = {info.path: (info.size, info.mtime_ns) for info in listing}
        for file in own:
            file.compare(*found.get(file.path, (None, None)))
