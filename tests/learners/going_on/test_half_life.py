"""A half-life, against the same weights written out."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamlin
from streamlin import DataError, StreamlinWarning, Trainer, UsageError
from streamlin.states.fading import Fading
from tests.learners.going_on.rows import ONE_PASS, ONLINE, assert_same, events, options_for


def weighted(table, half_life, **options):
    weights = 0.5 ** (np.arange(len(table))[::-1] / half_life)
    return streamlin.fit(table.append_column("w", pa.array(weights)), weight="w", **options)


@pytest.mark.parametrize("model", ONE_PASS)
def test_it_equals_explicit_weights_however_the_rows_come(model, tmp_path, monkeypatch):
    monkeypatch.setattr("streamlin.encoding.encoder._BATCH_ROWS", (64, 64))
    table, options = events(), options_for(model) | {"half_life": 200}
    expected = weighted(table, 200, **options_for(model))
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=100)
    first, second = table.slice(0, 700), table.slice(700)
    assert_same(streamlin.fit(tmp_path / "t.parquet", threads=3, **options), expected)
    assert_same(streamlin.fit(iter(table.to_batches(90)), **options), expected)
    assert_same(streamlin.fit(iter(table.to_batches(90)), save_every=9, output=tmp_path / "m", **options), expected)
    assert_same(streamlin.fit(second, init=streamlin.fit(first, **options)), expected)
    assert_same(Trainer(**options).partial_fit(first).partial_fit(second).model(), expected)
    assert_same(Trainer(**options).partial_fit(first).merge(Trainer(**options).partial_fit(second)).model(), expected)


def test_it_equals_explicit_weights_on_dask_and_in_folds(tmp_path, monkeypatch):
    monkeypatch.setattr("streamlin.encoding.encoder._BATCH_ROWS", (64, 64))
    distributed = pytest.importorskip("distributed")
    table, options = events(), options_for("linear") | {"alpha": "auto"}
    for part in range(4):
        pq.write_table(table.slice(300 * part, 300), tmp_path / f"{part}.parquet")
    weights = pa.array(0.5 ** (np.arange(1200)[::-1] / 300))
    (tmp_path / "w").mkdir()
    for part in range(4):
        pq.write_table(table.append_column("w", weights).slice(300 * part, 300), tmp_path / "w" / f"{part}.parquet")
    # Dask serves HTTP on every interface unless it is given an address, even without a dashboard.
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with distributed.Client(processes=False, n_workers=2, protocol="tcp", **loopback) as client:
        found = streamlin.fit(str(tmp_path / "*.parquet"), half_life=300, client=client, **options)
    assert_same(found, streamlin.fit(tmp_path / "w", weight="w", **options))


def test_a_billion_later_rows_leave_nothing_and_overflow_nothing():
    old, new = (streamlin.fit(events(seed=seed), **options_for("linear"))._fitted.moments for seed in (1, 2))
    merged = Fading(old, 10.0, 10**9).merge(Fading(new, 10.0, 10**9)).inner
    np.testing.assert_allclose(merged.gram(), new.about(merged.centre, merged.layout).gram(), atol=1e-6)


@pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")
@pytest.mark.parametrize("model", ["lda", "least-squares"])
def test_a_class_and_a_level_that_are_long_gone_are_forgotten(model):
    old = events(200, classes=3).set_column(2, "city", pa.array(["gone"] * 200))
    recent = events(30_000, seed=1)
    with pytest.warns(StreamlinWarning, match="no recent row has the class 'very'"):
        found = streamlin.fit(pa.concat_tables([old, recent]), half_life=25, **options_for(model))
    expected = weighted(recent.slice(27_000), 25, **options_for(model))
    last = recent.slice(29_000)
    np.testing.assert_allclose(found.decision_function(last), expected.decision_function(last), atol=1e-6)
    with pytest.raises(DataError, match="longer --half-life"):
        streamlin.fit(recent.sort_by("y"), half_life=5, **options_for(model))


@pytest.mark.parametrize("hashed", [{}, {"hash": "city", "hash_bits": 18}])
@pytest.mark.parametrize("options", ONLINE)
def test_steps_recover_from_flipped_labels(options, hashed):
    rng = np.random.default_rng(0)
    x, city = rng.normal(size=115_000), rng.integers(50, size=115_000)
    score = 2 * x + np.where(city % 2, 2, -2)
    score[100_000:] *= -1
    table = pa.table({"x": x, "city": city.astype(str), "y": rng.logistic(size=len(x)) < score})
    test = table.slice(110_000)
    best = np.mean((score[110_000:] > 0) == test["y"].to_numpy())
    model = streamlin.fit(table.slice(0, 110_000), half_life=2000, **options, **hashed)
    assert np.mean(model.predict(test) == test["y"].to_numpy()) > best - 0.015


def test_sgd_follows_the_weighted_optimum_where_one_class_is_rare():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60_000)
    table = pa.table({"x": x, "y": rng.logistic(size=len(x)) < np.linspace(3, 1, len(x)) * x - 4})
    found, exact = streamlin.fit(table, solver="sgd", half_life=5000), weighted(table, 5000)
    np.testing.assert_allclose([found.coef_[0], found.intercept_], [exact.coef_[0], exact.intercept_], atol=0.15)


@pytest.mark.parametrize("options", [{}, {"model": "lda", "class_weight": "balanced"}, {"solver": "sgd", "passes": 2}])
def test_it_is_refused_where_it_has_no_meaning(options):
    with pytest.raises(UsageError, match="--half-life"):
        streamlin.fit(events(), half_life=100, **options)
