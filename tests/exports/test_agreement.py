"""Every export gives what `predict` gives."""

import json
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
from scipy import sparse

import streamlin
from streamlin.terms.primitives import Column
from tests.exports.models import made_up, of_levels, of_times
from tests.exports.runtimes import manual_functions

pytestmark = pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")

AWKWARD = [
    "it's", 'say "hi"', "back\\slash", "ends\\", "\\'", "two\nlines", "cr\r\nlf", "tab\t",
    "'; DROP TABLE data; --", "/* open", "%s ? :name $1 $$", "Oslo", "oslo", "Oslo ", "", "<missing>",
    "NULL", "東京", "Москва", "🙂", "é", "e\u0301", "no\u00a0break", "no break", "\n" * 1500,
]  # fmt: skip
FEATURES = ["number", "count", "large", "flag", "city", "grade", "day", "moment", "vector", "complete"]


def every_kind(seed, cities, gaps_everywhere=False):
    random, rows = np.random.default_rng(seed), 400

    def holed(values, kind=None):
        return pa.array(values, kind, mask=random.random(rows) < 0.1)

    number, vector = random.normal(size=rows), random.normal(size=(rows, 3))
    signal = number + vector[:, 0] + random.normal(size=rows)
    number[random.random(rows) < 0.05] = np.nan
    vector[random.random((rows, 3)) < [0.1, 0.1, 0.1 * gaps_everywhere]] = np.nan
    vector[:3] = np.nan
    complete = random.normal(size=rows)
    return pa.table({
        "number": holed(number),
        "count": holed(random.integers(0, 50, rows)),
        "large": holed(1e9 + signal + random.normal(size=rows)),
        "flag": holed(random.random(rows) < 0.5),
        "city": holed(random.choice(cities, rows)),
        "grade": holed(random.integers(1, 2 + len(cities), rows)),
        "day": holed(random.integers(-20_000, 20_000, rows).astype("datetime64[D]")),
        "moment": holed(random.integers(-2e9, 4e9, rows).astype("datetime64[s]")),
        "vector": holed(vector.tolist(), pa.list_(pa.float64())),
        "complete": holed(complete) if gaps_everywhere else complete,
        "bool": signal > 0,
        "int": np.digitize(signal, [-1, 0, 1]),
        "text": np.array(["low", "mid", "top"])[np.digitize(signal, [-1, 1])],
        "float": 1.0 + (signal > 0),
        "amount": signal,
    })  # fmt: skip


@cache
def fitted(model, target):
    data = every_kind(0, ["Oslo", "Lima", "Pune"])
    return streamlin.fit(data, target=target, model=model, features=FEATURES, categorical=["grade"])


@pytest.mark.parametrize(
    ("model", "target"),
    [
        ("logistic", "bool"),
        ("logistic", "text"),
        ("lda", "int"),
        ("lda", "float"),
        ("least-squares", "bool"),
        ("least-squares", "text"),
        ("perceptron", "int"),
        ("linear", "amount"),
    ],
)
def test_every_model_on_every_kind_of_column(runtime, model, target):
    new = every_kind(1, ["Oslo", "Lima", "Pune", "unseen"], gaps_everywhere=True)
    runtime.assert_matches_predict(fitted(model, target), new.select(FEATURES[::-1]))


def test_awkward_levels(runtime):
    levels = [*AWKWARD, "nul\0", "nul\0byte", "nul"]
    # PostgreSQL cannot store a NUL, but must still run the query.
    seen = [level for level in levels if "\0" not in level or runtime.name != "postgres"]
    runtime.assert_matches_predict(of_levels(levels), pa.table({"c": [*seen, None, "unseen", "OSLO"]}))


def test_awkward_names_and_classes(runtime):
    names = [text for text in AWKWARD if 0 < len(text) < 40 and text != "oslo"]
    names += ["select", "t", "s0", "top", "prediction", "_0", "a.b"]
    model = made_up([Column(name, "number") for name in names], classes=names)
    values = np.random.default_rng(0).normal(size=(len(names), 300))
    runtime.assert_matches_predict(model, pa.table(list(values), names=names))


def test_classes_that_differ_only_in_case(runtime):
    model = made_up([Column("x", "number")], classes=["Yes", "yes", "no"])
    runtime.assert_matches_predict(model, pa.table({"x": np.linspace(-9, 9, 20)}))


@pytest.mark.parametrize(
    ("levels", "levels_are", "values"),
    [
        ([-3, 0, 0.1, 2.5], "number", pa.array([-3, 0, -0.0, 0.1, 2.5, 7, np.nan, None])),
        ([0.1, 2], "number", pa.array([0.1, 2, 0.2, np.nan], pa.float32())),
        ([2**62, 2**62 + 1, 5], "number", pa.array([2**62, 2**62 + 1, 2**62 + 2, 5, None])),
        ([7, "007", "n/a"], "number", pa.array(["7", "007", "n/a", "8", None])),
        ([False, True], "bool", pa.array([True, False, None])),
        ([], "text", pa.array(["a", None])),
        ([], "number", pa.array([1, None])),
    ],
    ids=["fractions", "float32", "long", "codes", "bools", "no-words", "no-numbers"],
)
def test_levels_of_other_types(runtime, levels, levels_are, values):
    if runtime.name == "json":  # the manual's lines take each value as the level that it stands for
        values = pa.array([float(str(value)) for value in values.to_numpy()]) if values.type == "float" else values
        values = values.filter([value != "7" for value in values.to_pylist()])
    runtime.assert_matches_predict(of_levels(levels, levels_are), pa.table({"c": values}))


