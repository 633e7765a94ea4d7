"""A pass from a cold disk and from a slow object store, as ratios in one run: python -m bench.cold_cache

It needs Linux, and a folder on the disk that is to be measured.
"""

import argparse
import os
import resource
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

import streamlin
from bench.store import serving
from streamlin.sources import open_source

COLD_TARGET, REQUEST_TARGET = 1.3, 4
LATENCY = 0.02
LOCAL_COLUMNS, REMOTE_COLUMNS = 28, 100
LOCAL_GROUP_ROWS, REMOTE_GROUP_ROWS, REMOTE_GROUPS = 1 << 18, 20_000, 10


def write_table(path: Path, columns: int, group_rows: int, groups: int) -> None:
    random = np.random.default_rng(0)
    schema = pa.schema([*((f"x{place}", pa.float32()) for place in range(columns)), ("y", pa.bool_())])
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for _ in range(groups):
            values = random.standard_normal((columns, group_rows), np.float32)
            labels = values[0] + random.standard_normal(group_rows) > 0
            writer.write_table(pa.Table.from_arrays([*values, labels], schema=schema), group_rows)


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())  # Dirty pages would stay.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def one_pass(data: object) -> None:
    streamlin.fit(data, target="y", model="lda")


def disk_bytes() -> int:
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def measure_disk(path: Path, repeats: int) -> None:
    one_pass(path)  # This loads the kernels.
    times: dict[str, list[float]] = {"cat": [], "cold pass": [], "warm pass": []}
    before = disk_bytes()
    for _ in range(repeats):
        evict(path)
        times["cat"].append(seconds(lambda: subprocess.run(["cat", path], stdout=subprocess.DEVNULL, check=True)))
        evict(path)
        times["cold pass"].append(seconds(lambda: one_pass(path)))
        times["warm pass"].append(seconds(lambda: one_pass(path)))
    size = path.stat().st_size
    print(f"Local disk: LDA on {size / 1e9:.2f} GB, median of {repeats}")
    for name, found in times.items():
        print(f"  {name:10} {statistics.median(found):6.2f} s  ({min(found):.2f} to {max(found):.2f})")
    ratio = statistics.median(cold / max(cat, warm) for cat, cold, warm in zip(*times.values(), strict=True))
    print(f"  cold pass / slower of cat and warm pass: {ratio:.2f} (target: at most {COLD_TARGET})")
    # Far below 1, the file was not evicted, as in a folder that is kept in memory.
    print(f"  bytes read from the disk / size of the file: {(disk_bytes() - before) / repeats / size:.2f}")


def measure_store(path: Path) -> None:
    one_pass(path)
    local = seconds(lambda: one_pass(path))
    with serving(path.parent, LATENCY) as store:
        uri = store.uri(path.name)
        filesystem, key = fs.FileSystem.from_uri(uri)
        buffered = seconds(lambda: pq.ParquetFile(key, filesystem=filesystem, pre_buffer=True).read())
        with open_source(uri) as source:
            store.requests.clear()
            remote = seconds(lambda: one_pass(source))
    print(f"Store with {LATENCY * 1000:.0f} ms of latency: {REMOTE_COLUMNS} columns, {REMOTE_GROUPS} row groups")
    print(f"  requests a row group: {len(store.requests) / REMOTE_GROUPS:.1f} (target: at most {REQUEST_TARGET})")
    print(f"  requests: {dict(Counter(store.requests))}")
    print(f"  pass: {remote:.2f} s, which is {remote / local:.1f} times a local one")
    print(f"  pass / PyArrow loading the whole file with pre_buffer: {remote / buffered:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="where to write the data; by default under TMPDIR")
    parser.add_argument("--gigabytes", type=float, default=2.0, help="the size of the local file")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        local, remote = Path(folder, "local.parquet"), Path(folder, "remote.parquet")
        groups = max(round(options.gigabytes * 1e9 / (4 * LOCAL_COLUMNS * LOCAL_GROUP_ROWS)), 1)
        write_table(local, LOCAL_COLUMNS, LOCAL_GROUP_ROWS, groups)
        measure_disk(local, options.repeats)
        write_table(remote, REMOTE_COLUMNS, REMOTE_GROUP_ROWS, REMOTE_GROUPS)
        measure_store(remote)


if __name__ == "__main__":
    main()
