"""The options of an export, and what it refuses."""

import json
import sqlite3
import subprocess
import sys

import pyarrow as pa
import pytest

from streamlin import StreamlinError, UsageError
from streamlin.exports import export
from streamlin.terms.primitives import Column
from tests.exports.models import made_up, of_levels, of_times
from tests.exports.runtimes import run_sqlite

X = Column("x", "number")


def numbers(*names, **options):
    return made_up([Column(name, "number") for name in names], **options)


def test_the_json_format_is_as_documented():
    keys = [("x", "missing", None), ("c", "level", "a"), ("c", "level", "b")]
    model = made_up([X, Column("c", "category")], keys, centre=3.0)
    base, x, a, b, x_missing = model._fitted.theta.tolist()
    assert json.loads(model.export("json")) == {
        "format": "streamlin-scorer",
        "version": 1,
        "model": "logistic",
        "target": "y",
        "classes": [False, True],
        "output": "probabilities",
        "base": base,
        "columns": [
            {"name": "x", "kind": "number", "missing": x_missing, "centre": [3], "coef": [x], "element_missing": [[0]]},
            {
                "name": "c",
                "kind": "category",
                "missing": [0],
                "tables": {"level": {"levels": ["a", "b"], "coef": [a, b]}},
            },
        ],
    }


@pytest.mark.parametrize("classes", [(0, 1), (0, 1, 2)])
def test_kept_columns_come_first(database, classes):
    table = pa.table({"s0": ["a", "b"], "x": [1.0, 2.0], 'the "id"': [7, 8]})
    model, keep = numbers("x", classes=classes), ['the "id"', "s0", "x"]
    found = database.run(database.export(model, table='"my ""own"".table"', keep=keep), table, 'my "own".table')
    expected = pa.Table.from_batches(model.predict_batches(table, keep=keep)).to_pydict()
    assert list(found) == list(expected)
    assert found == {name: pytest.approx(values) for name, values in expected.items()}


def test_a_table_in_a_schema(database):
    schema = {"duckdb": "temp.main", "sqlite": "main", "postgres": "pg_temp"}[database.name]
    query = database.export(numbers("x"), table=f"{schema}.users")
    assert len(database.run(query, pa.table({"x": [1.0, 2.0]}), "users")["prediction"]) == 2


@pytest.mark.parametrize("classes", [(0, 1), (0, 1, 2)])
def test_a_vector_of_the_wrong_length_gets_no_score(database, classes):
    query = database.export(made_up([Column("v", "vector", 2)], classes=classes))
    found = database.run(query, pa.table({"v": [[1.0, 2.0], None, [1.0], [1.0, 2.0, 3.0], []]}))
    for values in found.values():
        assert [value is None for value in values] == [False, False, True, True, True]


@pytest.mark.parametrize(
    ("model", "name", "values"),
    [
        (numbers("x"), "x", ["1.5", None, "n/a", ""]),
        (of_levels([0, 1], "number"), "c", ["1", None, "n/a", ""]),
        (of_times(None), "t", ["2024-03-01 09:30:00", None, "1700000000", "2024-13-45"]),
    ],
)
def test_sqlite_gives_no_score_for_a_value_that_it_would_misread(model, name, values):
    found = run_sqlite(model.export("sql", dialect="sqlite"), pa.table({name: values}))
    assert [value is None for value in found["prediction"]] == [False, False, True, True]


def test_sqlite_does_not_take_an_absent_column_for_a_string():
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        run_sqlite(of_levels(["a"]).export("sql", dialect="sqlite"), pa.table({"other": ["a"]}))


@pytest.mark.parametrize(
    ("to", "options", "message"),
    [
        ("pmml", {}, "--to must be one of sql, onnx, json, not 'pmml'"),
        ("sql", {"dialect": "mysql"}, "--dialect must be one of duckdb, postgres, sqlite"),
        ("json", {"dialect": "duckdb"}, "--dialect applies to --to sql"),
        ("onnx", {"table": "data"}, "--table applies to --to sql"),
        ("json", {"keep": ["id"]}, "--keep applies to --to sql"),
        ("sql", {"table": ""}, "--table must be a name"),
        ("sql", {"table": "shop."}, "--table must be a name"),
        ("sql", {"table": '"open'}, "--table must be a name"),
        ("sql", {"keep": ["prediction"]}, "'prediction', 'prediction'"),
    ],
)
def test_options_that_do_not_apply(to, options, message):
    with pytest.raises(UsageError, match=message):
        export(numbers("x")._fitted, to, **options)


HASHED = made_up([X, Column("page", "hashed")], hash_bits=4)


@pytest.mark.parametrize(
    ("model", "to", "dialect", "message"),
    [
        (made_up([Column("page", "hashed")], classes=range(17), hash_bits=18), "sql", None, "'page'.*--hash-bits"),
        (HASHED, "onnx", None, "ONNX cannot express hashed columns: 'page'"),
        (made_up([Column("f", "sparse", 3)]), "sql", None, "SQL cannot express sparse columns: 'f'"),
        (of_levels([0.5, "n/a"], "number"), "sql", None, "mix words with fractions or bools: 'c'"),
        (of_levels([True, "maybe"], "bool"), "onnx", None, "mix words with fractions or bools: 'c'"),
        (of_levels([1, float("inf")], "number"), "json", None, "an infinite level: 'c'"),
        (numbers(""), "sql", None, "empty or holds a NUL: ''"),
        (numbers(""), "onnx", None, "a column without a name"),
        (numbers("a\0b"), "sql", "sqlite", r"empty or holds a NUL: 'a\\x00b'"),
        (numbers("x", classes=["a", "b\0"]), "sql", "postgres", r"holds a NUL: 'p_b\\x00'"),
        (numbers("age", "Age"), "sql", "duckdb", "takes for one: 'age', 'Age'"),
        (numbers("é" * 32 + "a", "é" * 32 + "b"), "sql", "postgres", "takes for one: 'é+a', 'é+b'"),
        (numbers("x", classes=range(1664)), "sql", "postgres", "at most 1,664 columns"),
        (numbers("x", classes=range(2000)), "sql", "sqlite", "at most 2,000 columns"),
    ],
)
def test_what_a_format_cannot_express_is_named(model, to, dialect, message):
    with pytest.raises(UsageError, match=message):
        model.export(to, dialect=dialect)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(StreamlinError, match=r"\[onnx\]"):
        numbers("x").export("onnx")


def test_exporting_loads_nothing_heavy(tmp_path):
    of_times("Europe/Oslo").save(tmp_path / "m.streamlin")
    script = """
import sys
from streamlin import storage
from streamlin.exports import FORMATS, export
from streamlin.model.fitted import Fitted
assert all(export(storage.load(sys.argv[1], "model"), to) for to in FORMATS)
print(*{"numba", "dask", "pyarrow", "scipy", "pandas"} & set(sys.modules))
"""
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.streamlin"], text=True)
    assert loaded.split() == []
