"""Float columns are used where they lie, by address; the rest are converted."""

import gc
import pickle
from copy import deepcopy

import numpy as np
import pyarrow as pa
import pytest

from streamlin.design.design import Design
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.terms.primitives import Column
from tests.terms.building import terms_of

ROWS = 300


def batch_and_values():
    rng = np.random.default_rng(0)
    values, missing = rng.integers(-99, 99, (7, ROWS)).astype(float), rng.random(ROWS) < 0.3
    columns = {
        "single": pa.array(values[0], pa.float32()),
        "whole": pa.array(values[1].astype(np.int16), mask=missing),
        "word": pa.array(["a", "b", "c"] * (ROWS // 3)),
        "pair": pa.FixedSizeListArray.from_arrays(pa.array(values[2:4].T.ravel()), 2),
        "gappy": pa.array(values[4], mask=missing),
        "double": pa.array(values[5]).cast(pa.float32()).cast(pa.float64()),
        "y": pa.array(values[6], pa.float32()),
    }
    values[np.ix_([1, 4], missing)] = np.nan
    return pa.record_batch(columns), values


def block_of(batch):
    kinds = {"word": Column("word", "category"), "pair": Column("pair", "vector", 2)}
    columns = tuple(kinds.get(name, Column(name, "number")) for name in batch.schema.names[:-1])
    encoder = Encoder.for_training(Design(terms=terms_of(columns), target="y", numeric_target=True))
    return encoder.encode(Piece(batch, "test", 0, 0))[0]


@pytest.mark.parametrize("rows", [slice(0, ROWS), slice(13, 200), slice(299, 300)])
def test_a_block_outlives_its_batch_and_so_do_its_copies(rows):
    batch, values = batch_and_values()
    block = block_of(batch[rows])
    del batch
    gc.collect()
    litter = [pa.array(np.zeros(ROWS)).cast(pa.float32()) for _ in range(50)]  # would reuse freed buffers
    for each in (block, deepcopy(block), pickle.loads(pickle.dumps(block))):
        np.testing.assert_array_equal([*each.columns, each.target], values[:, rows])
        np.testing.assert_array_equal(each.centred(np.zeros(6)), np.nan_to_num(values[:-1, rows]))
    assert not any(array.to_numpy().any() for array in litter)


def test_floats_are_not_copied():
    batch, _ = batch_and_values()
    block = block_of(batch.slice(5))
    assert block.addresses[0].tolist() == [batch["single"].buffers()[1].address + 5 * 4, 4]
    assert block.addresses[5].tolist() == [batch["double"].buffers()[1].address + 5 * 8, 8]


def test_a_block_holds_on_to_no_column_that_it_has_converted():
    before = pa.total_allocated_bytes()
    numbers = pa.array(np.arange(50_000))
    block = block_of(pa.record_batch({"a": numbers.cast(pa.float64()), "b": numbers.cast(pa.int32()), "y": numbers}))
    assert 8 * len(block) <= pa.total_allocated_bytes() - before < 9 * len(block)
