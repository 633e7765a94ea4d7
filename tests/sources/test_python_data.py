import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from streamlin.errors import DataError, LimitError, UsageError
from streamlin.limits import MAX_COLUMNS
from streamlin.sources import SPARSE_TYPE, SPARSE_WIDTH_KEY, is_index, open_source
from tests.sources.reading import TABLE, count_rows, read_all, types_read

X = np.arange(60.0).reshape(20, 3)
X_COLUMNS = {f"x{at}": X[:, at].tolist() for at in range(3)}

REPEATABLE = {
    "table": lambda: TABLE,
    "batch": lambda: TABLE.to_batches()[0],
    "mapping": TABLE.to_pydict,
    "records": TABLE.to_pylist,
    "pandas": TABLE.to_pandas,
    "polars": lambda: pl.from_arrow(TABLE),
    "dataset": lambda: ds.dataset(TABLE),
    "list": lambda: TABLE.to_batches(7),
    "tuple": lambda: tuple(TABLE.to_batches(25)),
    "function": lambda: lambda: iter(TABLE.to_batches(7)),
    "function of a reader": lambda: lambda: TABLE.to_reader(7),
    "function of a list": lambda: lambda: TABLE.to_batches(7),
}
ONE_SHOT = {
    "reader": lambda: TABLE.to_reader(7),
    "scanner": lambda: ds.dataset(TABLE).scanner(),
    "duckdb": lambda: duckdb.from_arrow(TABLE),
    "lazy polars": lambda: pl.from_arrow(TABLE).lazy(),
    "generator": lambda: (batch.to_pandas() for batch in TABLE.to_batches(7)),
    "records one by one": lambda: iter(TABLE.to_pylist()),
    "list of readers": lambda: [TABLE[:9].to_reader(), TABLE[9:].to_reader()],
}


@pytest.mark.parametrize("kind", [*REPEATABLE, *ONE_SHOT])
def test_every_input_gives_the_same_rows(kind):
    source = open_source({**REPEATABLE, **ONE_SHOT}[kind]())
    assert open_source(source) is source
    assert source.repeatable == (kind in REPEATABLE)
    for rows in (3, 20):
        head = [value for batch in source.head(["a"], rows) for value in batch["a"].to_pylist()]
        assert head == TABLE["a"].to_pylist()[:rows]
    assert read_all(source) == TABLE.to_pydict()
    if source.repeatable:
        assert count_rows(source) == 50
    else:
        with pytest.raises(DataError, match="only once"):
            read_all(source)


def test_datasets_keep_their_partitions_and_filters(tmp_path):
    pq.write_to_dataset(TABLE, tmp_path, ["city"], row_group_size=10)
    dataset = ds.dataset(tmp_path, partitioning="hive")
    for each in (dataset, dataset.filter(ds.field("a") > 3)):
        source = open_source(each)
        assert read_all(source) == each.to_table().to_pydict()
        assert count_rows(source) == each.count_rows()
        assert len(source.paths()) == 3
    assert open_source(dataset).rows == 50
    assert open_source(dataset).fingerprint() != source.fingerprint()
    source.paths()[0].unlink()
    with pytest.raises(DataError, match="changed"):
        source.check_unchanged()


def test_large_tables_are_split_without_a_copy():
    table = pa.table({"a": np.arange(600_000)})
    splits = open_source(table).splits
    assert [split.rows for split in splits] == [262_144, 262_144, 75_712]
    assert next(splits[1].read(["a"], 9))["a"].buffers()[1].address == table["a"].chunk(0).buffers()[1].address


def test_pandas_index_duplicates_and_mixed_objects():
    frame = pd.DataFrame({"a": [1, 2, 3]}, index=[5, 3, 4])
    assert [is_index(field) for field in open_source(frame).schema] == [False, True]
    with pytest.raises(DataError, match="2 columns named 'a'"):
        open_source(pd.concat([frame, frame], axis=1))
    with pytest.raises(DataError, match="column odd"):
        open_source(pd.DataFrame({"odd": [1, "x"]}))


