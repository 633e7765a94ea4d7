"""Folders that are more than their files: tables with a log of versions, and datasets that Hugging Face saved."""

import json
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from streamlin.errors import DataError
from streamlin.sources.columns import reported_as
from streamlin.wording import listed

_ICEBERG_METADATA = re.compile(r"v?[0-9].*\.metadata\.json(\.gz)?|version-hint\.text")
# For the subfolder that marks each kind of table: the kind, and a reader that understands its log.
_TABLES = {
    "_delta_log": ("a Delta", "deltalake's DeltaTable(...).to_pyarrow_dataset()"),
    ".hoodie": ("a Hudi", "hudi's HudiTable(...).read_snapshot()"),
    "metadata": ("an Iceberg", "PyIceberg's table.scan().to_arrow_batch_reader()"),
}


class LocalFolders:
    """Looks at what lies beside and above the data files."""

    paths: Any = os.path

    def shown(self, path: str) -> str:
        return path

    def has(self, path: str) -> bool:
        return os.path.exists(path)

    def names(self, folder: str) -> list[str]:
        with suppress(OSError):
            return os.listdir(folder)
        return []

    def read(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()


class RemoteFolders(LocalFolders):
    """Answers from the listing of `root` where it can, since each question is a request."""

    paths = posixpath

    def __init__(self, scheme: str, filesystem: Any, root: str | None, listing: Iterable[str]) -> None:
        self._scheme = scheme
        self._filesystem = filesystem
        self._root = root
        self._listed = set(_with_parents(listing, posixpath))

    def shown(self, path: str) -> str:
        return f"{self._scheme}://{path}"

    def has(self, path: str) -> bool:
        from pyarrow import fs

        if self._root is not None and path.startswith(f"{self._root}/"):
            return path in self._listed
        # The user's rights may end at the data's own folder.
        with suppress(OSError):
            return bool(self._filesystem.get_file_info(path).type != fs.FileType.NotFound)
        return False

    def names(self, folder: str) -> list[str]:
        from pyarrow import fs

        with suppress(OSError):
            return [info.base_name for info in self._filesystem.get_file_info(fs.FileSelector(folder))]
        return []

    def read(self, path: str) -> bytes:
        with self._filesystem.open_input_file(path) as file:
            return bytes(file.read())


def _with_parents(paths: Iterable[str], syntax: Any) -> Iterator[str]:
    seen = set()
    for path in paths:
        while path and path not in seen:
            seen.add(path)
            yield path
            path = syntax.dirname(path)


def refuse_versioned_tables(starts: Iterable[str], folders: LocalFolders) -> None:
    """Refuse if any of these folders lies in a Delta, Hudi or Iceberg table. Only its log tells which rows count."""
    for folder in _with_parents(sorted(starts), folders.paths):
        for marker, (kind, reader) in _TABLES.items():
            path = folders.paths.join(folder, marker)
            if not folders.has(path):
                continue
            if marker != "metadata" or any(map(_ICEBERG_METADATA.fullmatch, folders.names(path))):
                raise DataError(
                    f"{folders.shown(folder)} is {kind} table, whose files also hold superseded rows. Export it "
                    f"to Parquet outside that folder, or pass {reader} from Python."
                )


def without_dataset_extras(paths: Collection[str], folders: LocalFolders) -> set[str]:
    """These files, of which a folder that `save_to_disk` wrote keeps only the shards that it lists.

    Beside its shards lie their descriptions, and perhaps the cached results of `map` and `filter`.
    """
    join, parent = folders.paths.join, folders.paths.dirname
    kept = set(paths)
    splits: dict[str, list[str]] = {}
    for folder in sorted({parent(path) for path in paths if path.endswith(".arrow")}):
        state = join(folder, "state.json")
        if not (folders.has(state) and folders.has(join(folder, "dataset_info.json"))):
            continue
        shards = {join(folder, name) for name in _shard_names(state, folders)}
        if state in kept and (absent := shards - kept):
            raise DataError(f"{folders.shown(min(absent))} is missing from its dataset. Save or copy it again.")
        kept = {path for path in kept if parent(path) != folder or path in shards}
        if folders.has(description := join(parent(folder), "dataset_dict.json")):
            kept.discard(description)
            splits.setdefault(parent(folder), []).append(folder)
    for whole, own in splits.items():
        if len(own) > 1:
            example = join(whole, "train") if join(whole, "train") in own else own[0]
            raise DataError(
                f"{folders.shown(whole)} holds the splits {listed(map(folders.paths.basename, own))} of a Hugging "
                f"Face dataset. Name the folder of each that you mean, such as {folders.shown(example)}."
            )
    return kept


def _shard_names(state: str, folders: LocalFolders) -> list[str]:
    with reported_as(f"{folders.shown(state)} cannot be read"):
        try:
            return [str(shard["filename"]) for shard in json.loads(folders.read(state))["_data_files"]]
        except KeyError as error:
            raise ValueError("it does not list the dataset's files") from error
