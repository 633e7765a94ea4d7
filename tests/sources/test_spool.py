import errno
import gc
import shutil
import tempfile

import numpy as np
import pyarrow as pa
import pytest

from streamlin.errors import DataError
from streamlin.sources import SPARSE_WIDTH_KEY, open_source, spool
from tests.sources.reading import TABLE, count_rows, read_all, types_read


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_a_stream_becomes_repeatable_until_closed(scratch):
    progress = []
    with spool(open_source(TABLE.to_reader(7)), ["city", "a"], progress.append) as copy:
        assert (copy.repeatable, copy.local, copy.parsed, copy.rows) == (True, True, False, 50)
        assert read_all(copy) == read_all(copy) == TABLE.select(["city", "a"]).to_pydict()
        assert read_all(copy, ["a"]) == {"a": TABLE["a"].to_pylist()}
        assert count_rows(copy) == sum(progress) == 50
        assert list(scratch.iterdir())
    assert not list(scratch.iterdir())


def test_a_forgotten_spool_is_removed(scratch):
    spool(open_source(TABLE), ["a"])
    gc.collect()
    assert not list(scratch.iterdir())


def test_a_spool_that_a_killed_process_left_goes_with_the_next_but_a_live_one_stays(scratch):
    with spool(open_source(TABLE), ["a"]) as live:
        (folder,) = scratch.iterdir()
        shutil.copytree(folder, f"{folder}-abandoned")
        spool(open_source(TABLE), ["a"]).close()
        assert list(scratch.iterdir()) == [folder]
        assert count_rows(live) == 50


def test_splits_keep_their_place_in_the_data():
    batches = pa.table({"row": np.arange(300_000)}).to_batches(1000)
    with spool(open_source(iter(batches)), ["row"]) as copy:
        assert copy.rows == 300_000
        assert all(65_536 <= split.rows <= 262_144 for split in copy.splits[:-1])
        assert len(copy.splits) > 1
        for split in copy.splits:
            assert next(split.read(["row"], 1))["row"].to_pylist() == [split.first_row]


def test_files_keep_their_names_and_fingerprint(tmp_path):
    paths = [tmp_path / "1.csv", tmp_path / "2.csv"]
    for path in paths:
        path.write_text("a,b\n1,2\n")
    source = open_source(paths)
    with spool(source, ["a"]) as copy:
        assert [(split.origin, split.part) for split in copy.splits] == [(str(paths[0]), 0), (str(paths[1]), 1)]
        assert copy.fingerprint() == source.fingerprint()
        paths[1].write_text("a,b\n10,2\n")
        with pytest.raises(DataError, match=r"2\.csv changed"):
            copy.check_unchanged()


def test_types_may_widen_and_dictionaries_change():
    batches = [{"a": [a], "c": pa.array([c]).dictionary_encode()} for a, c in [(1, "x"), (2, "y"), (2.5, "z")]]
    with spool(open_source(iter(batches)), ["a", "c"]) as copy:
        assert read_all(copy) == {"a": [1, 2, 2.5], "c": ["x", "y", "z"]}
        assert types_read(copy, "a") == {copy.schema.field("a").type} == {pa.float64()}


def test_the_label_and_the_sparse_width_survive():
    from scipy import sparse

    with spool(open_source(iter([(sparse.eye(2), [0, 1])])), ["x", "y"]) as copy:
        assert copy.label_column == "y"
        assert copy.schema.field("x").metadata == {SPARSE_WIDTH_KEY: b"2"}


def test_cancelling_leaves_nothing(scratch):
    def cancel(rows):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        spool(open_source(TABLE), ["a"], cancel)
    assert not list(scratch.iterdir())


def test_a_full_disk_is_explained(scratch, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pa.ipc.RecordBatchStreamWriter, "write_batch", full)
    with pytest.raises(DataError, match=r"No space left.*TMPDIR"):
        spool(open_source(TABLE), ["a"])
    assert not list(scratch.iterdir())
