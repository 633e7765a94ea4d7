"""One pass of scikit-learn's HashingVectorizer and `partial_fit`: `fit|evaluate FILE MODEL`."""

import json
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss

BATCH_ROWS = 16_384


def _batches(path: str) -> Iterator[tuple[Any, np.ndarray]]:
    vectorizer = HashingVectorizer(alternate_sign=False)
    for batch in pq.ParquetFile(path, pre_buffer=False).iter_batches(BATCH_ROWS):
        yield vectorizer.transform(batch["text"].to_pylist()), np.from_dlpack(batch["label"])


def fit(data: str, out: str) -> None:
    rows = pq.read_metadata(data).num_rows
    # The default penalty is far too heavy for this many rows; this one is streamlin's.
    model = SGDClassifier(loss="log_loss", alpha=1 / rows, shuffle=False)
    for x, y in _batches(data):
        model.partial_fit(x, y, classes=[0, 1])
    Path(out).write_bytes(pickle.dumps(model))
    print(json.dumps({"rows": rows, "passes": 1}))


def evaluate(data: str, saved: str) -> None:
    model = pickle.loads(Path(saved).read_bytes())
    scored = [(y, model.predict_proba(x)) for x, y in _batches(data)]
    print(json.dumps({"log_loss": log_loss(*map(np.concatenate, zip(*scored, strict=True)))}))


if __name__ == "__main__":
    {"fit": fit, "evaluate": evaluate}[sys.argv[1]](*sys.argv[2:])
