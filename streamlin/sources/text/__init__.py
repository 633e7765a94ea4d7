"""CSV, TSV, LIBSVM and JSON Lines, streamed as people save it."""

import codecs
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from streamlin.errors import DataError, UsageError
from streamlin.read_options import ReadOptions
from streamlin.sources.base import Source
from streamlin.sources.live import LivePipe
from streamlin.sources.text.dates import check_date_format
from streamlin.sources.text.delimited import DelimitedSource, TextPreview
from streamlin.sources.text.dialect import Dialect, find_delimiter
from streamlin.sources.text.feed import Feed, count_lines
from streamlin.sources.text.libsvm import LibsvmSource, looks_like_libsvm

__all__ = ["open_json_files", "open_text"]

_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
# Split at its commas, JSON would pass for a table of words.
_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*"[^"]*"\s*:|\s*\[\s*\[\s*[-\d"]')
_ARFF = re.compile(r"(?:\s|%[^\r\n]*+)*+@relation\s", re.IGNORECASE)
_ARFF_DATA = re.compile(r"(?<=[\r\n])[ \t]*@data\b(?:\s*+%[^\r\n]*+)*+", re.IGNORECASE)


def open_text(
    opener: Callable[[], pa.NativeFile],
    origin: str,
    format: str | None,
    read: ReadOptions,
    *,
    once: bool = False,
    live: LivePipe | None = None,
) -> Source:
    """Open one text file as a source of one split.

    `opener` gives its bytes, decompressed; with `once` it is called only once. `format` is "csv", "tsv",
    "libsvm", "jsonl", or None to decide from the content.
    """
    read = _checked(read)
    try:
        return _opened(
            Feed(opener, origin, read.encoding, read.skip_rows, once, live, read.watch if once else None), format, read
        )
    except DataError as error:
        if hint := read.trained.hint():
            raise DataError(f"{error}{hint}") from error
        raise


def open_json_files(files: Sequence[tuple[Callable[[], pa.NativeFile], str]], read: ReadOptions) -> list[Source]:
    """Open files of JSON Lines, each given by its opener and origin, as sources with the same columns."""
    from streamlin.sources.text.json_lines import open_json_lines

    read = _checked(read)
    return open_json_lines(
        [Feed(opener, origin, read.encoding, read.skip_rows, False) for opener, origin in files], read
    )


def _opened(feed: Feed, format: str | None, read: ReadOptions) -> Source:
    origin = feed.origin
    opening = feed.opening()
    if format == "jsonl" or (not (read.format or read.delimiter) and _JSON.match(opening)):
        from streamlin.sources.text.json_lines import open_json_lines

        return open_json_lines([feed], read)[0]
    if _ARFF.match(opening):
        raise _arff(origin, opening, read.skip_rows)
    if format == "libsvm" or (format is None and not read.delimiter and looks_like_libsvm(opening)):
        _refuse_table_options(read, origin)
        return LibsvmSource(feed)
    read = read.with_remembered()
    quote = {None: '"', "none": ""}.get(read.quote, read.quote or "")
    usual = "\t" if format == "tsv" else ","
    delimiter = read.delimiter or find_delimiter(opening, usual, quote, read.trained.delimiter)
    if len(set(signs := delimiter + quote + (read.escape or ""))) < len(signs):
        raise UsageError(
            "--delimiter, --quote and --escape must be different signs. A doubled quote needs no --escape."
        )
    dialect = Dialect(origin, delimiter, quote, read.escape or "")
    return DelimitedSource(partial(TextPreview.take, feed, read, dialect), {})


def _arff(origin: str, opening: str, skipped: int) -> DataError:
    data = _ARFF_DATA.search(opening)
    lines = skipped + count_lines(opening[: data.end()].encode()) + 1 if data else "N"
    return DataError(
        f"{origin} is ARFF, whose rows follow the line @data. Read them as columns c1, c2, ... with "
        f"--skip-rows {lines} --no-header --quote \"'\" --na '?'"
    )


def _refuse_table_options(read: ReadOptions, origin: str) -> None:
    harmless = replace(read, format=None, encoding=None, skip_rows=0, header=read.header or None)
    for name in harmless.given():
        if (name, read.decimal) != ("decimal", "."):
            raise UsageError(f"--{name.replace('_', '-')} does not apply to {origin}, which is LIBSVM text.")


def _is_sign(text: str) -> bool:
    return len(text) == 1 and text.isascii() and not text.isalnum() and text not in "\r\n\0"


def _checked(read: ReadOptions) -> ReadOptions:
    delimiter = read.delimiter
    if delimiter is not None:
        delimiter = _DELIMITER_NAMES.get(delimiter.lower(), delimiter)
        if not _is_sign(delimiter):
            raise UsageError(f"--delimiter takes one ASCII sign, 'tab' or 'space', not {read.delimiter!r}.")
    quote = read.quote and read.quote.lower()
    if quote not in (None, "none") and not _is_sign(str(quote).strip()):
        raise UsageError(f"--quote takes one ASCII sign or 'none', not {read.quote!r}.")
    # An empty --escape, --units or --date-format sets aside the one that a model remembers.
    if read.escape and not _is_sign(read.escape):
        raise UsageError(f"--escape takes one ASCII sign, such as '\\', not {read.escape!r}.")
    if read.units and re.search(r"[-+−\d.,]", read.units):
        raise UsageError(f"--units takes signs that are no part of a number, such as '%$', not {read.units!r}.")
    if read.date_format:
        check_date_format(read.date_format)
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
    na = tuple(value.strip() for value in read.na)
    return replace(read, delimiter=delimiter, quote=quote, encoding=encoding, na=na)
