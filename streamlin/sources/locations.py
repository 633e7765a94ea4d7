"""From what the user typed (paths, globs, folders, URIs) to the files that it means."""

import glob
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePath

import pyarrow as pa

from streamlin.errors import DataError
from streamlin.sources.columns import one_line, reported_as
from streamlin.sources.data_file import DataFile

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_WILDCARD = re.compile(r"[*?\[]")
_NOTES = re.compile(r"(readme|licen[cs]e|notice)(\.(txt|rst|html))?|.*\.(md|crc|streamlin)", re.IGNORECASE)


@dataclass(frozen=True)
class Found:
    file: DataFile
    # The folders between what the user named and the file, where Hive keeps its keys.
    folders: tuple[str, ...] = ()

    @property
    def folders_above(self) -> tuple[str, ...]:
        return PurePath(self.file.path).parts[: -1 - len(self.folders)]


def is_pipe(location: str) -> bool:
    if location == "-":
        return True
    try:
        mode = os.stat(location).st_mode
    except (OSError, ValueError):
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def display_name(location: str) -> str:
    """`location` without the keys and options that a URI may carry."""
    if not (scheme := _URI.match(location)):
        return location
    rest = re.sub(r"^[^/:@]*:[^@]*@|^[^/@]*@", "", location[scheme.end() :])
    return scheme.group() + rest.partition("?")[0]


def find_files(location: str) -> list[Found]:
    """The files at `location`, in the order of their names, with part-2 before part-10."""
    name = display_name(location)
    if _URI.match(location):
        found = list(_find_remote(location))
    else:
        with reported_as(f"{name} cannot be read"):
            found = list(_find_local(os.path.expanduser(location)))
    if not found:
        raise DataError(f"No data files were found at {name}. Check the path.")
    return sorted(found, key=lambda each: (_natural_order(each.file.path), each.file.path))


def _natural_order(path: str) -> list[int | str]:
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", path))]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_data(parts: tuple[str, ...]) -> bool:
    return not any(map(_is_hidden, parts)) and not _NOTES.fullmatch(parts[-1])


def _delta_table(origin: str) -> DataError:
    return DataError(
        f"{origin} is a Delta table, whose folder also holds superseded rows. Export it to Parquet, "
        "or pass DeltaTable(...).to_pyarrow_dataset() from Python."
    )


def local_file(path: str) -> DataFile:
    status = os.stat(path)
    return DataFile(path, os.path.abspath(path), status.st_size, status.st_mtime_ns)


def _find_local(location: str) -> Iterator[Found]:
    if os.path.isfile(location):
        yield Found(local_file(location))
        return
    if os.path.isdir(location):
        root, paths = location, set(_walk(location))
    elif wildcard := _WILDCARD.search(location):
        root, paths = os.path.dirname(location[: wildcard.start()]) or os.curdir, set()
        if os.path.isdir(os.path.join(root, "_delta_log")):
            raise _delta_table(root)
        for match in glob.iglob(location, recursive=True):
            paths.update(map(os.path.normpath, _walk(match) if os.path.isdir(match) else [match]))
    else:
        raise DataError(f"{location} does not exist. Check the path.")
    for path in paths:
        parts = PurePath(os.path.relpath(path, root)).parts
        if _is_data(parts):
            yield Found(local_file(path), parts[:-1])


def _walk(folder: str) -> Iterator[str]:
    for entry in list(os.scandir(folder)):
        if entry.name == "_delta_log":
            raise _delta_table(folder)
        if not _is_hidden(entry.name):
            yield from _walk(entry.path) if entry.is_dir() else [entry.path]


def _find_remote(uri: str) -> Iterator[Found]:
    from pyarrow import fs

    name = display_name(uri)
    try:
        filesystem, path = fs.FileSystem.from_uri(uri)
    except (pa.ArrowException, OSError, ValueError, ImportError) as error:
        # PyArrow's message repeats the URI, keys and all.
        reason = one_line(Exception(str(error).replace(uri, name)))
        raise DataError(f"{name} cannot be opened: {reason}.") from None
    if isinstance(filesystem, fs.LocalFileSystem):
        with reported_as(f"{name} cannot be read"):
            yield from _find_local(path)
        return

    def described(info: fs.FileInfo) -> DataFile:
        origin = f"{uri.partition('://')[0]}://{info.path}"
        return DataFile(origin, info.path, info.size, info.mtime_ns, filesystem)

    with reported_as(f"{name} cannot be read"):
        info = filesystem.get_file_info(path)
        if info.type == fs.FileType.File:
            yield Found(described(info))
            return
        root, pattern = path.rstrip("/"), []
        if info.type == fs.FileType.NotFound:
            if not (wildcard := _WILDCARD.search(path)):
                raise DataError(f"{name} does not exist. Check the path.")
            root = path[: wildcard.start()].rpartition("/")[0]
            pattern = path[len(root) :].strip("/").split("/")
        listing = filesystem.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
    for info in listing:
        parts = tuple(info.path[len(root) :].strip("/").split("/"))
        if "_delta_log" in parts and (parts[0] == "_delta_log" or _matches(parts, pattern)):
            raise _delta_table(name)
        if info.type == fs.FileType.File and _is_data(parts) and _matches(parts, pattern):
            yield Found(described(info), parts[:-1])


def _matches(parts: tuple[str, ...], pattern: list[str]) -> bool:
    """Whether the glob matches this path or a folder above it."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
