"""The benchmark's files: which rows, how many, in which format. Each is written once and kept.

`python -m bench.workloads tall wide` writes some without running anything.
"""

import gzip
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from bench import public_data
from bench.generators import LABEL, Rows, clicks, documents, mixed, regroup, tall, tall_by_label, wide, with_customers

DEFAULT_FOLDER = Path(__file__).parent / "data"
FEWEST_ROWS = 2_000
ROW_GROUP = 262_144


def _with_schema(tables: Rows) -> tuple[pa.Schema, Iterator[pa.Table]]:
    first = next(tables)
    return first.schema, chain([first], tables)


def write_parquet(tables: Rows, path: Path, group: int = ROW_GROUP, dictionary: bool = False) -> None:
    schema, tables = _with_schema(tables)
    with pq.ParquetWriter(path, schema, compression="snappy", use_dictionary=dictionary) as writer:
        for table in regroup(tables, group):
            writer.write_table(table, row_group_size=group)


def write_default_parquet(tables: Rows, path: Path) -> None:
    """As `pyarrow.parquet.write_table` does when it is given no options."""
    write_parquet(tables, path, group=1024 * 1024, dictionary=True)


def write_arrow(tables: Rows, path: Path) -> None:
    schema, tables = _with_schema(tables)
    with pa.ipc.new_file(path, schema) as writer:
        for table in tables:
            writer.write_table(table)


def write_csv(tables: Rows, path: Path, opener: Callable[..., Any] = open) -> None:
    schema, tables = _with_schema(tables)
    with opener(path, "wb") as file, pyarrow.csv.CSVWriter(file, schema) as writer:
        for table in tables:
            writer.write_table(table)


def tagged(tag: str, values: Any) -> pa.Array:
    """`tag` then each value as text; a null stays null."""
    return pc.binary_join_element_wise(tag, pc.cast(values, pa.string()), "")


def lines(fields: list[Any]) -> pa.Buffer:
    """A line of text a row, holding the fields that are not null."""
    text = pc.binary_join_element_wise(*fields, " ", null_handling="skip")
    text = pc.binary_join_element_wise(text, "\n", "").combine_chunks()
    return text.buffers()[2][: np.frombuffer(text.buffers()[1], np.int32)[len(text)]]


def write_libsvm(tables: Rows, path: Path) -> None:
    with open(path, "wb") as file:
        for table in tables:
            features = table.drop_columns(LABEL).columns
            file.write(lines([tagged("", table[LABEL])] + [tagged(f"{j}:", x) for j, x in enumerate(features, 1)]))


@dataclass(frozen=True)
class Workload:
    generate: Callable[[int], Rows]
    rows: int
    write: Callable[[Rows, Path], None] = write_parquet
    suffix: str = ".parquet"
    public: bool = False  # made from ../shared/data


def _drawn(read: public_data.Reader, rows: int, in_order: bool = False) -> Workload:
    return Workload(partial(public_data.drawn, read, in_order=in_order), rows, write_default_parquet, public=True)


def _train_and_test(name: str, read: Callable[..., pa.Table], *sizes: int) -> dict[str, Workload]:
    return {
        name + ending: Workload(
            partial(public_data.spread, partial(read, test=test)), rows, write_default_parquet, public=True
        )
        for ending, test, rows in zip(["", "-heldout"], [False, True], sizes, strict=True)
    }


FORMATS: dict[str, tuple[Callable[[Rows, Path], None], str]] = {
    "csv": (write_csv, ".csv"),
    "gzip": (partial(write_csv, opener=partial(gzip.open, compresslevel=1)), ".csv.gz"),
    "arrow": (write_arrow, ".arrow"),
    "libsvm": (write_libsvm, ".libsvm"),
}

