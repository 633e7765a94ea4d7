"""Output files that are whole or absent."""

import glob
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamlin.errors import StreamlinError, UsageError

PathLike = str | os.PathLike[str]


def check_path(path: object) -> None:
    """Refuse what is not a path, since `open` would take a number or a bool for a file descriptor."""
    if not isinstance(path, str | os.PathLike) or path == "":
        raise UsageError(f"A file's path is needed, not {path!r}.")


def check_writable(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work, an output that could not be written or would replace an input."""
    check_path(path)
    output = Path(path)
    if output.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise UsageError(f"{path} is a folder; name a file.")
    if not output.parent.is_dir():
        raise UsageError(f"Cannot write {output}: the folder {output.parent} does not exist.")
    if not os.access(output if _is_device(output) else output.parent, os.W_OK):
        raise UsageError(f"Cannot write {output}: permission denied.")
    if output.exists() and any(Path(other).exists() and output.samefile(other) for other in inputs):
        raise UsageError(f"{output} is an input; name another output file.")


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


def remove_unfinished(path: PathLike) -> None:
    """Delete what killed runs left of their attempts to write `path`."""
    target = Path(os.path.realpath(path))
    for unfinished in target.parent.glob(f".{glob.escape(target.name[:100])}.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError):
            unfinished.unlink()


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` only if no error is raised."""
    target = Path(os.path.realpath(path))
    unfinished = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        if _is_device(Path(path)):  # renaming over /dev/null or a pipe would destroy it
            yield Path(path)
            return
        try:
            yield unfinished
            with open(unfinished, "r+b") as file:
                os.fsync(file.fileno())
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise StreamlinError(f"Cannot write {path}: {reason}.") from error
