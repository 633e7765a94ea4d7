"""Values arrive as they were stored, and malformed ones are refused before a kernel sees them."""

import datetime as dt

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from streamlin import DataError, StreamlinWarning
from streamlin.sources import SPARSE_TYPE, open_source
from tests.sources.reading import read_all


@pytest.mark.parametrize("given", [str, ds.dataset])
def test_int96_times_keep_their_years(tmp_path, given):
    times = {"t": [dt.datetime(1, 1, 1), dt.datetime(9999, 12, 31, 23)]}
    pq.write_table(pa.table(times), tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert read_all(open_source(given(tmp_path / "t.parquet"))) == times


@pytest.mark.parametrize("frequency", ["Y", "Y-JUN", "Q", "Q-FEB", "M", "W", "W-WED", "D", "h", "min"])
def test_a_period_is_its_start(frequency):
    periods = pd.period_range("1969-11-20", periods=20, freq=frequency)
    assert list(map(pd.Timestamp, read_all(open_source(pd.DataFrame({"p": periods})))["p"])) == list(periods.start_time)


@pytest.mark.parametrize("given", [None, str, ds.dataset])
def test_durations_intervals_and_text_as_bytes(tmp_path, given):
    data = pd.DataFrame({"wait": pd.to_timedelta([1.5, None], unit="min"), "word": ["é".encode(), None]})
    data["band"] = pd.arrays.IntervalArray.from_breaks([0, 0.5, 2], closed="left")
    data["image"] = [b"\xff\xd8", b"a"]
    if given:
        data.to_parquet(tmp_path / "t.parquet")
        data = given(tmp_path / "t.parquet")
    expected = {"wait": [90.0, None], "word": ["é", None], "band": ["[0, 0.5)", "[0.5, 2)"]}
    assert read_all(open_source(data)) == {**expected, "image": [b"\xff\xd8", b"a"]}


def with_offsets(kind, *data, children=None):
    offsets = pa.py_buffer(np.array([0, 900, 2], np.int32))
    return pa.Array.from_buffers(kind, 2, [None, offsets, *data], children=children)


MALFORMED = {
    "code": lambda: pa.DictionaryArray.from_arrays([0, 2], ["a", "b"], safe=False),
    "negative code": lambda: pa.DictionaryArray.from_arrays([0, -1], ["a", "b"], safe=False),
    "string offsets": lambda: with_offsets(pa.string(), pa.py_buffer(b"ab")),
    "list offsets": lambda: with_offsets(pa.list_(pa.float64()), children=[pa.array([1.0, 2.0])]),
    "sparse index": lambda: pa.array([[(-1, 1.0)]], SPARSE_TYPE),
    "repeated sparse index": lambda: pa.array([[(1, 1.0), (1, 2.0)]], SPARSE_TYPE),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_arrow_columns_are_refused(name):
    with pytest.raises(DataError, match="'c' is damaged"):
        read_all(open_source(pa.table({"c": MALFORMED[name]()})))


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr"])
def test_malformed_sparse_matrices_are_refused(format, index):
    matrix = sparse.eye_array(3, format=format)
    (matrix.col if format == "coo" else matrix.indices)[0] = index
    with pytest.raises(DataError, match=f"index {index} lies outside 0 to 2"):
        open_source(matrix)


@pytest.mark.filterwarnings("error::streamlin.StreamlinWarning")
def test_indexes_that_disagree_get_a_warning():
    frame = pd.DataFrame({"a": [1.0, 2, 3, 4], "y": [0, 1, 0, 1]}, index=[10, 20, 30, 40])
    X, y = frame[["a"]], frame["y"]
    lazy = dd.from_pandas(frame, npartitions=2)
    for agreeing in [(X, y), (X.reset_index(drop=True), y), (lazy[["a"]], lazy["y"]), (lazy[["a"]], y)]:
        open_source(*agreeing)
    reversed_y = dd.from_pandas(y[::-1], npartitions=2, sort=False)
    for data, labels, extra in [(X[::-1], y, {}), (X, y, {"w": y[::-1]}), (lazy[["a"]], reversed_y, {})]:
        with pytest.warns(StreamlinWarning, match="indexes of X and") as caught:
            open_source(data, labels, extra=extra)
        assert caught[0].filename == __file__
