"""The floor for `predict`: decode a Parquet file while writing a prediction and two probabilities a row."""

import json
import sys
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.peers.common import decode_groups

SCHEMA = pa.schema({"prediction": pa.int32(), "p_0": pa.float64(), "p_1": pa.float64()})


@cache
def predictions(rows: int) -> pa.Table:
    """Random, so that they compress as badly as real ones."""
    p = np.random.default_rng(0).random(rows)
    columns = zip(SCHEMA.types, [(p > 0.5).astype(np.int32), 1 - p, p], strict=True)
    arrays = [pa.Array.from_buffers(kind, rows, [None, pa.py_buffer(values)]) for kind, values in columns]
    return pa.Table.from_arrays(arrays, schema=SCHEMA)


def main(path: str, out: str) -> None:
    total = 0
    with pq.ParquetWriter(out, SCHEMA, use_dictionary=["prediction"]) as writer:
        for rows in decode_groups(path):
            writer.write_table(predictions(rows))
            total += rows
    print(json.dumps({"rows": total, "passes": 1}))


if __name__ == "__main__":
    main(*sys.argv[1:])
