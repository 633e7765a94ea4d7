"""Paths, globs, folders and URIs: each file is opened in its format, and all are read as one table."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from streamlin.errors import DataError, UsageError
from streamlin.read_options import ReadOptions
from streamlin.sources import formats, hive, packing
from streamlin.sources.base import Kind, Source
from streamlin.sources.columns import reported_as
from streamlin.sources.combined import CombinedSource
from streamlin.sources.data_file import DataFile
from streamlin.sources.digest import digest_of
from streamlin.sources.locations import Found, display_name, find_files, is_pipe
from streamlin.sources.wrapper import WrappedSource

_REMOTE_OPENS = 8


class _JsonFile(NamedTuple):
    """A file of JSON Lines. Its columns are those of all such files together, so it is opened with them."""

    opener: Callable[[], pa.NativeFile]
    origin: str


class FileSource(WrappedSource):
    """The rows of one file, recognised by its path, size and time."""

    def __init__(self, inner: Source, file: DataFile, read: ReadOptions) -> None:
        super().__init__(inner)
        self._file = file
        self._read = read
        self.splits = inner.splits
        self.size_bytes = file.size
        self.listed_file = None if file.listed_in is None else file

    def head(self, columns: Sequence[str], rows: int) -> list[pa.RecordBatch]:
        return self.inner.head(columns, rows)

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> Source:
        return FileSource(self.inner.with_kinds(kinds, target), self._file, self._read)

    def paths(self) -> list[Path]:
        return [] if self._file.filesystem else [Path(self._file.path)]

    def fingerprint(self) -> str:
        return digest_of(self._file.path, self._file.size, self._file.modified_ns, *self._read.identity())

    def check_unchanged(self) -> None:
        self._file.check_unchanged()


def open_files(locations: Sequence[str], read: ReadOptions) -> Source:
    formats.check_format(read)
    if locations.count("-") > 1:
        raise UsageError("Standard input (-) can be named only once.")
    entries: list[str | Found] = []
    for location in locations:
        entries += [location] if is_pipe(location) else _without_blanks(find_files(location))
    keys = hive.keys_of_files(
        [(entry.folders_above, entry.folders) if isinstance(entry, Found) else ((), ()) for entry in entries]
    )
    types = hive.key_types(keys)
    parts = [
        hive.KeyedSource(part, own_keys, types) if own_keys else part
        for part, own_keys in zip(_open_entries(entries, read), keys, strict=True)
    ]
    name = parts[0].name if locations[0] == "-" else display_name(locations[0])
    return parts[0] if len(parts) == 1 and parts[0].name == name else CombinedSource(name, parts)


def _open_entries(entries: Sequence[str | Found], read: ReadOptions) -> list[Source]:
    opened = _open_each(entries, read)
    together: list[Source] = []
    if json_files := [each for each in opened if isinstance(each, _JsonFile)]:
        from streamlin.sources.text import open_json_files

        together = open_json_files(json_files, read)[::-1]
    sources = [together.pop() if isinstance(each, _JsonFile) else each for each in opened]
    return [
        FileSource(source, entry.file, read) if isinstance(entry, Found) else source
        for entry, source in zip(entries, sources, strict=True)
    ]


def _open_each(entries: Sequence[str | Found], read: ReadOptions) -> list[Source | _JsonFile]:
    def open_entry(entry: str | Found) -> Source | _JsonFile:
        if isinstance(entry, Found):
            return _open_file(entry.file, read)
        from streamlin.sources.pipes import open_pipe

        return open_pipe(entry, read)

    if not all(isinstance(entry, Found) and entry.file.filesystem for entry in entries):
        return [open_entry(entry) for entry in entries]
    from concurrent.futures import ThreadPoolExecutor

    # Opening a remote file is a few round trips, which would add up to minutes over a large folder.
    with ThreadPoolExecutor(_REMOTE_OPENS) as pool:
        return list(pool.map(open_entry, entries))


def _without_blanks(found: list[Found]) -> list[Found]:
    """Spark writes a text part with no rows as no bytes. A Parquet file of no bytes is a failed write."""
    kept = [
        each for each in found if each.file.size or formats.format_by_ending(each.file.path) in formats.BINARY_FORMATS
    ]
    return kept or found


def _open_unpacked(file: DataFile, codec: str | None, member: str | None) -> pa.NativeFile:
    return packing.unpacked(file.open(), codec, member)


def _open_file(file: DataFile, read: ReadOptions) -> Source | _JsonFile:
    with file.reading("cannot be read") as handle:
        start = handle.read(formats.MAGIC_BYTES)
        member = packing.only_table(handle, file.origin) if start.startswith(packing.ZIP_MAGIC) else None
    codec = "zip" if member else packing.codec_of(start)
    opener = partial(_open_unpacked, file, codec, member)
    if codec:
        with reported_as(f"{file.origin} cannot be unpacked as {codec}"), opener() as stream:
            start = stream.read(formats.MAGIC_BYTES)
    format = formats.format_of(file.origin, start, read, member)
    if format == "jsonl":
        return _JsonFile(opener, file.origin)
    if format not in formats.BINARY_FORMATS:
        from streamlin.sources.text import open_text

        return open_text(opener, file.origin, format, read)
    formats.refuse_text_options(read, f"the {format.title()} file {file.origin}")
    if format == "arrow" and not start.startswith(b"ARROW1"):
        from streamlin.sources.ipc import IpcStreamSource

        return IpcStreamSource(opener, file.origin)
    if codec:
        raise DataError(f"{file.origin} is packed with {codec}, which hides its footer. Unpack it first.")
    if format == "arrow":
        from streamlin.sources.ipc import IpcFileSource

        return IpcFileSource(file)
    from streamlin.sources.parquet import ParquetSource

    return ParquetSource(file)
