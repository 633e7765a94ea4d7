"""Parquet footers, parsed. They outweigh their files' own bytes several times, so only the latest are kept."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from streamlin.errors import DataError
from streamlin.sources.columns import conversions, plain_schema
from streamlin.sources.data_file import DataFile
from streamlin.sources.footprint import CACHED_FOOTER_BYTES
from streamlin.sources.lengths import is_bytes

# In PyArrow's default of nanoseconds, the times that Spark writes wrap around outside the years 1678 to 2261.
INT96_UNIT = "us"
# What PyArrow builds for each column of each row group, and for each column of the schema.
_CHUNK_BYTES = 800
_COLUMN_BYTES = 1500


@dataclass(frozen=True)
class Footer:
    metadata: pq.FileMetaData
    schema: pa.Schema
    conversions: dict[str, pa.DataType]
    texts: dict[str, int]  # the place in a row group of each column of plain strings or bytes
    # For such columns, the mean and the greatest length of their dictionaries' entries, once they are known.
    entry_lengths: dict[str, tuple[float, int]] = field(default_factory=dict)

    @property
    def size_bytes(self) -> int:
        column_bytes = _COLUMN_BYTES + _CHUNK_BYTES * self.metadata.num_row_groups
        return int(self.metadata.num_columns * column_bytes + self.metadata.serialized_size)


def _parse(file: DataFile, likely: pa.Schema) -> Footer:
    """A file whose schema is the `likely` one shares it, since a source keeps the schema of every file."""
    with file.reading("cannot be read as Parquet") as handle:
        if file.size < 12 or handle.read_at(4, file.size - 4) not in (b"PAR1", b"PARE"):
            if handle.read_at(4, 0) == b"PAR1":
                raise DataError(f"{file.origin} is cut short: its Parquet footer is missing. Copy or write it again.")
            raise DataError(f"{file.origin} is not a Parquet file. Name its real format with --format.")
        reader = pq.ParquetFile(handle, coerce_int96_timestamp_unit=INT96_UNIT)
        stored = reader.schema_arrow
        schema = plain_schema(stored, file.origin)
        if schema.equals(likely, check_metadata=True):
            schema = likely
        return Footer(reader.metadata, schema, conversions(stored), _texts(reader, stored))


def _texts(reader: pq.ParquetFile, stored: pa.Schema) -> dict[str, int]:
    names = {each.name for each in stored if is_bytes(each.type)}
    paths = enumerate(reader.reader.column_paths if names else ())
    return {path[0]: place for place, path in paths if path[0] in names}


class _FooterCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._footers: OrderedDict[DataFile, Footer] = OrderedDict()
        self._latest_schema = pa.schema([])
        self.size_bytes = 0

    def of(self, file: DataFile) -> Footer:
        with self._lock:
            if file in self._footers:
                self._footers.move_to_end(file)
                return self._footers[file]
        footer = _parse(file, self._latest_schema)
        with self._lock:
            self._latest_schema = footer.schema
            if file not in self._footers:
                self._footers[file] = footer
                self.size_bytes += footer.size_bytes
            while self.size_bytes > CACHED_FOOTER_BYTES and len(self._footers) > 1:
                _, oldest = self._footers.popitem(last=False)
                self.size_bytes -= oldest.size_bytes
        return footer


FOOTERS = _FooterCache()
