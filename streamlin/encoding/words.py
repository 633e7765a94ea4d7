"""A column of text as each row's words and their counts. No word passes through Python."""

import unicodedata
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.kernels import tokens
from streamlin.limits import MAX_WORDS
from streamlin.terms.vocabulary import IDEOGRAPHS, IGNORED_CHARACTERS, LONGEST_WORD, Vocabulary

_CODE_POINTS, _ASCII = 0x110000, 0x80
_HANGUL_JAMO, _VARIATION_SELECTORS = range(0x1100, 0x1200), range(0xFE00, 0xFE10)
# Counting takes some ten times the memory of its text.
_COUNTED_BYTES = 24 << 20
# Chao's estimate of the words still to come is a lower bound, and passing the limit would start the fit again.
_MARGIN = 3


class WordSets(NamedTuple):
    starts: np.ndarray  # row i has the codes from starts[i] to starts[i + 1]
    codes: np.ndarray  # these count the vocabulary and then `others`
    counts: np.ndarray  # how often the row has each
    others: pa.Array


class _Characters:
    """What each character does in a word. It is filled as characters are met, and threads can only write the same."""

    def __init__(self) -> None:
        self.table = np.zeros(_CODE_POINTS, np.int32)
        self.may_compose = np.zeros(_CODE_POINTS, bool)
        self._learn(np.arange(_ASCII))
        lower = [chr(point).lower() if chr(point).isalnum() else " " for point in range(_ASCII)]
        self.lower_ascii = np.frombuffer("".join(lower).encode(), np.uint8)

    def meet(self, content: np.ndarray) -> np.ndarray:
        """Learn the characters of some valid UTF-8, and return their code points."""
        seen = np.zeros(_CODE_POINTS, bool)
        tokens.mark_characters(content, seen)
        points = np.flatnonzero(seen)
        self._learn(points[self.table[points] == 0])
        return points

    def _learn(self, points: np.ndarray) -> None:
        for point in points.tolist():
            character = chr(point)
            role = _role(character)
            self.may_compose[point] = (
                (role == tokens.MARK and point not in _VARIATION_SELECTORS)
                or point in _HANGUL_JAMO
                or not unicodedata.is_normalized("NFC", character)
            )
            self.table[point] = ord(character.lower()[0]) << tokens.ROLE_BITS | role


def _role(character: str) -> int:
    category = unicodedata.category(character)[0]
    if character in IGNORED_CHARACTERS:
        return tokens.IGNORED
    if category == "M":
        return tokens.MARK
    if category not in "LN":
        return tokens.SEPARATOR
    return tokens.IDEOGRAPH if any(low <= ord(character) <= high for low, high in IDEOGRAPHS) else tokens.LETTER


_characters = cache(_Characters)


def _buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets of large strings, counted from 0, and their bytes."""
    if not len(texts):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    _, offsets, content = texts.buffers()
    edges = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    return edges - edges[0], np.frombuffer(content or b"", np.uint8)[edges[0] : edges[-1]]


def _composed(array: pa.Array) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the buffers of the texts in Unicode's form NFC, with nothing under a null, and whether all is ASCII."""
    texts = arrays.plain(array).cast(pa.large_string())
    offsets, content = _buffers(texts)
    if (missing := arrays.nulls(texts)) is not None and np.diff(offsets)[missing].any():
        texts = texts.take(arrays.to_arrow(np.arange(len(texts))))
        offsets, content = _buffers(texts)
    if content.max(initial=0) < _ASCII:
        return offsets, content, True
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        texts.to_pylist()  # Its error tells which text is not UTF-8.
        raise
    characters = _characters()
    if characters.may_compose[characters.meet(content)].any():
        import pyarrow.compute as pc

        offsets, content = _buffers(pc.utf8_normalize(texts, "NFC"))
        characters.meet(content)
    return offsets, content, False


class _Split(NamedTuple):
    """The words of some rows, as the kernels take them."""

    text: np.ndarray
    edges: np.ndarray  # where each word begins in `text`
    starts: np.ndarray  # each row's first word


