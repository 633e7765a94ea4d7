"""Dates and times that are written in the form that --date-format gives."""

import re
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlin.arrays import raw, to_arrow
from streamlin.errors import UsageError
from streamlin.sources.text.compute import matches, nulled, strings

_EXAMPLE = datetime(2024, 12, 25, 17, 30, 45)
_FRACTION = r"(?P<seconds>:\d\d)[.,](?P<fraction>\d+)"


def check_date_format(format: str) -> None:
    directives = re.findall("%(.?)", format)
    known = set(directives) <= set("YymdbBaAHIMSfpz%") and len(set(directives)) == len(directives)
    if not known or not {"Y", "y"} & set(directives) or "%f" in _whole_seconds(format):
        raise UsageError(
            "--date-format takes a pattern such as '%d/%m/%Y %H:%M', with a year, made of "
            f"%Y %y %m %b %B %d %a %A %H %I %p %M %S %S.%f %z; not {format!r}."
        )


def type_of(format: str) -> pa.DataType:
    if "%z" in format:
        return pa.timestamp("us", "UTC")
    return pa.timestamp("us") if re.search("%[HI]", format) else pa.date32()


def parse_dates(cells: pa.Array, format: str) -> pa.Array:
    """Parse the cells as `type_of(format)`, with a null for each that does not fit."""
    pattern = _whole_seconds(format)
    whole = cells
    if pattern != format:
        whole = pc.replace_substring_regex(cells, _FRACTION, r"\1")
    times = pc.strptime(whole, pattern, "us", error_is_null=True)
    times = nulled(times, _misread(whole, times, pattern))
    if pattern != format:
        times = pc.add(times, _fractions(cells))
    return times.cast(type_of(format))


def _whole_seconds(format: str) -> str:
    """The format without a fraction of a second, which Arrow cannot parse."""
    return re.sub(r"(?<=:%S)[.,]%f", "", format)


def _fractions(cells: pa.Array) -> pa.Array:
    digits = pc.replace_substring_regex(cells, f"^(?:.*{_FRACTION})?.*$", r"\2")
    microseconds = pc.utf8_slice_codeunits(pc.utf8_rpad(digits, 6, "0"), 0, 6)
    return microseconds.cast(pa.int64()).cast(pa.duration("us"))


def _misread(cells: pa.Array, times: pa.Array, format: str) -> pa.Array:
    """Find what Arrow wrongly accepts: 24 under %Y, 202411 under %Y%m%d, and 31 April, which it reads as 1 May."""
    parsed = raw(times.is_valid())
    wrong = np.zeros(len(cells), bool)
    cells, times = cells.filter(to_arrow(parsed)), times.drop_null().cast(pa.timestamp("us"))
    found = np.zeros(len(cells), bool)
    if "%Y" in format:
        found |= ~raw(matches(cells, r".*\d{4}.*"))
    if (example := _EXAMPLE.strftime(format)).isdigit():
        found |= raw(pc.binary_length(cells)) != len(example)
    # Only a month's last days can have run over into its successor's first, so few cells need a second look.
    doubtful = (raw(pc.day(times)) <= 4) & raw(matches(cells, ".*(?:29|30|31).*"))
    impossible = [cell for cell in cells.filter(to_arrow(doubtful)).unique().to_pylist() if not _exists(cell, format)]
    wrong[parsed] = found | raw(pc.is_in(cells, value_set=strings(impossible)))
    return to_arrow(wrong)


def _exists(cell: str, format: str) -> bool:
    with suppress(ValueError):
        datetime.strptime(cell, format)
        return True
    return False
