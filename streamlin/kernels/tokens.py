"""Loops that cut UTF-8 text into words, find those in a vocabulary, and weigh them.

The words of a batch are written one after another, each with a space behind it, so that a run of neighbouring words
is one span of bytes too.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels.jit import f8, flag, i4, i8, inline, kernel, reads, u1, writes

# What a character does. A table holds this in its three lowest bits, and the lower-case code point above them.
SEPARATOR, LETTER, MARK, IDEOGRAPH, IGNORED = range(1, 6)
ROLE_BITS = 3
_SPACE = 32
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


@inline
def _first_slot(text: ndarray, start: int, stop: int, slots: int) -> Any:
    """This is FNV-1a, with its better high bits folded in."""
    state = np.uint64(0xCBF29CE484222325)
    for at in range(np.uint64(start), np.uint64(stop)):
        state = (state ^ np.uint64(text[at])) * np.uint64(0x100000001B3)
    return np.int64(state >> np.uint64(33) ^ state >> np.uint64(7)) & slots - 1


@kernel(reads(i8), reads(u1), writes(i4))
def fill_slots(offsets: ndarray, text: ndarray, slots: ndarray) -> None:
    """Enter distinct strings in a hash table whose size is a power of two, and whose free slots hold −1."""
    for code in range(len(offsets) - 1):
        slot = _first_slot(text, offsets[code], offsets[code + 1], len(slots))
        while slots[slot] >= 0:
            slot = slot + 1 & len(slots) - 1
        slots[slot] = code


@inline
def _found(text: ndarray, start: int, stop: int, offsets: ndarray, known: ndarray, slots: ndarray) -> Any:
    slot = _first_slot(text, start, stop, len(slots))
    while slots[slot] >= 0:
        code = slots[slot]
        if offsets[code + 1] - offsets[code] == stop - start:
            difference = 0
            for at in range(stop - start):
                difference |= text[np.uint64(start + at)] ^ known[np.uint64(offsets[code] + at)]
            if not difference:
                return code
        slot = slot + 1 & len(slots) - 1
    return -1


@kernel(reads(u1), reads(i8), reads(i8), i8, reads(i8), reads(u1), reads(i4), writes(i4), writes(u1), writes(i8))
def find_ngrams(
    text: ndarray,
    edges: ndarray,
    starts: ndarray,
    ngrams: int,
    offsets: ndarray,
    known: ndarray,
    slots: ndarray,
    codes: ndarray,
    others: ndarray,
    other_offsets: ndarray,
) -> int:
    """Code each run of up to `ngrams` words. Copy the unknown ones to `others`, with code −1, and return how many."""
    entry = count = written = 0
    other_offsets[0] = 0
    for row in range(len(starts) - 1):
        for first in range(starts[row], starts[row + 1]):
            for after in range(first + 1, min(first + ngrams, starts[row + 1]) + 1):
                code = _found(text, edges[first], edges[after] - 1, offsets, known, slots)
                codes[entry] = code
                entry += 1
                if code < 0:
                    for at in range(edges[first], edges[after] - 1):
                        others[written] = text[at]
                        written += 1
                    count += 1
                    other_offsets[count] = written
    return count


@kernel(writes(i8), writes(i4), writes(i4))
def drop_repeats(starts: ndarray, codes: ndarray, last_row: ndarray) -> None:
    """Keep each row's codes once each, and none that is negative. `last_row` begins as −1 for every code."""
    kept = start = 0
    for row in range(len(starts) - 1):
        for entry in range(start, starts[row + 1]):
            code = codes[entry]
            if code >= 0:
                codes[kept] = code
                kept += last_row[code] != row
                last_row[code] = row
        start, starts[row + 1] = starts[row + 1], kept


@kernel(reads(i8), reads(i4), reads(f8), writes(f8))
def unit_rows(starts: ndarray, codes: ndarray, weights: ndarray, out: ndarray) -> None:
    """Give each entry its code's weight, or the last weight if there is none, and scale each row to length 1."""
    for row in range(len(starts) - 1):
        squares = 0.0
        for entry in range(starts[row], starts[row + 1]):
            out[entry] = weights[min(codes[entry], len(weights) - 1)]
            squares += out[entry] ** 2
        scale = 1 / np.sqrt(squares)
        for entry in range(starts[row], starts[row + 1]):
            out[entry] *= scale