@pytest.mark.parametrize(
    "matrix",
    [
        X,
        np.asfortranarray(X),
        np.repeat(X, 2, axis=0)[::2],
        X.astype(">f8"),
        X.astype(np.float16),
        X.astype(np.uint8),
        X.astype(object),
        X.tolist(),
        list(X),
        [X[:5], X[5:]],
        [X[:5].tolist(), X[5:].tolist()],
    ],
)
def test_arrays_of_any_layout(matrix):
    source = open_source(matrix)
    assert read_all(source) == X_COLUMNS
    assert read_all(source, ["x2", "x0"]) == {"x2": X_COLUMNS["x2"], "x0": X_COLUMNS["x0"]}
    assert types_read(source, "x0") == {source.schema.field("x0").type}


def test_mixed_rows_keep_their_numbers_and_masks_are_nulls():
    assert read_all(open_source([[1, "a", True], [2.5, None, False]])) == {
        "x0": [1, 2.5],
        "x1": ["a", None],
        "x2": [True, False],
    }
    assert read_all(open_source([[1, "a"], [2, "b"]]))["x0"] == [1, 2]
    assert read_all(open_source(np.ma.masked_equal([[1, 2], [9, 4]], 9))) == {"x0": [1, None], "x1": [2, 4]}


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (np.ones(3), DataError, "reshape"),
        (pd.Series([1.0]), DataError, "reshape"),
        ([[1, 2], [3]], DataError, "one length"),
        (np.ones((2, 2), complex), DataError, "complex"),
        (np.array([[1], ["a"]], object), DataError, "'x0' of X mixes types"),
        (np.ones((1, MAX_COLUMNS + 1), bool), LimitError, "100,001 columns"),
        ([], DataError, "empty"),
        (iter([]), DataError, "no batches"),
        (None, UsageError, "NoneType is not data"),
    ],
)
def test_bad_data_is_named(data, error, message):
    with pytest.raises(error, match=message):
        read_all(open_source(data))


WORDS = ["no", "yes"] * 10


@pytest.mark.parametrize(
    "y",
    [
        WORDS,
        np.array(WORDS),
        np.array(WORDS, object)[:, None],
        pd.Series(WORDS, index=range(20, 0, -1)),
        pd.Series(WORDS, dtype="category"),
        pd.DataFrame({"answer": WORDS}),
        pl.Series(WORDS),
        pa.chunked_array([WORDS[:3], WORDS[3:]]),
    ],
)
def test_labels_in_any_container(y):
    for source in (open_source(X, y), open_source((X, y)), open_source(iter([(X, y)]))):
        assert read_all(source) == {**X_COLUMNS, source.label_column: WORDS}


def test_labels_get_a_free_name_and_follow_the_splits():
    rows = np.arange(300_000)
    source = open_source({"y": rows}, -rows, extra={"w": 2 * rows})
    batch = next(source.splits[1].read(["w", source.label_column, "y"], 1))
    assert batch.to_pylist() == [{"w": 524_288, "y_": -262_144, "y": 262_144}]


@pytest.mark.parametrize("length", [49, 51])
def test_length_mismatches(length):
    for data in (TABLE, TABLE.to_reader(7)):
        with pytest.raises(DataError, match=f"y has {length} values"):
            read_all(open_source(data, np.ones(length)))
    with pytest.raises(DataError, match=f"w has {length} values, but data has 50 rows"):
        open_source(TABLE, extra={"w": np.ones(length)})


def test_sparse_rows_sum_duplicates_and_leave_the_matrix_alone():
    matrix = sparse.csr_matrix(([1, 2, 4], [7, 7, 0], [0, 2, 2, 3]), shape=(3, 10**7))
    for each in (matrix, matrix.tocoo(), sparse.lil_array(matrix.copy())):
        source = open_source(each)
        assert source.schema.field("x").metadata == {SPARSE_WIDTH_KEY: b"10000000"}
        assert types_read(source, "x") == {SPARSE_TYPE}
        assert read_all(source, batch_rows=2)["x"] == [[{"index": 7, "value": 3}], [], [{"index": 0, "value": 4}]]
    assert matrix.nnz == 3


