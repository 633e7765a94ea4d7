"""What a file holds, told by its first bytes and its ending."""

import re
from pathlib import PurePath

from streamlin.errors import DataError, UsageError
from streamlin.read_options import FORMATS, ReadOptions

MAGIC_BYTES = 10
BINARY_FORMATS = ("parquet", "arrow")

_CODEC_ENDINGS = {".gz", ".gzip", ".bz2", ".zst", ".zstd", ".lz4", ".xz", ".zip"}
_ENDINGS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), "libsvm"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    ".csv": "csv",
}
_MAGIC = {
    "parquet": re.compile(rb"PAR[1E][\x00-\x08\x15-\x1f]"),
    "arrow": re.compile(rb"ARROW1\x00\x00|\xff\xff\xff\xff"),
}
_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')
_FOREIGN = {
    b"PK\x03\x04": "an Excel workbook, or a zip archive that is damaged or piped. Save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    b"\x93NUMPY": "a NumPy file. Pass numpy.load(..., mmap_mode='r') from Python",
    b"\x89HDF": "an HDF5 file. Pass its h5py dataset from Python",
    b"FEA1\x00": "a Feather file of version 1. Write it again with a current library",
}


def format_by_ending(name: str) -> str | None:
    path = PurePath(name.lower())
    return _ENDINGS.get(PurePath(path.stem).suffix if path.suffix in _CODEC_ENDINGS else path.suffix)


def format_of(origin: str, start: bytes, read: ReadOptions, member: str | None = None) -> str | None:
    """The format of data that begins with `start` once unpacked. None is text whose content must tell.

    `member` is its name within a zip archive.
    """
    if not start:
        raise DataError(f"{origin} is empty.")
    if read.format:
        return read.format
    if origin.endswith(".streamlin") and start.startswith(b"PK"):
        raise DataError(f"{origin} is a streamlin file, not data.")
    for magic, advice in _FOREIGN.items():
        if start.startswith(magic):
            raise DataError(f"{origin} is {advice}.")
    if _JSON_OBJECT.match(start) and not read.delimiter:
        return "jsonl"
    return next((name for name, magic in _MAGIC.items() if magic.match(start)), format_by_ending(member or origin))


def check_format(read: ReadOptions) -> None:
    if read.format is not None and read.format not in FORMATS:
        raise UsageError(f"--format must be one of {', '.join(FORMATS)}, not {read.format!r}.")


def refuse_text_options(read: ReadOptions, what: str) -> None:
    for name in read.given():
        if name != "format":
            flag = "no-header" if read.header is False and name == "header" else name
            raise UsageError(f"--{flag.replace('_', '-')} applies to text files, not to {what}. Leave it out.")
