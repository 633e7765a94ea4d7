"""From what the user typed (paths, globs, folders, URIs) to the files that it means."""

import glob
import os
import posixpath
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePath
from urllib.parse import quote

import pyarrow as pa

from streamlin.errors import DataError
from streamlin.sources.columns import one_line, reported_as
from streamlin.sources.data_file import DataFile
from streamlin.sources.folders import LocalFolders, RemoteFolders, refuse_versioned_tables, without_dataset_extras
from streamlin.sources.formats import format_by_ending

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_KEYS = re.compile(r"[^/:@]*:[^@]*@|[^/@]*@|")
# A question mark begins a URI's options only if name= follows it. Any other is a wildcard.
_OPTIONS = re.compile(r"\?[A-Za-z_][A-Za-z0-9_-]*=|\Z")
_WILDCARD = re.compile(r"[*?\[]")
_WILDCARD_SIGNS = re.compile(r"[?\[\]]")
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
    if not _URI.match(location):
        return location
    scheme, _, place, _ = _uri_parts(location)
    return scheme + place


def _uri_parts(uri: str) -> tuple[str, str, str, str]:
    """The scheme, the keys, the host with the path, and the options. Together they are the URI."""
    scheme, mark, rest = uri.partition("://")
    keys = _KEYS.match(rest)
    assert keys
    options = _OPTIONS.search(rest, keys.end())
    assert options
    return scheme + mark, keys.group(), rest[keys.end() : options.start()], rest[options.start() :]


def _with_wildcards_escaped(uri: str) -> str:
    scheme, keys, place, options = _uri_parts(uri)
    host, slash, path = place.partition("/")
    return scheme + keys + host + slash + _WILDCARD_SIGNS.sub(lambda sign: quote(sign.group()), path) + options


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


def _may_be_of_a_table(path: str) -> bool:
    """Versioned tables hold no text or Arrow files, so one that is named in such a folder is the user's own."""
    return format_by_ending(path) in (None, "parquet")


def _local_file(path: str) -> DataFile:
    status = os.stat(path)
    return DataFile(path, os.path.abspath(path), status.st_size, status.st_mtime_ns)


def _refuse_local_tables(paths: Iterable[str]) -> None:
    """Both where these files and folders seem to lie, and where their links lead."""
    places = set()
    for path in paths:
        for each in (path, os.path.realpath(path)) if os.path.islink(path) else (path,):
            places.add(each if os.path.isdir(each) else os.path.dirname(each))
    refuse_versioned_tables({*map(os.path.abspath, places), *map(os.path.realpath, places)}, LocalFolders())


def _find_local(location: str) -> Iterator[Found]:
    if os.path.isfile(location):
        if _may_be_of_a_table(location):
            _refuse_local_tables([location])
        yield Found(_local_file(location))
        return
    if os.path.isdir(location):
        root, paths = location, set(_walk(location))
    elif wildcard := _WILDCARD.search(location):
        root, paths = os.path.dirname(location[: wildcard.start()]) or os.curdir, set()
        for match in glob.iglob(location, recursive=True):
            paths.update(map(os.path.normpath, _walk(match) if os.path.isdir(match) else [match]))
    else:
        raise DataError(f"{location} does not exist. Check the path.")
    parts = {path: PurePath(os.path.relpath(path, root)).parts for path in paths}
    data = {os.path.abspath(path): path for path in paths if _is_data(parts[path])}
    _refuse_local_tables([root, *data.values()])
    for kept in without_dataset_extras(data, LocalFolders()):
        yield Found(_local_file(data[kept]), parts[data[kept]][:-1])


def _walk(folder: str) -> Iterator[str]:
    for entry in list(os.scandir(folder)):
        if not _is_hidden(entry.name):
            yield from _walk(entry.path) if entry.is_dir() else [entry.path]


def _find_remote(uri: str) -> Iterator[Found]:
    from pyarrow import fs

    name = display_name(uri)
    scheme = uri.partition("://")[0]
    uri = _with_wildcards_escaped(uri)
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

    def described(info: fs.FileInfo, listed_in: str | None = None) -> DataFile:
        origin = f"{scheme}://{info.path}"
        return DataFile(origin, info.path, info.size, info.mtime_ns, filesystem, listed_in)

    with reported_as(f"{name} cannot be read"):
        info = filesystem.get_file_info(path)
        if info.type == fs.FileType.File:
            if _may_be_of_a_table(path):
                refuse_versioned_tables([posixpath.dirname(path)], RemoteFolders(scheme, filesystem, None, ()))
            yield Found(described(info))
            return
        root, pattern = path.rstrip("/"), []
        if info.type == fs.FileType.NotFound:
            if not (wildcard := _WILDCARD.search(path)):
                raise DataError(f"{name} does not exist. Check the path.")
            root = path[: wildcard.start()].rpartition("/")[0]
            pattern = path[len(root) :].strip("/").split("/")
        listing = filesystem.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
    data = {}
    for info in listing:
        parts = tuple(info.path[len(root) :].strip("/").split("/"))
        if info.type == fs.FileType.File and _is_data(parts) and _matches(parts, pattern):
            data[info.path] = Found(described(info, root), parts[:-1])
    folders = RemoteFolders(scheme, filesystem, root, (info.path for info in listing))
    refuse_versioned_tables({root, *map(posixpath.dirname, data)}, folders)
    for kept in without_dataset_extras(data, folders):
        yield data[kept]


def _matches(parts: tuple[str, ...], pattern: list[str]) -> bool:
    """Whether the glob matches this path or a folder above it."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
