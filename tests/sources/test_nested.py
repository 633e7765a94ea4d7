"""Structs, Spark's vectors, tags, maps and sparse frames, from every kind of source."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import streamlin
from streamlin.errors import DataError
from streamlin.sources import SPARSE_TYPE, lengths, open_source, spool
from tests.sources.reading import read_all

pytestmark = pytest.mark.filterwarnings("ignore:(Collinear|Constant|Column .user)")


def events(rows=120):
    random = np.random.default_rng(0)
    found = []
    for row in range(rows):
        geo = None if row % 7 == 3 else {"city": ("Oslo", "Lima", "Pune")[random.integers(3)], "km": random.normal()}
        user = None if row % 11 == 5 else {"age": int(random.integers(18, 80)), "geo": geo}
        found.append({"user": user, "price": random.normal(), "outcome": {"sold": bool(random.integers(2))}})
    return found


def flat_twin(records):
    users = [each["user"] or {} for each in records]
    return {
        "user.age": [user.get("age") for user in users],
        "user.geo.city": [(user.get("geo") or {}).get("city") for user in users],
        "user.geo.km": [(user.get("geo") or {}).get("km") for user in users],
        "price": [each["price"] for each in records],
        "outcome.sold": [each["outcome"]["sold"] for each in records],
    }


def given_as(form, table, folder):
    if form in ("parquet", "dataset"):
        pq.write_table(table, folder / "t.parquet", row_group_size=50)
        return folder / "t.parquet" if form == "parquet" else ds.dataset(folder / "t.parquet")
    if form == "feather":
        feather.write_feather(table, folder / "t.feather")
        return folder / "t.feather"
    if form == "polars":
        return pytest.importorskip("polars").from_arrow(table)
    if form == "duckdb":
        return pytest.importorskip("duckdb").from_arrow(table)
    if form == "dask":
        import dask
        import dask.dataframe as dd

        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_pandas(table.to_pandas(), npartitions=2)
    return {"arrow": table.slice, "pandas": table.to_pandas, "records": table.to_pylist, "dict": table.to_pydict}[
        form
    ]()


FORMS = ["parquet", "dataset", "feather", "arrow", "pandas", "polars", "duckdb", "dask", "records", "dict"]


@pytest.mark.parametrize("form", FORMS)
def test_fields_are_columns(form, tmp_path):
    source = open_source(given_as(form, pa.Table.from_pylist(events()), tmp_path))
    assert read_all(source) == flat_twin(events())


def test_nested_data_and_its_flat_twin_give_one_model(tmp_path):
    nested = given_as("parquet", pa.Table.from_pylist(events()), tmp_path)
    options = {"target": "outcome.sold", "model": "lda", "terms": "user.age:price", "holdout": "user.geo.km > 1"}
    model, twin = streamlin.fit(nested, **options), streamlin.fit(flat_twin(events()), **options)
    assert model.feature_names_ == twin.feature_names_
    np.testing.assert_allclose(model.coef_, twin.coef_, rtol=1e-10)
    expected = twin.predict_proba(flat_twin(events()))
    np.testing.assert_allclose(model.predict_proba(events()), expected, rtol=1e-10)
    for row in (0, 3, 5):  # the last two have a null for a struct
        np.testing.assert_allclose(model.predict_proba(events()[row]), expected[[row]], rtol=1e-10)


def test_a_struct_stands_for_its_fields_in_options():
    assert streamlin.fit(events(), target="outcome.sold", model="lda", exclude=["user"]).feature_names_ == ["price"]
    names = streamlin.fit(events(), target="outcome.sold", model="lda", features=["user.geo"]).feature_names_
    assert names
    assert all(name.startswith("user.geo.") for name in names)


def test_batches_whose_struct_is_always_null():
    records = sorted(events(), key=lambda each: each["user"] is not None)
    batches = [records[:4], records[4:60], records[:3], records[60:]]
    whole = [each for batch in batches for each in batch]
    for data in (batches, iter(batches)):
        assert read_all(open_source(data)) == flat_twin(whole)
    expected = streamlin.fit(whole, model="lda", target="outcome.sold").predict_proba(whole)
    for order in (batches, batches[::-1]):
        trainer = streamlin.Trainer(model="lda", target="outcome.sold")
        for batch in order:
            trainer.partial_fit(batch)
        np.testing.assert_allclose(trainer.model().predict_proba(whole), expected, rtol=1e-8)


def test_parquet_reads_only_the_leaves_it_needs(tmp_path):
    path = given_as("parquet", pa.Table.from_pylist(events()), tmp_path)
    chunk = pq.read_metadata(path).row_group(0).column(1)
    assert chunk.path_in_schema == "user.geo.city"
    with open(path, "r+b") as file:
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    assert read_all(open_source(path), ["user.geo.km"]) == {"user.geo.km": flat_twin(events())["user.geo.km"]}


@pytest.mark.parametrize("form", ["parquet", "arrow"])
def test_a_field_with_the_name_of_a_column(form, tmp_path):
    flat = pa.table({"s.a": [1.0, 2, 4, 3, 0, 5], "y": [0, 1, 0, 1, 0, 1]})
    both = given_as(form, flat.add_column(0, "s", pa.array([{"a": 9.0, "b": row % 4} for row in range(6)])), tmp_path)
    with pytest.raises(DataError, match=r"column 's\.a', and its struct 's'"):
        streamlin.fit(both, target="y", model="lda")
    assert streamlin.fit(both, target="y", model="lda", exclude=["s.a"]).feature_names_ == ["s.b"]
    model = streamlin.fit(flat, target="y", model="lda")
    with pytest.warns(UserWarning, match="The column is scored, not the field"):
        np.testing.assert_array_equal(model.predict_proba(both), model.predict_proba(flat))


SPARK = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def sparse(size, indices, values):
    return {"type": 0, "size": size, "indices": indices, "values": values}


@pytest.mark.parametrize("form", ["parquet", "feather", "arrow", "records"])
def test_spark_vectors(form, tmp_path):
    rows = [None, sparse(3, [0, 2], [1.0, 2.0]), {"type": 1, "values": [4.0, 5.0, 6.0]}, sparse(3, [], [])]
    source = open_source(given_as(form, pa.table({"v": pa.array(rows, SPARK)}), tmp_path))
    assert read_all(source, batch_rows=3) == {"v": [None, [1, 0, 2], [4, 5, 6], [0, 0, 0]]}


def test_long_spark_vectors_stay_sparse():
    source = open_source(pa.table({"v": pa.array([sparse(1 << 18, [7, 99_999], [1.0, 2.0])], SPARK)}))
    assert source.schema.field("v").type == SPARSE_TYPE
    assert read_all(source) == {"v": [[{"index": 7, "value": 1}, {"index": 99_999, "value": 2}]]}


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (sparse(4, [0], [1.0]), "does not have 3 places"),
        (sparse(3, [3], [1.0]), "has an index beyond"),
        (sparse(3, [1, 1], [1.0, 2.0]), "has indices that do not ascend"),
        (sparse(3, [1], []), "has indices that do not match"),
    ],
)
def test_a_malformed_spark_vector_is_named(bad, problem):
    with pytest.raises(DataError, match=f"column 'v', row 2: the vector {problem}"):
        read_all(open_source(pa.table({"v": pa.array([sparse(3, [], []), bad], SPARK)})))


@pytest.mark.parametrize("form", [form for form in FORMS if form not in ("records", "dask")])
def test_tags_and_maps_arrive_as_lists_and_maps(form, tmp_path):
    values = {"tags": [["a", "b"], None, []], "ids": [[1], [2, 3], None], "m": [[("a", 1.5), ("b", 2.0)], None, []]}
    types = {"tags": pa.list_(pa.string()), "ids": pa.list_(pa.int64()), "m": pa.map_(pa.string(), pa.float64())}
    source = open_source(given_as(form, pa.table(values, pa.schema(types)), tmp_path))
    with spool(source, list(values)) as copy:
        assert all(map(lengths.is_ragged, copy.schema.types))
        assert read_all(copy) == values


def test_dicts_whose_keys_are_data_are_maps():
    counts = [{f"w{row}": 1, f"w{row + 1}": 2} for row in range(80)]
    expected = [list(each.items()) for each in counts]
    assert read_all(open_source(pd.DataFrame({"m": counts}))) == {"m": expected}
    assert read_all(open_source([{"s": {"m": each}} for each in counts])) == {"s.m": expected}
    few = open_source([{"s": {"m": each}} for each in counts[:2]])
    assert read_all(few.with_kinds({"s.m": "map"})) == {"s.m": expected[:2]}


@pytest.mark.parametrize("form", ["parquet", "arrow"])
def test_batches_of_tags_are_bounded_in_bytes(form, tmp_path, monkeypatch):
    for module in ("lengths", "parquet", "spooling"):
        monkeypatch.setattr(f"streamlin.sources.{module}.BATCH_TEXT_BYTES", 40_000)
    monkeypatch.setattr(lengths, "PIECE_TEXT_BYTES", 10_000)
    tags = [[f"{'x' * 100}{tag}" for tag in range(50)]] * 50
    source = open_source(given_as(form, pa.table({"tags": tags}), tmp_path))
    source = source if form == "parquet" else spool(source, ["tags"])
    assert max(batch.nbytes for batch in source.splits[0].read(["tags"], 1000)) <= 2 * 40_000
    assert read_all(source, batch_rows=1000) == {"tags": tags}


def test_sparse_columns_of_pandas_stay_sparse():
    values = np.zeros(20_000)
    values[[0, 5, 6, 19_999]] = 1, 2, 3, 4
    columns = {"zeros": values, "gaps": np.where(values, values, np.nan), "flags": values > 2, "none": 0 * values}
    fills = {"zeros": 0.0, "gaps": np.nan, "flags": False, "none": 0.0}
    frame = pd.DataFrame({name: pd.arrays.SparseArray(columns[name], fill_value=fills[name]) for name in columns})
    frame.insert(1, "dense", values > 0)
    source = open_source(frame)
    assert source.size_bytes < 5000
    assert source.schema.names == list(frame.columns)
    found = read_all(source, batch_rows=4096)
    for name, expected in columns.items():
        np.testing.assert_array_equal(np.array(found[name], float), expected)


def test_one_dict_is_scored_as_the_map_or_vector_that_the_model_knows():
    rows = [
        {"m": {f"w{row}": 1.0, "all": row % 5}, "v": {"type": 1, "values": [row % 3, 0.5 * row]}, "y": row % 2}
        for row in range(70)
    ]
    rows[1]["v"] = sparse(2, [1], [3.0])
    model = streamlin.fit(rows, target="y", alpha=1.0)
    np.testing.assert_allclose(model.predict_proba(rows[8]), model.predict_proba(rows)[[8]])