def _split(array: pa.Array) -> _Split:
    offsets, content, is_ascii = _composed(array)
    rows, characters = len(array), _characters()
    # Lower case and spaces can lengthen other text than ASCII. A word takes at least two bytes with what ends it.
    split = _Split(
        text=np.empty(len(content) * (1 if is_ascii else 2) + rows + tokens.PADDING, np.uint8),
        edges=np.empty((len(content) + rows) // 2 + 2, np.int64),
        starts=np.empty(rows + 1, np.int64),
    )
    if not is_ascii or tokens.split_ascii(offsets, content, characters.lower_ascii, *split) > LONGEST_WORD:
        tokens.split_words(offsets, content, characters.table, LONGEST_WORD, *split)
    return split


class _Index(NamedTuple):
    words: pa.Array
    slots: np.ndarray


@lru_cache(maxsize=16)
def _index_of(vocabulary: Vocabulary) -> _Index:
    count = len(vocabulary)
    text = np.frombuffer(vocabulary.lines.encode() + b"\n" + bytes(tokens.PADDING), np.uint8)
    edges = np.append(0, np.flatnonzero(text == ord("\n")) + 1)
    keys, slots = np.empty(count, np.int64), np.full((2 << count.bit_length(), 2), -1, np.int64)
    tokens.ngram_keys(text, edges, np.array([0, count]), 1, keys)
    tokens.fill_slots(keys, slots)
    offsets, content = edges[: count + 1] - np.arange(count + 1), text[text != ord("\n")]
    return _Index(pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(content)), slots)


def words_of(vocabulary: Vocabulary) -> pa.Array:
    return _index_of(vocabulary).words


def word_sets(array: pa.Array, vocabulary: Vocabulary) -> WordSets:
    split, ngrams = _split(array), vocabulary.ngrams
    lengths = np.diff(split.starts)
    starts = np.zeros(len(array) + 1, np.int64)
    np.cumsum(sum(np.maximum(lengths - further, 0) for further in range(ngrams)), out=starts[1:])
    keys, codes = np.empty(starts[-1], np.int64), np.empty(starts[-1], np.int32)
    tokens.ngram_keys(*split, ngrams, keys)
    unknown = arrays.to_arrow(keys[: tokens.find_keys(keys, _index_of(vocabulary).slots, codes)]).dictionary_encode()
    count = len(unknown.dictionary)
    room = min(split.edges[split.starts[-1]] * sum(range(ngrams + 1)), count * ngrams * (4 * LONGEST_WORD + 1))
    content, offsets = np.empty(room, np.uint8), np.zeros(count + 1, np.int64)
    if count:
        tokens.spell_unknown(*split, ngrams, arrays.raw(unknown.indices), len(vocabulary), codes, content, offsets)
    counts = np.empty_like(codes)
    tokens.count_repeats(starts, codes, np.full(len(vocabulary) + count, -1, np.int64), counts)
    others = pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(content))
    return WordSets(starts, codes[: starts[-1]], counts[: starts[-1]], others)


def word_weights(sets: WordSets, vocabulary: Vocabulary) -> np.ndarray:
    weights = np.empty(len(sets.codes))
    by_count = 1 + np.log(np.arange(1.0, sets.counts.max(initial=0) + 1))
    tokens.unit_rows(sets.starts, sets.codes, sets.counts, vocabulary.weights, by_count, weights)
    return weights


def count_words(array: pa.Array, ngrams: int, share: float) -> Vocabulary:
    """Return the vocabulary of some texts. They are a `share` of the training rows, which is 0 if it is not known."""
    import pyarrow.compute as pc

    texts = arrays.plain(array).drop_null()
    if (step := -(-texts.nbytes * ngrams // _COUNTED_BYTES)) > 1:
        texts, share = texts.take(arrays.to_arrow(np.arange(0, len(texts), step))), share / step
    _, codes, _, words = word_sets(texts, Vocabulary(ngrams))
    counts = np.bincount(codes, minlength=len(words))
    once, twice = int(np.count_nonzero(counts == 1)), int(np.count_nonzero(counts == 2))
    to_come = _MARGIN * once * (once - 1) / (2 * (twice + 1))
    table = pa.table({"count": arrays.to_arrow(counts), "word": words})
    order = pc.sort_indices(table, [("count", "descending"), ("word", "ascending")])[: MAX_WORDS + 1]
    return Vocabulary(
        ngrams=ngrams,
        lines="\n".join(words.take(order).to_pylist()),
        counts=tuple(counts[arrays.raw(order)].tolist()),
        texts=len(texts),
        words_a_text=len(codes) / max(len(texts), 1),
        expected_words=len(words) + (min(to_come, once * (1 / share - 1)) if share else to_come),
        is_of_stream=not share,
    ).first(MAX_WORDS)
