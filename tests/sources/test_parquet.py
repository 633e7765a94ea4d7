import pickle
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from streamlin.errors import DataError
from streamlin.sources import is_index, open_source, parquet_footers
from tests.sources.reading import TABLE, read_all, types_read


@pytest.fixture
def path(tmp_path):
    pq.write_table(TABLE, tmp_path / "t.parquet", row_group_size=20)
    return tmp_path / "t.parquet"


def test_a_split_for_each_row_group_and_one_parse_of_the_footer(path, monkeypatch):
    parse = Mock(wraps=parquet_footers._parse)
    monkeypatch.setattr(parquet_footers, "_parse", parse)
    source = open_source(path)
    assert [(split.first_row, split.rows) for split in source.splits] == [(0, 20), (20, 20), (40, 10)]
    assert read_all(source) == TABLE.to_pydict()
    assert parse.call_count == 1
    assert len(pickle.dumps(source.splits[0])) < 1000


def test_an_unknown_column_is_not_silently_dropped(path):
    with pytest.raises(DataError, match="no column 'typo'"):
        read_all(open_source(path), ["typo"])


def test_a_worker_that_cannot_see_the_file_says_so(path):
    split = pickle.dumps(open_source(path).splits[0])
    path.unlink()
    with pytest.raises(DataError, match=r"t\.parquet cannot be found.*every worker"):
        list(pickle.loads(split).read(["a"], 10))


def test_a_flipped_bit_is_caught_by_the_page_checksum(path):
    table = pa.table({"a": np.arange(1000.0)})
    pq.write_table(table, path, compression="none", use_dictionary=False, write_page_checksum=True)
    damaged = bytearray(path.read_bytes())
    damaged[4000] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(DataError, match=r"t\.parquet cannot be read from row 1 on.*checksum"):
        read_all(open_source(path))


@pytest.mark.parametrize("as_dataset", [False, True])
def test_memory_is_flat_in_a_giant_row_group_and_across_a_datasets_row_groups(path, as_dataset):
    table = pa.table({name: np.arange(2_000_000.0) for name in "ab"})
    # The scanner reads ahead, by dozens of row groups on a busy machine, so there are 400 small ones.
    group = 5_000 if as_dataset else len(table)
    pq.write_table(table, path, row_group_size=group, compression="none", use_dictionary=False)
    data = ds.dataset(path).filter(ds.field("a") >= 0) if as_dataset else path
    (split,) = open_source(data).splits
    before = pa.total_allocated_bytes()
    peak = max(pa.total_allocated_bytes() for _ in split.read(["a", "b"], 8192))
    assert peak - before < table.nbytes / 4


def test_half_floats_and_dotted_names(path):
    halves = pa.array(np.array([0.5, 2], np.float16))
    columns = {"a": [{"b": 1}, {"b": 2}], "a.b": halves, "v": pa.FixedSizeListArray.from_arrays(halves, 1)}
    pq.write_table(pa.table(columns), path)
    source = open_source(path)
    assert read_all(source, ["v", "a.b"]) == {"v": [[0.5], [2]], "a.b": [0.5, 2]}
    assert types_read(source, "a.b") == {pa.float32()}
    assert types_read(source, "v") == {pa.list_(pa.float32(), 1)}


def test_a_pandas_index_is_marked(path):
    pytest.importorskip("pandas")
    TABLE.to_pandas().set_index("city").to_parquet(path)
    assert [field.name for field in open_source(path).schema if is_index(field)] == ["city"]


def test_duplicate_names_are_refused(path):
    pq.write_table(pa.table([[1], [2]], names=["a", "a"]), path)
    with pytest.raises(DataError, match="2 columns named 'a'"):
        open_source(path)


def test_reading_parquet_and_arrays_imports_nothing_heavy(path):
    script = """if True:
        import sys, numpy
        from streamlin.sources import open_source
        for source in open_source(sys.argv[1]), open_source(numpy.ones((3, 2)), numpy.ones(3, bool)):
            assert source.head(source.schema.names, 2)
        print(*{"pandas", "dask", "scipy", "pyarrow.dataset", "pyarrow.compute"} & set(sys.modules))
    """
    run = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    assert run.stdout.split() == []


def test_apache_test_files_are_read_or_refused_in_one_line(shared):
    paths = sorted((shared / "parquet-testing").rglob("*.parquet"))
    assert paths
    for path in paths:
        try:
            source = open_source(path)
            rows = 0
            for split in source.splits:
                for batch in split.read(source.schema.names, 4096):
                    assert batch.schema.types == source.schema.types, path.name
                    rows += batch.num_rows
        except DataError as error:
            assert path.name in str(error)
            assert "\n" not in str(error)
            with pytest.raises((pa.ArrowException, OSError)):
                pq.ParquetFile(path, page_checksum_verification=True).read()
        else:
            assert rows == source.rows == pq.ParquetFile(path).read().num_rows, path.name
