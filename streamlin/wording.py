"""Pieces of messages. Users' text goes through `repr`, which leaves no control character for a terminal."""

from collections.abc import Iterable


def listed(items: Iterable[object], most: int = 8) -> str:
    shown = list(items)
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(map(repr, shown[:most])) + rest


def counted(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def in_bytes(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    if size < 1000:
        return counted(int(size), "byte")
    return f"{size / 1e6:,.0f} MB" if size >= 1e6 else f"{size / 1e3:,.0f} kB"
