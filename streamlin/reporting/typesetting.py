"""Plain text for a terminal of 80 columns, with the control characters in users' text escaped."""

import math
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from streamlin.terms.levels import level_text
from streamlin.terms.primitives import Level

WIDTH = 80
_GAP = "  "
# These are Unicode's controls, surrogates, and line and paragraph separators.
_CONTROL_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
_DIRECTIONS = {*map(chr, range(0x202A, 0x202F)), *map(chr, range(0x2066, 0x206A))}
_NOT_IN_XML = {"\ufffe", "\uffff"}
_ESCAPED = _DIRECTIONS | _NOT_IN_XML


def visible(value: Level) -> str:
    """Escape control characters as Python writes them, so that a terminal or a chart shows them."""
    text = level_text(value)
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1] if c in _ESCAPED or unicodedata.category(c) in _CONTROL_CATEGORIES else c for c in text
    )


def width_of(text: str) -> int:
    """Count the cells that the text takes in a terminal."""
    if text.isascii():
        return len(text)
    shown = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in shown)


def shortened(text: str, most: int) -> str:
    """Cut out the middle of a long text, since names tend to differ at both ends."""
    kept = most
    while width_of(text) > most:
        kept -= 1
        text = text[: kept - kept // 2] + "…" + text[len(text) - kept // 2 :]
    return text


def number(value: float | None, digits: int = 5) -> str:
    return "-" if value is None or math.isnan(value) else f"{value + 0.0:.{digits}g}"


def share(value: float | None, places: int = 4) -> str:
    """Format with fixed decimal places, for figures that are compared down a column, such as accuracy and loss."""
    return "-" if value is None else f"{value:.{places}f}" if abs(value) < 1e6 else number(value)


def amount(value: float) -> str:
    """Format a count of rows, or their weight."""
    return f"{value:,.0f}" if value == round(value) or value >= 1000 else number(value, 4)


def paragraph(text: str, indent: str = "") -> list[str]:
    text = visible(text)
    width = WIDTH
    while True:
        lines = textwrap.wrap(text, width, subsequent_indent=indent, break_on_hyphens=False)
        if all(width_of(line) <= WIDTH for line in lines):
            return lines
        width -= 1


def paragraphs(texts: Iterable[str]) -> list[str]:
    """Start each text on a new line, and indent the lines that continue it."""
    return [line for text in texts for line in paragraph(text, _GAP)]


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align the first column left and the others right. A name that is too long gets a line of its own."""
    first, *others = (max(map(width_of, column)) for column in zip(*rows, strict=True))
    room = max(WIDTH - sum(others) - len(_GAP) * len(others), 0)
    first = min(first, room)
    lines = []
    for name, *cells in rows:
        if width_of(name) > first:
            lines += paragraph(name, _GAP)
            name = ""
        padded = (" " * (width - width_of(cell)) + cell for cell, width in zip(cells, others, strict=True))
        lines.append(_GAP.join([name + " " * (first - width_of(name)), *padded]).rstrip())
    return lines


def fits(rows: Sequence[Sequence[str]], first: int | None = None) -> bool:
    """Tell whether a table has room for its names, or at least for `first` cells of them."""
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    widths[0] = min(widths[0], first or WIDTH)
    return sum(widths) + len(_GAP) * (len(widths) - 1) <= WIDTH


def joined(sections: Iterable[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(section) for section in sections if section)
