"""Messages with tags, ids and maps, and the same facts as plain dictionaries of features."""

import numpy as np
import pyarrow as pa
from scipy.special import expit

WORDS = ["refund", "card", "late", "Thanks", "the", "a", "my", "Café", "возврат", "ΟΔΟΣ", "नहीं", "2nd"]
TAGS = ["sale", "new", "it's", "big"]
MAP = pa.map_(pa.string(), pa.float64())


def events(rows=400, seed=0, rare=0):
    """Every column has nulls and empty values. `rare` adds so many words, tags and keys that few rows have."""
    rng = np.random.default_rng(seed)

    def some(common, most):
        values = rng.choice(common, rng.integers(most + 1)).tolist()
        return [*values, f"w{rng.integers(rare)}"] if rare else values

    def gappy(make):
        return [None if rng.random() < 0.05 else make() for _ in range(rows)]

    columns = {
        "text": gappy(lambda: ", ".join(some(WORDS, 6)) + "!"),
        "tags": gappy(lambda: some(TAGS, 3)),
        "ids": gappy(lambda: (2**60 + rng.integers(5, size=rng.integers(4))).tolist()),
        "counts": pa.array(gappy(lambda: [(key, rng.normal()) for key in dict.fromkeys(some(TAGS, 3))]), MAP),
        "site": gappy(lambda: str(rng.choice(["a", "b", "c"]))),
        "x": gappy(rng.normal),
    }
    pairs = zip(columns["text"], columns["tags"], strict=True)
    score = np.array([3 * ("refund" in (text or "")) - 2 * ("sale" in (tags or ())) for text, tags in pairs])
    return pa.table(columns | {"y": rng.random(rows) < expit(score)})
