"""Requests to an object store on loopback, and advice to the local disk."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamlin
from bench.store import serving
from streamlin.errors import DataError
from streamlin.sources import fetching, open_source, read_ahead
from streamlin.sources.footprint import bulk_bytes
from tests.sources.reading import TABLE, read_all

WIDE = pa.table({f"x{place}": values for place, values in enumerate(np.random.default_rng(0).random((100, 600)))})


@pytest.fixture
def store(tmp_path):
    pq.write_table(WIDE, tmp_path / "wide.parquet", row_group_size=200)
    with serving(tmp_path) as served:
        yield served


@pytest.mark.parametrize("columns", [WIDE.column_names, WIDE.column_names[::-2], ["x0", "x99"]], ids=len)
def test_a_row_group_takes_few_requests(store, columns):
    source = open_source(store.uri("wide.parquet"))
    store.requests.clear()
    store.sent_bytes.clear()
    assert read_all(source, columns, 64) == WIDE.select(columns).to_pydict()
    assert len(store.requests) <= 4 * 3
    assert sum(store.sent_bytes) == sum(bulk_bytes(split, columns, 64) for split in source.splits)
    if len(columns) == 2:
        assert sum(store.sent_bytes) < WIDE.nbytes / 20


def test_a_row_group_that_is_too_large_is_read_in_steps(store, monkeypatch):
    monkeypatch.setattr(fetching, "_MOST_ROOM", 50_000)
    source = open_source(store.uri("wide.parquet"))
    store.sent_bytes.clear()
    assert read_all(source, batch_rows=200) == WIDE.to_pydict()
    assert max(store.sent_bytes) <= 50_000


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="the system reserves no room")
@pytest.mark.parametrize("columns", [WIDE.column_names, WIDE.column_names[::-2]], ids=len)
def test_a_large_row_group_that_is_read_to_its_end_takes_few_requests(store, monkeypatch, columns):
    monkeypatch.setattr(fetching, "_MOST_ROOM", 5_000)
    split = open_source(store.uri("wide.parquet")).splits[1].to_end()
    store.requests.clear()
    assert pa.Table.from_batches(split.read(columns, 64)).equals(WIDE.select(columns)[200:400])
    assert store.requests == ["HEAD", "GET", "GET", "GET"]

    def no_room(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", no_room)
    assert pa.Table.from_batches(split.read(columns, 64)).equals(WIDE.select(columns)[200:400])


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="the system reserves no room")
def test_fits_and_predictions_read_large_row_groups_to_their_end(store, monkeypatch):
    monkeypatch.setattr(fetching, "_MOST_ROOM", 5_000)
    model = streamlin.fit(store.uri("wide.parquet"), target="x0", model="linear")
    local = streamlin.fit(store.folder / "wide.parquet", target="x0", model="linear")
    np.testing.assert_array_equal(model.predict(store.uri("wide.parquet")), local.predict(WIDE))
    assert store.requests.count("GET") < 50


def test_one_listing_finds_a_changed_or_missing_file(store):
    (store.folder / "t").mkdir()
    for part in range(6):
        pq.write_table(TABLE, store.folder / f"t/{part}.parquet")
    source = open_source(store.uri("t")).with_kinds({"a": "number"})
    pq.write_table(TABLE, store.folder / "t/new.parquet")
    store.requests.clear()
    source.check_unchanged()
    assert store.requests == ["LIST"]
    os.utime(store.folder / "t/4.parquet", (1e9, 1e9))
    with pytest.raises(DataError, match=r"t/4\.parquet changed"):
        source.check_unchanged()
    (store.folder / "t/2.parquet").unlink()
    with pytest.raises(DataError, match=r"t/2\.parquet changed"):
        source.check_unchanged()


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="the system takes no advice")
def test_a_cold_file_is_asked_for_ahead_of_its_reader_but_not_far(tmp_path, monkeypatch):
    path = tmp_path / "wide.parquet"
    pq.write_table(WIDE, path, row_group_size=300)
    asked = np.zeros(path.stat().st_size, bool)

    def advise(descriptor, start, size, advice):
        asked[start : start + size] = True

    def share_asked(group, column):
        chunk = pq.read_metadata(path).row_group(group).column(column)
        return asked[chunk.dictionary_page_offset :][: chunk.total_compressed_size].mean()

    monkeypatch.setattr(os, "posix_fadvise", advise)
    monkeypatch.setattr(read_ahead, "_is_cached", lambda *_: False)
    monkeypatch.setattr(read_ahead, "_STEP_BYTES", 600)
    monkeypatch.setattr(read_ahead.ThreadPool, "submit", lambda _, task: task())
    batches = open_source(path).splits[0].read(["x3", "x70"], 30)
    next(batches)
    assert 0.1 < share_asked(0, 70) < 0.5
    assert share_asked(1, 70) == 0
    list(batches)
    assert share_asked(0, 3) == share_asked(0, 70) == 1
    assert 0 < share_asked(1, 70) < 0.5
    assert share_asked(0, 50) == 0