def test_a_bare_matrix_takes_the_models_columns():
    kinds = {"x": "number", "t": "text", "y": "number", "z": "number"}
    for data in ((X, WORDS), (sparse.csr_array(X), WORDS), iter([(X[:5], WORDS[:5]), (X[5:], WORDS[5:])])):
        source = open_source(data).with_kinds(kinds, "t")
        assert read_all(source) == {**dict(zip("xyz", X_COLUMNS.values(), strict=True)), "y_": WORDS}
        assert source.label_column == "y_"
    assert read_all(open_source(X).with_kinds({"e": "vector"})) == {"e": X.tolist()}
    assert read_all(open_source([[0, 2]]).with_kinds({"x": "sparse"})) == {"x": [[{"index": 1, "value": 2}]]}
    with pytest.raises(DataError, match="X has 3 columns, but the model was trained on 4"):
        open_source(X).with_kinds(kinds)


def test_fingerprints_follow_the_content():
    def levels(*names):
        return {"c": pa.DictionaryArray.from_arrays([0, 1], list(names))}

    inputs = [X, X + 1, (X, WORDS), (X, WORDS[::-1]), sparse.csr_array(X), levels(*"ab"), levels(*"ac")]
    assert len({open_source(data).fingerprint() for data in inputs}) == len(inputs)
    assert open_source(X).fingerprint() == open_source(X.copy()).fingerprint()
    assert open_source(TABLE.to_reader()).fingerprint() is None


def test_a_function_is_called_once_a_pass():
    calls = []

    def feed():
        calls.append(1)
        yield from TABLE.to_batches(7)

    source = open_source(feed)
    source.head(["a"], 30)
    assert (count_rows(source), len(calls)) == (50, 1)
    assert (count_rows(source), len(calls)) == (50, 2)


def test_a_function_that_returns_a_spent_iterator_is_no_empty_pass():
    batches = iter(TABLE.to_batches(7))
    source = open_source(lambda: batches)
    read_all(source)
    with pytest.raises(DataError, match="50 rows on one pass and 0 on the next"):
        read_all(source)


def test_a_generator_may_refill_its_arrays():
    def feed():
        block, labels = np.empty((1, 1)), np.empty(1)
        for value in range(3):
            block[:] = labels[:] = value
            yield block, labels

    source = open_source(feed())
    source.head(["x0"], 3)
    assert read_all(source) == {"x0": [0, 1, 2], "y": [0, 1, 2]}


def test_batches_may_drift_but_not_clash():
    batches = [{"a": [1], "b": [None]}, {"b": ["x"], "a": [2]}, {"a": [2.5], "b": [None]}]
    source = open_source(iter(batches))
    assert source.schema.field("b").type == pa.string()
    assert read_all(source) == {"a": [1, 2, 2.5], "b": [None, "x", None]}
    with pytest.raises(DataError, match="'a' holds string in batch 2"):
        read_all(open_source(iter([{"a": [1]}, {"a": ["x"]}])))
    with pytest.raises(DataError, match="Batch 2 of data has no column 'a'"):
        read_all(open_source(iter([{"a": [1]}, {"b": [1]}])))


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("make", [np.ones, sparse.csr_array])
def test_bare_batches_must_be_equally_wide(container, make):
    with pytest.raises(DataError, match="batch 2"):
        read_all(open_source(container([make((2, 2)), make((2, 3))])))


def test_later_frames_may_have_more_categories():
    levels = [["a"], [str(number) for number in range(300)]]
    frames = (pd.DataFrame({"c": pd.Categorical(each, ordered=True)}) for each in levels)
    assert read_all(open_source(frames)) == {"c": levels[0] + levels[1]}


def test_batches_as_a_data_loader_gives_them():
    batches = [[X[:5], np.arange(5)], [X[5:], np.arange(5, 20)]]
    for data in (batches, iter(batches)):
        assert read_all(open_source(data)) == {**X_COLUMNS, "y": list(range(20))}


def test_a_failing_query_and_a_cursor_get_errors_of_ours():
    with pytest.raises(DataError, match="Oslo"):
        read_all(open_source(duckdb.sql("SELECT CAST(city AS INT) FROM (VALUES ('Oslo')) t(city)")))
    with pytest.raises(UsageError, match=r"connection\.sql"):
        open_source(duckdb.connect().execute("SELECT 1"))


def test_a_name_in_place_of_the_labels_leads_to_target():
    with pytest.raises(UsageError, match="target='city'"):
        open_source(TABLE, "city")
