"""Loops that cut UTF-8 text into words, find those in a vocabulary, and weigh them.

The words of a batch are written one after another, each with a space behind it, so that a run of neighbouring words
is one span of bytes too.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels.jit import f8, flag, i4, i8, inline, kernel, reads, u1, writes
from streamlin.kernels.simd import longs_at, prefetch_at

# What a character does. A table holds this in its three lowest bits, and the lower-case code point above them.
SEPARATOR, LETTER, MARK, IDEOGRAPH, IGNORED = range(1, 6)
ROLE_BITS = 3
# Words are read eight bytes at a time.
PADDING = 8
_SPACE = 32
# The slot of a rare word is in no cache, so it is asked for this many words early.
_AHEAD = 24
# The bytes of the two small sigmas, of which Greek writes the second at the end of a word.
_SIGMA_LEAD, _SIGMA, _FINAL_SIGMA = 0xCF, 0x83, 0x82


@inline
def _decoded(text: ndarray, at: int) -> Any:
    """Return the code point that starts here in valid UTF-8, and the place after it."""
    point = np.int64(text[at])
    if point < 0x80:
        return point, at + 1
    further = 1 if point < 0xE0 else 2 if point < 0xF0 else 3
    point &= 0x3F >> further
    for byte in range(1, further + 1):
        point = point << 6 | text[at + byte] & 0x3F
    return point, at + further + 1


@inline
def _put(point: int, out: ndarray, at: int) -> int:
    if point < 0x80:
        out[at] = point
        return at + 1
    further = 1 if point < 0x800 else 2 if point < 0x10000 else 3
    out[at] = (0xFF80 >> further & 0xFF) | point >> 6 * further
    for byte in range(1, further + 1):
        out[at + byte] = 0x80 | point >> 6 * (further - byte) & 0x3F
    return at + further + 1


@inline
def _end_word(out: ndarray, at: int, characters: int) -> int:
    if out[at - 1] == _SIGMA and characters > 1 and out[at - 2] == _SIGMA_LEAD:
        out[at - 1] = _FINAL_SIGMA
    out[at] = _SPACE
    return at + 1


@kernel(reads(u1), writes(flag))
def mark_characters(text: ndarray, seen: ndarray) -> None:
    at = 0
    while at < len(text):
        point, at = _decoded(text, at)
        seen[point] = True


@kernel(reads(i8), reads(u1), reads(i4), i8, writes(u1), writes(i8), writes(i8))
def split_words(
    offsets: ndarray, text: ndarray, table: ndarray, longest: int, out: ndarray, edges: ndarray, starts: ndarray
) -> None:
    """Write the words to `out`, where each begins to `edges`, and each row's first word to `starts`."""
    written = words = 0
    edges[0] = starts[0] = 0
    for row in range(len(offsets) - 1):
        at, stop = offsets[row], offsets[row + 1]
        characters = 0
        while at < stop:
            point, at = _decoded(text, at)
            role, lower = table[point] & (1 << ROLE_BITS) - 1, table[point] >> ROLE_BITS
            if role == LETTER or (role == MARK and characters):
                if characters < longest:
                    written = _put(lower, out, written)
                    characters += 1
            elif role != IGNORED:
                if characters:
                    written, words, characters = _end_word(out, written, characters), words + 1, 0
                    edges[words] = written
                if role == IDEOGRAPH:
                    written, words = _end_word(out, _put(lower, out, written), 1), words + 1
                    edges[words] = written
        if characters:
            written, words = _end_word(out, written, characters), words + 1
            edges[words] = written
        starts[row + 1] = words


@kernel(reads(i8), reads(u1), reads(u1), writes(u1), writes(i8), writes(i8))
def split_ascii(offsets: ndarray, text: ndarray, lower: ndarray, out: ndarray, edges: ndarray, starts: ndarray) -> int:
    """Do as `split_words` without a branch, and cut no word short. `lower` makes a space of what is no letter.

    Return the length of the longest word.
    """
    one = np.uint64(1)
    written = words = np.uint64(0)
    edges[0] = starts[0] = 0
    for row in range(len(offsets) - 1):
        in_word = np.uint64(0)
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            character = lower[text[at]]
            is_letter = np.uint64(character != _SPACE)
            out[written] = character
            written += is_letter | in_word
            edges[words + one] = written
            words += in_word & ~is_letter
            in_word = is_letter
        out[written] = _SPACE
        written += in_word
        edges[words + one] = written
        words += in_word
        starts[row + 1] = words
    longest = 0
    for word in range(starts[-1]):
        longest = max(longest, edges[word + 1] - edges[word] - 1)
    return longest


@inline
def _mixed(state: Any) -> Any:
    """This is the finaliser of SplitMix64."""
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> np.uint64(31)


@inline
def _key(text: ndarray, start: int, stop: int) -> Any:
    """Return 64 bits that stand for a word: its bytes if they fit, and else a hash. `text` has PADDING at its end."""
    address, state = np.int64(text.ctypes.data), np.uint64(0)
    while stop - start > 8:
        state = _mixed(state ^ np.uint64(longs_at(address + start)[0]))
        start += 8
    last = np.uint64(longs_at(address + start)[0]) & ~np.uint64(0) >> np.uint64(64 - 8 * (stop - start))
    return np.int64(state ^ last)


