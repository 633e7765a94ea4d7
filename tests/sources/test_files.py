import bz2
import gzip
import io
import lzma
import os
import pickle
import sys
import threading

import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from streamlin.errors import DataError, UsageError
from streamlin.read_options import ReadOptions
from streamlin.sources import open_source
from tests.sources.reading import TABLE, count_rows, read_all, types_read


def written(write):
    sink = io.BytesIO()
    write(sink)
    return sink.getvalue()


def ipc_stream(sink):
    with pa.ipc.new_stream(sink, TABLE.schema) as writer:
        writer.write_table(TABLE, 20)


CSV = written(lambda sink: pa.csv.write_csv(TABLE, sink))
STREAM = written(ipc_stream)
PARQUET = written(lambda sink: pq.write_table(TABLE, sink, row_group_size=20))
FEATHER = written(lambda sink: pa.feather.write_feather(TABLE, sink, chunksize=20))
FILES = {
    "t.parquet": PARQUET,
    "T.PARQUET": PARQUET,
    "t.parquet.gzip": PARQUET,
    "000000_0": PARQUET,
    "t[1].parquet": PARQUET,
    "t.feather": FEATHER,
    "t.bin": FEATHER,
    "t.arrow": STREAM,
    "t.arrows.gz": gzip.compress(STREAM),
    "t.csv": CSV,
    "t.data": CSV,
    "t.tsv": CSV.replace(b",", b"\t"),
    "T.CSV.GZ": gzip.compress(CSV),
    "t.csv.bz2": bz2.compress(CSV),
    "t.csv.zst": pa.compress(CSV, "zstd", asbytes=True),
    "t.csv.lz4": pa.compress(CSV, "lz4", asbytes=True),
    "t.csv.xz": lzma.compress(CSV),
    "unmarked.csv": gzip.compress(CSV),
}


def put(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_rows(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(FILES[name])
    with open_source(path) as source:
        assert source.name == str(path)
        assert source.paths() == [path]
        assert source.size_bytes == len(FILES[name])
        assert read_all(source) == TABLE.to_pydict()
        assert count_rows(source) == 50
        source.splits = pickle.loads(pickle.dumps(source.splits))
        assert read_all(source, ["city", "a"]) == TABLE.select(["city", "a"]).to_pydict()


PIPED = {"csv": CSV, "gzip": gzip.compress(CSV), "xz": lzma.compress(CSV), "arrow": STREAM}


@pytest.mark.parametrize("kind", PIPED)
def test_standard_input_is_read_once(monkeypatch, kind):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PIPED[kind])))
    source = open_source("-")
    assert (source.name, source.repeatable, source.local) == ("stdin", False, True)
    assert sum(batch.num_rows for batch in source.head(["a"], 30)) == 30
    assert read_all(source) == TABLE.to_pydict()
    with pytest.raises(DataError):
        read_all(source)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes here")
def test_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[CSV], daemon=True)
    writer.start()
    assert read_all(open_source(pipe)) == TABLE.to_pydict()
    writer.join()


def test_a_pipe_may_have_a_descriptor_that_select_refuses(monkeypatch):
    resource = pytest.importorskip("resource")
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] <= 2000:
        pytest.skip("this process may have no such descriptor")
    reading, writing = os.pipe()
    os.write(writing, CSV)
    os.close(writing)
    with open(os.dup2(reading, 2000)) as stdin:
        os.close(reading)
        monkeypatch.setattr(sys, "stdin", stdin)
        assert read_all(open_source("-")) == TABLE.to_pydict()


