"""The top of a table: how wide it is, whether its first row holds names, and what the columns are called."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice, pairwise

import numpy as np

from streamlin.errors import DataError, LimitError
from streamlin.limits import MAX_COLUMNS
from streamlin.sources.text.dialect import Dialect, count_cells
from streamlin.sources.text.feed import Span, shown
from streamlin.sources.text.shapes import CellProfile, Shape
from streamlin.wording import counted

_TYPED = ("number", "bool", "time")


def measure(dialect: Dialect, span: Span, has_header: bool) -> tuple[Span, int, int]:
    """Return the span, the number of columns, and the cells in a usual row, counting trailing empty ones.

    A known header that is one cell short stands above row names, as R writes them, and gains an empty name.
    """
    offsets, widths, filled = [], [], []
    for offset, cells in islice(dialect.rows(span), 100):
        if len(cells) > MAX_COLUMNS + 1:
            raise too_wide(dialect.origin, len(cells))
        offsets.append(offset)
        widths.append(len(cells))
        filled.append(max((place for place, cell in enumerate(cells, 1) if cell), default=1))
        if sum(widths) > MAX_COLUMNS and len(widths) > 2:
            break
    if not widths:
        raise DataError(f"{dialect.origin} is empty: it has no rows.")
    counts = Counter(widths)
    usual = max(counts, key=lambda width: (counts[width], width == widths[0] > 1, width))
    width = min(widths[0], usual)
    if filled[0] > width or 2 * sum(count > width for count in filled) >= len(filled):
        row_names = widths[0] == usual - 1
        if row_names and has_header:
            named = span.data[: offsets[0]] + dialect.delimiter.encode() + span.data[offsets[0] :]
            return Span(named, span.line), usual, usual
        start = span.line_at(offsets[widths.index(usual)])
        advice = "If each row begins with its name, as R writes it, pass --header. " if row_names else ""
        raise DataError(
            f"{dialect.origin}, line {span.line_at(offsets[0])}: {count_cells(widths[0])}, but the rows "
            f"from line {start} have {usual}. If a title stands above them, pass --skip-rows {start - 1}. "
            f"{advice}Otherwise give each column a name, or pass --delimiter if {dialect.delimiter!r} is wrong."
        )
    return span, (min(width, max(filled)) if min(widths) < width else width), usual


def too_wide(origin: str, columns: int) -> LimitError:
    return LimitError(
        f"{origin} has {columns:,} columns; the limit is {MAX_COLUMNS:,}. "
        "Save wide data as LIBSVM, or as a list column in Parquet."
    )


def has_header(profiles: Sequence[CellProfile], expected: Collection[str]) -> bool | None:
    """Whether the first row holds names, or None if it cannot be told. `expected` names will be asked for."""
    first = [profile.cells[0].as_py() for profile in profiles]
    present = {cell.casefold() for cell in first}
    named = [name for name in expected if name.strip().casefold() in present]
    by_position = bool(expected) and all(map(_position, expected))
    # One cell such as "C2" or "1" may be a value that happens to be a name as well.
    if 2 * len(named) > len(expected) or any(not _position(name) and not name.isdigit() for name in named):
        return True

    kinds = [profile[1:].kind() for profile in profiles]
    tops = [profile.shapes[0] for profile in profiles]
    words = sum(top == Shape.WORD and kind in _TYPED for top, kind in zip(tops, kinds, strict=True))
    values = [cell for cell, top in zip(first, tops, strict=True) if Shape.MISSING < top < Shape.WORD]
    if not values:
        if not words and (by_position or 2 * _recurring(profiles) > len(profiles)):
            return False
        return True if words or len(set(filter(None, first))) == sum(map(bool, first)) else None
    if by_position and not words:
        return False
    if values == list(map(str, range(len(values)))) and len(profiles[0].cells) > 1:
        # pandas numbers the columns that have no names.
        unlike = any(
            top == Shape.INTEGER and profile.counts()[Shape.INTEGER] == 1 and not profile[1:].empty
            for top, profile in zip(tops, profiles, strict=True)
        )
        if len(values) > 3 or (len(values) > 1 and (unlike or not first[0])):
            return True
    if words > len(values) or (words and _is_series(values)):
        return True
    return None if words or (_is_series(values) and any(map(_stands_apart, profiles))) else False


def _recurring(profiles: Sequence[CellProfile]) -> int:
    """Count the cells of the first row that recur below it. A rare copy of the whole row is a repeated header."""
    same = np.array([profile.codes[1:] == profile.codes[0] for profile in profiles])
    # The first cell of a copy may follow a byte-order mark, so it is ignored where there are enough others.
    copies = (same[1:] if len(profiles) > 2 else same).all(axis=0)
    if len(profiles) > 1 and 10 * copies.sum() < same.shape[1]:
        same = same[:, ~copies]
    return int(same.any(axis=1).sum())


def refuse_repetition(names: bytes, span: Span, origin: str) -> None:
    """Refuse a copy of the header's line. One without letters, such as 0,1,2, may well be data."""
    if names not in span.data or not any(map(str.isalpha, names.decode(errors="replace"))):
        return
    if copy := re.search(rb"(?<![^\r\n])(?:\xef\xbb\xbf)?" + re.escape(names) + rb"[\r\n]", span.data):
        raise DataError(
            f"{origin}, line {span.line_at(copy.start())} repeats the header, as when files are joined. "
            "Remove it, or name the files one by one. If both lines are data, pass --no-header."
        )


