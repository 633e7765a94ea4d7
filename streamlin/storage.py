"""The one file format of models, trainers and checkpoints: a versioned zip of JSON and .npy arrays.

Only dataclasses registered with `storable` can be built from a file, so loading runs no foreign code.
Their tags and field names are the format: a new field needs a default, any other change a new version.
"""

import hashlib
import json
import math
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import IO, Any, TypeVar

import numpy as np

from streamlin.errors import DataError, LimitError, StreamlinError
from streamlin.files import PathLike, check_path, replacing
from streamlin.limits import MAX_MANIFEST_BYTES, MAX_UNPACKED_BYTES

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

_CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, ValueError, LookupError, TypeError, AttributeError, RuntimeError,
    ArithmeticError, StreamlinError,
)  # fmt: skip

Stored = TypeVar("Stored", bound=type)


def storable(tag: str) -> Callable[[Stored], Stored]:
    def register(cls: Stored) -> Stored:
        _CLASSES[tag], _TAGS[cls] = cls, tag
        return cls

    return register


def check_shape(array: np.ndarray, *shape: int) -> None:
    """Kernels check no bounds, so whatever can come from a file checks its arrays when it is built."""
    if array.shape != shape or array.dtype != np.float64:
        raise ValueError(f"an array is {array.dtype} {array.shape}, not float64 {shape}")


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    if type(value) in (str, int):  # most values, where there are many levels
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": f"{len(arrays) - 1}.npy"}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if type(value) in _TAGS:
        content = {field.name: _encode(getattr(value, field.name), arrays) for field in fields(value)}
        return {"type": _TAGS[type(value)], "fields": content}
    return value


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, archive) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        with archive.open(value["array"]) as file:
            return _read_array(file, archive.getinfo(value["array"]).file_size)
    if "float" in value:
        return float(value["float"])
    if "dict" in value:
        return {key: _decode(item, archive) for key, item in value["dict"].items()}
    return _CLASSES[value["type"]](**{name: _decode(item, archive) for name, item in value["fields"].items()})


def _read_array(file: IO[bytes], size: int) -> np.ndarray:
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    if math.prod(shape) * dtype.itemsize != size - file.tell():
        raise ValueError("an array's header does not match its size")
    file.seek(0)
    return np.asarray(np.lib.format.read_array(file, allow_pickle=False), order="C")


def digest(content: Any) -> str:
    """Equal for values that would be stored alike."""
    arrays: list[np.ndarray] = []
    found = hashlib.sha256(json.dumps(_encode(content, arrays)).encode())
    for array in arrays:
        found.update(np.ascontiguousarray(array).data)
    return found.hexdigest()


def save(path: PathLike, kind: str, content: Any) -> None:
    check_path(path)
    arrays: list[np.ndarray] = []
    manifest = {"format": "streamlin", "version": FORMAT_VERSION, "kind": kind, "content": _encode(content, arrays)}
    with replacing(path) as unfinished, zipfile.ZipFile(unfinished, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False), zipfile.ZIP_DEFLATED)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, version=(1, 0), allow_pickle=False)


def load(path: PathLike, kind: str, expected: type) -> Any:
    """What `save` stored as `kind`: an instance of `expected`."""
    check_path(path)
    try:
        with open(path, "rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    manifest = _read_manifest(archive)
                    refusal = _refusal(manifest, kind)
                    content = None if refusal else _decode(manifest["content"], archive)
            except LimitError as error:
                raise LimitError(f"{path}: {error}") from None
            except (*_DAMAGE, OSError) as error:
                raise DataError(f"{path} is not a streamlin {kind} file, or it is damaged ({error}).") from error
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    if not isinstance(content, expected):
        raise DataError(f"{path} {refusal or 'is damaged'}.")
    return content


def _read_manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise LimitError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB.")
    if archive.getinfo(MANIFEST).file_size > MAX_MANIFEST_BYTES:
        raise LimitError(f"its manifest unpacks to more than the limit of {MAX_MANIFEST_BYTES >> 20} MiB.")
    manifest: dict[str, Any] = json.loads(archive.read(MANIFEST))
    if manifest["format"] != "streamlin":
        raise ValueError("another program wrote it")
    return manifest


def _refusal(manifest: dict[str, Any], kind: str) -> str | None:
    if manifest["version"] > FORMAT_VERSION:
        return f"has format {manifest['version']}, newer than this streamlin's {FORMAT_VERSION}; upgrade streamlin"
    if manifest["kind"] != kind:
        advice = ": open it with streamlin.Trainer.load" if manifest["kind"] == "trainer" else ""
        return f"holds a {manifest['kind']!r}, not a {kind}{advice}"
    return None
