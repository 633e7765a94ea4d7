"""Which source reads which kind of input."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from streamlin.errors import DataError, UsageError
from streamlin.read_options import ReadOptions
from streamlin.sources.attached import AttachedSource
from streamlin.sources.base import Source
from streamlin.sources.columns import one_line, reported_as
from streamlin.sources.combined import CombinedSource
from streamlin.sources.files import open_files
from streamlin.sources.formats import refuse_text_options
from streamlin.sources.matrices import MatrixSource, is_sparse, to_matrix
from streamlin.sources.streams import StreamSource
from streamlin.sources.tables import MEMORY_NAME, TableSource, to_table
from streamlin.sources.vectors import library_of

_NO_OPTIONS = ReadOptions()


def open_source(
    data: Any, y: Any = None, *, read: ReadOptions = _NO_OPTIONS, extra: Mapping[str, Any] | None = None
) -> Source:
    """Open anything that streamlin takes as data.

    `y` becomes one more column, named by the source's `label_column`. So does each array in `extra`, under
    its own name. `read` says how to read text files.
    """
    if _is_pair(data):
        if y is not None:
            raise UsageError("The labels were given twice: in the pair (X, y), and as y.")
        data, y = data
    if isinstance(y, str):
        raise UsageError(f"y holds the labels themselves. To name their column, pass target={y!r}.")
    if isinstance(data, Source):
        source = data
    elif locations := _locations(data):
        source = open_files(locations, read)
    else:
        if read != _NO_OPTIONS:
            refuse_text_options(read, "data given from Python")
            raise UsageError("--format applies to files, not to data given from Python. Leave it out.")
        if hasattr(type(data), "__dask_graph__"):
            from streamlin.sources.dask_collections import open_collection

            return open_collection(data, y, extra or {})
        source = _open_object(data, read)
    return source if y is None and not extra else AttachedSource(source, y, extra or {})


def _is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def _locations(data: Any) -> list[str]:
    items = data if isinstance(data, list | tuple) else [data]
    return [os.fspath(item) for item in items] if all(map(_is_path, items)) else []


def _is_scalar(item: object) -> bool:
    return np.isscalar(item) or not (isinstance(item, Iterable) or hasattr(item, "__getitem__"))


def _is_row(item: Any) -> bool:
    """Whether this element of a list is one row, as opposed to a batch of them."""
    if isinstance(item, Mapping):
        return any(_is_scalar(value) or isinstance(value, dict) for value in item.values())
    if isinstance(item, list | tuple):
        return all(map(_is_scalar, item))
    return getattr(item, "ndim", None) in (0, 1) or item is None or isinstance(item, int | float)


def _is_pair(data: object) -> bool:
    if isinstance(data, list) and len(data) == 2:
        # Data loaders give [X, y].
        return [getattr(item, "ndim", None) for item in data] == [2, 1]
    if not isinstance(data, tuple) or len(data) != 2 or _locations(data) or _is_row(data[0]):
        return False
    # Two batches in a tuple are told from (X, y) by the second one's shape.
    shape: tuple[int, ...] = getattr(data[1], "shape", ())
    return not _is_pair(data[1]) and (len(shape) < 2 or shape[1] == 1)


def _open_object(data: Any, read: ReadOptions) -> Source:
    """`read` is for those of its batches that are paths."""
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping) and _is_row(data):
        return TableSource(to_table([data]))
    if isinstance(data, pa.Table | pa.RecordBatch | Mapping):
        return TableSource(to_table(data))
    if isinstance(data, np.ndarray) or is_sparse(data):
        return MatrixSource(to_matrix(data))
    if isinstance(data, list | tuple):
        return _open_list(data, read)
    library = library_of(data)
    if "polars" in library and hasattr(data, "collect_batches"):
        # A lazy query may order its rows differently on each run, so it is run once.
        return _one_shot(lambda: _each_batch(data.collect_batches(), read), read)
    if library & {"pandas", "polars"} and hasattr(data, "shape"):
        return TableSource(to_table(data)) if len(data.shape) == 2 else MatrixSource(to_matrix(data))
    if "pyarrow" in library and hasattr(data, "scanner"):
        from streamlin.sources.datasets import DatasetSource

        return DatasetSource(data)
    if "pyarrow" in library and hasattr(data, "projected_schema"):
        data = data.to_reader()
    if hasattr(data, "__arrow_c_stream__"):
        return _one_shot(lambda: _each_arrow_batch(data), read)
    if hasattr(data, "__array__"):
        return MatrixSource(to_matrix(data))
    if isinstance(data, Iterable) and not isinstance(data, bytes) and not hasattr(data, "readline"):
        return _one_shot(lambda: _each_batch(data, read), read)
    if callable(data):
        return StreamSource(MEMORY_NAME, lambda: _each_returned(data(), read), repeatable=True)
    if hasattr(data, "fetchmany"):
        raise UsageError(
            "A database connection or cursor is not data that streamlin can read. "
            "Give a query's result as Arrow; in DuckDB, that is connection.sql(query)."
        )
    raise UsageError(
        f"A {type(data).__name__} is not data that streamlin can read. Give a path, a table or data frame, "
        "a 2-D array, an iterable of batches, or a function that returns one."
    )


def _one_shot(start: Callable[[], Iterator[Source]], read: ReadOptions) -> Source:
    if (watch := read.watch) is None:
        return StreamSource(MEMORY_NAME, start, repeatable=False)
    return StreamSource(MEMORY_NAME, lambda: watch.batches(start()), repeatable=False, is_idle=watch.is_out_of_patience)


def _open_list(items: list[Any] | tuple[Any, ...], read: ReadOptions) -> Source:
    if not items:
        raise DataError("The list of data is empty.")
    if not _is_row(items[0]):
        return CombinedSource(MEMORY_NAME, [open_source(item, read=read) for item in items], numbered=True)
    return TableSource(to_table(items)) if isinstance(items[0], Mapping) else MatrixSource(to_matrix(items))


def _detached(batch: Any) -> Any:
    """Copy a batch's arrays, since a generator may refill them while the batch is still in use."""
    if isinstance(batch, tuple) or _is_pair(batch):
        return tuple(map(_detached, batch))
    if isinstance(batch, Mapping):
        return {name: _detached(values) for name, values in batch.items()}
    return batch.copy() if isinstance(batch, np.ndarray | list) else batch


def _each_batch(batches: Iterable[Any], read: ReadOptions) -> Iterator[Source]:
    for batch in batches:
        yield open_source(_detached(batch), read=read)


def _each_returned(data: Any, read: ReadOptions) -> Iterator[Source]:
    if isinstance(data, Iterator) and not hasattr(data, "__arrow_c_stream__"):
        return _each_batch(data, read)
    return iter([open_source(data, read=read)])


def _reader_of(stream: Any) -> pa.RecordBatchReader:
    if isinstance(stream, pa.RecordBatchReader):
        return stream
    try:
        return pa.RecordBatchReader.from_stream(stream)
    except MemoryError:
        raise
    except Exception as error:  # a query starts here, and its engine has exceptions of its own
        raise DataError(f"The Arrow stream cannot be read: {one_line(error)}.") from error


def _each_arrow_batch(stream: Any) -> Iterator[Source]:
    with reported_as("The Arrow stream cannot be read"):
        reader = _reader_of(stream)
        # A stream without batches still has columns.
        yield TableSource(pa.Table.from_batches([], reader.schema))
        for batch in reader:
            yield TableSource(to_table(batch))
