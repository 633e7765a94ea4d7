"""What the tests of text share, and the tests of what both formats share."""

import io
import pickle
import subprocess
import sys
from functools import partial
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamlin.errors import DataError, LimitError, StreamlinError, UsageError
from streamlin.limits import MAX_LINE_BYTES
from streamlin.read_options import ReadOptions
from streamlin.sources.text import feed, open_text

seeded = partial(settings, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def opened(text, format=None, **options):
    data = text.encode() if isinstance(text, str) else text
    return open_text(partial(pa.BufferReader, data), "data.txt", format, ReadOptions(**options))


def batches(source, columns=None, rows=10_000):
    return list(source.splits[0].read(source.schema.names if columns is None else columns, rows))


def values(source, columns=None):
    found = {name: [] for name in columns or source.schema.names}
    for batch in batches(source, columns):
        for name, column in batch.to_pydict().items():
            found[name] += column
    return found


def small_blocks(size=64):
    return mock.patch.multiple(feed, SPAN_BYTES=size, FIRST_SPAN_BYTES=size)


TEXTS = {
    "csv": "a,b\n" + "".join(f"{i},x{i % 3}\n" for i in range(500)),
    "libsvm": "".join(f"{i} 1:{i}\n" for i in range(500)),
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_a_stream_keeps_what_was_peeked_for_its_one_read(text):
    stream = iter([pa.PythonFile(io.BytesIO(text.encode()), mode="r")])
    with small_blocks():
        source = open_text(lambda: next(stream), "stdin", None, ReadOptions(), once=True)
        first = source.schema.names[0]
        assert (source.repeatable, source.local, source.parsed) == (False, True, True)
        for rows in (200, 3):
            assert pa.Table.from_batches(source.head([first], rows))[0].to_pylist() == list(range(rows))
        source = source.with_kinds({first: "number"})
        assert values(source)[first] == list(range(500))
        with pytest.raises(DataError, match="only once"):
            values(source)


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_a_split_pickles_small_and_keeps_the_contract(text):
    source = opened(text)
    (split,) = source.splits
    assert len(pickle.dumps(split)) < len(text) + 3000
    columns = source.schema.names[::-1]
    read = list(pickle.loads(pickle.dumps(split)).read(columns, 200))
    assert [batch.num_rows for batch in read] == [200, 200, 100]
    assert read[0].schema.names == columns
    assert [(batch.num_columns, batch.num_rows) for batch in split.read([], 300)] == [(0, 300), (0, 200)]
    with pytest.raises(DataError, match="no column 'typo'"):
        list(split.read(["typo"], 10))


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_the_reader_waits_for_a_slow_consumer(text):
    raw = io.BytesIO(text.encode())
    with small_blocks():
        source = open_text(lambda: pa.PythonFile(raw, mode="r"), "stdin", None, ReadOptions(), once=True)
        reading = source.splits[0].read(source.schema.names, 10)
        next(reading)
        assert raw.tell() <= 8 * 64


def test_a_truncated_archive_is_no_shorter_table():
    names, rows = TEXTS["csv"].encode().split(b"\n", 1)
    packed = pa.compress(names + b"\n" + rows * 200, "gzip", asbytes=True)[:-20]
    with pytest.raises(DataError, match=r"a\.gz cannot be read"):
        opener = lambda: pa.CompressedInputStream(pa.BufferReader(packed), "gzip")  # noqa: E731
        values(open_text(opener, "a.gz", "csv", ReadOptions()), ["b"])


def test_a_line_past_the_limit_is_refused():
    with pytest.raises(LimitError, match="longer than the limit"):
        opened(b"1" * (MAX_LINE_BYTES + 1) + b"\n")


@pytest.mark.parametrize(
    "options", [{"delimiter": "::"}, {"delimiter": '"'}, {"decimal": ";"}, {"encoding": "hex"}, {"skip_rows": -1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(UsageError, match="--" + next(iter(options)).replace("_", "-")):
        opened("a\n1\n", **options)


def test_reading_does_not_import_pandas():
    script = """
import sys, pyarrow as pa
from streamlin.read_options import ReadOptions
from streamlin.sources.text import open_text
table = b"a;b;c;d;e\\n1,5;x;true;2020-01-01 10:00Z;007\\n;;;;\\n+2,5;NA;;2020/01/01 10:00 UTC;1\\n"
for text in table, b"1 2:3 1:1\\n":
    source = open_text(lambda: pa.BufferReader(text), "t", None, ReadOptions())
    assert list(source.splits[0].read(source.schema.names, 9))
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


PIECES = [*',,;\t ""\n\n\r:#.-+0127ax?|\0\ufeffé', "NA", "true", "2024-01-31", " 10:00", "Z", "qid:1", "1e999"]
NOISE = st.binary(max_size=60) | st.lists(st.sampled_from(PIECES), max_size=40).map("".join)


@seeded(max_examples=250)
@given(NOISE, st.sampled_from([None, "csv", "tsv", "libsvm"]), st.sampled_from([4, 1000]))
def test_arbitrary_bytes_are_read_or_refused(noise, format, block_bytes):
    with small_blocks(block_bytes):
        try:
            source = opened(noise, format)
            whole = batches(source)
        except StreamlinError as error:
            assert "data.txt" in str(error)
            return
        for batch in whole:
            batch.validate(full=True)
        assert sum(map(len, whole)) == sum(map(len, batches(source, [])))
