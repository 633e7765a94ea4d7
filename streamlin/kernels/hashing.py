"""MurmurHash3 (x86, 32 bits) of strings in Arrow's layout."""

from typing import Any

import numpy as np
from numpy import ndarray

from streamlin.kernels.jit import i4, i8, inline, kernel, reads, u1, writes
from streamlin.kernels.simd import words_at

_WORD = 0xFFFFFFFF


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
