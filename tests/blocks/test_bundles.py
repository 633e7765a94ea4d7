"""A bundled tail must give the products of the indicators that it stands for."""

import numpy as np
import pytest

from streamlin.blocks.block import Block
from streamlin.blocks.bundles import BundledTail, CodedCategory
from streamlin.blocks.importance import leverages
from streamlin.design.layout import Layout
from streamlin.terms.primitives import Column
from tests.terms.building import terms_of

ROWS = 20_011


def categories_of(rng, sizes, first=1, rows=ROWS):
    """Return skewed categories with nulls, and their indicators."""
    categories, indicators = [], []
    for size in sizes:
        codes = np.minimum(rng.geometric(min(3 / size, 0.5), rows) - 2, size - 1).astype(np.int32)
        order = rng.permutation(size)
        categories.append(CodedCategory(codes, np.append(first + order, -1).astype(np.int32)))
        indicators.append((codes[:, None] == np.argsort(order)).astype(float))
        first += size
    return categories, np.hstack(indicators)


def as_matrix(tail, width):
    matrix = np.zeros((len(tail.starts) - 1, width))
    np.add.at(matrix, (np.repeat(np.arange(len(matrix)), np.diff(tail.starts)), tail.positions), 1)
    return matrix


@pytest.mark.parametrize("sizes", [(2, 1), (3, 20, 4, 1, 5, 2, 1), (7, 150, 3, 2, 1)])
@pytest.mark.parametrize(("dense", "outputs"), [(0, 1), (7, 2), (8, 1), (19, 17)])
def test_products_equal_numpy(sizes, dense, outputs):
    rng = np.random.default_rng(dense)
    columns = [np.where(rng.random(ROWS) < 0.1, np.nan, rng.normal(5, size=ROWS)) for _ in range(dense)]
    categories, indicators = categories_of(rng, sizes, 1 + dense)
    tail = BundledTail.of(categories, ROWS)
    assert len(tail.cells) < len(sizes)
    terms = terms_of(Column(str(index), "number") for index in range(dense))
    layout = Layout(terms, buckets=sum(sizes), classes=tuple(range(outputs)))
    block = Block(layout, columns, tail, rng.integers(0, outputs, ROWS, np.int32), rng.random(ROWS))
    centre, coef = rng.normal(5, size=dense), rng.normal(size=(layout.width, outputs))
    vectors = rng.random((outputs, ROWS))
    centred = np.nan_to_num(np.array(columns).reshape(dense, ROWS).T - centre)
    matrix = np.column_stack([np.ones(ROWS), centred, indicators])
    weighted = matrix.T * block.weights

    half, (sums, class_sums) = np.zeros((layout.width,) * 2), np.zeros((2, layout.width, outputs))
    block.add_transpose_matvec(centre, vectors, sums)
    block.add_moments(centre, half, class_sums)
    plain = block.take(np.arange(ROWS))
    for found, expected in [
        (block.matvec(centre, coef), (matrix @ coef).T),
        (sums, matrix.T @ vectors.T),
        (half + half.T, weighted @ matrix),
        (class_sums, weighted @ np.eye(outputs)[block.target]),
        (leverages(block, by_class=True), leverages(plain, by_class=True)),
        (as_matrix(plain.tail, layout.width)[:, 1 + dense :], indicators),
        (as_matrix(tail.slice(5, 900), layout.width)[:, 1 + dense :], indicators[5:900]),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-9)
    assert indicators.sum(axis=1).max() <= tail.reach() <= len(sizes)


def test_the_cells_do_not_depend_on_the_codes():
    rng = np.random.default_rng(0)
    categories, _ = categories_of(rng, (5, 40, 3, 2))
    recoded = []
    for codes, positions in categories:
        # A later pass knows more levels than the block has, and in another order.
        new_codes = rng.permutation(3000)[: len(positions) - 1]
        table = np.full(3001, -1, np.int32)
        table[new_codes] = positions[:-1]
        recoded.append(CodedCategory(np.append(new_codes, -1).astype(np.int32)[codes], table))
    ours, theirs = BundledTail.of(categories, ROWS), BundledTail.of(recoded, ROWS)
    np.testing.assert_array_equal(ours.cells, theirs.cells)
    np.testing.assert_array_equal(ours.members.positions, theirs.members.positions)


@pytest.mark.parametrize(
    ("sizes", "rows"), [((2, 2, 2), 500), ((2, 2, 5000), ROWS), ((30, 30, 30), ROWS), ((9,), ROWS)]
)
def test_nothing_is_bundled_where_that_would_not_pay(sizes, rows):
    rng = np.random.default_rng(0)
    categories = [
        CodedCategory(rng.integers(0, size, rows, np.int32), np.arange(size + 1, dtype="i4")) for size in sizes
    ]
    assert BundledTail.of(categories, rows) is None
