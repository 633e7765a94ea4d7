"""A column of text as the set of each row's words. No word passes through Python."""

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
    others: pa.Array


class _Characters:
    """What each character does in a word. It is filled as characters are met, and threads can only write the same."""

    def __init__(self) -> None:
        self.table = np.zeros(_CODE_POINTS, np.int32)
        self.may_compose = np.zeros(_CODE_POINTS, bool)
        self._learn(np.arange(_ASCII))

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


class _Index(NamedTuple):
    words: pa.Array
    offsets: np.ndarray
    content: np.ndarray
    slots: np.ndarray


@lru_cache(maxsize=16)
def _index_of(vocabulary: Vocabulary) -> _Index:
    words = arrays.levels_to_arrow(tuple(vocabulary.words)) if len(vocabulary) else pa.nulls(0)
    words = words.cast(pa.large_string())
    offsets, content = _buffers(words)
    slots = np.full(2 << len(vocabulary).bit_length(), -1, np.int32)
    tokens.fill_slots(offsets, content, slots)
    return _Index(words, offsets, content, slots)


def words_of(vocabulary: Vocabulary) -> pa.Array:
    return _index_of(vocabulary).words


def word_sets(array: pa.Array, vocabulary: Vocabulary) -> WordSets:
    offsets, content, is_ascii = _composed(array)
    rows, ngrams = len(array), vocabulary.ngrams
    # A word takes at least two bytes with what ends it. Lower case and spaces can lengthen other text than ASCII.
    text = np.empty(len(content) * (1 if is_ascii else 2) + rows, np.uint8)
    edges, starts = np.empty((len(content) + rows) // 2 + 2, np.int64), np.empty(rows + 1, np.int64)
    tokens.split_words(offsets, content, _characters().table, LONGEST_WORD, text, edges, starts)
    lengths, written = np.diff(starts), edges[starts[-1]]
    entries = np.zeros(rows + 1, np.int64)
    np.cumsum(sum(np.maximum(lengths - further, 0) for further in range(ngrams)), out=entries[1:])
    codes = np.empty(entries[-1], np.int32)
    # Memory that is never written costs nothing, and most of this is not.
    unknown, unknown_offsets = np.empty(written * sum(range(ngrams + 1)), np.uint8), np.empty(len(codes) + 1, np.int64)
    _, *index = _index_of(vocabulary)
    count = tokens.find_ngrams(text, edges, starts, ngrams, *index, codes, unknown, unknown_offsets)
    del text, edges
    others = pa.LargeStringArray.from_buffers(count, pa.py_buffer(unknown_offsets), pa.py_buffer(unknown))
    coded = others.dictionary_encode()
    if count:
        codes[codes < 0] = arrays.raw(coded.indices) + len(vocabulary)
    tokens.drop_repeats(entries, codes, np.full(len(vocabulary) + len(coded.dictionary), -1, np.int32))
    return WordSets(entries, codes[: entries[-1]], coded.dictionary)


def word_weights(sets: WordSets, vocabulary: Vocabulary) -> np.ndarray:
    weights = np.empty(len(sets.codes))
    tokens.unit_rows(sets.starts, sets.codes, vocabulary.weights, weights)
    return weights


def count_words(array: pa.Array, ngrams: int, share: float) -> Vocabulary:
    """Return the vocabulary of some texts. They are a `share` of the training rows, which is 0 if it is not known."""
    import pyarrow.compute as pc

    texts = arrays.plain(array).drop_null()
    if (step := -(-texts.nbytes * ngrams // _COUNTED_BYTES)) > 1:
        texts, share = texts.take(arrays.to_arrow(np.arange(0, len(texts), step))), share / step
    _, codes, words = word_sets(texts, Vocabulary(ngrams))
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
