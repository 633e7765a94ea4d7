"""Filters, groups and offsets give the same model on a cluster as on threads."""

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamlin


@pytest.mark.parametrize("form", ["file", "collection"])
def test_a_cluster_chooses_the_same_rows(form, client, tmp_path):
    rng, shop = np.random.default_rng(0), np.arange(2000) // 20
    x, base = rng.normal(size=(2, 2000))
    table = pa.table({"shop": shop, "late": shop > 80, "x": x, "base": base, "y": x + base + rng.normal(size=2000)})
    pq.write_table(table, tmp_path / "data.parquet", row_group_size=250)
    data = tmp_path / "data.parquet" if form == "file" else dd.from_pandas(table.to_pandas(), npartitions=4)
    options = {"model": "linear", "features": "x", "offset": "base", "group": "shop", "holdout": "late = true"}
    model = streamlin.fit(data, where="shop >= 30 and x < 2", client=client, **options)
    kept = (shop >= 30) & (x < 2)
    np.testing.assert_allclose(model.coef_, streamlin.fit(table.filter(kept), **options).coef_, rtol=1e-10)
    assert model.to_dict()["filtered_rows"] == np.count_nonzero(~kept)
