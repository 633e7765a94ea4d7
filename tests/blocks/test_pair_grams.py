from itertools import combinations

import numpy as np
import pytest
import scipy.sparse

from streamlin.blocks import pair_grams
from streamlin.blocks.block import Block
from streamlin.blocks.tail import Tail
from streamlin.design.layout import Layout
from streamlin.terms.primitives import Column
from tests.terms.building import terms_of

ROWS = 5000


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("rows", [None, np.arange(3, ROWS, 7), np.arange(0)])
@pytest.mark.parametrize(("classes", "buckets"), [(3, 0), (7, 9)])
def test_either_way_equals_numpy(at_once, rows, classes, buckets, monkeypatch):
    monkeypatch.setattr(pair_grams, "_at_once_is_cheaper", lambda *_: at_once)
    rng = np.random.default_rng(classes)
    rare = rng.random((4, ROWS)) < 0.1
    gappy = np.where(rare[2], np.nan, rare[3])
    columns = [rng.normal(1e6, size=ROWS), rare[0].astype("f4"), rare[1] * 1e9, gappy, np.zeros(ROWS)]
    centre = np.array([1e6, 0.1, 1e8, 0.1, 0.3])
    sparse = scipy.sparse.random(ROWS, buckets, 0.3, "csr", random_state=1)
    layout = Layout(terms_of(Column(str(index), "number") for index in range(5)), buckets=buckets)
    tail = Tail(sparse.indptr.astype(np.int64), sparse.indices + np.int32(6), sparse.data)
    block = Block(layout, columns, tail, np.zeros(ROWS, np.int32), np.ones(ROWS))
    matrix = np.column_stack([np.ones(ROWS), np.nan_to_num(np.transpose(columns) - centre), sparse.toarray()])
    matrix = matrix if rows is None else matrix[rows]
    shares, weights = rng.dirichlet(np.ones(classes), len(matrix)).T, rng.random(len(matrix))

    halves = np.zeros((classes * (classes - 1) // 2, layout.width, layout.width))
    pair_grams.add_pair_grams(block, rows, centre, shares, weights, halves)
    for half, (first, second) in zip(halves, combinations(shares, 2), strict=True):
        expected = matrix.T * (first * second * weights) @ matrix
        sizes = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
        assert (np.abs(half + half.T - expected) <= 1e-12 * sizes).all()
