"""Folders whose layout says more than their files do."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamlin import DataError
from streamlin.sources import open_source
from tests.sources.reading import TABLE, read_all

LOGS = {"Delta": "_delta_log/0.json", "Hudi": ".hoodie/hoodie.properties", "Iceberg": "metadata/v1.metadata.json"}


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@pytest.mark.parametrize("kind", LOGS)
def test_every_path_into_a_versioned_table_is_refused(tmp_path, kind):
    made(tmp_path / "t" / LOGS[kind]).touch()
    part = made(tmp_path / "t/data/p=a/0.parquet")
    pq.write_table(TABLE, part)
    made(tmp_path / "links/0.parquet").symlink_to(part)
    for data in (tmp_path / "t", part.parent, [part], tmp_path / "t/*/*/*", part.as_uri(), tmp_path / "links"):
        with pytest.raises(DataError, match=f"{kind} table.*from Python"):
            open_source(data)


def test_a_saved_dataset_is_its_listed_shards_and_its_splits_are_not_pooled(tmp_path):
    for split in ("train", "test"):
        for name in ("data-0.arrow", "cache-1.arrow"):
            with pa.ipc.new_stream(str(made(tmp_path / split / name)), TABLE.schema) as writer:
                writer.write_table(TABLE)
        (tmp_path / split / "state.json").write_text(json.dumps({"_data_files": [{"filename": "data-0.arrow"}]}))
        (tmp_path / split / "dataset_info.json").write_text("{}")
    (tmp_path / "dataset_dict.json").write_text("{}")
    assert read_all(open_source(tmp_path / "train")) == TABLE.to_pydict()
    for data in (tmp_path, tmp_path / "*/*.arrow"):
        with pytest.raises(DataError, match="splits 'test', 'train'"):
            open_source(data)


def test_padded_months_are_numbers(tmp_path):
    for month in ("09", "10"):
        pq.write_table(TABLE[:1], made(tmp_path / f"month={month}/0.parquet"))
    assert read_all(open_source(tmp_path), ["month"]) == {"month": [9, 10]}
