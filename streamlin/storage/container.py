"""Records in a zip archive: a JSON manifest, and a .npy member for each array. docs/model-file.md defines it."""

import hashlib
import json
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from streamlin.errors import DataError, LimitError, StreamlinError
from streamlin.files import PathLike, replacing
from streamlin.limits import MAX_MANIFEST_BYTES, MAX_UNPACKED_BYTES

MANIFEST = "manifest.json"
_LEAST_SPARSE_ROWS = 1 << 14
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, ValueError, LookupError, TypeError, AttributeError, RuntimeError,
    ArithmeticError, OSError, StreamlinError,
)  # fmt: skip


@dataclass
class Record:
    """A stored object. Its fields hold JSON's scalars, arrays, tuples, dicts and further records."""

    tag: str
    fields: dict[str, Any]


def is_plain(values: tuple[Any, ...]) -> bool:
    """Say whether these need no conversion, nor a visit each. The keys of a vocabulary are a long tuple of tuples."""
    types = set(map(type, values))
    return (set(map(type, chain.from_iterable(values))) if types == {tuple} else types) <= {str, int, type(None)}


def _to_json(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, tuple):
        return value if is_plain(value) else [_to_json(item, arrays) for item in value]
    if isinstance(value, np.ndarray):
        if (sparse := _sparse_form(value, arrays)) is not None:
            return sparse
        arrays.append(value)
        return {"array": f"{len(arrays) - 1}.npy"}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, dict):
        return {"dict": {key: _to_json(item, arrays) for key, item in value.items()}}
    if isinstance(value, Record):
        return {"type": value.tag, "fields": {name: _to_json(item, arrays) for name, item in value.fields.items()}}
    return value


def _sparse_form(array: np.ndarray, arrays: list[np.ndarray]) -> dict[str, Any] | None:
    """Keep only the other rows of a long array in which most rows are all 0, or all NaN."""
    if array.dtype != np.float64 or not array.ndim or len(array) < _LEAST_SPARSE_ROWS or not array.size:
        return None
    # Bits are compared, so that what is loaded is exactly what was saved.
    bits = array.view(np.uint64).reshape(len(array), -1)
    least, most = bits.min(axis=1), bits.max(axis=1)
    for fill in (0.0, math.nan):
        blank = np.float64(fill).view(np.uint64)
        rows = np.flatnonzero((least != blank) | (most != blank))
        if len(rows) <= len(array) // 4:
            parts = {"rows": rows, "values": array[rows], "fill": fill}
            return {"sparse": len(array), **{name: _to_json(part, arrays) for name, part in parts.items()}}
    return None


def digest(content: Any) -> str:
    arrays: list[np.ndarray] = []
    found = hashlib.sha256(json.dumps(_to_json(content, arrays)).encode())
    for array in arrays:
        found.update(np.ascontiguousarray(array).data)
    return found.hexdigest()


def write(path: PathLike, kind: str, version: int, content: Any) -> None:
    arrays: list[np.ndarray] = []
    manifest = {"format": "streamlin", "version": version, "kind": kind, "content": _to_json(content, arrays)}
    with replacing(path) as unfinished, zipfile.ZipFile(unfinished, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False), zipfile.ZIP_DEFLATED)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, version=(1, 0), allow_pickle=False)


class StoredFile:
    """An open archive whose manifest has been read. Its arrays are read by `content`."""

    def __init__(self, archive: zipfile.ZipFile, manifest: dict[str, Any]) -> None:
        self._archive = archive
        self._manifest = manifest
        self._filled_bytes = 0
        self.version: int = manifest["version"]
        self.kind: str = manifest["kind"]

    def content(self) -> Any:
        return self._from_json(self._manifest["content"])

    def _from_json(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self._from_json, value))
        if not isinstance(value, dict):
            return value
        if "array" in value:
            return self._array(value["array"])
        if "sparse" in value:
            return self._filled(value["sparse"], *(self._from_json(value[name]) for name in ("rows", "values", "fill")))
        if "float" in value:
            return float(value["float"])
        if "dict" in value:
            return {key: self._from_json(item) for key, item in value["dict"].items()}
        return Record(value["type"], {name: self._from_json(item) for name, item in value["fields"].items()})

    def _filled(self, length: int, rows: np.ndarray, values: np.ndarray, fill: float) -> np.ndarray:
        shape = (length, *values.shape[1:])
        self._filled_bytes += 8 * math.prod(shape)
        if self._filled_bytes > MAX_UNPACKED_BYTES:
            raise LimitError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB.")
        array = np.full(shape, fill, np.float64) if fill else np.zeros(shape)
        array[rows] = values
        return array

    def _array(self, member: str) -> np.ndarray:
        with self._archive.open(member) as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            if math.prod(shape) * dtype.itemsize != self._archive.getinfo(member).file_size - file.tell():
                raise ValueError("an array's header does not match its size")
            file.seek(0)
            return np.asarray(np.lib.format.read_array(file, allow_pickle=False), order="C")


@contextmanager
def opened(path: PathLike, kind: str) -> Iterator[StoredFile]:
    """Whatever fails within the block is reported as damage to the file."""
    try:
        with open(path, "rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    yield StoredFile(archive, _read_manifest(archive))
            except LimitError as error:
                raise LimitError(f"{path}: {error}") from None
            except _DAMAGE as error:
                raise DataError(f"{path} is not a streamlin {kind} file, or it is damaged ({error}).") from error
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error


def _read_manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise LimitError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB.")
    if archive.getinfo(MANIFEST).file_size > MAX_MANIFEST_BYTES:
        raise LimitError(f"its manifest unpacks to more than the limit of {MAX_MANIFEST_BYTES >> 20} MiB.")
    manifest: dict[str, Any] = json.loads(archive.read(MANIFEST))
    if manifest["format"] != "streamlin":
        raise ValueError("another program wrote it")
    return manifest
