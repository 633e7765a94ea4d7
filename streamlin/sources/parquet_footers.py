"""Parquet footers, parsed. They outweigh their files' own bytes several times, so only the latest are kept."""

import threading
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from streamlin.errors import DataError
from streamlin.sources.columns import conversions, plain_schema
from streamlin.sources.data_file import DataFile
from streamlin.sources.footprint import CACHED_FOOTER_BYTES
from streamlin.sources.lengths import is_bytes, is_ragged
from streamlin.sources.structs import LeafField, flat_schema, has_structs, leaves_of
from streamlin.sources.verbatim import is_verbatim, stored_name

# In PyArrow's default of nanoseconds, the times that Spark writes wrap around outside the years 1678 to 2261.
INT96_UNIT = "us"
# What PyArrow builds for each column of each row group, and for each column of the schema.
_CHUNK_BYTES = 800
_COLUMN_BYTES = 1700


class DictionarySize(NamedTuple):
    """That of a column's largest dictionaries of strings."""

    entries: int
    mean_length: float
    greatest_length: int


@dataclass(frozen=True)
class Footer:
    metadata: pq.FileMetaData
    schema: pa.Schema
    conversions: dict[str, pa.DataType]
    leaves: dict[str, LeafField]  # of all the columns if the file has structs, and else empty
    places: dict[str, list[int]]  # of each column's chunks in a row group
    stored_places: dict[str, list[int]]  # the same, with each struct as one column
    texts: dict[str, int]  # the place of each column of plain strings or bytes
    ragged: frozenset[str]  # the columns of tags and maps
    dictionaries: dict[int, DictionarySize] = field(default_factory=dict)  # by place, once they have been measured

    def places_of(self, names: Iterable[str]) -> list[int]:
        return list(dict.fromkeys(place for name in names for place in self._places_of(name)))

    def _places_of(self, name: str) -> list[int]:
        return self.stored_places.get(stored_name(name), []) if is_verbatim(name) else self.places.get(name, [])

    def offered_names(self, names: Iterable[str]) -> set[str]:
        """The columns whose chunks are read for these, some of which may be wanted verbatim."""
        whole = {stored_name(name) for name in names if is_verbatim(name)}
        return {*names, *whole, *(name for name, leaf in self.leaves.items() if leaf.path[0] in whole)}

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
        flat = flat_schema(stored)
        leaves = leaves_of(stored) if has_structs(stored) else {}
        whole = _places(reader, {(name,): name for name in stored.names})
        places = _places(reader, {leaf.path: name for name, leaf in leaves.items()}) if leaves else whole
        texts = {each.name: places[each.name][0] for each in flat if is_bytes(each.type)}
        ragged = frozenset(each.name for each in schema if is_ragged(each.type))
        return Footer(reader.metadata, schema, conversions(flat), leaves, places, whole, texts, ragged)


def _places(reader: pq.ParquetFile, names: dict[tuple[str, ...], str]) -> dict[str, list[int]]:
    """Chunks are chosen by place, since a dotted name would also select a struct's field of that name."""
    places: dict[str, list[int]] = {name: [] for name in names.values()}
    for place, path in enumerate(reader.reader.column_paths):
        for depth in range(1, len(path) + 1):
            if (name := names.get(tuple(path[:depth]))) is not None:
                places[name].append(place)
    return places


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
