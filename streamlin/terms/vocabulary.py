"""What counts as a word, and the words of a text column with their weights."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from streamlin.limits import MAX_NGRAMS

# A longer word is cut to so many characters.
LONGEST_WORD = 64
# The soft hyphen and the two zero-width joiners stand within words, and only affect how those are drawn.
IGNORED_CHARACTERS = "\u00ad\u200c\u200d"
# Chinese and Japanese put no spaces between words, so each of their letters counts as one.
IDEOGRAPHS = ((0x3040, 0x30FF), (0x3400, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x323AF))


@dataclass(frozen=True)
class Vocabulary:
    """The commonest words of some texts, first to last. A run of words has single spaces within it."""

    ngrams: int = 1  # the longest run of neighbouring words that counts as one
    # One string with a word on each line, since terms are often hashed, compared and sent to workers.
    lines: str = field(default="", repr=False)
    counts: tuple[int, ...] = field(default=(), hash=False, repr=False)  # of the texts that have each word
    texts: int = 0
    other_count: int = 0  # what every other word is taken to have: that of the commonest one left out
    words_a_text: float = 0.0
    expected_words: float = 0.0  # different ones in all the training rows, as far as these texts can tell
    is_of_stream: bool = False  # the texts were the first of a stream, which may bring any words later

    def __post_init__(self) -> None:
        if len(self.counts) != (self.lines.count("\n") + 1 if self.lines else 0):
            raise ValueError("a vocabulary needs one count for each word")
        # Kernels check no bounds, and these fields may come from a damaged file.
        if not 1 <= self.ngrams <= MAX_NGRAMS or (self.lines and "\n\n" in f"\n{self.lines}\n"):
            raise ValueError("the vocabulary has an empty word, or runs of too many")

    def __len__(self) -> int:
        return len(self.counts)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("words", "weights")}

    @cached_property
    def words(self) -> list[str]:
        return self.lines.split("\n") if self.lines else []

    @cached_property
    def weights(self) -> np.ndarray:
        """The smoothed inverse document frequency of each word, and last that of any other."""
        return 1 + np.log((1 + self.texts) / (1 + np.array([*self.counts, self.other_count])))

    def first(self, count: int) -> Self:
        if count >= len(self):
            return self
        return replace(
            self, lines="\n".join(self.words[:count]), counts=self.counts[:count], other_count=self.counts[count]
        )
