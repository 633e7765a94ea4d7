"""One dict must give what a list of that one dict gives, which always takes the batch path."""

import copy
import pickle
import random
import tracemalloc

import numpy as np
import pytest

from streamlin import DataError, Trainer, UsageError
from streamlin.api.incremental import single_rows
from streamlin.learners.online import state
from streamlin.learners.terms import held
from tests.api.events import DESIGNS, assert_same, disguised, event, outcome, table

pytestmark = pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")


@pytest.fixture
def short_start(monkeypatch):
    monkeypatch.setattr(state, "_FIRST_ROWS", (24, 24))
    monkeypatch.setattr(held, "STREAM_ROWS", 20)
    monkeypatch.setattr(single_rows, "_FEW_ROWS", 6)


METHODS = [
    {},
    {"alpha": 0},
    {"model": "perceptron", "alpha": 0.01},
    {"alpha": 0.01, "l1_ratio": 0.5, "half_life": 8, "nulls": "drop"},
    {"model": "lda"},
    {"model": "linear", "alpha": 0.1},
]


@pytest.mark.parametrize(
    ("name", "method"),
    [(name, METHODS[at % 2]) for at, name in enumerate(DESIGNS)]
    + [("plain", method) for method in METHODS[2:]]
    + [("plain", {"target": "x > 0", "features": "n,city", "where": "n != 5"})],
)
@pytest.mark.usefixtures("short_start")
def test_a_trainer_learns_and_scores_a_dict_as_a_batch(name, method, encoded, tmp_path):
    draws = random.Random(name + str(method))
    options = {"target": "y"} | DESIGNS[name] | method
    if "where" in method:
        del options["categorical"]
    ours, theirs = Trainer(**options), Trainer(**options)
    scores = "predict" if method.get("model") in ("perceptron", "linear") else "predict_proba"
    first = table(draws, 3, nulls=0)
    ours.partial_fit(first), theirs.partial_fit(first)
    quick = compared = 0
    for step in range(60):
        row = event(draws, 0.03, spread=4 if step < 40 else 7, classes=2 if step < 45 or name == "offset" else 3)
        row = disguised(row, draws) if step > 30 and step % 2 else row
        if step % 5 == 1 and (model := outcome(theirs.model)[0]):
            expected = outcome(getattr(model, scores), [row])[0]
            if expected is not None:
                assert_same(getattr(ours, scores)(row), expected)
                assert_same(getattr(ours, scores)([row, row]), np.concatenate([expected] * 2))
                compared += 1
        if step % 17 == 0:
            ours.save(tmp_path / "trainer")
            ours = Trainer.load(tmp_path / "trainer")
        encoded.clear()
        _, messages = outcome(ours.partial_fit, row)
        quick += not (encoded or messages)
        assert messages == outcome(theirs.partial_fit, [row])[1], row
    model, expected = ours.model(), theirs.model()
    assert model.feature_names_ == expected.feature_names_
    assert_same(model.coef_, expected.coef_)
    assert model.to_dict()["warnings"] == expected.to_dict()["warnings"]
    assert repr(ours) == repr(theirs)
    assert quick >= 4
    assert compared >= 6


@pytest.mark.parametrize("model", ["logistic", "lda"])
def test_predictions_begin_before_the_first_row(model):
    trainer, row = Trainer(model=model, target="y"), {"x": 1.0, "city": None}
    assert trainer.predict_proba(row).shape == (1, 0)
    assert trainer.predict(iter([[row, row]])).tolist() == [None, None]
    trainer.partial_fit(row | {"y": "yes"})
    assert trainer.predict_proba(row).tolist() == [[1.0]]
    assert trainer.predict(row).tolist() == trainer.classes_.tolist() == ["yes"]
    trainer.partial_fit({"x": -1.0, "city": None, "y": "no"})
    assert trainer.classes_.tolist() == ["no", "yes"]
    assert_same(trainer.predict_proba({"x": 1.0, "city": "Oslo"}), trainer.predict_proba(row))
    for x in (2.0, -2.0, 3.0):
        before = trainer.predict_proba(row)
        trainer.partial_fit({"x": x, "city": "Oslo", "late": 1, "y": "yes" if x > 0 else "no"})
        assert trainer.predict_proba(row)[0, 1] != before[0, 1]
    assert_same(trainer.predict_proba(row), trainer.model().predict_proba(row | {"late": None}))
    assert_same(pickle.loads(pickle.dumps(trainer)).predict_proba(row), trainer.predict_proba(row))
    with pytest.raises(DataError, match="lacks columns"):
        trainer.predict({"city": "Oslo"})