@pytest.mark.parametrize("classes", [(0, 1), (0, 1, 2)])
def test_scores_far_beyond_the_range_of_exp(runtime, classes):
    x = np.concatenate([np.linspace(-30_000, 30_000, 601), np.geomspace(100, 1e5, 400)])
    runtime.assert_matches_predict(made_up([Column("x", "number")], classes=classes), pa.table({"x": x}))


@pytest.mark.parametrize("classes", [("a", "b"), ("a", "b", "c")])
def test_a_tie_goes_to_the_first_class(runtime, classes):
    model = made_up([Column("x", "number")], classes=classes, scale=0)
    assert next(iter(runtime.run(runtime.export(model), pa.table({"x": [1.0]})).values())) == ["a"]


def test_a_column_near_1e9_keeps_its_digits(runtime):
    model = made_up([Column("x", "number")], model="least-squares", centre=1.7e9 + 0.125, scale=1000)
    runtime.assert_matches_predict(model, pa.table({"x": 1.7e9 + np.arange(-50, 50) / 1024}))


def moments():
    """Either side of changes of clock, of leap days and of 1970, and then at random."""
    edges = [(2024, 3, 10, 7), (2024, 11, 3, 6), (2024, 3, 31, 1), (2024, 3, 1), (2000, 3, 1), (1970, 1, 1)]
    steps = [timedelta(microseconds=-100), timedelta(), timedelta(hours=-12)]
    near = [datetime(*edge, tzinfo=UTC) + step for edge in edges for step in steps]
    seconds = np.random.default_rng(0).integers(0.9e9, 2.1e9, 300).tolist()
    return [*near, *(datetime.fromtimestamp(second, UTC) for second in seconds), None]


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "Australia/Lord_Howe", "CET", "+05:30", "-03:00"])
def test_times_are_read_in_their_own_zone(runtime, zone):
    model, table = (of_times(zone), pa.table({"t": pa.array(moments(), pa.timestamp("us", zone and "Asia/Tokyo"))}))
    if runtime.name == "sqlite" and zone not in (None, "UTC"):
        with pytest.raises(streamlin.UsageError, match=r"SQLite cannot express the time zone .*: 't'"):
            runtime.export(model)
    else:
        runtime.assert_matches_predict(model, table)


def test_a_column_without_a_zone_is_on_the_local_clock(database):
    model = of_times("UTC" if database.name == "sqlite" else "America/New_York")
    database.assert_matches_predict(model, pa.table({"t": pa.array(moments(), pa.timestamp("us"))}))


def test_the_most_levels_that_a_column_may_have(runtime):
    levels = [f"level {number}" for number in range(10_000)]
    runtime.assert_matches_predict(of_levels(levels, classes=(0, 1, 2)), pa.table({"c": levels[::-333]}))


def test_more_features_than_an_expression_may_be_deep(runtime):
    random, names = np.random.default_rng(0), [f"x{number}" for number in range(1100)]
    model = made_up(
        [Column("v", "vector", 1100), *(Column(name, "number") for name in names)], [("v", "missing", None)], scale=0.02
    )
    vectors = [*random.normal(size=(2, 1100)).tolist(), None]
    table = pa.table({"v": vectors} | dict(zip(names, random.normal(size=(1100, 3)).astype("f4"), strict=True)))
    runtime.assert_matches_predict(model, table)


def test_more_classes_than_an_expression_may_be_deep(runtime):
    model = made_up([Column("x", "number")], classes=range(1100))
    runtime.assert_matches_predict(model, pa.table({"x": [-3.0, 0.0, 500.0]}))


@pytest.mark.parametrize("first_index", [0, 1])
def test_sparse_input_in_json_and_onnx(tmp_path, first_index):
    matrix = sparse.random(60, 8, density=0.4, format="csr", random_state=0)
    rows = [dict(zip((row.indices + first_index).tolist(), row.data.tolist(), strict=True)) for row in matrix]
    lines = [f"{n % 3} " + " ".join(f"{index}:{value}" for index, value in row.items()) for n, row in enumerate(rows)]
    (path := tmp_path / "data.libsvm").write_text("\n".join(lines))
    model = streamlin.fit(path, model="least-squares")
    expected = model.decision_function(path)

    exported, score = json.loads(model.export("json")), manual_functions()["scores"]
    scores = [score(exported, {exported["columns"][0]["name"]: row | {99: 1.0}}) for row in rows]
    np.testing.assert_allclose(scores, expected, atol=1e-6)
    session = onnxruntime.InferenceSession(model.export("onnx"))
    (scores,) = session.run(["scores"], {session.get_inputs()[0].name: matrix.toarray()})
    np.testing.assert_allclose(scores, expected, atol=1e-6)


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64()])
def test_a_number_given_to_na_is_missing(runtime, kind, tmp_path):
    cells = [
        ["-99.9", "1.5", "2", "-9"],
        ["-9", "1", "2"],
        ["a", "-9", "b", "a", "b"],
        ["0", "1", "1", "0", "1", "0", "0"],
    ]
    rows = (",".join(column[row % len(column)] for column in cells) for row in range(100))
    (tmp_path / "a.csv").write_text("\n".join(["x,grade,word,y", *rows]))
    model = streamlin.fit(tmp_path / "a.csv", na=[-99.9, -9], categorical="grade")
    marked = pa.table({"x": pa.array([-99.9, -9, 2], kind), "grade": [1, -9, -9], "word": ["-9", "a", "-9"]})
    nulls = pa.table({"x": [None, None, 2.0], "grade": [1, None, None], "word": [None, "a", None]})
    assert model.predict_proba(marked) == pytest.approx(model.predict_proba(nulls))
    runtime.assert_matches_predict(model, marked)