def test_parquet_in_a_pipe_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PARQUET)))
    with pytest.raises(DataError, match="Name the file itself"):
        open_source("-")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.parquet", None, "does not exist"),
        ("*.parquet", None, "No data files"),
        ("t.parquet", b"", "is empty"),
        ("t.parquet", CSV, "not a Parquet file"),
        ("t.parquet", PARQUET[:-30], "cut short"),
        ("t.parquet", PARQUET[:100] + PARQUET[-8:], "cannot be read as Parquet"),
        ("t.parquet.gz", gzip.compress(PARQUET), "Unpack it"),
        ("t.feather", FEATHER[:-30], "cut short"),
        ("t.arrow", CSV, "cannot be read as Arrow"),
        ("t.arrows", STREAM[:-50], "cannot be read as Arrow"),
        ("t.csv.gz", gzip.compress(CSV)[:-20], ""),
        ("t.csv.xz", lzma.compress(CSV)[:-40], ""),
        ("t.xlsx", b"PK\x03\x04 and so on", "Excel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line_with_its_name(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message or None) as caught:
        read_all(open_source(tmp_path / name))
    assert name in str(caught.value)
    assert "\n" not in str(caught.value)


def test_text_options_are_refused_elsewhere(tmp_path):
    (tmp_path / "t.parquet").write_bytes(PARQUET)
    with pytest.raises(UsageError, match="--no-header applies to text"):
        open_source(tmp_path / "t.parquet", read=ReadOptions(header=False))
    with pytest.raises(UsageError, match="--skip-rows"):
        open_source(TABLE, read=ReadOptions(skip_rows=1))
    with pytest.raises(UsageError, match="--format must be one of"):
        open_source(tmp_path / "t.parquet", read=ReadOptions(format="orc"))


def test_folders_globs_and_lists_keep_the_order_of_numbered_parts(tmp_path):
    for part in range(13):
        put(tmp_path / f"part-{part}.parquet", TABLE.slice(4 * part, 4))
    for junk in ("_SUCCESS", ".part-0.parquet.crc", "README.md", "readme", "model.streamlin"):
        (tmp_path / junk).write_text("not data")
    put(tmp_path / "_temporary" / "part-0.parquet", TABLE)
    listed = [tmp_path / f"part-{part}.parquet" for part in range(13)]
    for data in (tmp_path, tmp_path / "*", tmp_path / "**" / "*.parquet", listed, tmp_path.as_uri()):
        source = open_source(data)
        assert read_all(source) == TABLE.to_pydict()
        assert [split.part for split in source.splits] == list(range(13))
        assert source.paths() == listed


def test_a_delta_table_is_refused(tmp_path):
    put(tmp_path / "part-0.parquet", TABLE)
    (tmp_path / "_delta_log").mkdir()
    for data in (tmp_path, tmp_path / "*.parquet"):
        with pytest.raises(DataError, match="Delta table"):
            open_source(data)


def test_hive_keys_become_columns(tmp_path):
    put(tmp_path / "y=0/zip=007/ok=true/p.parquet", {"a": [1, 2]})
    put(tmp_path / "y=1/zip=a%2Fb/ok=false/p.parquet", {"a": [3]})
    put(tmp_path / "y=__HIVE_DEFAULT_PARTITION__/zip=12/ok=true/p.parquet", {"a": [4]})
    for data in (tmp_path, tmp_path / "y=*" / "*" / "*" / "*.parquet", sorted(tmp_path.rglob("*.parquet"))):
        source = open_source(data)
        assert read_all(source) == {
            "a": [1, 2, 3, 4],
            "y": [0, 0, 1, None],
            "zip": ["007", "007", "a/b", "12"],
            "ok": [True, True, False, True],
        }
        assert read_all(source, ["y"]) == {"y": [0, 0, 1, None]}
    assert read_all(source.with_kinds({"y": "text"}), ["y"]) == {"y": ["0", "0", "1", None]}
    assert open_source(tmp_path / "y=0/zip=007/ok=true/p.parquet").schema.names == ["a"]


def test_hive_keys_on_text_files(tmp_path):
    for label in (0, 1):
        (tmp_path / f"y={label}").mkdir()
        (tmp_path / f"y={label}" / "p.csv").write_text(f"a,b\n{label}.5,7\n")
    (tmp_path / "y=1" / "no-rows.csv").touch()
    assert read_all(open_source(tmp_path)) == {"a": [0.5, 1.5], "b": [7, 7], "y": [0, 1]}
    assert read_all(open_source(tmp_path), ["y"]) == {"y": [0, 1]}


def test_drifting_types_are_promoted_and_bound_by_name(tmp_path):
    put(tmp_path / "1.parquet", {"n": [2**60], "late": [None], "s": pa.array(["a"]).dictionary_encode()})
    put(tmp_path / "2.parquet", {"s": pa.array(["b"], pa.large_string()), "late": [0.5], "n": [1.5]})
    put(tmp_path / "3.parquet", {"n": pa.array([], pa.string())})
    source = open_source(tmp_path)
    assert read_all(source) == {"n": [2.0**60, 1.5], "late": [None, 0.5], "s": ["a", "b"]}
    for field in source.schema:
        assert types_read(source, field.name) == {field.type}


def test_a_faulty_column_is_an_error_only_when_read(tmp_path):
    put(tmp_path / "1.parquet", {"a": [1], "mixed": [1], "gone": [1]})
    put(tmp_path / "2.parquet", {"a": [2], "mixed": ["x"]})
    source = open_source(tmp_path)
    assert read_all(source, ["a"]) == {"a": [1, 2]}
    with pytest.raises(DataError, match=r"'mixed' holds string in .*2\.parquet but int64 in .*1\.parquet"):
        read_all(source, ["mixed"])
    with pytest.raises(DataError, match=r"2\.parquet has no column 'gone'"):
        source.head(["gone"], 1)


def test_kinds_reach_every_text_file(tmp_path):
    (tmp_path / "1.csv").write_text("code,a\n7,1\n")
    (tmp_path / "2.csv").write_text("code,a\nx,2.5\n")
    source = open_source(tmp_path).with_kinds({"code": "text", "a": "number"})
    assert read_all(source) == {"code": ["7", "x"], "a": [1, 2.5]}


def test_libsvm_files_name_their_label(tmp_path):
    for name in ("1.libsvm", "2.libsvm"):
        (tmp_path / name).write_text("1 1:0.5 3:2\n-1 2:1\n")
    source = open_source(tmp_path)
    assert read_all(source, [source.label_column]) == {"label": [1, -1, 1, -1]}


def test_a_rewritten_file_is_noticed(tmp_path):
    put(path := tmp_path / "t.parquet", {"a": [1]})
    source = open_source(tmp_path)
    assert source.fingerprint() == open_source(tmp_path).fingerprint()
    source.check_unchanged()
    put(path, {"a": [2]})
    os.utime(path, ns=(1, 1))
    assert source.fingerprint() != open_source(tmp_path).fingerprint()
    with pytest.raises(DataError, match=r"t\.parquet changed"):
        source.check_unchanged()
    put(path, TABLE)
    with pytest.raises(DataError, match=r"t\.parquet changed"):
        read_all(source)


@pytest.mark.parametrize("compression", ["uncompressed", "zstd"])
def test_arrow_files_are_split_by_their_batch_headers(tmp_path, compression):
    table = pa.table({"a": pa.array(range(300_000), pa.int32())})
    pa.feather.write_feather(table, tmp_path / "t.arrow", compression=compression, chunksize=70_000)
    splits = open_source(tmp_path / "t.arrow").splits
    assert [(split.first_row, split.rows) for split in splits] == [(0, 140_000), (140_000, 140_000), (280_000, 20_000)]
    assert next(splits[2].read(["a"], 1))["a"].to_pylist() == [280_000]


def test_polars_arrow_files_lose_their_view_types(tmp_path):
    polars = pytest.importorskip("polars")
    frame = polars.from_arrow(TABLE).with_columns(level=polars.col("city").cast(polars.Categorical))
    frame.write_ipc(tmp_path / "t.arrow")
    source = open_source(tmp_path / "t.arrow")
    assert source.rows == 50
    assert read_all(source) == frame.to_dict(as_series=False)
    assert types_read(source, "city") == {pa.large_string()}
    assert types_read(source, "level").pop().value_type == pa.large_string()
