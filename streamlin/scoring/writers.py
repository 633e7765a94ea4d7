"""Batches into Parquet and Arrow files, and into folders that are whole or absent."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from streamlin import arrays
from streamlin.errors import DataError, StreamlinError, UsageError
from streamlin.files import check_writable
from streamlin.thread_pool import ThreadPool

_GROUP_ROWS, _GROUP_BYTES = 262_144, 16 << 20
_PART = re.compile(r"part-\d{6,}\.parquet")


def part_name(number: int) -> str:
    return f"part-{number:06d}.parquet"


def _tables(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """A row group each."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        held.append(batch if batch.schema == schema else _conformed(batch, schema))
        rows, size = rows + batch.num_rows, size + batch.get_total_buffer_size()
        if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
            yield pa.Table.from_batches(held)
            held, rows, size = [], 0, 0
    if held:
        yield pa.Table.from_batches(held)


def _conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = []
    for column, field in zip(batch.columns, schema, strict=True):
        try:
            columns.append(column.cast(field.type))
        except pa.ArrowException as error:
            raise DataError(
                f"The kept column {field.name!r} begins as {field.type} and goes on as {column.type}, "
                "which one file cannot hold. Write CSV, or leave it out of --keep."
            ) from error
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _write(writer: pq.ParquetWriter | pa.RecordBatchFileWriter, tables: Iterable[pa.Table]) -> None:
    """On a thread of its own, so that reading goes on meanwhile."""
    with writer, ThreadPool(1) as pool:
        for written in pool.futures(writer.write_table, tables):
            written.result()


def write_parquet(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    # Probabilities neither repeat nor come in order, so a dictionary or their range would be wasted effort.
    discrete = [field.name for field in schema if not pa.types.is_floating(field.type)]
    repeating = [name for name in discrete if name == "prediction" or _is_text(schema.field(name))]
    with pa.OSFile(str(path), "wb") as file:
        writer = pq.ParquetWriter(file, schema, use_dictionary=repeating, write_statistics=discrete)
        _write(writer, _tables(batches, schema))


def _is_text(field: pa.Field) -> bool:
    return arrays.is_text(arrays.value_type(field.type))


def write_arrow(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    # An Arrow file cannot change its dictionaries from one batch to the next.
    schema = pa.schema([(field.name, arrays.value_type(field.type)) for field in schema])
    with pa.OSFile(str(path), "wb") as file:
        _write(pa.ipc.new_file(file, schema), _tables(batches, schema))


def check_folder(path: Path, inputs: Iterable[Path]) -> None:
    """Only an earlier output, or nothing, may be replaced."""
    if path.exists() and not path.is_dir():
        raise UsageError(f"{path} is a file, and this output is a folder of Parquet files. Name a new folder.")
    if not path.exists():
        check_writable(path)
    elif any(source.resolve().is_relative_to(path.resolve()) for source in inputs):
        raise UsageError(f"{path} holds an input; name another output folder.")
    elif not all(_PART.fullmatch(entry.name) and entry.is_file() for entry in path.iterdir()):
        raise UsageError(f"The folder {path} holds other files. Name a file, or a new folder.")


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """A folder to write parts in, which takes the place of `path` only if the block finishes."""
    target = path.resolve()
    unfinished = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    earlier = unfinished.with_suffix(".earlier")
    try:
        unfinished.mkdir()
        yield unfinished
        for entry in unfinished.iterdir():
            if not _PART.fullmatch(entry.name):  # left by a worker that died
                entry.unlink()
        if target.exists():
            target.rename(earlier)
        unfinished.rename(target)
    except OSError as error:
        raise StreamlinError(f"Cannot write {path}: {os.strerror(error.errno) if error.errno else error}.") from error
    finally:
        if earlier.exists() and not target.exists():
            earlier.rename(target)
        for leftover in (unfinished, earlier):
            shutil.rmtree(leftover, ignore_errors=True)
