"""Binary formats may hold strings that are not UTF-8. That shows only when one of them becomes a level."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from streamlin import arrays
from streamlin.errors import DataError
from streamlin.sources import ColumnError


@contextmanager
def naming_undecodable(origin: str, batch: pa.RecordBatch) -> Iterator[None]:
    """Around work that turns the batch's strings into Python's."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise not_utf8(error, origin, [batch]) from error


def not_utf8(error: UnicodeDecodeError, origin: str, batches: Iterable[pa.RecordBatch]) -> DataError:
    """Names the column of these batches that holds the string."""
    holders = (
        name
        for batch in batches
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
        if arrays.is_text(arrays.value_type(column.type))
        and error.object in arrays.plain(column).cast(pa.large_binary()).to_pylist()
    )
    problem = f"{error.object[:40]!r} is not UTF-8 text. Write the data again, or exclude the column."
    if name := next(holders, None):
        return ColumnError(f"{origin}, column {name!r}: {problem}", name)
    return DataError(f"{origin}: {problem}")
