"""Blocks with every kind of coordinate, and the matrix Z that they stand for."""

import numpy as np
import pyarrow as pa

from streamlin.design.design import Design
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.terms.primitives import Column
from tests.terms.building import terms_of

COLUMNS = (Column("a", "number"), Column("b", "number"), Column("city", "category"))
ENCODER = Encoder.for_training(Design(terms=terms_of(COLUMNS), target="y", labels_are="number", weight="w"))


def random_rows(seed, rows, classes=3):
    rng = np.random.default_rng(seed)
    return pa.record_batch(
        {
            "a": pa.array(1e6 + rng.normal(size=rows), mask=rng.random(rows) < 0.3),
            "b": rng.normal(size=rows).astype(np.float32),
            "city": pa.array(rng.choice(list("pqrst"), rows), mask=rng.random(rows) < 0.1),
            "y": rng.integers(0, classes, rows),
            "w": rng.choice([0.5, 1, 3], rows),
        }
    )


def block_of(batch):
    return ENCODER.encode(Piece(batch, "test", 0, 0))[0]


def absorbed(start, *batches):
    state = start()
    for batch in batches:
        if batch.num_rows:
            state.update(block_of(batch))
    return state


def matrix_of(batch, layout, centre):
    frame = batch.to_pandas()
    keyed = [frame[name].isna() if part == "missing" else frame[name] == level for name, part, level in layout.keys]
    dense = np.nan_to_num(frame[["a", "b"]].to_numpy(float) - centre)
    return np.column_stack([np.ones(len(frame)), dense, *keyed]).astype(float)
