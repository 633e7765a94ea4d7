"""Warnings about a fit that its user probably did not mean, and their absence on clean data."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamlin

pytestmark = pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")

METHODS = [{"solver": solver} for solver in ("newton", "lbfgs", "sgd")]
METHODS += [{"model": model} for model in ("lda", "least-squares", "linear", "perceptron")]
each_method = pytest.mark.parametrize("options", METHODS, ids=lambda options: next(iter(options.values())))


def told(data, y=None, **options):
    return streamlin.fit(data, y, **options).to_dict()["warnings"]


def told_by_trainer(table, **options):
    trainer = streamlin.Trainer(**options)
    for batch in pa.table(table).to_batches(700):
        trainer.partial_fit(batch)
    return trainer.model().to_dict()["warnings"]


def only(warnings, words):
    (found,) = [warning for warning in warnings if words in warning]
    return found


def doses(rows):
    rng = np.random.default_rng(5)
    dose = rng.normal(size=rows)
    return {"dose": dose, "other": rng.normal(size=rows), "y": (2 * dose + rng.logistic(size=rows) > 0) * 1}


@each_method
@pytest.mark.parametrize(
    ("rows", "value"),
    [([7], 99999), ([2900], 123456), ([5, 900, 2500], -9999), (slice(0, None, 10), -999), (slice(1200, None), -999)],
)
def test_a_sentinel_is_named(options, rows, value):
    table = doses(3000)
    table["dose"][rows] = value
    message = only(told(table, **options), "Far values")
    assert f"'dose' holds {value} " in message
    assert "other" not in message


@pytest.mark.parametrize("options", [{}, {"model": "lda"}])
@pytest.mark.parametrize(("order", "row"), [("y", 170_000), ("dose", -1), ("other", 123_456)])
def test_a_sentinel_late_in_a_sorted_file(tmp_path, options, order, row):
    table = doses(200_000)
    table = {name: values[np.argsort(table[order])] for name, values in table.items()}
    table["dose"][row] = 99999
    pq.write_table(pa.table(table), tmp_path / "sorted.parquet", row_group_size=10_000)
    assert "'dose'" in only(told(tmp_path / "sorted.parquet", **options), "Far values")


def test_sentinels_in_several_columns_get_one_warning():
    table = doses(3000)
    table["dose"][[3, 4]] = -999, 9999
    table["grade"] = np.where(np.arange(3000) % 50, np.arange(3000) % 5 + 1, 99)
    message = only(told(table, model="lda"), "Far values")
    assert "'dose' holds -999 and 9999" in message
    assert "'grade' holds 99 beside its usual 1 to 5" in message


def test_a_sentinel_that_is_not_trained_on_is_not_named():
    table = doses(3000)
    table["dose"][7] = 99999
    assert not told({**table, "w": np.arange(3000) != 7}, weight="w", solver="sgd")


@pytest.mark.parametrize(("model", "row"), [("lda", 7), ("lda", 5000), ("logistic", 7)])
def test_a_trainer_names_a_sentinel(model, row):
    table = doses(6000)
    table["dose"][row] = 99999
    assert "'dose'" in only(told_by_trainer(table, model=model), "Far values")


def test_a_late_sentinel_does_not_flatten_a_trainer_that_takes_steps():
    table = doses(6000)
    table["dose"][5000] = 99999
    trainer = streamlin.Trainer()
    for batch in pa.table(table).to_batches(700):
        trainer.partial_fit(batch)
    assert trainer.model().coef_[0, 0] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("solver", ["newton", "lbfgs", "gd", "sgd"])
def test_weights_that_make_the_default_penalty_huge(solver):
    table = {**doses(2000), "w": np.full(2000, 1 / 2000)}
    assert "--alpha 0.0005" in only(told(table, weight="w", solver=solver), "sum to 1,")
    assert not told(table, weight="w", solver=solver, alpha=0.0005)
    assert not told(table | {"w": np.full(2000, 0.5)}, weight="w", solver=solver)
    assert only(told_by_trainer(table, weight="w"), "sum to 1,")


@each_method
def test_codes_fitted_as_magnitudes(options):
    rng = np.random.default_rng(0)
    codes = {"ad": rng.choice(rng.integers(10**8, 10**9, 500), 3000), "storeId": rng.integers(1, 80, 3000)}
    table = doses(3000) | codes | {"paid": rng.integers(1, 80, 3000)}
    assert "'ad', 'storeId'." in only(told(table, **options), "--categorical")
    assert "'ad', 'storeId'." in only(told_by_trainer(table), "--categorical")


@pytest.mark.parametrize("options", [{"features": "dose,note"}, {"hash": "note", "hash_bits": 6}])
def test_free_text(options):
    table = doses(300) | {"note": [f"called about order {row}" for row in range(300)]}
    assert "'note'" in only(told(table, **options), "Free text")
    assert "'note'" in only(told_by_trainer(table), "Free text")
    table["note"] = [f"called about order {row % 60}" for row in range(300)]
    assert not told(table, **options)


@pytest.mark.parametrize(
    ("rule", "warned"),
    [("fold == 4", True), ("fold >= 4", True), ("k == 0", True), ("part == 'c'", True), ("month >= 11", False),
     ("month == 12", False)],
)  # fmt: skip
def test_a_fold_that_is_also_a_feature(rule, warned):
    rows = np.arange(600)
    columns = {"fold": rows % 5, "k": rows % 5, "part": np.array(list("abc"))[rows % 3], "month": rows % 12 + 1}
    name = rule.split()[0]
    table = doses(600) | {name: columns[name]}
    assert any("also a feature" in warning for warning in told(table, holdout=rule)) == warned
    assert not told(table, holdout=rule, exclude=name)


def test_levels_and_labels_that_look_alike():
    composed, decomposed = (unicodedata.normalize(form, "Malmö") for form in ("NFC", "NFD"))
    table = doses(60) | {"city": ["Oslo", "OSLO", "Bergen"] * 20, "town": [composed, decomposed] * 30}
    for warnings in (told(table), told_by_trainer(table)):
        message = only(warnings, "look alike")
        assert "'OSLO', 'Oslo' of 'city'" in message
        assert "1 more such group, in 'town'" in message
    assert r"'Malmo\u0308', 'Malm\xf6'" in only(told(table, target="town", features="dose"), "different classes")
    assert not told(table | {"city": ["C", "C++", "C#"] * 20}, exclude="town")


@pytest.mark.parametrize("rows", [300, 5000, 100_000])
@pytest.mark.parametrize("order", [None, "time", "lognormal 2", "pareto 1.1"])
def test_heavy_tails_are_clean(rows, order):
    rng = np.random.default_rng(rows)
    table = {
        **{f"lognormal {sigma}": rng.lognormal(0, sigma, rows) for sigma in (1, 2, 3)},
        **{f"pareto {shape}": rng.pareto(shape, rows) for shape in (0.8, 1.1, 1.5, 3)},
        "cauchy": rng.standard_cauchy(rows),
        "zipf": rng.zipf(2, rows),
        "visits": rng.negative_binomial(0.1, 0.01, rows),
        "claims": rng.lognormal(7, 2, rows) * (rng.random(rows) < 0.03),
        "price": rng.choice(np.ceil(rng.lognormal(3, 1.5, 200)) - 0.01, rows),
        "cents": rng.choice(rng.lognormal(8, 1.5, 200).astype(int), rows),
        "population": rng.choice(rng.lognormal(16, 2, 150).astype(int), rows),
        "budget": rng.choice(rng.integers(100, 900, 50) * 10**6, rows),
        "time": rng.integers(1_600_000_000, 1_700_000_000, rows),
        "order time": rng.choice(rng.integers(1_600_000_000_000, 1_700_000_000_000, 100), rows),
        "day": 20240000 + 100 * rng.integers(1, 13, rows) + rng.integers(1, 29, rows),
        "y": rng.integers(0, 2, rows),
    }
    if order:
        table = {name: values[np.argsort(table[order])] for name, values in table.items()}
    assert not told(table, model="lda")
    assert not told_by_trainer(table, model="lda")


NIST = {"model": "linear", "target": "c1", "skip_rows": 60, "header": False}
HEART = "sbp,tobacco,ldl,famhist,obesity,alcohol,age"
FLIGHTS = "distance,sched_arr_time,carrier,origin,dest,time_hour"
# Each table, with the warnings that are true of it.
PUBLIC_TABLES = [
    ("esl/vowel.train", {"target": "y", "exclude": "row.names"}, []),
    ("esl/vowel.test", {"target": "y", "exclude": "row.names"}, []),
    ("esl/SAheart.data", {"target": "chd", "features": HEART, "alpha": 0}, []),
    ("flights.parquet", {"target": "arr_delay > 15", "features": FLIGHTS}, []),
    ("flights.parquet", {"target": "arr_delay > 15", "features": "month,dep_delay", "holdout": "month >= 11"}, []),
    ("adult/adult.data", {}, []),
    ("adult/adult.test", {"skip_rows": 1}, []),
    ("bank/bank.csv", {"alpha": 0}, []),
    ("spambase/spambase.data", {}, []),
    ("covtype/train.csv", {"exclude": "Id"}, ["Constant, so given coefficient 0: 'Soil_Type7', 'Soil_Type15'."]),
    ("libsvm/a9a", {}, []),
    ("libsvm/heart_scale", {}, []),
    ("banking77/test.csv", {"target": "category", "hash": "text", "hash_bits": 4, "solver": "lbfgs"}, ["Free text"]),
    ("nist/Norris.dat", NIST, []),
    ("nist/Pontius.dat", NIST, []),
    ("nist/Longley.dat", NIST, []),
    ("nist/Wampler1.dat", NIST, []),
    ("nist/Filip.dat", NIST, []),
]


@pytest.mark.parametrize(("path", "options", "expected"), PUBLIC_TABLES, ids=[table[0] for table in PUBLIC_TABLES])
def test_public_tables_get_only_the_warnings_that_are_true_of_them(shared, path, options, expected):
    warnings = told(shared / path, **options)
    assert len(warnings) == len(expected), warnings
    assert all(map(str.startswith, warnings, expected)), warnings


@pytest.mark.parametrize("options", [{"alpha": 0}, {"standardize": False}])
@pytest.mark.parametrize("value", [999, 1e9])
def test_a_far_row_is_named_only_where_it_flattens(options, value):
    table = doses(3000)
    table["dose"][7], table["y"][7] = value, 1
    model = streamlin.fit(table, **options)
    assert model.coef_[0, 0] == pytest.approx(2, abs=0.2)
    assert not model.to_dict()["warnings"]
    table["y"][7] = 0
    assert "'dose'" in only(told(table, **options), "Far values")


def test_sorted_heavy_tails_are_not_read_again(monkeypatch):
    for name in ("first_rows", "read_column"):
        monkeypatch.setattr(f"streamlin.learners.advice.{name}", lambda *_: pytest.fail("Rows were read again."))
    table = doses(50_000) | {"paid": np.sort(np.random.default_rng(0).lognormal(0, 2, 50_000))}
    assert not told(table, target="y", model="lda")


def test_a_column_that_an_iterator_brings_late_is_named():
    batches = [pa.table(doses(100)), pa.table(doses(100) | {"extra": np.arange(100.0)})]
    assert "'extra'" in only(told(iter(batches), target="y", model="lda"), "the first batch lacks")
    assert not told(iter(batches), target="y", model="lda", features="dose")


def test_a_trainer_names_times_that_lose_their_zone():
    times = pa.array(np.arange(100) * 3600, pa.timestamp("s"))
    trainer = streamlin.Trainer(model="lda", target="y")
    trainer.partial_fit(doses(100) | {"at": times.cast(pa.timestamp("s", "Europe/Oslo"))})
    trainer.partial_fit(doses(100) | {"at": times})
    assert "'at'" in only(trainer.model().to_dict()["warnings"], "has no time zone")


@pytest.mark.parametrize("model", ["logistic", "least-squares"])
def test_far_too_many_coefficients_point_to_penalties_by_term(model):
    rng = np.random.default_rng(0)
    data = {"user": [f"u{each}" for each in rng.integers(0, 300, 1000)], "y": rng.integers(0, 2, 1000)}
    with pytest.warns(streamlin.StreamlinWarning, match=r"free coefficients for 1,000 rows.*--alpha per-term"):
        streamlin.fit(data, model=model)
    assert streamlin.fit(data, model=model, alpha=0.01).to_dict()["warnings"] == []
