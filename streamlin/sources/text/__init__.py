"""CSV, TSV and LIBSVM text, streamed as people save it."""

import codecs
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pyarrow as pa

from streamlin.errors import DataError, UsageError
from streamlin.read_options import ReadOptions
from streamlin.sources.base import Source
from streamlin.sources.text.delimited import DelimitedSource, Survey
from streamlin.sources.text.dialect import find_delimiter
from streamlin.sources.text.feed import Feed
from streamlin.sources.text.libsvm import LibsvmSource, looks_like_libsvm

__all__ = ["open_text"]

_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
# Split at its commas, JSON would pass for a table of words.
_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*"[^"]*"\s*:|\s*\[\s*\[\s*[-\d"]')


def open_text(
    opener: Callable[[], pa.NativeFile],
    origin: str,
    part: int,
    format: str | None,
    read: ReadOptions,
    *,
    once: bool = False,
) -> Source:
    """One text file as a source of one split.

    `opener` gives its bytes, decompressed; with `once` it is called only once. `format` is "csv", "tsv",
    "libsvm", or None to decide from the content.
    """
    read = _checked(read)
    feed = Feed(opener, origin, read.encoding, read.skip_rows, once)
    opening = feed.opening()
    if not (read.format or read.delimiter) and _JSON.match(opening):
        raise DataError(f"{origin} is JSON. Save it as Parquet or CSV, or pass a DuckDB query of it from Python.")
    if format == "libsvm" or (format is None and not read.delimiter and looks_like_libsvm(opening)):
        given = {
            "--delimiter": read.delimiter,
            "--decimal": read.decimal == ",",
            "--header": read.header,
            "--na": read.na,
        }
        for option in filter(given.get, given):
            raise UsageError(f"{option} does not apply to {origin}, which is LIBSVM text.")
        return LibsvmSource(feed, part)
    delimiter = read.delimiter or find_delimiter(opening, "\t" if format == "tsv" else ",")
    return DelimitedSource(partial(Survey.take, feed, part, read, delimiter), {})


def _checked(read: ReadOptions) -> ReadOptions:
    delimiter = read.delimiter
    if delimiter is not None:
        delimiter = _DELIMITER_NAMES.get(delimiter.lower(), delimiter)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter.isalnum() or delimiter in '"\r\n\0':
            raise UsageError(f"--delimiter takes one ASCII sign, 'tab' or 'space', not {read.delimiter!r}.")
    if read.decimal not in (None, ".", ","):
        raise UsageError(f"--decimal takes '.' or ',', not {read.decimal!r}.")
    if read.skip_rows < 0:
        raise UsageError(f"--skip-rows takes a number of lines from 0 up, not {read.skip_rows}.")
    encoding = read.encoding
    if encoding is not None:
        try:
            "a".encode(encoding)  # unlike a lookup, this refuses codecs that are not for text
        except (LookupError, ValueError):
            raise UsageError(f"--encoding {encoding!r} is unknown; try utf-8, cp1252 or utf-16.") from None
        encoding = codecs.lookup(encoding).name
    return replace(read, delimiter=delimiter, encoding=encoding, na=tuple(value.strip() for value in read.na))
