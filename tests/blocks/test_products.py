"""The kernels behind a block, at sizes on both vectors of every tile and register block."""

import numpy as np
import pytest
import scipy.sparse

from streamlin.blocks.block import Block
from streamlin.blocks.tail import Tail
from streamlin.design.layout import Layout
from streamlin.terms.primitives import Column
from tests.terms.building import terms_of


@pytest.mark.parametrize("rows", [1, 127, 128, 600, 4133])
@pytest.mark.parametrize(("dense", "outputs"), [(0, 1), (1, 3), (4, 4), (7, 1), (30, 17), (200, 5)])
def test_products_equal_numpy(rows, dense, outputs):
    rng = np.random.default_rng(rows + dense)
    columns = [rng.normal(5, size=rows).astype(["f4", "f8"][index % 2]) for index in range(dense)]
    for column in columns[::3]:
        column[rng.random(rows) < 0.2] = np.nan
    sparse = scipy.sparse.random(rows, 9, 0.3, "csr", random_state=1)
    layout = Layout(terms_of(Column(str(index), "number") for index in range(dense)), buckets=9)
    tail = Tail(sparse.indptr.astype(np.int64), sparse.indices + np.int32(1 + dense), sparse.data)
    block = Block(layout, columns, tail, rng.integers(0, outputs, rows, np.int32), rng.random(rows))
    centre, coef, vectors = (
        rng.normal(5, size=dense),
        rng.normal(size=(layout.width, outputs)),
        rng.random((outputs, rows)),
    )
    values = np.array(columns, float).reshape(dense, rows).T
    centred, filled, present = np.nan_to_num(values - centre), np.nan_to_num(values), block.weights @ ~np.isnan(values)
    matrix = np.column_stack([np.ones(rows), centred, sparse.toarray()])
    weighted = matrix.T * block.weights

    half, (sums, class_sums) = np.zeros((layout.width,) * 2), np.zeros((2, layout.width, outputs))
    block.add_transpose_matvec(centre, vectors, sums)
    block.add_moments(centre, half, class_sums)
    for found, expected in [
        (block.matvec(centre, coef), (matrix @ coef).T),
        (block.observed(), [present, block.weights @ filled / np.where(present, present, 1)]),
        (sums, matrix.T @ vectors.T),
        (half + half.T, weighted @ matrix),
        (class_sums, weighted @ np.eye(outputs)[block.target]),
        (block.spread(centre), [block.weights @ centred, block.weights @ centred**2, np.abs(centred).max(axis=0)]),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-11)
