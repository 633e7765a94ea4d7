"""What a reader holds is bounded in bytes."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamlin.design.first_rows import FirstRows
from streamlin.sources import ipc, open_source, parquet_footers
from streamlin.sources.lengths import BATCH_TEXT_BYTES, text_bytes
from tests.sources.reading import TABLE, read_all


def coded_file(path, codes, entries):
    pq.write_table(pa.table({"s": pa.DictionaryArray.from_arrays(codes, entries)}), path, store_schema=False)
    return open_source(path)


def test_long_strings_come_in_short_batches(tmp_path):
    source = coded_file(tmp_path / "t.parquet", np.arange(8000) % 2, ["a" * 5000, "b" * 5000])
    sizes = [text_bytes(batch) for batch in source.splits[0].read(["s"], 8192)]
    assert sum(sizes) == 8000 * 5000
    assert max(sizes) <= BATCH_TEXT_BYTES
    assert 100 <= FirstRows(source, ["s"]).rows <= BATCH_TEXT_BYTES // 5000


def test_one_long_string_leaves_the_batches_whole(tmp_path):
    source = coded_file(tmp_path / "t.parquet", (np.arange(20_000) == 5) * 1, ["a", "b" * 5000])
    assert [batch.num_rows for batch in source.splits[0].read(["s"], 8192)] == [8192, 8192, 3616]


def test_only_the_latest_footers_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_footers, "CACHED_FOOTER_BYTES", 30_000)
    for number in range(20):
        pq.write_table(TABLE, tmp_path / f"{number}.parquet")
    assert read_all(open_source(tmp_path), ["a"])["a"] == TABLE["a"].to_pylist() * 20
    assert parquet_footers.FOOTERS.size_bytes <= 30_000


@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
def test_a_huge_arrow_batch_is_unpacked_in_steps(tmp_path, monkeypatch, codec):
    monkeypatch.setattr(ipc, "_OPEN_COLUMN_BYTES", 0)
    others = {
        "nothing": pa.nulls(50),
        "view": pa.array(["longer than twelve bytes"] * 50, pa.string_view()),
        "nested": [{"a": [1.0]}] * 50,
        "coded": TABLE["city"].combine_chunks().dictionary_encode(),
        "flag": [True, None, False, True, True] * 10,
    }
    table = pa.table({**others, **TABLE.to_pydict()})
    with pa.ipc.new_file(tmp_path / "t.arrow", table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as file:
        file.write_table(table)
    source = open_source(tmp_path / "t.arrow")
    assert read_all(source, batch_rows=7) == table.flatten().to_pydict()
    first = next(source.splits[0].read(["a", "city"], 7))
    assert first["a"].get_total_buffer_size() == 7 * 8
