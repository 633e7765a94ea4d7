import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamlin.errors import DataError, LimitError, UsageError
from streamlin.limits import MAX_SPARSE_INDEX
from streamlin.sources.base import SPARSE_TYPE
from tests.sources.test_text_support import opened, seeded, small_blocks, values


def rows_of(source):
    table = values(source)
    features = [{entry["index"]: entry["value"] for entry in row} for row in table["f"]]
    return list(zip(table["label"], features, strict=True))


def test_a_file_as_tools_write_it():
    source = opened("# from a, b\r\n+1 qid:3 1:0.5 7:-2e1 # note: é\r\n\r\n-1 \r\n 2\t9:1  0:+3\r\n4:1")
    assert source.schema == pa.schema([("label", pa.int64()), ("f", SPARSE_TYPE)])
    assert source.label_column == "label"
    assert rows_of(source) == [(1, {1: 0.5, 7: -20}), (-1, {}), (2, {0: 3, 9: 1}), (None, {4: 1})]


def test_labels_widen_late():
    with small_blocks():
        source = opened("1 1:1\n" * 100 + "0.5 1:1\n")
        assert source.schema.types[0] == pa.int64()
        assert values(source)["label"] == [1] * 100 + [0.5]


@pytest.mark.parametrize(
    "line", ["1 2", "1 2:", "1 :2", "1 2::3", "1 2:3:4", "1 a:1", "1 2:b", "1 -2:1", "1 2.5:1", "x 1:1", "1,2 1:1"]
)
def test_a_bad_token_names_its_line(line):
    with small_blocks(), pytest.raises(DataError, match=r"data\.txt, line 52: '"):
        values(opened("# note\r\n" + "1 1:1\r\n" * 50 + line + "\r\n1 1:1\r\n"))


@pytest.mark.parametrize("pairs", ["3:1 3:2", "3:1 1:1 3:2"])
def test_a_repeated_index_names_its_line(pairs):
    with pytest.raises(DataError, match="line 2: '3:2' repeats"):
        opened(f"1 3:1\n1 {pairs}\n")


@pytest.mark.parametrize("index", [MAX_SPARSE_INDEX + 1, 10**30])
def test_an_index_past_the_limit_is_refused(index):
    with pytest.raises(LimitError, match=r"line 2.*limit"):
        opened(f"1 {MAX_SPARSE_INDEX}:1\n1 {index}:1\n")


def test_times_of_day_are_not_pairs():
    assert opened("2024-01-31 10:00\n2024-01-31 11:00\n").schema.names == ["c1"]
    assert opened("1,10:00\n2,11:00\n").schema.names == ["c1", "c2"]


def test_options_for_tables_are_refused():
    with pytest.raises(UsageError, match="--na does not apply"):
        opened("1 1:1\n", na=("x",))


NUMBERS = st.floats(allow_nan=False)
ROWS = st.tuples(st.integers(-9, 9) | NUMBERS, st.dictionaries(st.integers(0, MAX_SPARSE_INDEX), NUMBERS))


@seeded(max_examples=50)
@given(
    st.lists(ROWS, min_size=1, max_size=8),
    st.sampled_from(["\n", "\r\n", "\r", " \n\n", " # 1:2\n"]),
    st.sampled_from([16, 1000]),
)
def test_rows_come_back(rows, end, block_bytes):
    text = "".join(f"{label}" + "".join(f" {i}:{v}" for i, v in row.items()) + end for label, row in rows)
    with small_blocks(block_bytes):
        assert rows_of(opened(text, "libsvm")) == rows


@pytest.mark.parametrize("name", ["a9a", "heart_scale"])
def test_public_data_reads_as_scikit_learn_reads_it(shared, name):
    path = shared / "libsvm" / name
    matrix, labels = pytest.importorskip("sklearn.datasets").load_svmlight_file(str(path), zero_based=True)
    source = opened(path.read_bytes())
    table = pa.Table.from_batches(source.splits[0].read(["label", "f"], 5000))
    rows = table["f"].combine_chunks()
    assert table["label"].to_pylist() == labels.tolist()
    assert rows.offsets.to_pylist() == matrix.indptr.tolist()
    assert rows.values.field("index").to_pylist() == matrix.indices.tolist()
    assert rows.values.field("value").to_pylist() == matrix.data.tolist()
