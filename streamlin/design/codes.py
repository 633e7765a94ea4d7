"""Codes in text that look like numbers, but would lose their identity as numbers: 3.10, 007, very long ids."""

import re
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa

from streamlin import arrays
from streamlin.design.first_rows import FirstRows
from streamlin.sources import Source
from streamlin.terms.levels import as_level

_ROWS = 1 << 17
_FEW_LABELS = 100
_PADDED_OR_LONG = re.compile(r"0\d+|[-+]?\d{19,}")


def are_codes(texts: Sequence[str]) -> bool:
    """Whether these distinct cells say more than their values do."""
    if len({as_level(text, "number") for text in texts}) < len(texts):
        return True
    if any(_PADDED_OR_LONG.fullmatch(text) and not _fits_int64(text) for text in texts):
        return True
    # A program writes floats with a fixed number of decimals or without closing zeros, never 2.5 beside 3.10.
    decimals = [found[1] for text in texts if (found := re.fullmatch(r"\d+\.(\d+)", text))]
    return len(set(map(len, decimals))) > 1 and any(len(each) > 1 and each.endswith("0") for each in decimals)


def are_coded_labels(texts: Sequence[str]) -> bool:
    """As `are_codes`, with less readiness: 1 and 1.0 are one class, and a quantity must still be seen as one."""
    fractions = [value for text in texts if isinstance(value := as_level(text, "number"), float)]
    return len(texts) <= _FEW_LABELS and len(set(fractions)) < len(fractions)


def are_long_ids(texts: Sequence[str]) -> bool:
    """Whether some are whole numbers with more digits than a float holds."""
    return any(re.fullmatch(r"[-+]?\d{16,}", text) for text in texts)


def _fits_int64(text: str) -> bool:
    return not text.startswith("0") and len(text) <= 20 and abs(int(text)) < 2**63


def with_codes_as_text(source: Source, names: Iterable[str], verdict: Callable[[Sequence[str]], bool]) -> Source:
    """The source, reading as text those of the named columns for whose first cells `verdict` holds."""
    types = {name: source.schema.field(name).type for name in names} if source.parsed else {}
    # A column that is text in the first file must be so in the others.
    texts = [name for name, kind in types.items() if arrays.is_text(kind)]
    if numbers := [name for name, kind in types.items() if kind in (pa.int64(), pa.float64())]:
        written = source.with_kinds(dict.fromkeys(numbers, "text"))
        numbers = [name for name in numbers if arrays.is_text(written.schema.field(name).type)]
        # A stream must keep all that is looked at.
        first = FirstRows(written, numbers, _ROWS) if source.repeatable else FirstRows(written, numbers)
        texts += [name for name in numbers if verdict(first.level_codes(name)[1])]
    return source.with_kinds(dict.fromkeys(texts, "text")) if texts else source
