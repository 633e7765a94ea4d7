"""Public tables from `../shared/data`, each with its label last: split for testing, or drawn again to a large size."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from bench.generators import CHUNK_ROWS, LABEL, Rows
from bench.process import ROOT, Unavailable

FOLDER = ROOT.parent / "shared" / "data"
ADULT_COLUMNS = [
    *["age", "workclass", "fnlwgt", "education", "education_years", "marital", "occupation", "relationship"],
    *["race", "sex", "gain", "loss", "hours", "country", LABEL],
]
FLIGHT_COLUMNS = ["distance", "sched_dep_time", "sched_arr_time", "day", "carrier", "origin", "dest", "time_hour"]
LATE_MINUTES = 15

Reader = Callable[[], pa.Table]


def _path(name: str) -> Path:
    if not (FOLDER / name).exists():
        raise Unavailable(f"../shared/data/{name} is absent")
    return FOLDER / name


def _label_last(table: pa.Table) -> pa.Table:
    return table.rename_columns([*table.column_names[:-1], LABEL])


def adult(test: bool = False) -> pa.Table:
    """The test file has a junk first line, and its labels end in a full stop."""
    text = _path("adult/adult.test" if test else "adult/adult.data").read_bytes()
    text = text.replace(b", ", b",").replace(b"K.", b"K")
    return csv.read_csv(pa.py_buffer(text), csv.ReadOptions(column_names=ADULT_COLUMNS, skip_rows=int(test)))


def bank() -> pa.Table:
    return _label_last(csv.read_csv(_path("bank/bank.csv"), parse_options=csv.ParseOptions(delimiter=";")))


def spambase() -> pa.Table:
    return _label_last(csv.read_csv(_path("spambase/spambase.data"), csv.ReadOptions(autogenerate_column_names=True)))


def flights() -> pa.Table:
    """The flights that arrived, in date order, and whether each was late."""
    table = pq.read_table(_path("flights.parquet")).filter(pc.field("arr_delay").is_valid())
    late = pc.greater(table["arr_delay"], LATE_MINUTES).cast(pa.int32())
    return table.select(FLIGHT_COLUMNS).append_column(LABEL, late).replace_schema_metadata()


def covtype() -> pa.Table:
    return _label_last(csv.read_csv(_path("covtype/train.csv")).drop_columns("Id"))


def banking77(test: bool = False) -> pa.Table:
    path = _path("banking77/test.csv" if test else "banking77/train.csv")
    return _label_last(csv.read_csv(path, parse_options=csv.ParseOptions(newlines_in_values=True)))


def split(read: Reader, test: bool) -> pa.Table:
    """Every fourth row is a test row."""
    table = read()
    return table.filter((np.arange(len(table)) % 4 == 3) == test)


def spread(read: Reader, rows: int) -> Rows:
    """All the rows, or fewer at even steps, since some files are sorted by label."""
    table = read()
    if rows > len(table):
        raise ValueError(f"{rows:,} rows were expected, and the table has {len(table):,}")
    yield table.take(np.arange(rows) * len(table) // rows)


def drawn(read: Reader, rows: int, in_order: bool = False) -> Rows:
    """Rows drawn with replacement."""
    table = read().combine_chunks()
    places = np.random.default_rng(0).integers(len(table), size=rows)
    if in_order:
        places.sort()
    for start in range(0, rows, CHUNK_ROWS):
        yield table.take(places[start : start + CHUNK_ROWS])
