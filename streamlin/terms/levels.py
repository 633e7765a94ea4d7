"""A level as a value: its text, its order, and its type whichever format carried it."""

import re
from collections.abc import Collection

from streamlin.terms.primitives import Level, LevelType

# No leading zeros: 007 is a code, and another level than 7.
_WHOLE = re.compile(r"[+-]?(0|[1-9][0-9]{0,19})")
_FRACTION = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")


def level_text(level: Level) -> str:
    return str(level).lower() if isinstance(level, bool) else str(level)


def level_order(level: Level) -> tuple[bool, bool, Level]:
    """Sort numbers by value, before any words in the same column. The cells of a product sort factor by factor."""
    if isinstance(level, tuple):
        return True, False, tuple(map(level_order, level))
    return level is not None, isinstance(level, str), level


def sorted_levels(levels: Collection[Level]) -> list[Level]:
    """A vocabulary is large and all text, and sorts many times faster without a key."""
    return sorted(levels, key=None if set(map(type, levels)) == {str} else level_order)


def as_level(value: Level, levels_are: LevelType) -> Level:
    if isinstance(value, str):
        if levels_are == "bool":
            return {"true": True, "false": False}.get(value.lower(), value)
        if levels_are == "text" or not _FRACTION.fullmatch(value):
            return value
        value = int(value) if _WHOLE.fullmatch(value) else float(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if levels_are == "bool" and value in (0, 1):
        return bool(value)
    return level_text(value) if levels_are == "text" else value + 0
