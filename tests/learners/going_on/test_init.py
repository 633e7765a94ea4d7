"""Going on from a model, by `init` and by `Trainer.from_model`."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import streamlin
from streamlin import DataError, StreamlinWarning, Trainer, UsageError
from tests.learners.going_on.rows import ONE_PASS, ONLINE, assert_same, events, options_for

GOLDEN = Path(__file__).parents[2] / "golden" / "format-1"
COLUMNS = {"target": "y", "features": "x,z,city"}


def days(**settings):
    table = events(**settings)
    cut = len(table) * 2 // 3
    return table, table.slice(0, cut).select(["x", "z", "city", "amount", "y"]), table.slice(cut)


@pytest.mark.parametrize("model", ONE_PASS)
def test_two_days_equal_both_at_once(model, tmp_path):
    both, first, second = days(classes=3)
    options = options_for(model) | {"terms": "bins(x, 1000000), city:z"}
    path = tmp_path / "m.streamlin"
    earlier = streamlin.fit(first, output=path, **options)
    expected, before = streamlin.fit(both, **options), earlier.coef_.copy()
    shuffled = second.rename_columns({"city": "City"}).select([4, 3, 2, 1, 0])
    assert_same(streamlin.fit(second, init=earlier), expected)
    assert_same(Trainer.from_model(earlier).partial_fit(second).model(), expected)
    assert_same(streamlin.fit(shuffled, init=path, output=path), expected)
    assert_same(streamlin.load(path), expected)
    assert_same(Trainer.from_model(earlier).model(), streamlin.fit(first, **options))
    assert np.array_equal(earlier.coef_, before)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", [*ONLINE, {"solver": "sgd", "alpha": 1e-3, "l1_ratio": 0.5, "half_life": 3000}])
def test_steps_go_on_as_if_they_had_never_stopped(options, classes, tmp_path):
    both, first, second = days(rows=18_000, classes=classes)
    options = options | COLUMNS | {"shuffle": False, "passes": 1}
    streamlin.fit(first, output=tmp_path / "m", **options)
    expected = streamlin.fit(both, **options)
    assert_same(streamlin.fit(second, init=tmp_path / "m"), expected)
    assert_same(Trainer.from_model(tmp_path / "m").partial_fit(second).model(), expected)


@pytest.mark.parametrize("passes", [None, 1, 5])
def test_small_days_count_alike_whatever_their_passes(passes):
    first, second = (events(1500, seed) for seed in (1, 2))
    second = second.set_column(0, "x", pa.array(2e6 - second["x"].to_numpy()))
    earlier = streamlin.fit(first, solver="sgd", **COLUMNS)
    assert earlier.to_dict()["passes"] > 100
    # The days disagree about the sign, so neither alone should decide.
    assert abs(streamlin.fit(second, init=earlier, passes=passes).coef_[0, 0]) < 0.5 * earlier.coef_[0, 0]


def test_a_wide_model_keeps_its_steps_in_half_of_its_size(tmp_path):
    rng = np.random.default_rng(0)
    table = pa.table({"id": rng.integers(1 << 30, size=120_000).astype(str), "y": rng.random(120_000) < 0.5})
    options = {"solver": "sgd", "hash": "id", "hash_bits": 15, "shuffle": False, "passes": 1}
    streamlin.fit(table.slice(0, 100_000), output=tmp_path / "m", **options)
    assert (tmp_path / "m").stat().st_size < 1.6 * 3 * 8 * 2**15
    went_on = streamlin.fit(table.slice(100_000), init=tmp_path / "m")
    np.testing.assert_allclose(went_on.coef_, streamlin.fit(table, **options).coef_, atol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_exact_logistic_starts_there_and_fits_the_new_rows(solver, classes):
    _, first, second = days(classes=classes)
    earlier, alone = (streamlin.fit(day, solver=solver, **COLUMNS) for day in (first, second.slice(100)))
    went_on = streamlin.fit(second.slice(100), init=earlier)
    assert went_on.feature_names_ == alone.feature_names_ and "city=a" not in went_on.feature_names_
    np.testing.assert_allclose(*(model.predict_proba(second.slice(100)) for model in (went_on, alone)), atol=1e-4)
    assert streamlin.fit(first, init=earlier).to_dict()["passes"] < earlier.to_dict()["passes"] / 2


@pytest.mark.parametrize("options", [{"model": "lda"}, {}, *ONLINE])
def test_a_new_class_is_learnt_and_named(options):
    earlier = streamlin.fit(events(), **options, **COLUMNS)
    with pytest.warns(StreamlinWarning, match="new classes of the labels 'very'"):
        assert list(streamlin.fit(events(classes=3), init=earlier).classes_) == ["no", "very", "yes"]


@pytest.mark.parametrize(
    ("change", "given", "error", "message"),
    [
        (lambda t: t.drop_columns("z"), {}, DataError, "lacks columns.*'z'.*To go on from"),
        (lambda t: t.set_column(0, "x", t["city"]), {}, DataError, "'x' holds string"),
        (lambda t: t.set_column(4, "y", pa.array(np.arange(len(t)) % 2)), {}, DataError, "holds numbers.*'no'"),
        (lambda t: t.slice(0, 0), {}, DataError, "no rows"),
        (lambda t: t, {"model": "least-squares"}, UsageError, "--model 'least-squares' contradicts.*--model 'lda'"),
        (lambda t: t, {"terms": "curve(x)"}, UsageError, "contradicts.*without --terms"),
        (lambda t: t, {"target": "city"}, UsageError, "--target 'city' contradicts"),
        (lambda t: t, {"solver": "sgd"}, UsageError, "--solver does not apply"),
        (lambda t: t, {"half_life": -1}, UsageError, "--half-life must be"),
    ],
)
def test_a_mismatch_is_refused_and_harms_nothing(change, given, error, message, tmp_path):
    path = tmp_path / "m"
    streamlin.fit(events(), output=path, **options_for("lda"))
    before = path.read_bytes()
    with pytest.raises(error, match=message):
        streamlin.fit(change(events(seed=1)), init=path, output=path, **given)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_what_made_a_cell_missing_holds_for_the_next_day_in_any_format(tmp_path):
    both, first, second = days()
    first, second = (t.set_column(1, "z", t["z"].fill_null(-999.0)) for t in (first, second))
    pyarrow.csv.write_csv(first, tmp_path / "1.csv")
    pyarrow.csv.write_csv(second, tmp_path / "2.csv")
    earlier = streamlin.fit(tmp_path / "1.csv", na=-999, **options_for("lda"))
    for day in (tmp_path / "2.csv", second):
        assert_same(streamlin.fit(day, init=earlier), streamlin.fit(both, **options_for("lda")))


def test_a_checkpoint_belongs_to_its_init(tmp_path, monkeypatch):
    pq.write_table(events(), tmp_path / "t.parquet")
    models = [streamlin.fit(events(seed=seed), **options_for("lda")) for seed in (1, 2)]
    monkeypatch.setattr("streamlin.runners.checkpoint.Checkpoint.remove", lambda self: None)
    run = {"checkpoint": tmp_path / "part", "checkpoint_every": 0}
    whole = streamlin.fit(tmp_path / "t.parquet", init=models[0], **run)
    assert_same(streamlin.fit(tmp_path / "t.parquet", init=models[0], **run), whole)
    with pytest.raises(DataError, match="another --init"):
        streamlin.fit(tmp_path / "t.parquet", init=models[1], **run)


@pytest.mark.parametrize("name", [path.name for path in sorted(GOLDEN.glob("*.model"))])
def test_models_of_the_first_release_go_on(name, recwarn):
    table, earlier = pq.read_table(GOLDEN / "data.parquet"), streamlin.load(GOLDEN / name)
    method = earlier._fitted.options.method
    went_on = streamlin.fit(table, init=GOLDEN / name)
    assert any("1.0.0" in str(each.message) for each in recwarn) == method.is_online
    before, after = (model.predict(table) for model in (earlier, went_on))
    assert np.allclose(before, after, atol=0.1) if method.has_numeric_target else np.mean(before == after) > 0.9
    if not earlier._fitted.options.class_weight:
        same = Trainer.from_model(earlier).model()
        scores = (
            m.predict(table) if method.has_numeric_target else m.decision_function(table) for m in (same, earlier)
        )
        np.testing.assert_allclose(*scores, atol=1e-7)


@pytest.mark.filterwarnings("error::streamlin.StreamlinWarning")
def test_the_last_day_is_the_data_of_the_holdout():
    _, first, second = days()
    model = streamlin.fit(second, init=streamlin.fit(first, **options_for("linear")), holdout=0.3)
    assert model.evaluate(second, held_out=True)["rows"] == model.to_dict()["holdout"]["rows"]


def test_robust_errors_are_refused_where_the_earlier_rows_are_gone():
    _, first, second = days()
    earlier = streamlin.fit(first, **options_for("linear"))
    with pytest.raises(UsageError, match="keeps only their sums"):
        streamlin.fit(second, init=earlier, std_errors="robust")


@pytest.mark.parametrize("alpha", [0.1, "per-term", "auto"])
def test_asking_for_errors_drops_the_earlier_penalty(alpha):
    both, first, second = days()
    options = options_for("linear")
    model = streamlin.fit(second, init=streamlin.fit(first, alpha=alpha, **options), std_errors="model")
    expected = streamlin.fit(both, std_errors="model", **options)
    assert_same(model, expected)
    np.testing.assert_allclose(model.std_error_, expected.std_error_, rtol=1e-7)
