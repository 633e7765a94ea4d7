"""What a file holds, told by its first bytes and its ending."""

import io
import re
from dataclasses import fields
from pathlib import PurePath
from typing import IO, Any

import pyarrow as pa

from streamlin.errors import DataError, UsageError
from streamlin.read_options import FORMATS, ReadOptions

MAGIC_BYTES = 10
BINARY_FORMATS = ("parquet", "arrow")

_CODECS = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "lz4": re.compile(rb"\x04\x22\x4d\x18"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
}
_CODEC_ENDINGS = {".gz", ".gzip", ".bz2", ".zst", ".zstd", ".lz4", ".xz"}
_ENDINGS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), "libsvm"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    ".csv": "csv",
}
_MAGIC = {
    "parquet": re.compile(rb"PAR[1E][\x00-\x08\x15-\x1f]"),
    "arrow": re.compile(rb"ARROW1\x00\x00|\xff\xff\xff\xff"),
}
_FOREIGN = {
    b"PK\x03\x04": "a zip archive or an Excel workbook. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    b"\x93NUMPY": "a NumPy file. Pass numpy.load(..., mmap_mode='r') from Python",
    b"\x89HDF": "an HDF5 file. Pass its h5py dataset from Python",
    b"FEA1\x00": "a Feather file of version 1. Write it again with a current library",
}


def codec_of(start: bytes) -> str | None:
    return next((codec for codec, magic in _CODECS.items() if magic.match(start)), None)


def format_by_ending(name: str) -> str | None:
    path = PurePath(name.lower())
    return _ENDINGS.get(PurePath(path.stem).suffix if path.suffix in _CODEC_ENDINGS else path.suffix)


def format_of(origin: str, start: bytes, read: ReadOptions) -> str | None:
    """The format of data that begins with `start` once unpacked. None is text whose content must tell."""
    if not start:
        raise DataError(f"{origin} is empty.")
    if read.format:
        return read.format
    if origin.endswith(".streamlin") and start.startswith(b"PK"):
        raise DataError(f"{origin} is a streamlin file, not data.")
    for magic, advice in _FOREIGN.items():
        if start.startswith(magic):
            raise DataError(f"{origin} is {advice}.")
    return next((name for name, magic in _MAGIC.items() if magic.match(start)), format_by_ending(origin))


def check_format(read: ReadOptions) -> None:
    if read.format is not None and read.format not in FORMATS:
        raise UsageError(f"--format must be one of {', '.join(FORMATS)}, not {read.format!r}.")


def refuse_text_options(read: ReadOptions, what: str) -> None:
    for option in fields(read):
        if option.name != "format" and getattr(read, option.name) != option.default:
            flag = "no-header" if read.header is False and option.name == "header" else option.name
            raise UsageError(f"--{flag.replace('_', '-')} applies to text files, not to {what}. Leave it out.")


class _XzReader(io.RawIOBase):
    """PyArrow has no xz. This one fails as PyArrow's codecs do, with OSError, and closes what it reads."""

    def __init__(self, packed: IO[bytes]) -> None:
        import lzma

        self._packed = packed
        self._unpacked = lzma.LZMAFile(packed)  # noqa: SIM115
        self._faults = (lzma.LZMAError, EOFError)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._unpacked.readinto(buffer)
        except self._faults as error:
            raise OSError(str(error)) from error

    def close(self) -> None:
        self._packed.close()
        super().close()


def unpacked(stream: pa.NativeFile, codec: str | None) -> pa.NativeFile:
    if codec == "xz":
        return pa.PythonFile(_XzReader(stream), mode="r")
    return pa.CompressedInputStream(stream, codec) if codec else stream