@kernel(reads(u1), reads(i8), reads(i8), i8, writes(i8))
def ngram_keys(text: ndarray, edges: ndarray, starts: ndarray, ngrams: int, keys: ndarray) -> None:
    """Give each run of up to `ngrams` words its key. A row's single words come first, then its pairs, and so on."""
    entry = np.uint64(0)
    for row in range(len(starts) - 1):
        for length in range(1, ngrams + 1):
            for first in range(starts[row], starts[row + 1] - length + 1):
                keys[entry] = _key(text, edges[np.uint64(first)], edges[np.uint64(first + length)] - 1)
                entry += np.uint64(1)


@inline
def _first_slot(key: int, slots: ndarray) -> Any:
    return np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40) & np.uint64(len(slots) - 1)


@inline
def _slot_of(key: int, slots: ndarray) -> Any:
    """Return the slot that holds the key, or else the free one where it belongs."""
    slot, mask = _first_slot(key, slots), np.uint64(len(slots) - 1)
    while slots[slot, 0] != key and slots[slot, 1] >= 0:
        slot = slot + np.uint64(1) & mask
    return slot


@kernel(reads(i8), writes(i8, 2))
def fill_slots(keys: ndarray, slots: ndarray) -> None:
    """Enter the keys with their indices in a hash table, whose size is a power of two and whose free slots hold −1."""
    for code, key in enumerate(keys):
        slot = _slot_of(key, slots)
        slots[slot, 0], slots[slot, 1] = key, code


@kernel(writes(i8), reads(i8, 2), writes(i4))
def find_keys(keys: ndarray, slots: ndarray, codes: ndarray) -> int:
    """Give each key its code, or else −1. Move the unknown keys to the front, and return how many they are."""
    unknown = np.uint64(0)
    for entry in range(len(keys)):
        ahead = keys[np.uint64(min(entry + _AHEAD, len(keys) - 1))]
        prefetch_at(np.int64(slots.ctypes.data) + 16 * np.int64(_first_slot(ahead, slots)))
        key = keys[entry]
        codes[entry] = slots[_slot_of(key, slots), 1]
        keys[unknown] = key
        unknown += np.uint64(codes[entry] < 0)
    return int(unknown)


@kernel(reads(u1), reads(i8), reads(i8), i8, reads(i4), i8, writes(i4), writes(u1), writes(i8))
def spell_unknown(
    text: ndarray,
    edges: ndarray,
    starts: ndarray,
    ngrams: int,
    numbers: ndarray,
    first_code: int,
    codes: ndarray,
    out: ndarray,
    offsets: ndarray,
) -> None:
    """Replace each code −1 with its number, which counts in order of first occurrence, and copy out those words."""
    entry = unknown = count = written = 0
    offsets[0] = 0
    for row in range(len(starts) - 1):
        for length in range(1, ngrams + 1):
            for first in range(starts[row], starts[row + 1] - length + 1):
                if codes[np.uint64(entry)] < 0:
                    codes[entry] = first_code + numbers[unknown]
                    if numbers[unknown] == count:
                        for at in range(edges[first], edges[first + length] - 1):
                            out[written] = text[at]
                            written += 1
                        count += 1
                        offsets[count] = written
                    unknown += 1
                entry += 1


@kernel(writes(i8), writes(i4), writes(i8), writes(i4))
def count_repeats(starts: ndarray, codes: ndarray, last_entry: ndarray, counts: ndarray) -> None:
    """Keep each row's codes once each with their counts, and none that is negative. `last_entry` begins as all −1."""
    kept = start = 0
    for row in range(len(starts) - 1):
        first = kept
        for entry in range(start, starts[row + 1]):
            code = codes[np.uint64(entry)]
            if code >= 0:
                is_new = last_entry[np.uint64(code)] < first
                last_entry[np.uint64(code)] = place = kept if is_new else last_entry[np.uint64(code)]
                codes[np.uint64(kept)], counts[np.uint64(kept)] = code, 0
                counts[np.uint64(place)] += 1
                kept += is_new
        start, starts[row + 1] = starts[row + 1], kept


@kernel(reads(i8), reads(i4), reads(i4), reads(f8), reads(f8), writes(f8))
def unit_rows(
    starts: ndarray, codes: ndarray, counts: ndarray, weights: ndarray, by_count: ndarray, out: ndarray
) -> None:
    """Multiply each code's weight, or else the last one, by its count's, and scale each row to length 1."""
    for row in range(len(starts) - 1):
        squares = 0.0
        entries = range(np.uint64(starts[row]), np.uint64(starts[row + 1]))
        for entry in entries:
            weight = weights[np.uint64(min(codes[entry], len(weights) - 1))]
            out[entry] = weight * by_count[np.uint64(counts[entry] - 1)]
            squares += out[entry] ** 2
        scale = 1 / np.sqrt(squares)
        for entry in entries:
            out[entry] *= scale
