"""Words, tags and maps in SQL: a sum over a list with the place of each of the row's items among the known ones."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamlin.exports.coefficients import Addend, refusal
from streamlin.exports.dialects import Dialect, DuckDB, ListDialect
from streamlin.terms.primitives import Bag, Cells, Column, Items, Level, Lookup, items_in
from streamlin.terms.vocabulary import IDEOGRAPHS, IGNORED_CHARACTERS, LONGEST_WORD, Vocabulary

_RANGES = "".join(rf"\x{{{low:X}}}-\x{{{high:X}}}" for low, high in IDEOGRAPHS)
# RE2 cannot subtract one class from another, so this negates "no letter, or an ideograph".
_LETTER = rf"[^\PL{_RANGES}]|[^\PN{_RANGES}]"
_WORD = rf"(?:{_LETTER})(?:{_LETTER}|\pM)*|[\pL\pN]"
_IGNORED = "[" + "".join(rf"\x{{{ord(character):X}}}" for character in IGNORED_CHARACTERS) + "]"


class ByItem(NamedTuple):
    """A bag taken apart: for each item that it lists, a look-up by the other factors, of which there may be none."""

    items: Items
    others: Cells
    lookups: dict[Level, Addend]


class RowItems(NamedTuple):
    places: str  # a list; an item that is not listed has the place after the last
    weights: str | None  # a list as long, unless all are 1


def by_item(addend: Addend, bag: Bag, dialect: Dialect) -> ByItem:
    """Refuse a bag that the dialect cannot express."""
    items, *further = items_in(bag.factor)
    if not isinstance(dialect, ListDialect):
        raise refusal(dialect.title, "words, tags or maps", [addend.term], "Use --dialect duckdb, or --to json.")
    if items.vocabulary is not None and not isinstance(dialect, DuckDB):
        advice = "What it takes for a letter depends on its locale. Use --dialect duckdb, or --to json."
        raise refusal(dialect.title, "words", [addend.term], advice)
    if bag.hashes:
        raise refusal("SQL", "hashed words, tags or keys", [addend.term])
    if further:
        raise refusal("SQL", "a product of two texts, lists or maps", [addend.term])
    factors = bag.factor.factors if isinstance(bag.factor, Cells) else (items,)
    place = factors.index(items)
    others = Cells(factors[:place] + factors[place + 1 :])
    rows: dict[Level, dict[Level, int]] = defaultdict(dict)
    for row, level in enumerate(addend.levels):
        cell = level if others.factors else (level,)
        rows[cell[place]][cell[:place] + cell[place + 1 :]] = row
    lookups = {
        item: replace(addend, primitive=Lookup("", others), coef=addend.coef[list(own.values())], levels=list(own))
        for item, own in rows.items()
    }
    return ByItem(items, others, lookups)


def row_items(bag: ByItem, value: str, dialect: ListDialect, share: Callable[[str], str]) -> RowItems:
    """`value` is the column, in which a text that counts as missing is NULL already."""
    column, vocabulary = bag.items.column, bag.items.vocabulary
    keys = _keys(column, list(bag.lookups))
    # A whole number is compared as its text, since an id may have more digits than a double holds.
    level = dialect.number_level if keys and isinstance(keys[0], float) else dialect.text_level
    weights = None
    if vocabulary is not None:
        items, counts = map(share, dialect.entries(share(_word_counts(value, vocabulary.ngrams, dialect, share))))
        weights = share(_word_weights(items, counts, vocabulary, dialect, share))
    elif column.kind == "map":
        items, numbers = dialect.entries(value)
        weights = share(dialect.each(numbers, lambda number: f"COALESCE({dialect.number(number)}, 0)"))
    else:
        items = dialect.distinct(value)
    return RowItems(share(dialect.each(items, lambda item: dialect.position(level(item), keys))), weights)


def _keys(column: Column, levels: list[Level]) -> list[Level]:
    if all(isinstance(level, str) or type(level) is int for level in levels):
        return list(map(str, levels))
    if column.levels_are == "bool" or any(isinstance(level, str) for level in levels):
        raise refusal("SQL", "tags that are bools, or that mix words with fractions", [column.name])
    return list(map(float, levels))


def _word_counts(text: str, ngrams: int, dialect: ListDialect, share: Callable[[str], str]) -> str:
    """Return DuckDB's map from each word, and each run of words, to its count."""
    plain = f"regexp_replace(nfc_normalize({text}), '{_IGNORED}', '', 'g')"
    words = share(
        dialect.each(
            f"regexp_extract_all({plain}, '{_WORD}')",
            lambda word: rf"regexp_replace(left(lower({word}), {LONGEST_WORD}), '(.)σ$', '\1ς')",
        )
    )
    runs = [
        f"list_transform(range(1, len({words}) + 1 - {further}), "
        f"lambda place: array_to_string({words}[place : place + {further}], ' '))"
        for further in range(1, ngrams)
    ]
    return f"list_histogram({' || '.join([words, *runs])})"


def _word_weights(
    words: str, counts: str, vocabulary: Vocabulary, dialect: ListDialect, share: Callable[[str], str]
) -> str:
    table = vocabulary.weights.tolist()
    by_rarity = share(dialect.each(words, lambda word: dialect.entry(table, dialect.position(word, vocabulary.words))))
    weights = share(f"list_transform(list_zip({by_rarity}, {counts}), lambda pair: pair[1] * (1 + ln(pair[2])))")
    length = share(f"sqrt(list_sum({dialect.each(weights, lambda weight: f'{weight} * {weight}')}))")
    return dialect.each(weights, lambda weight: f"{weight} / {length}")


def summed(row: RowItems, coef: np.ndarray, code: str, dialect: ListDialect) -> str:
    """Return the sum of the weighted coefficients. `coef` has a row for each listed item and a column for each code."""
    numbers = np.append(coef, np.zeros(coef.shape[1])).tolist()

    def addend(index: str) -> str:
        found = dialect.entry(numbers, f"{row.places}[{index}] * {coef.shape[1]} + {code}")
        return found if row.weights is None else f"{row.weights}[{index}] * {found}"

    return f"COALESCE({dialect.sum_along(row.places, addend)}, 0)"
