"""Columns and levels that look like something other than what they are fitted as."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable

import numpy as np

from streamlin.terms.primitives import Level

_CODE_WORDS = {"id", "code", "zip", "zipcode", "postcode", "sku"}
_FOLD_WORDS = {"fold", "kfold", "split", "partition", "cv", "holdout"}
# With fewer distinct values, integers are as likely to be ordered grades.
_FEWEST_CODES = 20
_LONG_CODE = 10**7
_REPEATED_SHARE = 0.25
# Long integers that are times: Unix times of 1990 to 2040 in seconds to nanoseconds, and yyyymmdd[hh[mm[ss]]].
_TIME_RANGES = (
    *((6.3e8 * 1000**power, 2.21e9 * 1000**power) for power in range(4)),
    *((1.9e7 * 100**power, 2.1e7 * 100**power) for power in range(4)),
)
_FEWEST_TEXTS = 50
_PHRASE_WORDS = 3
_PHRASE_CHARACTERS = 12


def folded(text: str) -> str:
    """Return a form that is equal for texts that differ only in letter case or Unicode form."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def alike(levels: Iterable[Level], key: Callable[[str], str] = folded) -> list[list[str]]:
    """Return the groups of two or more texts that have the same key."""
    groups: dict[str, list[str]] = {}
    for level in levels:
        if isinstance(level, str):
            groups.setdefault(key(level), []).append(level)
    return [group for group in groups.values() if len(group) > 1]


def told_apart(texts: list[str]) -> str:
    """List the texts for a message, with escapes where they would otherwise print the same."""
    print_alike = len({unicodedata.normalize("NFKC", text) for text in texts}) < len(texts)
    return ", ".join(map(ascii if print_alike else repr, texts[:8]))


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def is_fold_name(name: str) -> bool:
    return not _FOLD_WORDS.isdisjoint(_words(name))


def look_like_codes(name: str, values: np.ndarray) -> bool:
    """Say whether a column of whole numbers names things: its values recur, and it is called so or they are long."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < _FEWEST_CODES or counts[counts > 1].sum() < _REPEATED_SHARE * len(values):
        return False
    if not _CODE_WORDS.isdisjoint(_words(name)[-1:]):
        return True
    if any(low <= distinct[0] and distinct[-1] <= high for low, high in _TIME_RANGES):
        return False
    # Amounts of this size are rounded, or spread over orders of magnitude. Codes are neither.
    lower_quartile = np.quantile(np.abs(distinct), 0.25)
    of_one_length = lower_quartile >= max(_LONG_CODE, np.abs(distinct).max() / 10)
    return bool(of_one_length and np.mean(distinct % 10 == 0) < 0.5)


def is_free_text(levels: Collection[Level], rows: float) -> bool:
    """Say whether the distinct values of so many rows are phrases, and so many that most rows have their own."""
    if len(levels) < max(rows / 2, _FEWEST_TEXTS):
        return False
    return 2 * sum(isinstance(level, str) and _is_phrase(level) for level in levels) > len(levels)


def _is_phrase(text: str) -> bool:
    # Chinese and Japanese put no spaces between words.
    if len(text) >= _PHRASE_CHARACTERS and unicodedata.east_asian_width(text[len(text) // 2]) == "W":
        return True
    return len(text.split(maxsplit=_PHRASE_WORDS)) >= _PHRASE_WORDS
