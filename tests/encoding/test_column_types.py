"""Every row of the interface's Columns table, for every method, in memory and from Parquet."""

from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamlin import DataError
from tests.encoding.fitting import METHODS, ONLINE, assert_reads_as, assert_right, fit, labels_for
from tests.encoding.oracle import Feature, calendar, category, imputed, indicator, number

ROWS = 1200
CITIES = np.array(["Oslo", "Bergen", "Ålesund", "", "oslo"], object)


def holes(rng):
    return rng.random(ROWS) < 0.1


def of_numbers(kind, rng):
    values, missing = rng.integers(0, 100, ROWS), holes(rng)
    return pa.array(values.astype(kind), mask=missing), number("c", np.where(missing, np.nan, values))


def of_huge_integers(rng):
    values = rng.integers(2**63, 2**64, ROWS, dtype=np.uint64)
    return pa.array(values), number("c", values)


def of_nulls_and_nans(rng):
    values, missing = np.where(holes(rng), np.nan, 1.7e4 + rng.normal(size=ROWS)), holes(rng)
    return pa.array(values, mask=missing), number("c", np.where(missing, np.nan, values))


def of_decimals(kind, rng):
    values = np.where(holes(rng), np.nan, rng.integers(-9999, 9999, ROWS) / 100)
    decimals = [None if np.isnan(value) else Decimal(f"{value:.2f}") for value in values]
    return pa.array(decimals, kind), number("c", values)


def of_bools(rng):
    values, missing = rng.random(ROWS) < 0.2, holes(rng)
    return pa.array(values, mask=missing), number("c", np.where(missing, np.nan, values), scaled=False)


def of_text(kind, rng):
    values = np.where(holes(rng), None, rng.choice(CITIES, ROWS))
    return pa.array(values, kind), category("c", values)


def of_dictionary(entries, rng):
    codes, missing = rng.integers(1, len(entries), ROWS, dtype=np.int8), holes(rng)
    values = np.where(missing, None, np.array(entries.to_pylist(), object)[codes])
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=missing), entries), category("c", values)


def moments_in(rng):
    """Two months that hold a change of the clocks, on both sides of 1970 so that some ticks are negative."""
    starts = rng.choice(pd.to_datetime(["1969-03-01", "2024-03-01"]), ROWS)
    times = pd.Series(starts + pd.to_timedelta(rng.integers(0, 60 * 86_400, ROWS), unit="s"))
    return times.mask(holes(rng))


def of_dates(kind, rng):
    days = moments_in(rng).dt.normalize()
    return pa.array(days).cast(kind), calendar("c", days, ("month", "weekday"))


def of_timestamps(unit, zone, rng):
    times = moments_in(rng)
    local = times if zone is None else times.dt.tz_localize("UTC").dt.tz_convert(zone)
    return pa.array(times).cast(pa.timestamp(unit, zone)), calendar("c", local)


def of_embeddings(kind, rng):
    values, absent = rng.integers(-50, 50, (ROWS, 3)).astype(float), holes(rng)
    gaps = holes(rng) & ~absent
    values[absent] = values[gaps, 1] = np.nan
    lists = [
        None if null else [None if np.isnan(value) else int(value) for value in row]
        for row, null in zip(values, absent, strict=True)
    ]
    features = {f"c[{index}]": Feature(imputed(values[:, index]), scaled=True) for index in range(3)}
    return pa.array(lists, kind), features | indicator("c:missing", absent) | indicator("c[1]:missing", gaps)


COLUMNS = {
    **{kind: partial(of_numbers, kind) for kind in ("int8", "uint16", "int64", "float16", "float32")},
    "uint64": of_huge_integers,
    "nulls and NaNs": of_nulls_and_nans,
    "decimal32": partial(of_decimals, pa.decimal32(6, 2)),
    "decimal128": partial(of_decimals, pa.decimal128(12, 2)),
    "decimal256": partial(of_decimals, pa.decimal256(50, 2)),
    "bool": of_bools,
    "string": partial(of_text, pa.string()),
    "large_string": partial(of_text, pa.large_string()),
    "string_view": partial(of_text, pa.string_view()),
    "dictionary": partial(of_dictionary, pa.array(["unused", "b", "c", "a"])),
    "dictionary with a repeat and a null": partial(of_dictionary, pa.array(["unused", "b", None, "a", "b"])),
    "dictionary of views": partial(of_dictionary, pa.array(["unused", "b", "a"], pa.string_view())),
    "dictionary of numbers": partial(of_dictionary, pa.array([0, 10, 9, -1])),
    "date32": partial(of_dates, pa.date32()),
    "date64": partial(of_dates, pa.date64()),
    "naive timestamp": partial(of_timestamps, "ns", None),
    "timestamp in New York": partial(of_timestamps, "us", "America/New_York"),
    "timestamp at an offset": partial(of_timestamps, "s", "+05:45"),
    "list": partial(of_embeddings, pa.list_(pa.float32())),
    "large_list": partial(of_embeddings, pa.large_list(pa.int16())),
    "fixed_size_list": partial(of_embeddings, pa.list_(pa.float64(), 3)),
}
# Parquet has no such types, and stores their values instead.
IN_MEMORY_ONLY = ("dictionary with a repeat and a null", "dictionary of views", "dictionary of numbers")


