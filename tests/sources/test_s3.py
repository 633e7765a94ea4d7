"""S3, against a mock server on loopback. Endpoint, region and keys are explicit, so nothing else is asked."""

import gzip
import os
import pickle
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamlin.errors import DataError
from streamlin.sources import open_source
from tests.sources.reading import TABLE, read_all


@pytest.fixture(scope="module")
def bucket():
    """The bucket's filesystem, and a function from a key to its URI."""
    moto = pytest.importorskip("moto.server")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", "127.0.0.1")
        server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        try:
            from pyarrow import fs

            options = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{server.get_host_and_port()[1]}"

            def uri(key):
                return f"s3://dummy:hush@bucket/{key}?{options}"

            filesystem, _ = fs.FileSystem.from_uri(uri("") + "&allow_bucket_creation=true")
            filesystem.create_dir("bucket")
            for label in (0, 1):
                rows = TABLE.slice(25 * label, 25)
                pq.write_table(rows, f"bucket/t/y={label}/p.parquet", filesystem=filesystem)
            filesystem.open_output_stream("bucket/t/_SUCCESS").close()
            yield filesystem, uri
        finally:
            server.stop()


@pytest.mark.parametrize("key", ["t", "t/", "t/*/*.parquet", "t/**/*.parquet", "t/y=*", "t/y=?/?.parquet", "t/y=[01]"])
def test_folders_and_globs(bucket, key):
    source = open_source(bucket[1](key))
    assert source.name == f"s3://bucket/{key}"
    assert source.paths() == []
    source.splits = pickle.loads(pickle.dumps(source.splits))
    assert read_all(source) == {**TABLE.to_pydict(), "y": [0] * 25 + [1] * 25}


def test_compressed_text_and_a_rewritten_object(bucket):
    filesystem, uri = bucket

    def put(text):
        with filesystem.open_output_stream("bucket/t.csv.gz", compression=None) as out:
            out.write(pa.py_buffer(gzip.compress(text)))

    put(b"a,b\n1,x\n")
    source = open_source(uri("t.csv.gz"))
    assert read_all(source) == {"a": [1], "b": ["x"]}
    source.check_unchanged()
    put(b"a,b\n1,x\n2,y\n")
    with pytest.raises(DataError, match=r"s3://bucket/t\.csv\.gz changed"):
        source.check_unchanged()


def test_a_listed_time_may_be_finer_than_the_objects_own(bucket):
    file = open_source(bucket[1]("t/y=0/p.parquet")).splits[0].file
    replace(file, modified_ns=file.modified_ns + 700_000_000).check_unchanged()
    with pytest.raises(DataError, match="changed"):
        replace(file, modified_ns=file.modified_ns - 10**9).check_unchanged()


@pytest.mark.parametrize("key", ["lake", "lake/p=a", "lake/p=a/0.parquet"])
def test_a_delta_table_is_refused(bucket, key):
    filesystem, uri = bucket
    filesystem.open_output_stream("bucket/lake/_delta_log/0.json").close()
    pq.write_table(TABLE, "bucket/lake/p=a/0.parquet", filesystem=filesystem)
    with pytest.raises(DataError, match="s3://bucket/lake is a Delta table"):
        open_source(uri(key))


def test_messages_keep_the_keys_secret(bucket):
    for uri in (bucket[1]("absent.parquet"), "unknown://dummy:hush@bucket/absent.parquet"):
        with pytest.raises(DataError, match=r"://bucket/absent\.parquet") as caught:
            open_source(uri)
        assert "hush" not in str(caught.value)
