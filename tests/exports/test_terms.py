"""Every export computes written and hashed terms as `predict` does."""

import itertools
import json
import sqlite3
from contextlib import closing
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

import streamlin
from streamlin.read_options import Reading
from streamlin.terms.building import written_terms
from streamlin.terms.primitives import Column, grid_size
from tests.exports.models import made_up, of_terms
from tests.exports.test_agreement import AWKWARD, every_kind, moments

pytestmark = pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")

WRITTEN = """
    log(count), number / count, curve(number), curve(large, knots=5), curve(log1p(count), knots=6), curve(flag),
    bins(count, 10, 20), bins(sqrt(count), n=5), category(city, reference='Pune', min_rows=20),
    category(grade, 1, 2), month(moment), weekday(day), hour(moment), curve(days(moment), knots=4), days(day),
    date(recent), city:grade, city:number, number:complete, curve(number, knots=4):curve(complete, knots=3),
    bins(count, n=3):category(city, 'Oslo'):curve(complete, knots=3), weekday(day):flag, date(recent):city,
    number:log(count):category(flag)
"""
COLUMNS = {
    "x": Column("x", "number"),
    "z": Column("z", "number"),
    "c": Column("c", "category"),
    "n": Column("n", "category", levels_are="number"),
    "b": Column("b", "category", levels_are="bool"),
    "d": Column("d", "date"),
}


def rows_of(seed, cities, **options):
    table = every_kind(seed, cities, **options)
    days = np.random.default_rng(seed).integers(-3, 4 + seed, len(table))
    return table.append_column("recent", pa.array(days.astype("datetime64[D]")))


@cache
def fitted(model, target):
    data = rows_of(0, ["Oslo", "Lima", "Pune"] * 20 + ["rare"])
    penalty = {} if model == "lda" else {"alpha": 1e-3}
    options = {"features": ["vector", "city"], "categorical": ["grade"], "terms": WRITTEN}
    return streamlin.fit(data, target=target, model=model, **options, **penalty)


def parsed(text, columns=COLUMNS):
    return written_terms(text, lambda name, _: columns[name])


def of_grids(terms, **options):
    """A model with a coefficient for every knot, bin and cell of those, and for every term's missing value."""
    keys = [(term.name, "missing", None) for term in terms]
    for term in terms:
        for lookup in term.lookups:
            if factors := getattr(lookup.factor, "factors", None):
                levels = itertools.product(*(range(grid_size(factor)) for factor in factors))
            else:
                levels = range(grid_size(lookup.factor))
            keys += [(term.name, lookup.part, level) for level in levels]
    return of_terms(terms, keys, **options)


@pytest.mark.parametrize(("model", "target"), [("logistic", "bool"), ("lda", "int")])
def test_every_kind_of_term(runtime, model, target):
    new = rows_of(1, ["Oslo", "Lima", "Pune", "rare", "unseen"], gaps_everywhere=True)[:150]
    new = new.set_column(0, "number", pa.array(3 * new["number"].to_numpy()))  # beyond the knots
    runtime.assert_matches_predict(fitted(model, target), new)


def test_only_a_model_that_needs_it_gets_version_2():
    assert json.loads(fitted("lda", "int").export("json"))["version"] == 2
    assert json.loads(of_terms(parsed("x, c, d, category(n)")).export("json"))["version"] == 1


def test_undefined_and_extreme_values(runtime):
    expressions = ["log(x)", "log1p(x)", "sqrt(x)", "abs(x)", "-x", "x / z", "x * z", "x ** z", "x ** 0", "1 ** x"]
    expressions += ["x - -2", "-(x - z)", "(x * z) ** 2 / z", "0 * log(x)"]
    terms = parsed(", ".join(f"clip({each}, -9, 9)" for each in expressions) + ", clip(x, -1, 1):curve(z, 0, 1)")
    values = [None, np.nan, 0.0, -0.0, 1.0, -1.0, -2.0, 0.5, -0.5, 3.0, 1e-20, 1e-300, 1e100, -1e100, 700.0]
    x, z = zip(*itertools.product(values, values), strict=True)
    runtime.assert_matches_predict(of_grids(terms, model="least-squares"), pa.table({"x": x, "z": z}))


def test_rows_exactly_on_the_edges_of_the_most_bins(runtime):
    edges = np.sort(np.random.default_rng(0).lognormal(size=999))
    terms = parsed(
        f"bins(x, {', '.join(map(str, edges))}), bins(log(z), {', '.join(map(str, np.log(edges[::10])))}), "
        f"curve(x, {', '.join(map(str, edges))})"
    )
    x = [*edges[::10], *np.nextafter(edges[::10], 0), 0.0, 1e9]
    table = pa.table({"x": x, "z": np.resize(edges[::10], len(x))})
    runtime.assert_matches_predict(of_grids(terms, model="least-squares"), table)


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "+05:30"])
def test_days_in_a_zone(runtime, zone):
    if runtime.name == "sqlite" and zone not in (None, "UTC"):
        pytest.skip("SQLite knows no zones")
    terms = parsed("days(t), bins(days(t), 0, 19783)", {"t": Column("t", "time", zone=zone)})
    table = pa.table({"t": pa.array(moments()[-330:], pa.timestamp("us", zone))})
    runtime.assert_matches_predict(of_grids(terms, model="least-squares"), table)