def table_of(kind, classes=2):
    rng = np.random.default_rng(1)
    array, features = COLUMNS[kind](rng)
    other = rng.normal(size=ROWS)
    features |= number("other", other)
    y = labels_for(features, classes)
    return pa.table({"c": array, "other": other, "y": y}), features, y


# Once encoded, every other type is like one of these, so one exact and one online method suffice for it.
SHAPES = ("float32", "nulls and NaNs", "bool", "string", "timestamp in New York", "list")


@pytest.mark.parametrize(
    ("kind", "method"),
    [(kind, method) for kind in COLUMNS for method in (METHODS if kind in SHAPES else ("lda", "sgd"))],
)
def test_a_column_gives_the_features_of_pandas(kind, method):
    table, features, y = table_of(kind)
    # Every batch but the first is a slice, at an offset that is no whole number of bytes in a bitmap.
    sliced = pa.Table.from_batches(table.to_batches(max_chunksize=501))
    model = fit(method, sliced, passes=30 if method in ONLINE else None)
    assert_right(method, model, features, y)
    assert_reads_as(model, sliced, features)


@pytest.mark.parametrize("kind", [kind for kind in COLUMNS if kind not in IN_MEMORY_ONLY])
def test_a_column_survives_parquet(kind, tmp_path):
    table, features, y = table_of(kind, classes=3)
    try:
        pq.write_table(table, tmp_path / "data.parquet", row_group_size=250)
    except pa.ArrowNotImplementedError as error:
        pytest.skip(f"this PyArrow cannot write the file: {error}")
    model = fit("least-squares", tmp_path / "data.parquet")
    assert_right("least-squares", model, features, y)
    assert_reads_as(model, table, features)


@pytest.mark.parametrize("kind", COLUMNS)
def test_rows_are_picked_out_of_any_column(kind):
    table, features, y = table_of(kind)
    unlabelled = table.slice(3, 200).set_column(2, "y", pa.nulls(200, pa.int64()))
    mixed = pa.concat_tables([table.slice(0, 77), unlabelled, table.slice(77)]).combine_chunks()
    model = fit("lda", mixed)
    assert_right("lda", model, features, y)
    assert model.to_dict()["skipped_rows"] == 200


@pytest.mark.parametrize("kind", COLUMNS)
def test_nulls_are_dropped_from_any_column(kind):
    table, features, _ = table_of(kind)
    flags = [feature.values for name, feature in features.items() if name.endswith(":missing")]
    assert fit("lda", table, nulls="drop").to_dict()["skipped_rows"] == np.sum(flags)


@pytest.mark.parametrize(
    ("values", "names"),
    [
        ([10, 9, -1], ["c=-1", "c=9", "c=10"]),
        ([2.0, 0.1, -0.0], ["c=0", "c=0.1", "c=2"]),
        (np.float32([2, 0.1, 0]), ["c=0", "c=0.1", "c=2"]),
        ([2**60 + 1, 2**60, 0], ["c=0", f"c={2**60}", f"c={2**60 + 1}"]),
        ([Decimal("2.50"), Decimal("0.10"), Decimal("0.30")], ["c=0.1", "c=0.3", "c=2.5"]),
        ([Decimal(10**17 + 1), Decimal(10**17), Decimal(1)], ["c=1", f"c={10**17}", f"c={10**17 + 1}"]),
        ([True, False], ["c=false", "c=true"]),
    ],
)
def test_categorical_numbers_are_levels_in_the_order_of_their_values(values, names):
    rng = np.random.default_rng(0)
    codes = rng.integers(len(values), size=300)
    y = codes + rng.normal(size=300)
    table = pa.table({"c": pa.array(values).take(codes), "y": y})
    model = fit("linear", table, categorical="c")
    assert model.feature_names_ == names
    np.testing.assert_allclose(model.predict(table), pd.Series(y).groupby(codes).transform("mean"))


def test_a_timestamp_is_scored_on_the_clock_it_was_trained_on():
    table, features, _ = table_of("timestamp in New York")
    in_tokyo = table.set_column(0, "c", table["c"].cast(pa.timestamp("ms", "Asia/Tokyo")))
    assert_reads_as(fit("lda", table), in_tokyo, features)


def test_an_embedding_of_another_length_names_its_row():
    rng = np.random.default_rng(0)
    lists = [*rng.normal(size=(12_000, 2)).tolist(), [1.0, 2.0, 3.0]]
    with pytest.raises(DataError, match="column 'c', row 12,001: the list has 3 numbers, not 2"):
        fit("lda", pa.table({"c": lists, "y": rng.integers(2, size=len(lists))}))
