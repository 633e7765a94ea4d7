"""Every kind of input as one thing: a schema, and splits that yield Arrow batches in flat memory."""

from streamlin.sources.base import (
    BAD_ROWS,
    INDEX_KEY,
    SPARSE_TYPE,
    SPARSE_WIDTH_KEY,
    Bounds,
    ColumnError,
    Kind,
    Source,
    Split,
)
from streamlin.sources.columns import is_index
from streamlin.sources.opening import open_source
from streamlin.sources.spooling import gathered, spool

__all__ = [
    "BAD_ROWS",
    "INDEX_KEY",
    "SPARSE_TYPE",
    "SPARSE_WIDTH_KEY",
    "Bounds",
    "ColumnError",
    "Kind",
    "Source",
    "Split",
    "gathered",
    "is_index",
    "open_source",
    "spool",
]
