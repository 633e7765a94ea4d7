"""Each export run where it is meant to run. All give the columns of `predict`, by name and in order."""

import json
import re
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import duckdb
import numpy as np
import onnx
import onnxruntime
import psycopg
import pyarrow as pa
from psycopg import sql
from scipy.special import softmax

MANUAL = Path(__file__).parents[2] / "docs" / "exports.md"
# Far from UTC and from every zone in the tests, so that a query that leans on the session's zone fails.
SESSION_ZONE = "Pacific/Chatham"


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def columns_of(cursor):
    names = [column[0] for column in cursor.description]
    return dict(zip(names, map(list, zip(*cursor.fetchall(), strict=True)), strict=True))


def run_duckdb(query, table, name="data"):
    with duckdb.connect() as database:
        database.execute(f"SET TimeZone = '{SESSION_ZONE}'")
        database.register(name, table)
        return columns_of(database.execute(query))


def sqlite_value(value):
    if isinstance(value, list):
        return json.dumps([None if element != element else element for element in value])
    return value.isoformat() if isinstance(value, date) else value


def run_sqlite(query, table, name="data"):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE {quoted(name)} ({', '.join(map(quoted, table.column_names))})")
        rows = [[sqlite_value(value) for value in row.values()] for row in table.to_pylist()]
        database.executemany(f"INSERT INTO {quoted(name)} VALUES ({', '.join('?' * table.num_columns)})", rows)
        return columns_of(database.execute(query))


def postgres_type(kind):
    if pa.types.is_list(kind):
        return postgres_type(kind.value_type) + "[]"
    if pa.types.is_map(kind):
        return "jsonb"
    if pa.types.is_timestamp(kind):
        return "timestamptz" if kind.tz else "timestamp"
    names = {"double": "float8", "float": "float4", "int64": "int8", "bool": "bool", "date32[day]": "date"}
    return names.get(str(kind), "text")


def run_postgres(address, query, table, name="data"):
    with psycopg.connect(address, options=f"-c TimeZone={SESSION_ZONE} -c jit=off") as database:
        columns = ", ".join(f"{quoted(field.name)} {postgres_type(field.type)}" for field in table.schema)
        database.execute(f"CREATE TEMPORARY TABLE {quoted(name)} ({columns})")
        with database.cursor().copy(sql.SQL("COPY {} FROM STDIN").format(sql.Identifier(name))) as copy:
            for row in table.to_pylist(maps_as_pydicts="strict"):
                copy.write_row([json.dumps(value) if isinstance(value, dict) else value for value in row.values()])
        # The old meaning of a backslash, under which careless quoting breaks.
        database.execute("SET standard_conforming_strings = off")
        return columns_of(database.execute(query))


def onnx_input(array, declared, missing_text):
    values = array.to_pylist()
    if declared.type == "tensor(string)":
        return np.array([missing_text if value is None else str(value) for value in values], dtype=object)
    if pa.types.is_temporal(array.type):
        micros = array.cast(pa.timestamp("us", getattr(array.type, "tz", None))).cast(pa.int64())
        return micros.to_numpy().astype(float) / 1e6
    if len(declared.shape) == 2:
        values = [value or [None] * declared.shape[1] for value in values]
    return np.array(values, dtype=float)


def run_onnx(content, table):
    onnx.checker.check_model(content, full_check=True)
    session = onnxruntime.InferenceSession(content)
    missing_text = session.get_modelmeta().custom_metadata_map["missing_text"]
    feed = {put.name: onnx_input(table[put.name], put, missing_text) for put in session.get_inputs()}
    prediction, *rest = session.run(None, feed)
    return dict(enumerate([prediction.tolist(), *(rest[0].T.tolist() if rest else [])]))


def manual_functions():
    """The functions that the manual defines, from its very lines."""
    names = {}
    for block in re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL):
        if "\ndef " in block:
            exec(block, names)
    return names


def run_json(text, table):
    model, score = json.loads(text), manual_functions()["scores"]
    scores = np.array([score(model, row) for row in table.to_pylist()])
    if model["output"] == "number":
        return {0: scores[:, 0].tolist()}
    by_class = np.hstack([0 * scores, scores]) if len(model["classes"]) == 2 else scores
    values = softmax(by_class, axis=1) if model["output"] == "probabilities" else scores
    return dict(enumerate([[model["classes"][code] for code in by_class.argmax(axis=1)], *values.T.tolist()]))
