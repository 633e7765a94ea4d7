import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlin.solvers.cholesky import factor
from streamlin.solvers.lasso import minimise


@pytest.mark.parametrize("size", [12, 250, 600])
def test_the_later_of_dependent_columns_is_left_out_at_any_scale(size):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(800, size))
    matrix[:, 3] = 0
    matrix[:, 5] = matrix[:, 1]
    matrix[:, -2] = matrix[:, :-2] @ rng.normal(size=size - 2)
    matrix *= 10.0 ** rng.uniform(-6, 6, size)
    factored, targets = factor(matrix.T @ matrix), rng.normal(size=800)
    assert np.flatnonzero(factored.dependent).tolist() == [3, 5, size - 2]
    kept = matrix[:, ~factored.dependent]
    norms, expected = np.linalg.norm(kept, axis=0), np.zeros(size)
    expected[~factored.dependent] = np.linalg.lstsq(kept / norms, targets)[0] / norms
    np.testing.assert_allclose(factored.solve(matrix.T @ targets), expected, rtol=1e-8)


def test_dependence_is_found_behind_nearly_collinear_columns():
    first, noise = np.random.default_rng(0).normal(size=(2, 1000))
    matrix = np.column_stack([first, first + 1e-4 * noise, noise])
    assert factor(matrix.T @ matrix).dependent.tolist() == [False, False, True]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 10**6), rows=st.sampled_from([5, 30, 200]), strength=st.sampled_from([1e-4, 0.05, 1]))
def test_the_lasso_meets_its_optimality_conditions(seed, rows, strength):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(rows, 20)) + 3 * rng.normal(size=(rows, 1))
    matrix[:, 7] = matrix[:, 2]
    hessian, right, start = matrix.T @ matrix, matrix.T @ rng.normal(size=rows), rng.normal(size=20)
    l1 = np.r_[0, np.full(19, strength * rows)]
    point = minimise(hessian, hessian @ start - right, start, l1)
    gradient = hessian @ point - right
    violation = np.where(point == 0, np.abs(gradient) - l1, np.abs(gradient + l1 * np.sign(point)))
    assert violation.max() < 1e-9 * rows
