import errno
import io
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from streamlin.blocks.block import Block
from streamlin.blocks.bundles import BundledTail
from streamlin.blocks.tail import Tail
from streamlin.listener import SILENT
from streamlin.runners import block_cache, block_file
from streamlin.runners.budget import Budget
from streamlin.runners.scan import Leaf, Progress, Scan
from streamlin.runners.threads import ThreadRunner
from streamlin.sources import open_source
from streamlin.states.moments import Moments
from tests.runners.scanning import bits, moments_scan

PLENTY = 1 << 30


def on_threads(threads):
    return closing(ThreadRunner(Budget(PLENTY, False, threads)))


def rereads_in_second_scan(data, threads, memory, monkeypatch, **settings):
    """Both scans must equal those of a runner that keeps nothing."""
    source, first = moments_scan(open_source(data))
    first = replace(first, encoder=replace(first.encoder, **settings))
    with on_threads(threads) as plain, on_threads(threads) as caching:
        caching.keep_blocks(memory)
        expected = plain.scan(source, first, "", SILENT)
        layout = expected.state.layout.sorted()
        second = Scan(replace(first.encoder, layout=layout), partial(Moments.empty, layout))
        expected_again = plain.scan(source, second, "", SILENT)
        assert bits(caching.scan(source, first, "", SILENT)) == bits(expected)
        reads, chunks = [], Leaf.chunks
        monkeypatch.setattr(Leaf, "chunks", lambda *given: reads.append(1) or chunks(*given))
        assert bits(caching.scan(source, second, "", SILENT)) == bits(expected_again)
    return bool(reads)


@pytest.mark.parametrize("name, threads", [("giant", 1), ("giant", 2), ("tiny", 2), ("several", 1), ("several", 2)])
@pytest.mark.parametrize(
    "memory, disk, rereads",
    [(PLENTY, 0, False), (440_000, 0, True), (250_000, PLENTY, False), (250_000, 100_000, True), (1000, PLENTY, True)],
)
def test_the_cache_changes_no_bit(files, monkeypatch, name, threads, memory, disk, rereads):
    monkeypatch.setattr(block_cache, "disk_allowance", lambda: disk)
    assert rereads_in_second_scan(files[name], threads, memory, monkeypatch) == rereads


@pytest.mark.parametrize("memory", [PLENTY, 500_000])
def test_the_cache_changes_no_bit_of_bundled_tails(memory, monkeypatch):
    rng, rows = np.random.default_rng(0), 100_000
    sizes = {"a": 3, "b": 210, "c": 4, "d": 2}
    columns = {name: rng.integers(0, size, rows).astype(str) for name, size in sizes.items()}
    table = pa.table(
        columns | {"x": pa.array(rng.random(rows), mask=rng.random(rows) < 0.1), "y": rng.random(rows) < 0.5}
    )
    tails, bundle = [], BundledTail.of
    monkeypatch.setattr(BundledTail, "of", lambda *given: tails.append(bundle(*given)) or tails[-1])
    monkeypatch.setattr(block_cache, "disk_allowance", lambda: PLENTY)
    assert not rereads_in_second_scan(table, 2, memory, monkeypatch, bundles=True, batch_rows=1 << 15)
    assert any(tails)


def test_plain_floats_go_to_disk_in_their_fourth_scan(monkeypatch):
    rng, rows = np.random.default_rng(0), 100_000
    source, scan = moments_scan(open_source(pa.table({"x": rng.normal(size=rows), "y": rng.random(rows) < 0.5})))
    scan = replace(scan, encoder=replace(scan.encoder, batch_rows=1 << 15))
    monkeypatch.setattr(block_cache, "disk_allowance", lambda: PLENTY)
    reads, chunks, found = [], Leaf.chunks, []
    monkeypatch.setattr(Leaf, "chunks", lambda *given: reads.append(len(found)) or chunks(*given))
    with on_threads(2) as runner:
        runner.keep_blocks(100_000)
        for _ in range(6):
            found.append(bits(runner.scan(source, scan, "", SILENT)))
    assert set(reads) == {0, 1, 2, 3}
    assert found == found[:1] * 6


def test_a_full_disk_means_reading_again(files, monkeypatch, tmp_path):
    class SmallDisk(io.FileIO):
        def write(self, content):
            if self.tell() > 100_000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(content)

    monkeypatch.setattr(block_cache, "disk_allowance", lambda: PLENTY)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: SmallDisk(tmp_path / "blocks", "w+"))
    assert rereads_in_second_scan(files["tiny"], 2, 250_000, monkeypatch)


def test_nothing_is_kept_of_a_leaf_that_was_resumed_halfway(files):
    source, scan = moments_scan(open_source(files["giant"]))
    with on_threads(1) as plain, on_threads(2) as runner:
        steps = list(plain.steps(source, scan, Progress()))
        runner.keep_blocks(PLENTY)
        list(runner.steps(source, scan, steps[5]))
        assert bits(runner.scan(source, scan, "", SILENT)) == bits(steps[-1].result())


def test_a_stored_block_comes_back_with_every_value():
    rows = np.arange(1000)
    columns = [rows % 7, rows * 60, -rows, rows / 3, np.where(rows % 5, rows, np.nan), 2.0**24 + (rows == 501)]
    columns += [np.where(rows == 501, 256, 1), np.where(rows == 501, np.nan, 1), np.where(rows == 501, 1e200, 1)]
    columns += [np.where(rows == 999, value, 1) for value in (-1, 0.5, 65_536, np.inf)]
    columns = [column.astype(float) for column in columns] + [np.float32(rows % 3), np.float32(rows / 3)]
    layout = moments_scan(open_source(pa.table({"x": [1.0, 2.0], "y": [0, 1]})))[1].encoder.layout
    tail = Tail(np.arange(1001) // 2, np.arange(500, dtype=np.int32) * 40_001, rows[:500] / 7)
    by_row = {"folds": rows.astype(np.int32) % 5, "offset": rows / 4, "group": rows.astype(np.uint64) << np.uint64(53)}
    block = Block(layout, columns, tail, rows / 10, rows + 1.0, **by_row)
    with closing(block_file.BlockFile(PLENTY)) as file:
        stored = file.store(block)
        loaded = file.load(stored, block_file.Placement.of(layout))
    assert stored.size < 0.7 * sum(array.nbytes for array in [*columns, *tail.arrays, *block._by_row().values()])
    np.testing.assert_array_equal(loaded.columns, columns)
    for ours, theirs in zip(
        [*loaded.tail.arrays, *loaded._by_row().values()], [*tail.arrays, *block._by_row().values()], strict=True
    ):
        np.testing.assert_array_equal(ours, theirs, strict=True)
