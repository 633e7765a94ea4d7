"""Any grouping and order of the rows gives the state that one scan gives, and that NumPy gives."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlin.states.base import Folds, Many
from streamlin.states.derivatives import Coefficients, Derivatives
from streamlin.states.moments import Moments
from streamlin.states.summary import Summary
from tests.states.blocks import ENCODER, absorbed, block_of, matrix_of, random_rows

EMPTY = ENCODER.layout
WHOLE = block_of(random_rows(0, 500)).layout.sorted()
CENTRE = np.array([1e6 + 0.5, -0.25])


def at(classes):
    """Coefficients that know only some of the levels."""
    layout = replace(WHOLE, keys=WHOLE.keys[2:4], classes=WHOLE.classes[:classes])
    return Coefficients(layout, CENTRE, np.random.default_rng(0).normal(size=(layout.width, 1 if classes == 2 else 3)))


def moments_values(state):
    state = state.about(CENTRE, WHOLE)
    return [state.gram(), state.class_sums, state.present]


def summary_values(state):
    state = state.about(CENTRE, WHOLE)
    return [state.squares, state.class_sums, state.sums, state.rows, state.tail_reach, *moments_values(state.moments)]


def derivatives_values(state):
    state = state.about(CENTRE, WHOLE)
    return [state.loss, state.weight, state.gradient, state.half_grams + state.half_grams.transpose(0, 2, 1)]


STATES = {
    "moments": (lambda: Moments.empty(EMPTY), moments_values),
    "summary": (lambda: Summary.empty(EMPTY, True, 100), summary_values),
    "binary": (lambda: Derivatives.empty(at(2), 2, 100), derivatives_values),
    "softmax": (lambda: Derivatives.empty(at(3), 2, 100), derivatives_values),
    "many": (lambda: Many((Moments.empty(EMPTY),)), lambda state: moments_values(state.parts[0])),
}


def assert_all_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("kind", STATES)
@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 1000), sizes=st.tuples(*[st.sampled_from([0, 1, 2, 7, 300])] * 3))
def test_merge_laws(kind, seed, sizes):
    start, values = STATES[kind]
    rows = random_rows(seed, sum(sizes))
    batches = [rows.slice(sum(sizes[:index]), size) for index, size in enumerate(sizes)]
    a, b, c = parts = [absorbed(start, batch) for batch in batches]
    before = copy.deepcopy(parts)
    expected = values(absorbed(start, rows))
    for state in [
        absorbed(start, *batches),
        a.merge(b).merge(c),
        a.merge(b.merge(c)),
        c.merge(start()).merge(pickle.loads(pickle.dumps(a))).merge(start().merge(b)),
    ]:
        assert_all_close(values(state), expected)
        state.update(block_of(random_rows(1, 3)))
    for part, original in zip(parts, before, strict=True):
        for ours, theirs in zip(values(part), values(original), strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_moments_and_summary_are_the_sums_of_the_matrix():
    rows = random_rows(3, 700)
    summary = absorbed(STATES["summary"][0], rows.slice(0, 5), rows.slice(5)).settled()
    frame = rows.to_pandas()
    means = [np.average(frame[name].dropna().astype(float), weights=frame.w[frame[name].notna()]) for name in "ab"]
    # A mean near 0 is good to one rounding of the values, which are near 1, rather than of itself.
    np.testing.assert_allclose(summary.centre, means, rtol=1e-14, atol=np.finfo(float).eps)
    matrix = matrix_of(rows, summary.layout, summary.centre)
    weighted = matrix.T * frame.w.to_numpy()
    assert_all_close(
        [summary.moments.gram(), summary.squares, summary.class_sums, summary.moments.class_sums],
        [weighted @ matrix, (weighted @ matrix).diagonal(), *[weighted @ np.eye(3)[frame.y]] * 2],
    )
    assert (summary.reach >= np.abs(matrix[:, 1:3]).max(axis=0)).all()
    assert summary.tail_reach == matrix[:, 3:].sum(axis=1).max()


def test_folds_route_each_row_to_one_part():
    block = replace(block_of(random_rows(0, 50)), folds=np.arange(50) % 5)
    state = Folds((Summary.empty(EMPTY), Summary.empty(EMPTY)))
    state.update(block)
    assert [part.rows for part in state.merge(state).parts] == [20, 80]
