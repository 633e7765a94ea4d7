"""A time zone's distance from UTC, for formats that know no zones."""

import re
from bisect import bisect_left
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from streamlin.errors import DataError

DAY = 86_400
# Unix seconds at the start of 1900 and of 2100.
_TABULATED = range(-2_208_988_800, 4_102_444_800, DAY)


def fixed_offset(zone: str) -> int | None:
    """Seconds east of UTC for a zone such as UTC or +05:30; None for the name of a place."""
    if zone in ("UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z"):
        return 0
    match = re.fullmatch(r"([+-])([0-9]{2}):?([0-9]{2})?", zone)
    if match is None:
        return None
    return (3600 * int(match[2]) + 60 * int(match[3] or 0)) * (-1 if match[1] == "-" else 1)


def offset_changes(zone: str) -> tuple[list[int], list[int]]:
    """The Unix seconds at which the offset changes, and the offsets before, between and after them."""
    if (fixed := fixed_offset(zone)) is not None:
        return [], [fixed]
    try:
        rules = ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError):
        raise DataError(f"The time zone {zone!r} is unknown on this computer. Install tzdata.") from None

    def offset(second: int) -> int:
        shift = datetime.fromtimestamp(second, rules).utcoffset()
        return int(shift.total_seconds()) if shift else 0

    daily = [offset(second) for second in _TABULATED]
    changes, offsets = [], daily[:1]
    for start, (before, after) in zip(_TABULATED, pairwise(daily), strict=False):
        if before != after:
            day = range(start, start + DAY)
            changes.append(start + bisect_left(day, True, key=lambda second: offset(second) == after))
            offsets.append(after)
    return changes, offsets