WORKLOADS = {
    "tall": Workload(tall, 10_000_000),
    "sorted": Workload(tall_by_label, 10_000_000),
    "wide": Workload(wide, 1_000_000, partial(write_parquet, group=65_536)),
    "clicks": Workload(clicks, 10_000_000, partial(write_parquet, dictionary=True)),
    "clicks-heldout": Workload(partial(clicks, seed=2), 1_000_000, partial(write_parquet, dictionary=True)),
    "clicks-1m": Workload(clicks, 1_000_000, partial(write_parquet, dictionary=True)),
    "clicks-1m-heldout": Workload(partial(clicks, seed=2), 200_000, partial(write_parquet, dictionary=True)),
    "clicks-small": Workload(clicks, 30_000),
    "mixed": Workload(mixed, 10_000_000, write_default_parquet),
    "mixed-small": Workload(mixed, 10_000, write_default_parquet),
    "mixed-grouped": Workload(partial(with_customers, mixed), 10_000_000, write_default_parquet),
    "tall-grouped": Workload(partial(with_customers, tall), 10_000_000),
    "documents": Workload(documents, 2_000_000, partial(write_parquet, group=65_536)),
    "documents-500k": Workload(documents, 500_000, partial(write_parquet, group=65_536)),
    "documents-heldout": Workload(partial(documents, seed=2), 100_000),
    "flights-10m": _drawn(public_data.flights, 10_000_000, in_order=True),
    "adult-10m": _drawn(public_data.adult, 10_000_000),
    "adult-1m": _drawn(public_data.adult, 1_000_000),
    "covtype-2m": replace(_drawn(public_data.covtype, 2_000_000), write=partial(write_parquet, dictionary=True)),
    **_train_and_test("adult", public_data.adult, 32_561, 16_281),
    **_train_and_test("bank", partial(public_data.split, public_data.bank), 3_391, 1_130),
    **_train_and_test("spambase", partial(public_data.split, public_data.spambase), 3_451, 1_150),
    **_train_and_test("flights", partial(public_data.split, public_data.flights), 245_510, 81_836),
    **_train_and_test("covtype", partial(public_data.split, public_data.covtype), 11_340, 3_780),
    **_train_and_test("banking77", public_data.banking77, 10_003, 3_080),
    "tall-defaults": Workload(tall, 10_000_000, write_default_parquet),
    # Two whole row groups, so that both threads have work in the smaller file too.
    "tall-defaults-2m": Workload(tall, 2 * 1024 * 1024, write_default_parquet),
    "tall-giant": Workload(tall, 10_000_000, partial(write_parquet, group=64 * 1024 * 1024)),
    "tall-small": Workload(tall, 10_000),
    "tall-1m": Workload(tall, 1_000_000),
    "tall-50m": Workload(tall, 50_000_000),
    "tall-100m": Workload(tall, 100_000_000),
    **{f"{name}-1x": Workload(tall, 500_000, *how) for name, how in FORMATS.items()},
    **{f"{name}-10x": Workload(tall, 5_000_000, *how) for name, how in FORMATS.items()},
}


@contextmanager
def whole_or_absent(path: Path) -> Iterator[Path]:
    """A name to write under, so that an interrupted run never leaves half a file in the cache."""
    unfinished = path.with_name(f"unfinished-{os.getpid()}-{path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    print(f"writing {path.name}", file=sys.stderr)
    try:
        yield unfinished
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


@dataclass(frozen=True)
class Store:
    """A folder of workloads, at `scale` times their full number of rows."""

    folder: Path
    scale: float = 1.0

    def rows(self, name: str) -> int:
        workload = WORKLOADS[name]
        rows = max(FEWEST_ROWS, round(workload.rows * self.scale))
        return min(rows, workload.rows) if workload.public else rows

    def path(self, name: str) -> Path:
        workload, rows = WORKLOADS[name], self.rows(name)
        path = self.folder / f"{name}-{rows}{workload.suffix}"
        if not path.exists():
            with whole_or_absent(path) as unfinished:
                workload.write(workload.generate(rows), unfinished)
        return path


@click.command()
@click.argument("names", nargs=-1, required=True, type=click.Choice(list(WORKLOADS)))
@click.option("--data", type=click.Path(file_okay=False, path_type=Path), default=DEFAULT_FOLDER)
@click.option("--scale", default=1.0, help="Share of the full number of rows.")
def main(names: tuple[str, ...], data: Path, scale: float) -> None:
    """Write the named workloads, unless they exist, and print their paths."""
    for name in names:
        click.echo(Store(data, scale).path(name))


if __name__ == "__main__":
    main()
