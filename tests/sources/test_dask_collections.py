import pickle

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from streamlin.errors import DataError
from streamlin.sources import is_index, open_source
from tests.sources.reading import TABLE, read_all, types_read

X = np.arange(60.0).reshape(20, 3)
Y = np.arange(20) * 7
EXPECTED = {**{f"x{at}": X[:, at].tolist() for at in range(3)}, "y": Y.tolist()}


def test_a_frame_with_empty_partitions():
    frame = dd.from_pandas(TABLE.to_pandas(), npartitions=5)
    frame = frame[frame.a > 6]
    source = open_source(frame[["a", "n"]], frame.city)
    assert (source.rows, source.local, source.label_column) == (None, False, "y")
    assert read_all(source) == TABLE[25:].rename_columns(["a", "n", "y"]).to_pydict()


def test_types_that_dask_does_not_know_are_learnt_from_the_data():
    frame = pd.DataFrame({"v": [None] * 10 + [[1.0, 2.0]] * 290, "c": range(300), "id": range(300)})
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(frame.set_index("id"), npartitions=1).repartition(divisions=[0, 10, 299])
        source = open_source(lazy.astype({"c": "category"}))
    assert read_all(source) == frame.to_dict("list")
    for field in source.schema:
        assert types_read(source, field.name) == {field.type}
        assert is_index(field) == (field.name == "id")


@pytest.mark.parametrize(
    "y",
    [
        Y,
        da.from_array(Y, 6),
        da.from_array(Y, 7),
        da.from_array(Y[:, None], ((5, 0, 5, 10), (1,))),
        dd.from_pandas(pd.Series(Y), npartitions=3),
    ],
)
def test_labels_are_aligned_with_the_blocks(y):
    source = open_source(da.from_array(X, (6, 2)), y)
    assert source.rows == 20
    assert read_all(source) == EXPECTED


def test_unknown_sizes():
    kept = da.from_array(Y, 6) >= 70
    x, y = da.from_array(X, (6, 2))[kept], da.from_array(Y, 6)[kept]
    expected = {name: values[10:] for name, values in EXPECTED.items()}
    assert read_all(open_source(x, y)) == read_all(open_source(x, Y[10:])) == expected
    with pytest.raises(DataError, match="partition 0, y has 6 values but the data has 0 rows"):
        read_all(open_source(x, da.from_array(Y, 6)))
    with pytest.raises(DataError, match="y has 20 values, but data has 10 rows"):
        open_source(x, Y)


def test_sparse_blocks_and_model_columns():
    blocks = da.from_array(X, (6, 3))
    assert read_all(open_source(blocks.map_blocks(sparse.csr_matrix))) == read_all(open_source(sparse.csr_array(X)))
    named = open_source(blocks).with_kinds(dict.fromkeys("abc", "number"))
    assert read_all(named, ["c"]) == {"c": EXPECTED["x2"]}


def test_a_worker_can_compute_a_partition_without_the_others():
    split = open_source(da.from_array(X, (6, 3)), Y).splits[1]
    assert len(pickle.dumps(split.with_table)) < 300
    computed = cloudpickle.loads(cloudpickle.dumps(dask.delayed(split.with_table)(split.partition))).compute()
    assert (computed.origin, computed.part, computed.rows) == ("partition 1", 1, 6)
    assert next(computed.read(["y"], 10))["y"].to_pylist() == Y[6:12].tolist()


def test_the_fingerprint_follows_the_content():
    first, same, other = (open_source(da.from_array(x, 6, name=False)).fingerprint() for x in (X, X, -X))
    assert first == same != other
