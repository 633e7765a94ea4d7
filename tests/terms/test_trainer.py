"""Terms in a Trainer, which holds its first rows until it can settle them."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from streamlin import DataError, Trainer, UsageError
from streamlin.design.written import pinned_text
from streamlin.sklearn import LeastSquaresClassifier
from tests.encoding.fitting import assert_same, fit
from tests.terms.rows import frame_of, model_of, terms_of

TERMS = "log(income), curve(x, knots=6), bins(age, n=3), category(g, reference='b'), x:g"


def fed(frame, rows, **options):
    trainer = Trainer(**{"model": "lda", "terms": TERMS, **options})
    for first in range(0, len(frame), rows):
        trainer.partial_fit(frame[first : first + rows])
    return trainer


@pytest.mark.parametrize(("rows", "batch"), [(1500, 400), (12_000, 3500), (12_000, 5000), (12_000, 12_000)])
def test_a_trainer_gives_the_model_of_the_stream(rows, batch):
    frame = frame_of(rows)
    expected = fit("lda", iter(pa.table(frame).to_batches(1000)), terms=TERMS)
    model = model_of(fed(frame, batch))
    assert terms_of(model) == terms_of(expected)
    assert model.to_dict()["rows"] == rows
    assert_same(model, expected, 1e-5)


@pytest.mark.parametrize("model", ["lda", "logistic"])
def test_saving_asking_or_failing_midway_changes_nothing(model, tmp_path):
    frame = frame_of(12_000)
    trainer = fed(frame[:4000], 4000, model=model)
    model_of(trainer)
    with pytest.raises(DataError, match="too large"):
        trainer.partial_fit(frame[:10].assign(x=np.inf))
    for first in (4000, 8000):
        trainer.save(tmp_path / "trainer")
        trainer = Trainer.load(tmp_path / "trainer").partial_fit(frame[first : first + 4000])
    assert_same(model_of(trainer), model_of(fed(frame, 4000, model=model)), 0)


def test_held_rows_keep_their_weights_and_late_columns_and_are_copies():
    frame = frame_of().drop(columns="t")
    weights = np.where(np.arange(1500) < 500, 1.0, 1 + np.arange(1500) % 3)
    x = frame.x[:500].to_numpy().copy()
    trainer = Trainer(model="lda", terms=TERMS).partial_fit({**frame[:500].drop(columns="h").to_dict("list"), "x": x})
    x[:] = 0
    trainer.partial_fit(frame[500:], sample_weight=weights[500:])
    whole = frame.assign(h=frame.h.where(frame.index >= 500), w=weights)
    expected = fit("lda", whole, terms=TERMS, weight="w")
    assert_allclose(model_of(trainer).predict_proba(whole), expected.predict_proba(whole), atol=1e-5)


def test_trainers_merge_while_one_holds_its_rows_and_else_need_the_same_knots():
    frame, few = frame_of(12_000), frame_of()
    settled = fed(frame, 12_000)
    merged = model_of(fed(few, 1500).merge(settled))
    pinned = pinned_text(list(terms_of(merged).values()), TERMS)
    expected = fit("lda", [pa.table(frame), pa.table(few)], terms=pinned)
    assert merged.to_dict()["rows"] == 13_500
    assert_allclose(merged.predict_proba(few), expected.predict_proba(few), atol=0.01)
    with pytest.raises(UsageError, match=r"--terms .*curve\(x, -"):
        settled.merge(fed(frame[::-1], 12_000))


def test_a_trainer_chooses_automatic_terms():
    model = model_of(fed(frame_of(target="amount")[["x", "y"]], 500, model="linear", terms="auto", target="y"))
    assert [term.kind for term in terms_of(model).values()] == ["curve"]


def test_an_estimator_takes_terms_in_batches_of_an_array():
    frame = frame_of()
    X, y = frame[["x", "income"]].to_numpy(), frame.y.to_numpy()
    estimator = LeastSquaresClassifier(0.01, terms="curve(x0, knots=5), log(x1)")
    expected = estimator.fit(X, y).decision_function(X)
    estimator = LeastSquaresClassifier(**estimator.get_params())
    estimator.partial_fit(X[:700], y[:700]).partial_fit(X[700:], y[700:])
    assert_allclose(estimator.decision_function(X), expected, atol=1e-9)
