"""A term goes over to hashing on the way, and keeps what it has learnt."""

import numpy as np
import pyarrow as pa
import pytest

import streamlin
from streamlin import Trainer
from streamlin.learners.rehashing import hashing, rehashed
from tests.learners.going_on.rows import ONLINE, assert_same

pytestmark = pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")


def visits(rows, first, users, seed=0):
    rng = np.random.default_rng(seed)
    user = first + rng.integers(users, size=rows)
    return pa.table(
        {
            "x": rng.normal(size=rows),
            "user": pa.array(np.char.add("u", user.astype(str)), mask=rng.random(rows) < 0.02),
            "y": rng.logistic(size=rows) < np.where(user % 2, 3, -3),
        }
    )


def announcements(model):
    return [each for each in model.to_dict()["warnings"] if each.startswith("Hashed 'user'")]


@pytest.mark.parametrize("alpha", [0.01, "per-term"])
@pytest.mark.parametrize("name", ["user", "code", "tags", "user:code", "tags:code", "user:curve(x)"])
def test_moments_are_those_of_hashing_from_the_start(name, alpha):
    table = visits(400, 0, 5)
    rng = np.random.default_rng(1)
    more = {"code": rng.integers(3, size=400), "other": rng.choice(list("pqrs"), 400)}
    more["tags"] = [list(rng.choice(list("abcd"), 2)) for _ in range(400)]
    table = pa.table({**table.to_pydict(), **more})
    options = {"model": "least-squares", "categorical": "code", "hash": "other", "hash_bits": 5, "alpha": alpha}
    fitted = streamlin.fit(table, terms=name if ":" in name else None, **options)._fitted
    design = hashing(fitted.design, [term.name for term in fitted.design.terms if term.name.startswith(name[:9])], None)
    assert design != fitted.design
    direct = Trainer.from_model(streamlin.Model(fitted))
    direct._learnt = type(direct._learnt)(
        fitted.options, direct._learnt.tally, design, type(fitted.moments).empty(design.empty_layout())
    )
    moved, expected = rehashed(fitted.moments, design).settled(), direct.partial_fit(table)._learnt.state.settled()
    np.testing.assert_allclose(moved.gram(), expected.gram(), atol=1e-9)
    np.testing.assert_allclose(moved.class_sums, expected.class_sums, atol=1e-9)


def test_a_one_pass_trainer_hashes_where_its_matrix_would_not_fit():
    batches, options = [visits(500, 0, 20), visits(30_000, 0, 50_000, 1)], {"model": "lda", "hash_bits": 6}
    trainer, hashed = Trainer(**options), Trainer(hash="user", **options)
    for batch in batches:
        trainer.partial_fit(batch), hashed.partial_fit(batch)
    assert_same(trainer.model(), hashed.model())
    assert len(announcements(trainer.model())) == 1


@pytest.mark.parametrize("way", ["trainer", "init", "live"])
@pytest.mark.parametrize("options", ONLINE)
def test_steps_keep_what_the_listed_levels_learnt(options, way, tmp_path):
    early, flood = visits(12_000, 0, 100), visits(14_000, 1000, 10**6, 1)
    options = options | {"hash_bits": 18}
    if way == "trainer":
        model = Trainer(**options).partial_fit(early).partial_fit(flood).partial_fit(flood.slice(0, 9)).model()
    elif way == "init":
        model = streamlin.fit(flood, init=streamlin.fit(early, passes=1, **options))
    else:
        model = streamlin.fit(iter([early, flood]), save_every=60, output=tmp_path / "m", **options)
    test = visits(2000, 0, 100, 2)
    assert np.mean(model.predict(test) == test["y"].to_numpy()) > 0.9
    assert len(announcements(model)) == 1
