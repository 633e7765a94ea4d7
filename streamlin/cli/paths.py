"""The files that a command reads and writes."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from streamlin import storage
from streamlin.errors import DataError, UsageError
from streamlin.files import check_writable
from streamlin.options import take
from streamlin.read_options import ReadOptions

if TYPE_CHECKING:
    from streamlin.model.fitted import Fitted
    from streamlin.sources import Source

_PACKED = re.compile(r"\.(gz|gzip|bz2|zst|zstd|lz4|xz|zip|snappy)(?=$|\.\w+$)", re.IGNORECASE)
_GLOB = re.compile(r"[-_. ]*[*?\[].*")


def default_model_file(location: str) -> str:
    """Name the model after the data's file or folder, or after the last fixed part of a glob."""
    if location == "-" or location.startswith(("/dev/", "/proc/")):
        return "stdin.streamlin"
    location = location.partition("?")[0] if "://" in location else location
    fixed = location if os.path.exists(location) else _GLOB.sub("", location)
    name = os.path.basename(os.path.abspath(fixed))
    stem = PurePath(_PACKED.sub("", name)).stem if fixed == location and not os.path.isdir(fixed) else name
    return f"{stem or 'model'}.streamlin"


@contextmanager
def open_data(
    data: Sequence[str], keywords: dict[str, Any], model: "Fitted | None" = None, live: bool = False
) -> Iterator["Source"]:
    """Open the data with the reading options, which are removed from `keywords`. `model` will score the data."""
    from streamlin.sources import open_source

    read = take(ReadOptions, keywords)
    if model is not None:
        read = replace(read, trained=model.design.reading, scoring=True, live=live and len(data) == 1)
    with open_source(list(data), read=read) as source:
        yield source


def expanded(patterns: Sequence[str]) -> list[str]:
    """The files that globs match, for a shell that leaves that to the program."""
    return [path for each in patterns for path in ([] if os.path.exists(each) else sorted(glob.glob(each))) or [each]]


def _is_data(path: str) -> bool:
    from streamlin.sources.formats import format_by_ending

    return os.path.isfile(path) and format_by_ending(path) is not None


def load_model(path: str) -> "Fitted":
    from streamlin.model.fitted import Fitted

    try:
        fitted: Fitted = storage.load(path, "model")
    except DataError as error:
        if not _is_data(path):
            raise
        raise DataError(f"{path} is data, not a streamlin model. Name first the file that fit saved.") from error
    return fitted


def check_output(output: str, inputs: Sequence[str | Path], what: str) -> None:
    """Check the path of an output that is not a table, and so must never replace a file of data."""
    if output == "-":
        raise UsageError(f"The {what} is saved to a file, not to standard output. Name one.")
    check_writable(output, inputs)
    if _is_data(output):  # as after `-o *.parquet`
        raise UsageError(f"{output} holds data, which the {what} would replace; name another output file.")


def check_model_output(output: str, inputs: Sequence[str | Path], checkpoint: str | None = None) -> None:
    check_output(output, inputs, "model")
    if checkpoint is not None and os.path.realpath(checkpoint) == os.path.realpath(output):
        raise UsageError(f"{output} cannot be both the model and the checkpoint; name another file for one.")
