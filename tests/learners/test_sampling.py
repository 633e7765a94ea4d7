"""The sample against which a finished fit is checked."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streamlin.blocks.block import Block, unit_weights
from streamlin.blocks.tail import Tail
from streamlin.design.layout import Layout
from streamlin.learners.sampling import Sampler
from streamlin.terms.primitives import Column
from tests.terms.building import terms_of

ROWS = 30_000
LAYOUT = Layout(terms_of([Column("x", "number")]), classes=(0,))


def block_of(numbers):
    rows = len(numbers)
    return Block(LAYOUT, [np.array(numbers, float)], Tail.empty(rows), np.zeros(rows, np.int32), unit_weights(rows))


@pytest.mark.parametrize("part", [0, 3])
@pytest.mark.parametrize("size", [ROWS, 4096, 777])
@pytest.mark.parametrize("numbering", [range, np.arange])
def test_the_rows_with_the_least_keys_are_kept_however_the_blocks_are_cut(part, size, numbering):
    sampler = Sampler()
    for start in np.random.default_rng(size).permutation(range(0, ROWS, size)).tolist():
        numbers = numbering(start, min(start + size, ROWS))
        sampler(block_of(numbers), part, numbers)
    by_key = sorted(range(ROWS), key=lambda row: (row + (part << 40)) * 0x9E3779B97F4A7C15 % 2**64)
    assert_array_equal(sampler.sample()["x"], by_key[:2048])
