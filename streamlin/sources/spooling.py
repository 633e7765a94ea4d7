"""A temporary Arrow copy of data that is slow or impossible to read twice."""

import os
import platform
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from streamlin.errors import DataError
from streamlin.sources.base import BAD_ROWS, Source, Split
from streamlin.sources.columns import conform, ipc_selection, make_batch, one_line, require_columns, slices
from streamlin.sources.combined import reconcile
from streamlin.sources.digest import digest_of
from streamlin.sources.lengths import BATCH_TEXT_BYTES, text_bytes, within_bytes
from streamlin.sources.wrapper import WrappedSource

_SPLIT_ROWS = 131_072
# Batches are held whole, so wide ones have fewer rows.
_BATCH_CELLS = 1 << 21
_BATCH_ROWS = (256, 32_768)


@dataclass(frozen=True, kw_only=True, eq=False)
class SpooledSplit(Split):
    folder: "_Folder"
    path: str
    stored: pa.Schema
    types: Mapping[str, pa.DataType]  # of the columns that widened in later rows

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        names = list(columns)
        options = ipc_selection(self.stored, names, self.origin)
        if not names:
            yield from slices(make_batch([], [], self.rows or 0), batch_rows)
            return
        try:
            with pa.OSFile(self.path) as file:
                for batch in pa.ipc.open_stream(file, options=options):
                    yield from slices(conform(batch.select(names), self.types, self.origin), batch_rows)
        except (OSError, pa.ArrowInvalid) as error:
            raise DataError(f"The temporary copy of {self.origin} is lost: {one_line(error)}.") from error


def _locked(folder: str | Path) -> int | None:
    """A descriptor that holds the folder's lock, unless another has it or the system has no such locks."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return descriptor
            os.close(descriptor)
    return None


class _Folder:
    """A private temporary folder that goes when it is removed or forgotten, or the process exits.

    One that a killed process left goes when the next is made.
    """

    def __init__(self) -> None:
        # Locks may not reach across a network, so each machine clears only its own folders.
        prefix = f"streamlin-{digest_of(platform.node())[:8]}-"
        for first_file in Path(tempfile.gettempdir()).glob(f"{prefix}*/0.arrows"):
            if (lock := _locked(first_file.parent)) is not None:  # its owner was killed
                self._remove(first_file.parent, lock, os.getpid())
        self.path = os.path.abspath(tempfile.mkdtemp(prefix=prefix))
        self.remove = weakref.finalize(self, self._remove, self.path, _locked(self.path), os.getpid())

    def __getstate__(self) -> dict[str, str]:
        """A copy on a worker may read the folder, but has no means to remove it."""
        return {"path": self.path}

    @staticmethod
    def _remove(path: str | Path, lock: int | None, owner: int) -> None:
        # A forked child inherits the finalizer, but not the right to run it.
        if os.getpid() == owner:
            shutil.rmtree(path, ignore_errors=True)
        if lock is not None:
            os.close(lock)


class SpooledSource(WrappedSource):
    def __init__(self, inner: Source, columns: Sequence[str], splits: list[SpooledSplit], folder: _Folder):
        super().__init__(inner)
        self.repeatable = self.local = True
        self.parsed = False
        self._folder = folder
        fields = [pa.field(name, pa.int64()) if name == BAD_ROWS else inner.schema.field(name) for name in columns]
        for split in splits:
            fields = [
                reconcile(known, "earlier rows", known.with_type(found), split.origin)
                for known, found in zip(fields, split.stored.types, strict=True)
            ]
        self.schema = pa.schema(fields)
        self.splits = [replace(split, types=self._widened(split.stored)) for split in splits]

    def _widened(self, stored: pa.Schema) -> dict[str, pa.DataType]:
        pairs = zip(self.schema, stored.types, strict=True)
        return {field.name: field.type for field, held in pairs if field.type != held}

    def close(self) -> None:
        self._folder.remove()


def spool(source: Source, columns: Sequence[str], on_rows: Callable[[int], None] | None = None) -> Source:
    """Read `columns` once into temporary files, and return the source that reads those.

    `on_rows` is told the number of rows in each batch, and may raise to cancel. Closing the result removes
    the files; `source` stays the caller's to close.
    """
    require_columns(columns, [*source.schema.names, BAD_ROWS], source.name)
    batch_rows = min(max(_BATCH_CELLS // max(len(columns), 1), _BATCH_ROWS[0]), _BATCH_ROWS[1])
    with _writing(source.name):
        folder = _Folder()
    try:
        splits: list[SpooledSplit] = []
        for split in source.splits:
            batches = gathered(split.read(columns, batch_rows), batch_rows, on_rows)
            splits += _copy(split, batches, folder, len(splits))
        return SpooledSource(source, columns, splits, folder)
    except BaseException:
        folder.remove()
        raise


@contextmanager
def _writing(origin: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"A temporary copy of {origin} cannot be written to {tempfile.gettempdir()}: {one_line(error)}. "
            "Free some space there, or set TMPDIR to a folder that has more."
        ) from error


def gathered(
    batches: Iterable[pa.RecordBatch], batch_rows: int, on_rows: Callable[[int], None] | None = None
) -> Iterator[pa.RecordBatch]:
    """The same rows with tiny batches joined, since each batch costs a fixed time, and those with vast lists cut."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in within_bytes(batches):
        if on_rows:
            on_rows(batch.num_rows)
        if held and (rows + batch.num_rows > batch_rows or not batch.schema.equals(held[0].schema)):
            yield from _joined(held)
            held = []
            rows = size = 0
        held.append(batch)
        rows += batch.num_rows
        if 4 * rows < batch_rows:
            size += text_bytes(batch)
        if 4 * rows >= batch_rows or size > BATCH_TEXT_BYTES:
            yield from _joined(held)
            held = []
            rows = size = 0
    yield from _joined(held)


def _joined(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    if len(batches) < 2:
        return batches
    try:
        return [pa.concat_batches(batches)]
    except (pa.ArrowInvalid, pa.ArrowCapacityError):
        # Together their dictionaries or strings overflow the type.
        return batches


def _copy(split: Split, batches: Iterator[pa.RecordBatch], folder: _Folder, files: int) -> list[SpooledSplit]:
    """Write a file for every so many rows, and wherever the types change."""
    copies: list[SpooledSplit] = []
    first_row = split.first_row
    batch = next(batches, None)
    while batch is not None:
        path = os.path.join(folder.path, f"{files + len(copies)}.arrows")
        stored = batch.schema
        rows = 0
        with _file_writer(path, stored, split.origin) as write:
            while batch is not None and rows < _SPLIT_ROWS and batch.schema.equals(stored):
                write(batch)
                rows += batch.num_rows
                batch = next(batches, None)
        copies.append(
            SpooledSplit(
                origin=split.origin,
                part=split.part,
                first_row=first_row,
                rows=rows,
                folder=folder,
                path=path,
                stored=stored,
                types={},
            )
        )
        first_row += rows
    return copies


@contextmanager
def _file_writer(path: str, schema: pa.Schema, origin: str) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """Only the writes are guarded, so that an OSError of the caller's own iterator stays what it is."""

    def write(batch: pa.RecordBatch) -> None:
        with _writing(origin):
            writer.write_batch(batch)

    with _writing(origin):
        file = pa.OSFile(path, "w")
    with file:
        # The stream format, unlike the file format, lets each batch bring its own dictionary.
        with _writing(origin):
            writer = pa.ipc.new_stream(file, schema)
        yield write
        with _writing(origin):
            writer.close()
