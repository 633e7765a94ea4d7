"""Reading, scaling and answering, done the same way for every peer."""

import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

BATCH_ROWS = 65_536
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _open(path: str, metadata: pq.FileMetaData | None = None) -> pq.ParquetFile:
    """With any other settings PyArrow keeps the whole file in memory."""
    return pq.ParquetFile(path, metadata=metadata, pre_buffer=False, buffer_size=16_384)


def decode_groups(path: str) -> Iterator[int]:
    """Decodes a row group a task on every core, and yields the number of rows in each."""
    metadata = pq.read_metadata(path)

    def decode(group: int) -> int:
        reader = _open(path, metadata).iter_batches(BATCH_ROWS, row_groups=[group], use_threads=False)
        return sum(map(len, reader))

    with ThreadPoolExecutor(CORES) as pool:
        yield from pool.map(decode, range(metadata.num_row_groups))


def arrays(batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
    """X in float64, and y, the last column. `to_numpy` would spend the peer's time on importing pandas."""
    *features, labels = map(np.from_dlpack, batch.columns)
    return np.array(features, dtype=np.float64).T, labels


def batches(path: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return map(arrays, _open(path).iter_batches(BATCH_ROWS))


def load(path: str, order: Any = "F") -> tuple[np.ndarray, np.ndarray]:
    """The whole file, with no second copy on the way."""
    metadata = pq.read_metadata(path)
    x = np.empty((metadata.num_rows, metadata.num_columns - 1), order=order)
    y = np.empty(metadata.num_rows, np.int32)
    start = 0
    for features, labels in batches(path):
        stop = start + len(labels)
        x[start:stop], y[start:stop], start = features, labels, stop
    return x, y


def standardize(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scales `x` in place, and returns the means and standard deviations it had."""
    mean = x.mean(axis=0)
    x -= mean
    scale = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x))
    x /= scale
    return mean, scale


def one_online_pass(path: str, partial_fit: Callable[..., Any]) -> tuple[np.ndarray, np.ndarray]:
    """Feeds every batch to `partial_fit`, scaled as the first batch was; returns that scaling."""
    stream = batches(path)
    x, y = next(stream)
    mean, scale = standardize(x)
    partial_fit(x, y, classes=np.unique(y))
    for x, y in stream:
        x -= mean
        x /= scale
        partial_fit(x, y)
    return mean, scale


def answer(coef: Any, intercept: Any, mean: Any = 0.0, scale: Any = 1.0, passes: int | None = 1) -> None:
    """Prints a model that was fitted to (x − mean) / scale."""
    coef = np.atleast_2d(coef) / scale
    intercept = intercept - (coef * mean).sum(axis=1)
    print(json.dumps({"coef": coef.tolist(), "intercept": intercept.tolist(), "passes": passes}))
