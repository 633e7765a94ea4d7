"""From the columns that a binary format or a table stores to those that its source offers."""

from collections.abc import Sequence

import pyarrow as pa

from streamlin.sources.base import Split
from streamlin.sources.binary_text import with_binary_as_text
from streamlin.sources.columns import plain_schema
from streamlin.sources.fields import with_fields
from streamlin.sources.spark_vectors import with_spark_vectors


def offered(stored: pa.Schema, splits: Sequence[Split], origin: str) -> tuple[pa.Schema, Sequence[Split]]:
    """`splits` yield structs whole."""
    return judged_on_rows(plain_schema(stored, origin), with_fields(stored, splits))


def judged_on_rows(schema: pa.Schema, splits: Sequence[Split]) -> tuple[pa.Schema, Sequence[Split]]:
    """The schema and splits with the types that only the first rows can tell."""
    return with_spark_vectors(*with_binary_as_text(schema, splits))
