"""Compressed files, and zip archives of one table, as the bytes that they hold."""

import io
import lzma
import re
import zipfile
import zlib
from typing import IO, Any

import pyarrow as pa

from streamlin.errors import DataError
from streamlin.wording import listed

_CODECS = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "lz4": re.compile(rb"\x04\x22\x4d\x18"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
}
ZIP_MAGIC = b"PK\x03\x04"
_NO_TABLE = re.compile(r"(.*/)?(__MACOSX/.*|\.[^/]*|(readme|licen[cs]e|notice)[^/]*|[^/]*\.md)|.*/", re.IGNORECASE)
# A password, or a method that Python lacks, raises RuntimeError.
_FAULTS = (lzma.LZMAError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


def codec_of(start: bytes) -> str | None:
    return next((codec for codec, magic in _CODECS.items() if magic.match(start)), None)


def only_table(stream: pa.NativeFile, origin: str) -> str | None:
    """The name of the one table in a zip archive. None if it is a workbook, a model or no archive at all."""
    try:
        with zipfile.ZipFile(stream) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, pa.ArrowInvalid):  # Arrow refuses a seek to before the start of a tiny file
        return None
    if {"[Content_Types].xml", "mimetype", "manifest.json"} & set(names):
        return None
    tables = [name for name in names if not _NO_TABLE.fullmatch(name)]
    if len(tables) != 1:
        held = listed(tables) or "no table"
        raise DataError(f"{origin} is a zip archive of {held}. Unpack it and name the files to read.")
    return tables[0]


class _Unpacking(io.RawIOBase):
    """For what PyArrow cannot unpack. It fails as PyArrow's codecs do, with OSError, and closes what it reads."""

    def __init__(self, packed: IO[bytes], member: str | None) -> None:
        self._packed = packed
        try:
            self._unpacked: Any = zipfile.ZipFile(packed).open(member) if member else lzma.LZMAFile(packed)  # noqa: SIM115
        except _FAULTS as error:
            raise OSError(str(error)) from error

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._unpacked.readinto(buffer))
        except _FAULTS as error:
            raise OSError(str(error)) from error

    def close(self) -> None:
        self._packed.close()
        super().close()


def unpacked(stream: pa.NativeFile, codec: str | None, member: str | None = None) -> pa.NativeFile:
    """`member` names the table in a zip archive."""
    if codec in ("xz", "zip"):
        return pa.PythonFile(_Unpacking(stream, member), mode="r")
    return pa.CompressedInputStream(stream, codec) if codec else stream
