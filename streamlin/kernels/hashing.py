"""Hashes of strings in Arrow's layout: MurmurHash3 (x86, 32 bits) for features, and 64-bit keys for groups."""

from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels.jit import i4, i8, inline, kernel, reads, u1, writes
from streamlin.kernels.simd import words_at

_WORD = 0xFFFFFFFF
_MINUS, _POINT, _ZERO = b"-.0"


@inline
def _rotated(word: Any, bits: int) -> Any:
    return (word << bits | word >> (32 - bits)) & _WORD


@inline
def _scrambled(word: Any) -> Any:
    return _rotated(word * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD


@kernel(reads(i8), reads(u1), i8, i8, writes(i4))
def murmur(offsets: ndarray, text: ndarray, seed: int, mask: int, out: ndarray) -> None:
    for row in range(len(out)):
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        words = words_at(np.int64(text.ctypes.data) + start)
        state = seed
        for word in range(length >> 2):
            state = (_rotated(state ^ _scrambled(np.int64(words[word])), 13) * 5 + 0xE6546B64) & _WORD
        rest = 0
        for byte in range(length & 3):
            rest = rest << 8 | int(text[start + length - 1 - byte])
        state ^= _scrambled(rest) ^ length
        state = (state ^ state >> 16) * 0x85EBCA6B & _WORD
        state = (state ^ state >> 13) * 0xC2B2AE35 & _WORD
        out[row] = (state ^ state >> 16) & mask


@inline
def _whole_number(text: ndarray, start: int, stop: int) -> Any:
    """Say whether the text is a whole number as a program writes one, with or without ".0", and give its 64 bits."""
    if stop - start > 2 and text[stop - 2] == _POINT and text[stop - 1] == _ZERO:
        stop -= 2
    negative = stop > start and text[start] == _MINUS
    first = start + negative
    value = np.uint64(0)
    if not 0 < stop - first <= 20 or (text[first] == _ZERO and stop - first > 1):
        return False, value
    for at in range(first, stop):
        digit = np.int64(text[at]) - _ZERO
        if not 0 <= digit <= 9 or value > (~np.uint64(0) - np.uint64(digit)) // np.uint64(10):
            return False, value
        value = value * np.uint64(10) + np.uint64(digit)
    return True, np.uint64(0) - value if negative else value


@kernel(reads(i8), reads(u1), writes(i8))
def text_keys(offsets: ndarray, text: ndarray, out: ndarray) -> None:
    """Give each string the whole number that it spells, or else its FNV-1a hash."""
    for row in range(len(out)):
        is_number, key = _whole_number(text, offsets[row], offsets[row + 1])
        if not is_number:
            key = np.uint64(0xCBF29CE484222325)
            for at in range(offsets[row], offsets[row + 1]):
                key = (key ^ np.uint64(text[at])) * np.uint64(0x100000001B3)
        out[row] = np.int64(key)
