"""MurmurHash3 in SQL. A word is a BIGINT from 0 to 2³² − 1, and NULL gives NULL."""

from collections.abc import Callable

from streamlin.exports.dialects import Dialect
from streamlin.exports.hashing import FINALISER, SCRAMBLING, WORDS


class SqlHashing:
    def __init__(self, dialect: Dialect, share: Callable[[str], str]) -> None:
        self._dialect = dialect
        self._share = share

    def of_text(self, text: str, seed: int) -> str:
        dialect = self._dialect
        content, length = map(self._share, dialect.utf8(text))

        def scrambled(index: str) -> str:
            places = (f"{dialect.byte(content, f'4 * {index} + {place}')} * {256**place}" for place in range(4))
            first, second = SCRAMBLING
            return _times(_rotated(_times(f"({' + '.join(places)})", first), 15), second)

        def step(state: str, word: str) -> str:
            return f"(({_rotated(dialect.xor(state, word), 13)} * 5 + {0xE6546B64}) & {WORDS - 1})"

        whole_words = f"({length} >> 2)"
        state = self._share(dialect.fold(whole_words, scrambled, step, f"CAST({seed} AS BIGINT)"))
        rest = self._share(scrambled(whole_words))
        return self.mixed(self._share(dialect.xor(state, rest)), length)

    def mixed(self, state: str, word: str) -> str:
        """Return the finaliser of the XOR of two words."""
        xor = self._dialect.xor
        state = self._share(xor(state, word))
        for shift, multiplier in FINALISER:
            state = self._share(_times(xor(state, f"({state} >> {shift})"), multiplier))
        return state


def _times(word: str, multiplier: int) -> str:
    return word if multiplier == 1 else f"(({word} * {multiplier}) & {WORDS - 1})"


def _rotated(word: str, bits: int) -> str:
    return f"((({word} * {1 << bits}) & {WORDS - 1}) + ({word} >> {32 - bits}))"
