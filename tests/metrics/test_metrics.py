from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix, r2_score, roc_auc_score

from streamlin import storage
from streamlin.blocks.block import Block
from streamlin.blocks.tail import Tail
from streamlin.design.layout import Layout
from streamlin.metrics.curves import Curves, Scatter
from streamlin.metrics.distribution import RANK_POINTS, Ranking
from streamlin.metrics.sums import Metrics, Residuals
from streamlin.model.scorer import Scorer
from streamlin.runners.checkpoint import Saved
from streamlin.terms.primitives import Column
from tests.terms.building import terms_of

LAWS = settings(derandomize=True, max_examples=40, deadline=None, database=None)
ROW = st.tuples(st.integers(-3, 3) | st.floats(-50, 50), st.integers(0, 2), st.sampled_from([1, 1, 0.5, 3]))
THREE_PARTS = st.tuples(*[st.lists(ROW, max_size=12)] * 3)


def absorbed(state, rows, classes):
    if rows:
        x, labels, weights = np.array(rows, float).T.copy()
        layout = Layout(terms_of([Column("x", "number")]), classes=tuple(range(classes)))
        codes = labels.astype(np.int32) % max(classes, 1)
        state.update(Block(layout, [x], Tail.empty(len(x)), codes if classes else labels, weights))
    return state


def scorer_for(classes):
    theta = {0: [[0.5], [0.1]], 2: [[0.2], [1]], 3: [[0, 1, 0], [-1, 0, 1]]}[classes]
    return Scorer(np.zeros(len(theta) - 1), np.array(theta, float), tuple(range(classes)), classes > 0)


def figures(state):
    if isinstance(state, Residuals):
        return [value for name, value in vars(state).items() if name != "scorer"]
    if isinstance(state, Curves):
        return [*state.calibration.ravel(), state.rankings[0].auc() or 0]
    return [state.rows, state.errors, state.loss_sum, state.ranking.auc() or 0, *np.concatenate(state.confusion())]


@pytest.mark.parametrize(
    ("start", "classes"), [(Metrics, 2), (Metrics, 3), (Residuals, 0), (lambda scorer: Curves.empty(scorer, (1,)), 3)]
)
@LAWS
@given(THREE_PARTS)
def test_merge_laws(start, classes, parts):
    def state(rows):
        return absorbed(start(scorer_for(classes)), rows, classes)

    a, b, c = map(state, parts)
    before, whole = list(map(figures, (a, b, c))), figures(state([row for part in parts for row in part]))
    for merged in (a.merge(b).merge(c), a.merge(b.merge(c)), c.merge(state([])).merge(a).merge(b)):
        np.testing.assert_allclose(figures(merged), whole, atol=1e-9)
    absorbed(a.merge(b), parts[2], classes)
    assert list(map(figures, (a, b, c))) == before


@pytest.mark.parametrize(("start", "classes"), [(Metrics, 2), (Residuals, 0)])
def test_a_state_survives_its_file(start, classes, tmp_path):
    state = absorbed(start(scorer_for(classes)), [(1, 0, 1), (2, 1, 3), (0.5, 1, 1)], classes)
    storage.save(tmp_path / "state", "checkpoint", Saved(settled={"state": state}))
    loaded = storage.load(tmp_path / "state", "checkpoint").settled["state"]
    assert figures(loaded.merge(state)) == figures(state.merge(state))


def test_r2_keeps_its_digits_far_from_the_training_mean():
    y = 1e9 + np.random.default_rng(0).normal(size=300)
    scorer = Scorer(np.zeros(1), np.array([[1e9], [0]]))
    parts = [absorbed(Residuals(scorer), [(0, value, 1) for value in part], 0) for part in np.split(y, 3)]
    sums = reduce(Residuals.merge, parts)
    assert 1 - sums.square_sum / sums.target_square_sum == pytest.approx(r2_score(y, np.full(300, 1e9)), abs=1e-7)


SHAPES = {
    "tiny": lambda z, rng: z * 1e-200,
    "far from zero": lambda z, rng: 1e9 + z * 1e-3,
    "heavy tails": lambda z, rng: np.sinh(8 * z),
    "two tight clusters and strays": lambda z, rng: np.where(
        rng.random(len(z)) < 0.02, rng.standard_cauchy(len(z)), rng.choice([-5, 7], len(z)) + z * 1e-11
    ),
    "half tied": lambda z, rng: np.where(rng.random(len(z)) < 0.5, 0.25, z),
    "many light ties": lambda z, rng: z.round(4),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_auc_holds_whatever_the_scores(shape):
    rng = np.random.default_rng(1)
    positive = rng.random(500_000) < 0.3
    scores = SHAPES[shape](rng.normal(size=len(positive)) + positive, rng)
    weights = rng.lognormal(size=len(scores)) if "tie" in shape else None
    ranking = Ranking()
    for rows in np.array_split(np.arange(len(scores)), 21):
        ranking = ranking.merge(
            Ranking().plus(scores[rows], positive[rows], weights if weights is None else weights[rows])
        )
    assert ranking.auc() == pytest.approx(roc_auc_score(positive, scores, sample_weight=weights), abs=2e-5)


@pytest.mark.parametrize("in_order", [False, True])
def test_the_rank_of_a_lone_positive_survives_a_long_chain_of_merges(in_order):
    """Against one positive, no error of rank averages out."""
    negatives = np.random.default_rng(2).normal(size=300 * 10_000)
    ranking = Ranking()
    for part in np.split(np.sort(negatives) if in_order else negatives, 300):
        ranking = ranking.plus(part, np.zeros(len(part), bool), None)
    assert sum(len(run.values) for run in ranking.negatives.runs) <= 8 * RANK_POINTS
    for score in np.linspace(-3, 3, 13):
        auc = ranking.plus(np.array([score]), np.array([True]), None).auc()
        assert auc == pytest.approx(np.mean(negatives < score), abs=5e-5)


def test_many_classes_cost_only_the_cells_that_occur():
    rng = np.random.default_rng(3)
    metrics = Metrics(Scorer(np.zeros(0), np.zeros((1, 2000)), tuple(range(2000))))
    scores, labels = rng.random((2000, 500)), rng.integers(0, 2000, 500).astype(np.int32)
    for rows in np.split(np.arange(500), 10):
        metrics.add(scores[:, rows], labels[rows], np.ones(50))
    expected = confusion_matrix(labels, scores.argmax(axis=0), labels=np.arange(2000))
    truths, decisions, weights = metrics.confusion()
    assert weights.sum() == 500
    np.testing.assert_array_equal(expected[truths, decisions], weights)
    assert sum(len(run.values) for run in metrics.cells.runs) <= 500


def test_the_sample_is_bounded_and_spans_sorted_rows():
    rows = [(x, 0, 1) for x in np.linspace(0, 1, 20_000)]
    parts = [absorbed(Scatter.empty(scorer_for(2)), rows[at : at + 5000], 2) for at in range(0, 20_000, 5000)]
    forwards, backwards = (reduce(Scatter.merge, order).points for order in (parts, parts[::-1]))
    np.testing.assert_array_equal(forwards, backwards)
    assert forwards.shape[1] == 2000
    assert forwards[2].mean() - 0.2 == pytest.approx(0.5, abs=0.03)
