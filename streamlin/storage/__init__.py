"""The one file format of models, trainers and checkpoints.

Saving turns objects into the records that `schema` lists, which `container` writes. Loading reads the records, has
`migrations` bring them up to date, and only then builds objects. It can build no class that the schema lacks.
"""

from typing import Any

import numpy as np

from streamlin.errors import DataError
from streamlin.files import PathLike, check_path
from streamlin.storage import container, schema
from streamlin.storage.migrations import FORMAT_VERSION, migrated


def save(path: PathLike, kind: str, content: Any) -> None:
    """`kind` is "model", "trainer" or "checkpoint", and is also the tag of the content's record."""
    check_path(path)
    container.write(path, kind, FORMAT_VERSION, schema.to_records(content))


def load(path: PathLike, kind: str) -> Any:
    """Return what this release or an earlier one saved as `kind`."""
    check_path(path)
    with container.opened(path, kind) as file:
        refusal = _refusal(file, kind)
        if refusal is None:
            record = migrated(file.content(), file.version)
            if record.tag != kind:
                raise ValueError(f"its content is a {record.tag!r}")
            return schema.from_records(record)
    raise DataError(f"{path} {refusal}.")


def _refusal(file: container.StoredFile, kind: str) -> str | None:
    if file.version > FORMAT_VERSION:
        return f"has format {file.version}, newer than this streamlin's {FORMAT_VERSION}; upgrade streamlin"
    if file.kind != kind:
        advice = ": open it with streamlin.Trainer.load" if file.kind == "trainer" else ""
        return f"holds a {file.kind!r}, not a {kind}{advice}"
    return None


def digest(content: Any) -> str:
    """Return a hash that is equal for values that would be stored alike."""
    return container.digest(schema.to_records(content))


def check_shape(array: np.ndarray, *shape: int) -> None:
    """Kernels check no bounds, so whatever can come from a file checks its arrays when it is built."""
    if array.shape != shape or array.dtype != np.float64:
        raise ValueError(f"an array is {array.dtype} {array.shape}, not float64 {shape}")
