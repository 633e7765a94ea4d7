"""Which rows fall to a seeded share."""

import numpy as np

_GOLDEN = 0x9E3779B97F4A7C15


def uniform(seed: int, purpose: str, part: int, rows: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each row, which depends only on where the row lies or on its group (SplitMix64)."""
    start = np.random.SeedSequence([seed, part, *purpose.encode()]).generate_state(1, np.uint64)
    state = rows.astype(np.uint64) * np.uint64(_GOLDEN) + start
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    return (state >> np.uint64(11)).view(np.int64) * 2.0**-53
