"""--keep copies columns as they are stored."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import streamlin
from streamlin.cli.model_commands import predict

ROWS = 12
USERS = [None, {"id": None, "city": None, "geo": None}, {"id": 1, "city": "Oslo", "geo": {"km": 2.5}}] * 4
VECTOR = {"type": 0, "size": 3, "indices": [1], "values": [2.0]}
TABLE = pa.table(
    {
        "id": np.arange(ROWS),
        "user_meta": USERS,
        "wait": pa.array(np.arange(ROWS) * 1500, pa.duration("ms")),
        "code": [b"a", b"b"] * 6,
        "vector": [VECTOR] * ROWS,
        "y": np.random.default_rng(0).normal(size=ROWS),
    }
)


@pytest.fixture(scope="module")
def model():
    return streamlin.fit(TABLE, target="y", model="linear", alpha=1, features=["wait", "code", "user_meta.city"])


def kept(model, data, keep):
    return pa.Table.from_batches(model.predict_batches(data, keep=keep)).drop_columns("prediction")


def stored_as(form, folder):
    if form in ("parquet", "dataset"):
        pq.write_table(TABLE, folder / "t.parquet", row_group_size=5)
        return ds.dataset(folder / "t.parquet") if form == "dataset" else folder / "t.parquet"
    if form in ("file", "stream"):
        with getattr(pa.ipc, f"new_{form}")(folder / "t.arrow", TABLE.schema) as writer:
            writer.write(TABLE)
        return folder / "t.arrow"
    if form == "dask":
        return pytest.importorskip("dask.dataframe").from_pandas(TABLE.to_pandas(types_mapper=pd.ArrowDtype), 2)
    return {"table": TABLE, "list": TABLE.to_batches(5), "iterator": iter(TABLE.to_batches(5))}[form]


@pytest.mark.parametrize("form", ["table", "list", "iterator", "parquet", "dataset", "file", "stream", "dask"])
def test_every_source_keeps_columns_as_they_are_stored(model, form, tmp_path):
    assert kept(model, stored_as(form, tmp_path), "*").equals(TABLE)


def test_a_glob_prefers_stored_columns_to_fields(model):
    assert kept(model, TABLE, "*id").column_names == ["id"]
    assert kept(model, TABLE, ["*.km", "USER_META"]).column_names == ["user_meta.geo.km", "user_meta"]


def test_files_whose_structs_differ_share_one_type(model, tmp_path):
    users = [[None], [{"city": "Oslo", "n": 1}], [{"city": "Oslo", "n": 0.5}]]
    for part, user in enumerate(users):
        pq.write_table(TABLE[:1].set_column(1, "user_meta", [user]), tmp_path / f"{part}.parquet")
    assert kept(model, tmp_path, "user_meta")[0].to_pylist() == [user for (user,) in users]


def test_csv_takes_the_fields_of_a_struct(model, tmp_path):
    model.save(tmp_path / "model")
    paths = [tmp_path / "model", stored_as("parquet", tmp_path), "-o", tmp_path / "out.csv"]
    predict.main([*map(str, paths), "--keep", "user_meta,wait"], standalone_mode=False)
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written) == ["user_meta.id", "user_meta.city", "user_meta.geo.km", "wait", "prediction"]
    assert written.wait[1] == 1500


def test_a_glob_that_fits_a_struct_excludes_its_fields():
    found = streamlin.fit(TABLE, target="y", model="linear", exclude=["*_meta", "id", "code", "vector"])
    assert list(found.feature_names_) == ["wait"]