def test_a_linear_trainer_starts_from_zero_and_has_no_probabilities():
    trainer = Trainer(model="linear", target="y")
    assert trainer.predict({"x": 1}).tolist() == [0]
    assert trainer.partial_fit({"x": 1, "y": 3}).predict({"x": 2}).tolist() == [3]
    with pytest.raises(UsageError, match="no probabilities"):
        trainer.predict_proba({"x": 1})


@pytest.mark.usefixtures("short_start")
@pytest.mark.parametrize("options", [{}, {"alpha": 0}, {"intercept": False}])
def test_a_level_that_every_row_has_had_counts_as_in_the_model(options):
    trainer = Trainer(target="y", **options)
    for step in range(30):
        trainer.partial_fit({"x": step % 5, "site": "a", "gap": None, "y": step % 3 == 0})
        for site in ("a", "b", None) if step % 7 == 1 else ():
            row = {"x": 1, "site": site, "gap": 2.0}
            assert_same(trainer.predict_proba(row), trainer.model().predict_proba([row]))


def test_a_label_and_a_weight_may_stand_beside_a_dict():
    draws = random.Random(0)
    rows = [({"x": draws.random()}, draws.choice(["a", "b"]), draws.choice([0, 1, 2.5])) for _ in range(30)]
    singly = Trainer()
    for row in rows:
        singly.partial_fit(*row)
    whole = Trainer().partial_fit(*map(list, zip(*rows, strict=True)))
    assert_same(singly.model().coef_, whole.model().coef_)
    with pytest.raises(UsageError, match="target='x'"):
        singly.partial_fit({"x": 1.0}, "x")


def test_a_click_takes_no_memory_for_all_the_buckets(encoded):
    draws = random.Random(0)
    trainer = Trainer(target="y", features="x,city,user", hash="user", hash_bits=20)
    for _ in range(66):
        trainer.partial_fit(event(draws))
    untouched = copy.deepcopy(trainer)
    rows = [event(draws) for _ in range(40)]
    encoded.clear()
    tracemalloc.start()
    for row in rows:
        trainer.predict_proba(row)
        trainer.partial_fit(row)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 19
    assert not encoded
    for row in rows:
        untouched.partial_fit(row)
    assert_same(trainer.predict_proba(rows), untouched.model().predict_proba(rows))


@pytest.mark.usefixtures("short_start")
def test_saving_and_resuming_changes_no_bit(tmp_path):
    draws = random.Random(0)
    options = {"target": "y", "features": "x,n,city,user", "hash": "user", "hash_bits": 8}
    steady, resumed = Trainer(**options), Trainer(**options)
    for step in range(32):
        row = event(draws)
        if step in (3, 11, 23, 28):
            resumed.save(tmp_path / "trainer")
            resumed = Trainer.load(tmp_path / "trainer")
        assert resumed.predict_proba(row).tolist() == steady.predict_proba(row).tolist()
        steady.partial_fit(row), resumed.partial_fit(row)


def test_a_class_that_a_half_life_has_forgotten_has_no_column():
    trainer = Trainer(model="lda", target="y", half_life=4)
    trainer.partial_fit({"x": 5.0, "y": "a"})
    trainer.partial_fit({"x": np.arange(2200) % 7, "y": ["b", "c"] * 1100})
    assert trainer.classes_.tolist() == ["b", "c"]
    assert_same(trainer.predict_proba({"x": 1}), trainer.model().predict_proba({"x": 1}))


@pytest.mark.parametrize(("odd", "message"), [({"y": []}, "not labels"), ({"w": "a"}, "does not hold numbers")])
def test_a_later_label_or_weight_of_the_wrong_type_is_named(odd, message):
    row = {"x": 1, "w": 1, "y": 0}
    with pytest.raises(DataError, match=message):
        Trainer(target="y", weight="w").partial_fit(row).partial_fit(row | odd)
