"""Vowpal Wabbit's binary cache of a workload. Writing it is not counted in that peer's time.

It holds the features that streamlin makes: standardised numbers, null indicators, levels and words.
"""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bench.generators import LABEL, TEXT
from bench.workloads import Store, lines, tagged, whole_or_absent

BATCH_ROWS = 65_536
# A cache serves any model with at most this many bits.
CACHE_BITS = 24


def _scaling(path: Path) -> dict[str, list[float]]:
    sample = pq.ParquetFile(path).read_row_group(0).drop_columns(LABEL)
    numbers = [column for column in sample.columns if not pa.types.is_string(column.type)]
    return {"mean": [pc.mean(x).as_py() for x in numbers], "scale": [pc.stddev(x).as_py() for x in numbers]}


def examples(table: pa.Table, mean: list[float], scale: list[float]) -> pa.Buffer:
    """The rows in Vowpal Wabbit's text format. Numeric columns come first, and are named by position."""
    fields = [pc.if_else(pc.equal(table[LABEL], 1), "1 |", "-1 |")]
    for j, column in enumerate(table.drop_columns(LABEL).columns):
        if table.column_names[j] == TEXT:
            fields.append(column)
        elif pa.types.is_string(column.type):
            fields.append(tagged(f"c{j}=", column))
        else:
            scaled = pc.divide(pc.subtract(column.cast(pa.float64()), mean[j]), scale[j])
            fields.append(tagged(f"{j}:", scaled.cast(pa.float32())).fill_null(f"missing{j}"))
    return lines(fields)


def vw_cache(store: Store, name: str, scaled_as: str | None = None) -> Path:
    source = store.path(name)
    cache = source.with_suffix(".vwcache")
    if cache.exists():
        return cache
    scaling = _scaling(store.path(scaled_as or name))
    cache.with_suffix(".json").write_text(json.dumps(scaling))
    with whole_or_absent(cache) as unfinished:
        options = ["--quiet", "--noop", "-b", str(CACHE_BITS), "-d", "/dev/stdin", "--cache_file", unfinished]
        with subprocess.Popen([sys.executable, "-m", "vowpalwabbit", *options], stdin=subprocess.PIPE) as vw:
            for batch in pq.ParquetFile(source, pre_buffer=False).iter_batches(BATCH_ROWS):
                vw.stdin.write(examples(pa.table(batch), **scaling))
        if vw.returncode:
            raise subprocess.CalledProcessError(vw.returncode, vw.args)
    return cache
