"""The constants of MurmurHash3 (x86, 32 bits), for languages whose only integers are signed and 64 bits wide."""

import zlib

WORDS = 1 << 32
# The hash of a level is cut to this many values before it joins that of a cell.
LEVEL_HASHES = 1 << 31

# Each multiplier is the one nearest zero that is the same modulo 2³², so that its product with a word cannot overflow.
SCRAMBLING = (0xCC9E2D51 - WORDS, 0x1B873593)
# The finaliser takes these steps: XOR the word with itself shifted right, and then multiply it.
FINALISER = ((16, 0x85EBCA6B - WORDS), (13, 0xC2B2AE35 - WORDS), (16, 1))


def seed_of(name: str) -> int:
    return zlib.crc32(name.encode())