def header_ambiguity(first: Sequence[str], origin: str) -> str:
    return (
        f"{origin}: the first row ({shown(', '.join(first[:20]))}) could be names or data. "
        "Pass --header or --no-header, with --na for a word that means a missing value."
    )


def could_be_names(profiles: Sequence[CellProfile]) -> bool:
    return len({profile.codes[0] for profile in profiles}) == len(profiles)


def _is_series(cells: Sequence[str]) -> bool:
    """Whether these numbers rise as numeric column names do, such as years or wavelengths."""
    if not all(re.fullmatch(r"[0-9]+(\.[0-9]+)?", cell) for cell in cells):
        return False
    years = all(re.fullmatch(r"(19|20)\d\d", cell) for cell in cells)
    return (years or len(cells) > 5) and all(a < b for a, b in pairwise(map(float, cells)))


def _stands_apart(profile: CellProfile) -> bool:
    """Whether the first cell is a word of its own above levels that repeat."""
    below = set(profile.codes[1:].tolist())
    return profile.shapes[0] == Shape.WORD and profile.codes[0] not in below and 0 < 5 * len(below) < len(profile.codes)


def refuse_second_header(profiles: Sequence[CellProfile], dialect: Dialect, span: Span) -> None:
    """Refuse a title or a row of units. Spreadsheets pad both to full width, so only the rows below tell."""
    typed = [profile for profile in profiles if profile[min(len(profile.cells) // 2, 10) :].kind() in _TYPED]
    rows = list(islice(dialect.rows(span), 10 if len(profiles) < 1000 else 2))
    sparse = [sum(map(bool, cells)) * 2 <= len(profiles) for _, cells in rows]
    last_wordy = 0
    for row in range(1, min(len(rows), len(profiles[0].cells) - 1)):
        shapes = {profile.shapes[row] for profile in typed}
        if not shapes <= {Shape.WORD, Shape.MISSING}:
            break
        dashes = row == 1 and len(typed) > 1 and set(rows[row][1]) - {""} == {"-"}
        words = sum(profile.shapes[row] == Shape.WORD for profile in typed)
        if words > (0 if sparse[0] else 1) or dashes:
            last_wordy = row
    if sparse[0] and False in sparse and (last_wordy or (len(profiles) > 2 and rows[0][1][0])):
        start = span.line_at(rows[sparse.index(False)][0])
        raise DataError(
            f"{dialect.origin}, line {span.line_at(rows[0][0])} looks like a title above the table. "
            f"Pass --skip-rows {start - 1}, or --header if it does hold the names."
        )
    if last_wordy:
        line = span.line_at(rows[last_wordy][0])
        raise DataError(
            f"{dialect.origin}, line {line} looks like a row of units or a second header. "
            f"Remove it, or pass --skip-rows {line - 1} to take the names from it, "
            f"or --skip-rows {line} --no-header to do without names. If its words mean missing, pass --na."
        )


def names_from(cells: Sequence[str], expected: Collection[str], origin: str) -> list[str]:
    """A header's names, spelt as `expected` spells them where only case or padding tells them apart."""
    names, taken = list(cells), set(cells)
    for place, cell in enumerate(cells):
        if not cell:
            names[place] = f"c{place + 1}" + ("_" if f"c{place + 1}" in taken else "")
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise DataError(
            f"{origin} has more than one column named {shown(repeated[0])}. Rename one, or pass "
            "--no-header if the first row is data, or --skip-rows if it is a title."
        )
    spellings: dict[str, list[str]] = {}
    for name in expected:
        spellings.setdefault(name.strip().casefold(), []).append(name)
    folded = Counter(name.casefold() for name in names)
    for place, name in enumerate(names):
        candidates = spellings.get(name.casefold(), [])
        if len(candidates) == 1 and folded[name.casefold()] == 1:
            names[place] = candidates[0]
    return names


def names_an_index(cell: str, place: int) -> bool:
    """pandas and R leave their index unnamed, and pandas calls it "Unnamed: 0" when it reads it back."""
    return bool(re.fullmatch(r"Unnamed: 0(\.\d+)*", cell)) or (not cell and place == 0)


def positional_names(width: int, expected: Collection[str], target: str | None) -> list[str]:
    """Name the columns c1, c2, ... A file to be scored that is one column short is taken to lack its label."""
    last = max(map(_position, [*expected, target or ""]))
    names = [f"c{place}" for place in range(1, width + 2)]
    if target in names and last == width + 1:
        names.remove(target)
    return names[:width]


def check_unnamed_width(width: int, trained: int, expected: Collection[str], target: str | None, origin: str) -> None:
    """Refuse a file without a header whose columns may not stand where the `trained` columns of a model's did."""
    features = sorted(_position(name) for name in expected if name != target)
    if not (trained and features) or width == trained or features == list(range(1, width + 1)):
        return
    label = _position(target or "")
    # One column short, it lacks the label, unless it might as well lack an unused last column.
    if width == trained - 1 and (features[-1] == trained or label > features[-1]):
        return
    raise DataError(
        f"{origin} has no header and {counted(width, 'column')}, where the model's training data had {trained}, so "
        "it is unclear which is which. Give it the same columns, or a first line that names them: c1, c2, ..."
    )


def _position(name: str) -> int:
    """Return 3 for the name c3, and 0 for a name that is not positional."""
    return int(name[1:]) if re.fullmatch(r"c[1-9][0-9]{0,8}", name) else 0