def test_a_number_given_to_na_is_missing_in_every_term(runtime):
    terms = parsed("x + 1, curve(x, -10, 0, 5), bins(x, 0):z, category(n, 1):z")
    keys = [(term.name, "missing", None) for term in terms]
    keys += [(terms[1].name, "level", 0), (terms[2].name, "level", (0, 0)), (terms[3].name, "level", (None, 0))]
    model = of_terms(terms, keys, reading=Reading(na=("-9",), missing_numbers=(-9.0,)))
    runtime.assert_matches_predict(model, pa.table({"x": [-9, -8, 1], "z": [1, 2, -9], "n": [2, -9, 2]}))


def test_a_model_of_many_curves_and_pairs(runtime):
    def curve(index, knots):
        return f"curve(x{index}, {', '.join(map(str, np.linspace(-2, 2 + index / 9, knots)))})"

    pairs = list(itertools.combinations(range(15), 2))[::5]
    text = [*(curve(index, 128) for index in range(15)), *(f"{curve(a, 6)}:{curve(b, 6)}" for a, b in pairs)]
    columns = {f"x{index}": Column(f"x{index}", "number") for index in range(15)}
    table = pa.table(list(np.random.default_rng(0).normal(size=(15, 10))), names=list(columns))
    runtime.assert_matches_predict(of_grids(parsed(", ".join(text), columns), classes=range(7), scale=0.2), table)


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_more_shared_values_than_a_query_may_have_columns(database):
    columns = {f"x{index}": Column(f"x{index}", "number") for index in range(450)}
    terms = parsed(", ".join(f"curve({name}, -1, 0, 1)" for name in columns), columns)
    table = pa.table(list(np.random.default_rng(0).normal(size=(450, 3))), names=list(columns))
    database.assert_matches_predict(of_grids(terms, scale=0.05), table)


def hashed_rows():
    texts = [*AWKWARD, *("abcdefghi"[:length] for length in range(10)), None]
    rows, place = len(texts), np.arange(len(texts))
    random = np.random.default_rng(0)
    return pa.table({
        "c": texts,
        "n": pa.array(random.integers(-(2**62), 2**62, rows) >> random.integers(0, 62, rows), mask=place == 3),
        "b": ([True, False, None] * rows)[:rows],
        "x": pa.array(random.normal(size=rows), mask=place == 5),
        "z": random.normal(size=rows),
        "d": pa.array(random.integers(-900, 900, rows).astype("datetime64[D]"), mask=place == 7),
    })  # fmt: skip


def of_hashed(text, **options):
    return of_grids([term.hashed() for term in parsed(text)], hash_bits=7, **options)


@pytest.mark.parametrize(("classes", "separate"), [((0, 1), False), ((0, 1, 2), True)])
def test_hashed_products_of_numbered_levels(runtime, classes, separate):
    text = "curve(x, -1, 0, 1):curve(z, -1, 1), category(c, 'Oslo', '', '<missing>'):date(d):x, bins(z, 0):weekday(d)"
    runtime.assert_matches_predict(of_hashed(text, classes=classes, separate_buckets=separate), hashed_rows())


@pytest.mark.parametrize("runtime", ["duckdb", "sqlite", "postgres", "json"], indirect=True)
@pytest.mark.parametrize(("classes", "separate"), [((0, 1), False), ((0, 1, 2), True)])
def test_hashed_columns_and_their_products(runtime, classes, separate):
    model = of_hashed("c, n, c:n, b:c:curve(x, -1, 0, 1)", classes=classes, separate_buckets=separate)
    runtime.assert_matches_predict(model, hashed_rows())


def test_hashed_numbers_that_arrive_as_floats(database):
    model = of_hashed("n")
    database.assert_matches_predict(model, pa.table({"n": [7.0, 700.0, -3.0, 0.0, -0.0, np.nan, None]}))
    found = database.run(database.export(model), pa.table({"n": [7.0, 0.5, 1e30]}))
    assert [value is None for value in found["prediction"]] == [False, True, True]


def test_sqlite_in_utf16_reads_coefficients_and_gives_no_hash():
    curve, hashed = of_grids(parsed("curve(x, 0, 1, 2)")), made_up([Column("c", "hashed")], hash_bits=4)
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("PRAGMA encoding = 'UTF-16'; CREATE TABLE data AS SELECT 1.25 AS x, 'a' AS c")
        _, *probabilities = database.execute(curve.export("sql", dialect="sqlite")).fetchone()
        assert probabilities == pytest.approx(curve.predict_proba(pa.table({"x": [1.25]}))[0])
        assert database.execute(hashed.export("sql", dialect="sqlite")).fetchone() == (None, None, None)


@pytest.mark.parametrize(("model", "target"), [("logistic", "bool"), ("linear", "amount")])
def test_an_offset(runtime, model, target):
    data = every_kind(0, ["Oslo", "Lima"])
    with_offset = streamlin.fit(data, target=target, model=model, features=["number", "city"], offset="complete")
    runtime.assert_matches_predict(with_offset, data[:50])
    assert json.loads(with_offset.export("json"))["version"] == 2


def test_an_offset_that_a_term_reads_too(runtime):
    model = of_grids(parsed("curve(x, 0, 1, 2)"), offset="x", reading=Reading(na=("-9",), missing_numbers=(-9.0,)))
    runtime.assert_matches_predict(model, pa.table({"x": [-1, 0.5, 3]}))
    *_, probabilities = runtime.run(runtime.export(model), pa.table({"x": [1, None, np.nan, -9]})).values()
    assert np.isnan(np.array(probabilities, float)).tolist() == [False, True, True, True]


def test_a_table_named_like_a_stage(database):
    query = database.export(of_grids(parsed("curve(x, 0, 1, 2)")), table="stage_1", keep=["v0"])
    assert database.run(query, pa.table({"x": [0.5], "v0": ["kept"]}), "stage_1")["v0"] == ["kept"]
